"""Adam, AdamW and Muon, as Optax transformations."""

from collections import defaultdict
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.config.sections import OptimizerConfig
from tx.nn.linear import product
from tx.nn.types import Params
from tx.runtime import parallel

_MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al. (2024).


def build_optimizer(
    config: OptimizerConfig,
    learning_rate: float | Array,
    weight_decay: float | Array,
    dtype: DTypeLike = jnp.float32,
) -> optax.GradientTransformation:
    """The rates are arguments, and may be traced: the state's shape does not depend on them."""
    direction = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
    if config.name == "muon":
        muon = optax.chain(
            optax.trace(_MUON_MOMENTUM, nesterov=True),
            optax.stateless(lambda updates, _: _orthogonalise_all(updates, dtype)),
        )
        direction = optax.partition({"adam": direction, "muon": muon}, _muon_labels)
    decay = optax.add_decayed_weights(weight_decay, _matrices)
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    stages = [("decay", decay), ("direction", direction)]
    return optax.named_chain(
        ("clip", clip),
        *(stages if config.name == "adam" else reversed(stages)),  # This is AdamW's one change.
        ("rate", optax.scale(-learning_rate)),
    )


def orthogonalise(
    x: Float[Array, "matrices rows columns"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "matrices rows columns"]:
    """Nearly U Vᵀ, where X = U S Vᵀ: five steps of X ← aX + (bA + cA²) X with A = X Xᵀ."""
    a, b, c = _NEWTON_SCHULZ
    x = x / (jnp.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-8)
    for _ in range(5):
        gram = product(x, x.mT, dtype)
        x = a * x + product(b * gram + c * product(gram, gram, dtype), x, dtype)
    return x


def _orthogonalise_all(updates: Params, dtype: DTypeLike) -> Params:
    """Muon's step. Unlike `optax.contrib`'s, it is batched and shared among the devices."""
    matrices, structure = jax.tree.flatten(updates)
    wide = [x.T if x.shape[0] > x.shape[1] else x for x in matrices]  # This keeps X Xᵀ small.
    by_shape = defaultdict(list)
    for i, x in enumerate(wide):
        by_shape[x.shape].append(i)
    for (_, columns), indices in by_shape.items():
        stack = jnp.stack([wide[i] for i in indices])
        # The scale of an Adam update, so that one rate suits both (Liu et al., 2025).
        stack = 0.2 * columns**0.5 * parallel.share_out(partial(orthogonalise, dtype=dtype), stack)
        for i, x in zip(indices, stack, strict=True):
            matrices[i] = x if x.shape == matrices[i].shape else x.T
    return jax.tree.unflatten(structure, matrices)


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda x: x.ndim == 2, params)


def _muon_labels(params: Params) -> Params:
    return jax.tree.map_with_path(
        lambda at, _: "muon" if at[-1].key == "kernel" else "adam", params
    )

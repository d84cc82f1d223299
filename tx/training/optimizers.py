"""Adam, AdamW and Muon, as Optax transformations."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.config import Config, registered
from tx.config.parts import Choice
from tx.config.registry import register
from tx.nn.types import Params
from tx.runtime.matmul import product

ShareOut = Callable[[Callable[[Array], Array], Array], Array]  # As `Peers.share_out`.

_MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al. (2024).


def adam(
    learning_rate: Any, weight_decay: Any, beta1: float, beta2: float, epsilon: float
) -> optax.GradientTransformation:
    """The paper's. Weight decay joins the gradient, as an L2 penalty."""
    return optax.named_chain(
        ("decay", optax.add_decayed_weights(weight_decay, _matrices)),
        ("direction", optax.scale_by_adam(beta1, beta2, epsilon)),
        ("rate", optax.scale(-learning_rate)),
    )


def adamw(
    learning_rate: Any, weight_decay: Any, beta1: float, beta2: float, epsilon: float
) -> optax.GradientTransformation:
    """Adam, with the decay applied to the weights directly (Loshchilov and Hutter, 2019)."""
    return _with_decoupled_decay(
        optax.scale_by_adam(beta1, beta2, epsilon), learning_rate, weight_decay
    )


def muon(
    learning_rate: Any,
    weight_decay: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
    dtype: DTypeLike,
    share_out: ShareOut,
) -> optax.GradientTransformation:
    """Orthogonalised momentum for the 2-D kernels (Jordan et al., 2024), and AdamW for the rest."""
    orthogonal = optax.chain(
        optax.trace(_MUON_MOMENTUM, nesterov=True),
        optax.stateless(lambda updates, _: _orthogonalise_all(updates, dtype, share_out)),
    )
    directions = {"adam": optax.scale_by_adam(beta1, beta2, epsilon), "muon": orthogonal}
    return _with_decoupled_decay(
        optax.partition(directions, _muon_labels), learning_rate, weight_decay
    )


register("optimizer", "adam", adam)
register("optimizer", "adamw", adamw)
register("optimizer", "muon", muon)


def chosen_optimizer(config: Config) -> Choice:
    """Call it with the rates, which may be traced: the state's shape does not depend on them."""
    return registered("optimizer", config.optimizer.name, config)


def _with_decoupled_decay(
    direction: optax.GradientTransformation, learning_rate: Any, weight_decay: Any
) -> optax.GradientTransformation:
    return optax.named_chain(
        ("direction", direction),
        ("decay", optax.add_decayed_weights(weight_decay, _matrices)),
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


def _orthogonalise_all(updates: Params, dtype: DTypeLike, share_out: ShareOut) -> Params:
    """Muon's step. Unlike `optax.contrib`'s, it is batched and shared among the devices."""
    matrices, structure = jax.tree.flatten(updates)
    wide = [x.T if x.shape[0] > x.shape[1] else x for x in matrices]  # This keeps X Xᵀ small.
    by_shape = defaultdict(list)
    for i, x in enumerate(wide):
        by_shape[x.shape].append(i)
    for (_, columns), indices in by_shape.items():
        stack = jnp.stack([wide[i] for i in indices])
        # The scale of an Adam update, so that one rate suits both (Liu et al., 2025).
        stack = 0.2 * columns**0.5 * share_out(partial(orthogonalise, dtype=dtype), stack)
        for i, x in zip(indices, stack, strict=True):
            matrices[i] = x if x.shape == matrices[i].shape else x.T
    return jax.tree.unflatten(structure, matrices)


def _matrices(params: Params) -> Params:
    """What weight decay applies to: also a kernel with more axes, as of a stack of experts."""
    return jax.tree.map_with_path(
        lambda path, x: x.ndim == 2 or (x.ndim > 2 and _is_kernel(path)), params
    )


def _muon_labels(params: Params) -> Params:
    """With more than two axes, nothing tells which of a kernel's are inputs and which outputs."""
    return jax.tree.map_with_path(
        lambda path, x: "muon" if _is_kernel(path) and x.ndim == 2 else "adam", params
    )


def _is_kernel(path: Any) -> bool:
    return jax.tree_util.keystr(path[-1:], simple=True) == "kernel"

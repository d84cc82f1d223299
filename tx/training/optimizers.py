"""Adam, AdamW and Muon, as Optax transformations."""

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
from tx.errors import UserError
from tx.nn.types import Params
from tx.runtime.matmul import product
from tx.runtime.peers import ALONE, MapMatrices, Matrices, Peers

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
    map_matrices: MapMatrices,
) -> optax.GradientTransformation:
    """Orthogonalised momentum for the 2-D kernels (Jordan et al., 2024), and AdamW for the rest."""
    orthogonal = optax.chain(
        optax.trace(_MUON_MOMENTUM, nesterov=True),
        optax.stateless(lambda updates, _: map_matrices(partial(_muon_step, dtype), updates)),
    )
    directions = {"adam": optax.scale_by_adam(beta1, beta2, epsilon), "muon": orthogonal}
    return _with_decoupled_decay(
        optax.partition(directions, _muon_labels), learning_rate, weight_decay
    )


register("optimizer", "adam", adam)
register("optimizer", "adamw", adamw)
register("optimizer", "muon", muon)


def chosen_optimizer(config: Config) -> Choice:
    return registered("optimizer", config.optimizer.name, config)


def built(
    optimizer: Choice,
    learning_rate: Any,
    weight_decay: Any,
    dtype: DTypeLike = jnp.float32,
    peers: Peers = ALONE,
) -> optax.GradientTransformation:
    """The optimizer with one step's rates. They may be traced: the state's shape ignores them."""
    made = optimizer(
        learning_rate, weight_decay=weight_decay, dtype=dtype, map_matrices=peers.map_matrices
    )
    if not isinstance(made, optax.GradientTransformation):
        raise UserError(f"An optimizer must return an Optax transformation, not {made!r}.")
    return made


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


def _muon_step(dtype: DTypeLike, x: Matrices) -> Matrices:
    """With the scale of an Adam update, so that one rate suits both (Liu et al., 2025)."""
    _, rows, columns = x.shape
    if rows > columns:  # This keeps X Xᵀ small.
        return _muon_step(dtype, x.mT).mT
    return 0.2 * columns**0.5 * orthogonalise(x, dtype)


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

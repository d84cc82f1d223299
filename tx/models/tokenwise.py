"""Feed-forward networks and norms: the parts that must treat each token by itself."""

import functools
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tx.errors import UserError
from tx.models.linen_dropout import linen_dropout
from tx.models.module import Blueprint
from tx.nn.types import Tokens


def padding_for(network: Any, tokens: Tokens) -> dict[str, Array]:
    """The keyword that tells a network which tokens are no padding, if it asks for that."""
    is_asked = "is_token" in inspect.signature(network.__call__).parameters
    return {"is_token": tokens.segments > 0} if is_asked else {}


def check_tokenwise(blueprint: Blueprint) -> None:
    """Refuses a plug-in's network or norm that mixes tokens.

    In training it would show the decoder the token that it must predict. The loss, on validation
    too, would then be excellent, and the translations worthless.
    """
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 6, blueprint.config.d_model)).astype(np.float32)
    among_others = random.normal(size=x.shape).astype(np.float32)
    among_others[1, 3] = x[1, 3]
    for kind in "feed_forward", "norm":
        if blueprint.parts[kind].is_built_in:
            continue
        name = getattr(blueprint.config, kind)
        y, other = jax.jit(functools.partial(_outputs, blueprint, kind))(x, among_others)
        if y.shape != x.shape:
            raise UserError(f"The {kind} {name} turns the shape {x.shape} into {y.shape}. Keep it.")
        if np.abs(y - other)[1, 3].max() > 1e-3 * np.abs(y[1, 3]).max():
            raise UserError(
                f"The {kind} {name} mixes tokens, so in training the decoder would see what it "
                "must predict. Make each token's output depend on that token alone, or write the "
                "idea as an attention or a layer, which are told where each token stands."
            )


@linen_dropout(None)
def _outputs(
    blueprint: Blueprint, kind: str, *inputs: Float[Array, "batch length d_model"]
) -> list[Float[Array, "batch length d_model"]]:
    module, key = blueprint.parts[kind](blueprint=blueprint), jax.random.key(0)
    ones = jnp.ones(inputs[0].shape[:2], int)
    padding = padding_for(module, Tokens(ones, ones, ones))
    params = module.init(key, inputs[0], **padding).get("params", {})
    # Weights that start as zeros would hide the mixing.
    params = jax.tree.map(lambda w: w + 0.1 * jax.random.normal(key, w.shape), params)
    return [module.apply({"params": params}, x, **padding) for x in inputs]

"""Refuses a feed-forward network or a norm that mixes tokens, before it is trained.

In training it would show the decoder the token that it must predict. The loss, on validation too,
would then be excellent, and the translations worthless.
"""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from tx.errors import UserError
from tx.models.linen_dropout import linen_dropout
from tx.models.module import Blueprint


def check_tokenwise(blueprint: Blueprint) -> None:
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
    params = module.init(key, inputs[0]).get("params", {})
    # Weights that start as zeros would hide the mixing.
    params = jax.tree.map(lambda w: w + 0.1 * jax.random.normal(key, w.shape), params)
    return [module.apply({"params": params}, x) for x in inputs]

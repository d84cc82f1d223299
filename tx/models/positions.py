"""The values of `model.positions`, for one stack. Rotary ones act inside self-attention."""

import functools

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Int

from tx import nn
from tx.models.attentions import BiasOf
from tx.models.layer import Layer
from tx.nn.types import Hidden


class Positions(Layer):
    causal: bool

    def setup(self) -> None:
        config = self.config
        if config.positions == "learned":
            self.learned = self.table("learned", config.max_positions, config.d_model, 0.5**0.5)
        if config.positions == "relative":
            self.relative = self.table("relative", config.buckets, config.heads, 1.0)

    def __call__(self, x: Hidden, positions: Int[Array, "batch #length"]) -> tuple[Hidden, BiasOf]:
        """The stack's input, and what all its layers add to self-attention's scores."""
        match self.config.positions:
            case "sinusoidal":
                return x + nn.sinusoids(positions, self.config.d_model), None
            case "learned":
                return x + jnp.asarray(self.learned)[positions], None
            # A `Partial` is a pytree, so it can be an argument of a rematerialised layer.
            case "relative":
                farthest = self.config.bucket_distance
                bias = functools.partial(nn.relative_bias, causal=self.causal, farthest=farthest)
                return x, Partial(bias, self.relative)
            case "alibi":
                return x, Partial(functools.partial(nn.alibi_bias, heads=self.config.heads))
        return x, None

"""The values of `model.norm`."""

import flax.linen as linen

from tx import nn
from tx.models.module import Module
from tx.nn.types import Hidden


class LayerNorm(Module):
    @linen.compact
    def __call__(self, x: Hidden) -> Hidden:
        scale = self.param("scale", linen.initializers.ones, x.shape[-1:])
        bias = self.param("bias", linen.initializers.zeros, x.shape[-1:])
        return nn.layer_norm(x, {"scale": scale, "bias": bias}, self.config.norm_epsilon)


class RmsNorm(Module):
    @linen.compact
    def __call__(self, x: Hidden) -> Hidden:
        scale = self.param("scale", linen.initializers.ones, x.shape[-1:])
        return nn.rms_norm(x, {"scale": scale}, self.config.norm_epsilon)


class NoNorm(Module):
    def __call__(self, x: Hidden) -> Hidden:
        return x

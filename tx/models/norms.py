"""The values of `model.norm`."""

import flax.linen as linen

from tx import nn
from tx.models.module import Module
from tx.nn.norms import NormParams
from tx.nn.types import Hidden


class LayerNorm(Module):
    @linen.compact
    def weights(self, width: int) -> NormParams:
        scale = self.param("scale", linen.initializers.ones, (width,))
        return {"scale": scale, "bias": self.param("bias", linen.initializers.zeros, (width,))}

    def __call__(self, x: Hidden) -> Hidden:
        return nn.layer_norm(x, self.weights(x.shape[-1]), self.config.norm_epsilon)


class RmsNorm(Module):
    @linen.compact
    def weights(self, width: int) -> NormParams:
        return {"scale": self.param("scale", linen.initializers.ones, (width,))}

    def __call__(self, x: Hidden) -> Hidden:
        return nn.rms_norm(x, self.weights(x.shape[-1]), self.config.norm_epsilon)


class NoNorm(Module):
    def __call__(self, x: Hidden) -> Hidden:
        return x

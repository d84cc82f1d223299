"""What every module shares: the settings, the way it is computed, and how weights start."""

import zlib
from typing import NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from tx import nn
from tx.config.sections import ModelConfig
from tx.nn.linear import LinearParams
from tx.nn.norms import NORMS, NormParams
from tx.nn.types import Hidden, RowKeys


class Execution(NamedTuple):
    """How a model is computed. Apart from rounding, this changes no result."""

    dtype: DTypeLike = jnp.float32  # Of the matmuls' inputs.
    fuses_attention: bool = False
    rematerialises: bool = False


class Layer(linen.Module):
    """A module that knows the model's settings, and how it is to be computed."""

    config: ModelConfig
    execution: Execution

    @property
    def dtype(self) -> DTypeLike:
        return self.execution.dtype

    def linear_params(self, name: str, inputs: int, outputs: int) -> LinearParams:
        def init(key: Array) -> LinearParams:
            kernel = jax.nn.initializers.xavier_uniform()(key, (inputs, outputs))
            bias = jnp.zeros(outputs)
            return {"kernel": kernel, "bias": bias} if self.config.biases else {"kernel": kernel}

        return self.param(name, init)

    def table(self, name: str, rows: int, width: int, deviation: float) -> Array:
        return self.param(name, jax.nn.initializers.normal(deviation), (rows, width))

    def norm_params(self, name: str) -> NormParams:
        kind, width = self.config.norm, self.config.d_model
        if kind == "none":
            return {}

        def init(_: Array) -> NormParams:
            scale = jnp.ones(width)
            return {"scale": scale} if kind == "rms" else {"scale": scale, "bias": jnp.zeros(width)}

        return self.param(name, init)

    def normalise(self, x: Hidden, norm: NormParams) -> Hidden:
        return NORMS[self.config.norm](x, norm, self.config.norm_epsilon)

    def dropout(self, x: Hidden, keys: RowKeys | None, site: str) -> Hidden:
        """Dropout when there are keys, that is, in training."""
        if keys is None or self.config.dropout == 0:
            return x
        path = "/".join((*self.path, site))
        return nn.dropout(x, self.config.dropout, keys, zlib.crc32(path.encode()))

"""What all of tx's modules share: the blueprint of their model, and how weights start."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from tx import nn
from tx.config.parts import Choice
from tx.config.sections import ModelConfig
from tx.nn.linear import LinearParams
from tx.nn.types import Hidden, Seeds


@dataclass(frozen=True)
class Blueprint:
    """All that a module needs to know to build itself. The last three change only rounding.

    Attributes:
        config: The `model.*` settings.
        vocab_size: The number of rows in the embedding.
        parts: For each kind of part, such as "norm", the one that the settings choose.
        dtype: The type to which the inputs of matrix products are rounded.
        fuses_attention: Whether cuDNN's kernel may compute attention.
        rematerialises: Whether the backward pass computes each layer again.
    """

    config: ModelConfig
    vocab_size: int
    parts: Mapping[str, Choice]
    dtype: DTypeLike = jnp.float32
    fuses_attention: bool = False
    rematerialises: bool = False


class Module(linen.Module):
    """A Linen module that knows its model. Make one as `Subclass(self.blueprint)`."""

    blueprint: Blueprint

    @property
    def config(self) -> ModelConfig:
        """The `model.*` settings, as in `self.config.d_model`."""
        return self.blueprint.config

    @property
    def dtype(self) -> DTypeLike:
        """The type to which the inputs of matrix products are rounded."""
        return self.blueprint.dtype

    def part(self, kind: str, **fields: Any) -> Any:
        """Returns a new module of the class that the settings choose, as in `self.part("norm")`."""
        return self.blueprint.parts[kind](blueprint=self.blueprint, **fields)

    def linear_params(self, name: str, inputs: int, outputs: int) -> LinearParams:
        """Returns the weights of a projection, for `tx.nn.linear`. They start as Xavier's."""

        def init(key: Array) -> LinearParams:
            kernel = jax.nn.initializers.xavier_uniform()(key, (inputs, outputs))
            bias = jnp.zeros(outputs)
            return {"kernel": kernel, "bias": bias} if self.config.biases else {"kernel": kernel}

        return self.param(name, init)

    def table(self, name: str, rows: int, width: int, deviation: float) -> Array:
        """Returns a matrix of weights that start normal, with this standard deviation."""
        return self.param(name, jax.nn.initializers.normal(deviation), (rows, width))

    def dropout(self, x: Hidden, seeds: Seeds | None, site: str) -> Hidden:
        """Applies `model.dropout` if there are seeds, that is, in training.

        Args:
            x: [batch, length, width].
            seeds: One for each row, or None.
            site: A name that tells this use of dropout from the module's others.
        """
        if seeds is None or self.config.dropout == 0:
            return x
        path = "/".join((*self.path, site))
        return nn.dropout(x, self.config.dropout, seeds, zlib.crc32(path.encode()))

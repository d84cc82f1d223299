"""What all of tx's modules share: the blueprint of their model, and how weights start."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from jax.typing import DTypeLike
from jaxtyping import Array

from tx import nn
from tx.config.parts import Choice
from tx.config.sections import ModelConfig
from tx.nn.linear import LinearParams
from tx.nn.types import Hidden, Seeds

DROPOUT_SITES = "dropout_sites"  # The collection in which a `Detached` layer finds its own.


@dataclass(frozen=True)
class Blueprint:
    """All that a module needs to know to build itself. The last three change only rounding.

    Attributes:
        config: The `model.*` settings.
        vocab_size: The number of rows in the embedding.
        parts: For each kind of part, such as "norm", the one that the settings choose.
        dtype: The type of the inputs of matrix products, and of the activations between them.
        fuses_attention: Whether cuDNN's kernel may compute attention.
        rematerialises: Whether the backward pass computes each layer again.
    """

    config: ModelConfig
    vocab_size: int
    parts: Mapping[str, Choice]
    dtype: DTypeLike = jnp.float32
    fuses_attention: bool = False
    rematerialises: bool = False

    @property
    def has_built_in_layers(self) -> bool:
        """Whether no plug-in has a part in a layer, so that a stack's layers are all alike."""
        return all(part.is_built_in for kind, part in self.parts.items() if kind != "arch")

    @property
    def is_built_in(self) -> bool:
        """Whether no plug-in has any part in the model."""
        return all(part.is_built_in for part in self.parts.values())

    @property
    def traced_values(self) -> dict[str, Array]:
        """The settings that are arguments of the function being traced, by their dotted names."""
        values: dict[str, Any] = {"model.dropout": self.config.dropout}
        values.update(each for part in self.parts.values() for each in part.settings)
        return {name: x for name, x in values.items() if isinstance(x, jax.Array)}

    def with_values(self, values: Mapping[str, Any]) -> "Blueprint":
        """With other values for dropout and for the parts' own settings. They may be traced."""
        dropout = values.get("model.dropout", self.config.dropout)
        parts = {kind: part.with_values(values) for kind, part in self.parts.items()}
        config = dataclasses.replace(self.config, dropout=dropout)
        return dataclasses.replace(self, config=config, parts=FrozenDict(parts))


class Module(linen.Module):
    """A Linen module that knows its model. Make one as `Subclass(self.blueprint)`."""

    blueprint: Blueprint

    @property
    def config(self) -> ModelConfig:
        """The `model.*` settings, as in `self.config.d_model`."""
        return self.blueprint.config

    @property
    def dtype(self) -> DTypeLike:
        """The type of the inputs of matrix products, and of the activations between them."""
        return self.blueprint.dtype

    def part(self, kind: str, **fields: Any) -> Any:
        """Returns a new module of the class that the settings choose, as in `self.part("norm")`."""
        return self.blueprint.parts[kind](blueprint=self.blueprint, **fields)

    def linear_params(self, name: str, inputs: int, outputs: int) -> LinearParams:
        """Returns the weights of a projection, for `tx.nn.linear`. They start as Xavier's."""
        return self.param(name, _xavier, inputs, outputs, self.config.biases)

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
        if seeds is None or is_switched_off(self.config.dropout):
            return x
        number = self.get_variable(DROPOUT_SITES, site, dropout_site(*self.path, site))
        return nn.dropout(x, self.config.dropout, seeds, number)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))  # Flax traces it at each use of the weights.
def _xavier(key: Array, inputs: int, outputs: int, biases: bool) -> LinearParams:
    kernel = jax.nn.initializers.xavier_uniform()(key, (inputs, outputs))
    return {"kernel": kernel, "bias": jnp.zeros(outputs)} if biases else {"kernel": kernel}


def is_switched_off(setting: float | Array) -> bool:
    """Whether it is 0. False if it is traced: its value is known only when the step runs."""
    return not isinstance(setting, jax.core.Tracer) and bool(setting == 0)


def dropout_site(*path: str) -> np.uint32:
    """The number from which, with a row's seed, the mask at this place in the model follows."""
    return np.uint32(zlib.crc32("/".join(path).encode()))

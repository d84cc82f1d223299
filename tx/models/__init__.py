"""Flax modules that own the parameters and call `tx.nn`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from tx.config import Config, ModelConfig
from tx.models.layers import Execution
from tx.models.transformer import Transformer
from tx.nn.types import Params, Tokens

Model = Transformer


def build_model(config: ModelConfig, vocab_size: int, **execution: Any) -> Model:
    """The network. The keywords are the fields of `Execution`."""
    return Transformer(config, Execution(**execution), vocab_size)


def init_params(model: Model, seed: int | jax.Array) -> Params:
    """Random starting weights."""
    # With `lazy_init`, only the initialisers run, and not the forward pass.
    shape: Any = jax.ShapeDtypeStruct((1, 1), jnp.int32)
    tokens = Tokens(shape, shape, shape)
    return model.lazy_init(jax.random.key(seed), tokens, tokens)["params"]


@functools.lru_cache(maxsize=8)
def param_shapes(model: Model) -> Params:
    """The weights' shapes and types, with nothing allocated."""
    return jax.eval_shape(
        functools.partial(init_params, model), jax.ShapeDtypeStruct((), jnp.int32)
    )


def count_parameters(config: Config) -> int:
    """The size of the model with a vocabulary of `data.vocab_size`. It allocates nothing."""
    shapes = param_shapes(build_model(config.model, config.data.vocab_size))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))

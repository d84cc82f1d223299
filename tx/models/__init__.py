"""Flax modules that own the parameters and call `tx.nn`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from tx.config import Config, registered
from tx.config.registry import register
from tx.models.attentions import FullAttention, LinearAttention, LocalAttention
from tx.models.layer import Execution
from tx.models.lstm import Lstm
from tx.models.model import Model
from tx.models.transformer import Transformer
from tx.nn.types import Params, Tokens

register("arch", "transformer", Transformer)
register("arch", "lstm", Lstm)
register("attention", "full", FullAttention)
register("attention", "local", LocalAttention)
register("attention", "linear", LinearAttention)
STACKS = "encoder_layers", "decoder_layers"
_MOST_TRACED_LAYERS = 32  # Deeper stacks are counted from shallow ones.


def build_model(config: Config, **execution: Any) -> Model:
    """The network, as a Flax module with no weights. The keywords are those of `Execution`."""
    arch = registered("arch", config.model.arch, config)
    attention = registered("attention", config.model.attention, config)
    return arch(config.model, Execution(**execution), config.data.vocab_size, attention)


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
    return parameter_counts(config)[0]


def parameter_counts(config: Config, vocab_size: int | None = None) -> tuple[int, int]:
    """How many parameters the model has, and how many of them are not frozen."""
    for stack in STACKS:
        if (layers := getattr(config.model, stack)) > _MOST_TRACED_LAYERS:
            two, three = (parameter_counts(_with(config, stack, n), vocab_size) for n in (2, 3))
            total, trained = (a + (layers - 2) * (b - a) for a, b in zip(two, three, strict=True))
            return total, trained
    model = build_model(config)
    shapes = param_shapes(model.clone(vocab_size=vocab_size) if vocab_size else model)
    sizes = {
        name: sum(leaf.size for leaf in jax.tree.leaves(part)) for name, part in shapes.items()
    }
    frozen = sum(size for name, size in sizes.items() if name.startswith(config.train.freeze))
    return sum(sizes.values()), sum(sizes.values()) - frozen


def _with(config: Config, stack: str, layers: int) -> Config:
    return config.override({f"model.{stack}": layers})

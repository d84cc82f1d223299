"""From settings to a model, to its first weights, and to their number."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
from flax.core import DenyList, FrozenDict

from tx.config import Config, registered
from tx.errors import UserError
from tx.models import norms, positions
from tx.models.attentions import FullAttention
from tx.models.forward import SOWN
from tx.models.linen_dropout import linen_dropout
from tx.models.model import Model
from tx.models.module import Blueprint, Module
from tx.models.trainable import split_shapes
from tx.models.transformer import Transformer, TransformerLayer
from tx.nn.types import Params, Tokens

_BASES = {  # The kinds of part in a model, each with the class from which its parts descend.
    "arch": (Model, "tx.Model"),
    "layer": (TransformerLayer, "tx.TransformerLayer"),
    "attention": (FullAttention, "tx.FullAttention"),
    "positions": (positions.Positions, "tx.Positions"),
    "feed_forward": (linen.Module, "flax.linen.Module"),
    "norm": (linen.Module, "flax.linen.Module"),
}
STACKS = "encoder_layers", "decoder_layers"
_MOST_TRACED_LAYERS = 32  # Deeper stacks are counted from shallow ones.


def build_model(config: Config, **execution: Any) -> Model:
    """Returns the network that the settings describe: a Flax module, with no weights.

    Args:
        config: Its `data.vocab_size` must be the vocabulary's true size, as it is in
            `tx.prepare(config).config` and in `translator.config`.
        **execution: How it is computed, which changes only rounding: `dtype`, of the
            activations; `fuses_attention`, by cuDNN; and `rematerialises`, to save memory.

    Example:
        >>> model = tx.build_model(tx.prepare(tx.preset("demo")).config)
        >>> params = tx.init_params(model, jax.random.key(0))
    """
    parts = {}
    for kind, (base, base_name) in _BASES.items():
        parts[kind] = part = registered(kind, name := getattr(config.model, kind), config)
        made = part.value.func if isinstance(part.value, functools.partial) else part.value
        if not (isinstance(made, type) and issubclass(made, base)):
            raise UserError(f"The {kind} {name} must be a subclass of {base_name}.")
    blueprint = Blueprint(config.model, config.data.vocab_size, FrozenDict(parts), **execution)
    return parts["arch"](blueprint=blueprint)


def with_values(model: Model, values: Mapping[str, Any]) -> Model:
    """The model with other values for dropout and for its parts' settings. They may be traced."""
    blueprint = model.blueprint.with_values(values)
    return blueprint.parts["arch"](blueprint=blueprint)


def init_params(model: Model, key: jax.Array) -> Params:
    """Returns random starting weights, as nested dictionaries of arrays.

    Args:
        model: From `tx.build_model`.
        key: A JAX key. `tx.train` starts from `jax.random.key(config.train.seed)`.

    Example:
        >>> params = tx.init_params(model, jax.random.key(0))
        >>> params["encoder_0"]["self_attention"]["query"]["kernel"].shape
        (64, 64)
    """
    if _is_built_in_transformer(model):
        return model.init(key, method=_create_weights)["params"]
    # With `lazy_init`, only the initialisers run, and not the forward pass.
    shape: Any = jax.ShapeDtypeStruct((1, 1), jnp.int32)
    tokens, unkept = (
        Tokens(shape, shape, shape),
        DenyList([*SOWN, "intermediates", "attention"]),
    )
    with linen_dropout(None):
        variables = model.lazy_init(key, tokens, tokens, mutable=unkept)
    for collection in variables.keys() - {"params"}:
        raise UserError(
            f"A module keeps variables in {collection}, but tx trains and stores only params. "
            "Take a layer without such state, such as LayerNorm in place of BatchNorm."
        )
    return variables["params"]


def _is_built_in_transformer(model: Model) -> bool:
    return type(model) is Transformer and model.blueprint.has_built_in_layers


def _create_weights(module: Module) -> None:
    """Sets up tx's own modules, and runs none. A plug-in may make its weights only as it runs."""
    if isinstance(module, norms.LayerNorm | norms.RmsNorm):
        module.weights(module.config.d_model)
    hasattr(module, "set_up")  # Flax calls `setup` when it first misses an attribute.
    for part in jax.tree.leaves([x for name, x in vars(module).items() if name != "parent"]):
        if isinstance(part, Module):
            _create_weights(part)


@functools.lru_cache(maxsize=8)
def param_shapes(model: Model) -> Params:
    """The weights' shapes and types, with nothing allocated."""
    if not _is_built_in_transformer(model):
        return _traced_shapes(model)
    config, parts = model.config, model.blueprint.parts
    depths: dict[str, Any] = {name: min(getattr(config, name), 1) for name in STACKS}
    shallow = dataclasses.replace(config, dropout=0.0, **depths)
    shapes = dict(_traced_shapes(Transformer(Blueprint(shallow, model.vocab_size, parts))))
    for stack, layers in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        shapes |= {f"{stack}_{i}": shapes[f"{stack}_0"] for i in range(layers)}
    return jax.tree.map(lambda shape: shape, shapes)  # Each layer gets dictionaries of its own.


@functools.lru_cache(maxsize=8)
def _traced_shapes(model: Model) -> Params:
    return jax.eval_shape(lambda: init_params(model, jax.random.key(0)))


def count_parameters(config: Config) -> int:
    """Returns the number of weights in the model that the settings describe, and allocates none.

    The embedding counts `data.vocab_size` rows. `train.init_from` is not read.

    Example:
        >>> tx.count_parameters(tx.preset("base"))
        63082496
    """
    return parameter_counts(config)[0]


def parameter_counts(config: Config, vocab_size: int | None = None) -> tuple[int, int]:
    """How many parameters the model has, and how many a run trains: its own, or LoRA's."""
    for stack in STACKS:
        if (layers := getattr(config.model, stack)) > _MOST_TRACED_LAYERS:
            two, three = (parameter_counts(_with(config, stack, n), vocab_size) for n in (2, 3))
            total, trained = (a + (layers - 2) * (b - a) for a, b in zip(two, three, strict=True))
            return total, trained
    sized = config.override({"data.vocab_size": vocab_size}) if vocab_size else config
    shapes = param_shapes(build_model(sized))
    return _count(shapes), _count(split_shapes(shapes, config.train).trained)


def frozen_count(config: Config, vocab_size: int | None = None) -> int:
    """How many of the model's parameters a run keeps as they are."""
    total, trained = parameter_counts(config, vocab_size)
    return total if config.train.lora else total - trained


def _count(shapes: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def _with(config: Config, stack: str, layers: int) -> Config:
    return config.override({f"model.{stack}": layers})

"""One teacher-forced pass of a model over a batch, and all that comes out of it."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
from flax.core.tracers import current_trace
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from tx import nn
from tx.errors import UserError
from tx.models.linen_dropout import linen_dropout
from tx.models.model import Model, sown_by_name
from tx.nn.types import Batch, Embedding, Hidden, Params, Seeds
from tx.runtime import low_rank

SOWN = "losses", "metrics"  # The collections in which a module may leave a value for each token.


class Sown(NamedTuple):
    """What one call of `self.sow` has left."""

    collection: str
    name: str
    side: str  # "source" or "target".
    values: Float[Array, "batch length"]
    is_token: Bool[Array, "batch length"]  # False for padding.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outputs:
    """What `tx.forward` returns. Under `jax.jit`, what you do not use costs nothing.

    Attributes:
        logits: [batch, target length, vocabulary].
        encoder: The input of each of the encoder's layers, and then the encoder's output: a list
            of [batch, source length, d_model]. An arch with no such layers has only its output.
        decoder: The same of the decoder, for the target.
        factors: The decoder's output and the matrix whose product is the logits.

    Example:
        >>> outputs = tx.forward(model, params, batch)
        >>> drift = jnp.square(outputs.decoder[-1] - outputs.decoder[0]).mean(axis=-1)
    """

    factors: tuple[Hidden, Embedding]
    encoder: list[Hidden]
    decoder: list[Hidden]
    dtype: DTypeLike = dataclasses.field(metadata={"static": True})

    @property
    def logits(self) -> Float[Array, "batch length vocabulary"]:
        """The scores of the next token, at each position of the target."""
        return nn.output_logits(*self.factors, self.dtype)


class _Listener(NamedTuple):
    params: Params
    trace: Any
    passes: list[list[Sown]]


_listeners: contextvars.ContextVar[tuple[_Listener, ...]]
_listeners = contextvars.ContextVar("listeners", default=())


def forward(model: Model, params: Params, batch: Batch, seeds: Seeds | None = None) -> Outputs:
    """Runs a model over a batch of pairs, with teacher forcing.

    It is a pure function, for `jax.jit`, `jax.vmap`, `jax.grad` and `jax.jvp`.

    Args:
        model: From `tx.build_model`, or `translator.model`.
        params: Its weights.
        batch: From `tx.prepare(config).batch(step)`, or as an objective gets it.
        seeds: For dropout, one for each row: those that an objective gets, or
            `tx.nn.row_seeds(key, rows)`. Without them there is no dropout.

    Returns:
        The logits and the hidden states, as a `tx.Outputs`.

    Example:
        >>> logits = tx.forward(model, params, batch).logits
        >>> losses = tx.nn.cross_entropy(logits, batch.labels)  # Padding has segment 0.
    """
    # For modules that draw random numbers of their own.
    rngs = {} if seeds is None else {"dropout": jax.random.key(seeds[0])}
    stacks = _Stacks(model)
    with linen_dropout(seeds), linen.intercept_methods(stacks):
        factors, variables = model.apply(
            {"params": low_rank.boxed(params) if model.blueprint.is_built_in else params},
            batch.source,
            batch.target,
            seeds,
            rngs=rngs,
            mutable=[*SOWN, "hidden"],
        )
    for listener in _listeners.get():
        # Nothing may leave a `jax.vmap` or the like that the objective has put around this call.
        if listener.params is params and listener.trace == current_trace():
            listener.passes.append(_sown(variables, stacks.sown_by_encoder, batch))
    inputs = sown_by_name(variables, "hidden")
    encoder = [*inputs.get("source", []), *stacks.encoded]
    decoder = [*inputs.get("target", []), stacks.decoded[0] if stacks.decoded else factors[0]]
    return Outputs(factors, encoder, decoder, model.dtype)


@contextlib.contextmanager
def listening_to(params: Params) -> Iterator[list[list[Sown]]]:
    """Gathers what is sown in each `forward` with these very weights: not a teacher's, say."""
    passes: list[list[Sown]] = []
    token = _listeners.set((*_listeners.get(), _Listener(params, current_trace(), passes)))
    try:
        yield passes
    finally:
        _listeners.reset(token)


class _Stacks:
    """Watches a model's own `encode` and `decode`, whatever its arch, and guards its sowing."""

    def __init__(self, model: Model) -> None:
        self._arch = type(model)
        self.encoded: list[Hidden] = []
        self.decoded: list[Hidden] = []
        self.sown_by_encoder: dict[tuple[str, ...], int] = {}

    def __call__(self, method: Any, args: Any, kwargs: Any, call: Any) -> Any:
        if call.module.scope and not all(map(call.module.is_mutable_collection, SOWN)):
            object.__setattr__(call.module, "sow", functools.partial(_sow_or_refuse, call.module))
        result = method(*args, **kwargs)
        name = call.method_name if type(call.module) is self._arch else None
        if name == "encode":
            self.encoded = [result]
            sown = _leaves(call.module.variables)
            self.sown_by_encoder = {path: len(values) for path, values in sown.items()}
        if name == "decode" and isinstance(result, jax.Array):
            self.decoded = [result]
        return result


def _sow_or_refuse(
    module: linen.Module, collection: str, name: str, *args: Any, **kwargs: Any
) -> bool:
    """Within `linen.vmap` and the like, Flax drops in silence what is sown and not lifted."""
    if collection in SOWN and not module.is_mutable_collection(collection):
        raise UserError(
            f"{type(module).__name__} sows {name} within a transform that drops it. Add "
            f'"{collection}": 0 to its variable_axes.'
        )
    return linen.Module.sow(module, collection, name, *args, **kwargs)


def _leaves(variables: Any) -> dict[tuple[str, ...], list[Array]]:
    sown = {name: variables[name] for name in SOWN if name in variables}
    return {path: jax.tree.leaves(values) for path, values in flatten_dict(sown).items()}


def _sown(variables: Any, by_encoder: dict[tuple[str, ...], int], batch: Batch) -> list[Sown]:
    """What is sown while the encoder runs is of the source, and the rest is of the target."""
    found = []
    for path, leaves in _leaves(variables).items():
        for index, values in enumerate(leaves):
            side = "source" if index < by_encoder.get(path, 0) else "target"
            is_token = getattr(batch, side).segments > 0
            if jnp.shape(values)[-2:] != is_token.shape:
                raise UserError(
                    f"{'/'.join(path[1:-1]) or 'The model'} sows {path[-1]} in {path[0]} with the "
                    f"shape {jnp.shape(values)}. Sow a value for each token of the {side}, "
                    f"[batch, length]: here {is_token.shape}. tx takes their mean."
                )
            values = jnp.reshape(values, (-1, *is_token.shape)).mean(axis=0)  # As over experts.
            found.append(Sown(path[0], path[-1], side, values, is_token))
    return found

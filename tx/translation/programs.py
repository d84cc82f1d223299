"""What a device computes in inference: pure functions of the weights and of rows of ids."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.decoding.rules import Requests, Rules
from tx.decoding.search import Beams, Found, begin, extend
from tx.decoding.slots import Stage, search_queue
from tx.models import Model
from tx.models.ensemble import Ensemble, with_longer_caches
from tx.models.forward import forward
from tx.models.linen_dropout import linen_dropout
from tx.models.model import AttentionMaps
from tx.nn.types import Batch, Params, Tokens
from tx.runtime import low_rank, parallel
from tx.runtime.batching import Plan, Size
from tx.runtime.devices import Devices

Models = tuple[Model, ...]


@functools.lru_cache(maxsize=32)
def compiled(
    program: Callable[..., Any], models: Models, options: tuple, precision: str, devices: Devices
) -> Callable[..., Any]:
    """One of the programs below, as a function of the weights and of each device's rows."""
    if not (exact := precision == "float32"):
        models = tuple(
            model.clone(blueprint=dataclasses.replace(model.blueprint, dtype=jnp.dtype(precision)))
            for model in models
        )

    def run(weights: Params, *rows: Any) -> Any:
        with low_rank.summed(weights) as params:  # Validation leaves LoRA's changes unmerged.
            return program(models, *options, params, *rows)

    return parallel.spread(run, devices, exact=exact)


def search(
    models: Models, rules: Rules, plan: Plan, params: Params, sources: Tokens, requests: Requests
) -> Found:
    """Searches a whole queue of sentences, with no word from the host."""

    def first(rows: tuple[Tokens, Requests]) -> Beams:
        sizes = rules.beam, plan.sizes[0].cache_length, plan.group_tokens
        return begin(rules, Ensemble.bound(models, params).init_state(rows[0], *sizes), rows[1])

    def fitting(rows: tuple[Tokens, Requests]) -> Int[Array, ""]:
        return jnp.sum(jnp.cumsum((rows[0].segments > 0).sum(axis=1)) <= (plan.group_tokens or 0))

    def stage(size: Size, before: Size) -> Stage:
        def advance(beams: Beams) -> Beams:
            return extend(rules, Ensemble.bound(models, params).step, beams, size.rows)

        more = size.cache_length - before.cache_length
        lengthen = functools.partial(with_longer_caches, places=more) if more else None
        return Stage(size.slots, advance, lengthen)

    stages = list(map(stage, plan.sizes, (plan.sizes[0], *plan.sizes)))
    count = jnp.sum(requests.limits > 0)
    limit = fitting if plan.group_tokens else None
    return search_queue(first, stages, (sources, requests), count, plan.group, limit, plan.stride)


def log_probs(models: Models, given: int, params: Params, batch: Batch) -> Float[Array, " batch"]:
    """Of each target, after its first `given` tokens."""
    losses = nn.cross_entropy(Ensemble.bound(models, params).logits(batch), batch.labels)
    is_scored = (batch.target.segments > 0) & (batch.target.positions >= given)
    return -jnp.sum(losses, axis=1, where=is_scored)


def hidden_states(models: Models, params: Params, batch: Batch) -> tuple[Array, Array]:
    outputs = forward(models[0], params[0], batch)
    return jnp.stack(outputs.encoder, 1, dtype="f"), jnp.stack(outputs.decoder, 1, dtype="f")


@linen_dropout(None)
def attention(models: Models, params: Params, batch: Batch) -> AttentionMaps:
    bound = models[0].bind({"params": params[0]}, mutable="attention")
    maps = bound.attention_weights(batch.source, batch.target)
    return {kind: weights.astype(jnp.float32) for kind, weights in maps.items()}

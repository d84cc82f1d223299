"""Beam search (section 6.1), a step at a time. Greedy search and sampling are a beam of 1."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx.decoding.rules import Requests, Rules, allowed, without_repeats
from tx.decoding.sampling import draw
from tx.decoding.top_k import logsumexp, top_k
from tx.nn.types import DecodingState
from tx.runtime.packing import Packing, packing

Number = TypeVar("Number", float, Array)
# (state, each hypothesis's last token, its position) → (the next token's logits, state)
# With a `Packing` as a fourth argument, the logits have only its rows.
Step = Callable[..., tuple[Float[Array, "*rows vocabulary"], DecodingState]]


class Found(NamedTuple):
    """Each sentence's best finished hypotheses, in order."""

    ids: Int[Array, "batch nbest length"]  # End tokens fill the row.
    scores: Float[Array, "batch nbest"]  # -inf where there is no hypothesis.
    overflowed: Bool[Array, " batch"]  # The search has halted, as the model's cache is full.


class Beams(NamedTuple):
    """The searches of some sentences, each at a position of its own."""

    requests: Requests
    positions: Int[Array, " batch"]
    ids: Int[Array, "batch beam 1+length"]  # Behind the start token.
    log_probs: Float[Array, "batch beam"]  # -inf where no hypothesis is live.
    state: DecodingState
    found: Found

    @property
    def is_live(self) -> Bool[Array, " batch"]:
        return (self.log_probs > -jnp.inf).any(axis=1) & ~self.found.overflowed


def length_penalty(length: Number, alpha: Number) -> Number:
    """lp(n) = ((5 + n) / 6)^α. A hypothesis of n tokens scores log P / lp(n)."""
    return ((5 + length) / 6) ** alpha


def begin(rules: Rules, state: DecodingState, requests: Requests) -> Beams:
    """One empty hypothesis for each sentence."""
    batch, n = len(requests.limits), rules.nbest
    ids = jnp.full((batch, rules.beam, 1 + rules.length), rules.end_id, jnp.int32)
    is_live = (requests.limits > 0)[:, None] & (jnp.arange(rules.beam) == 0)
    nothing = jnp.full((batch, n), -jnp.inf, jnp.float32)
    return Beams(
        requests=requests,
        positions=jnp.zeros(batch, jnp.int32),
        ids=ids.at[..., 0].set(rules.start_id),
        log_probs=jnp.where(is_live, jnp.float32(0), -jnp.inf),
        state=state,
        found=Found(ids[:, :n, 1:], nothing, jnp.zeros(batch, bool)),
    )


def extend(rules: Rules, step: Step, beams: Beams, rows: int | None = None) -> Beams:
    """Keeps the `beam` likeliest continuations. Those that end or cannot win leave the beam.

    A sentence is done when none is left, and further steps change nothing.

    Args:
        rows: The most hypotheses that the model computes. Only live ones take a row, and a
            sentence whose own do not all fit waits for a later step.
    """
    requests, sentence, n = beams.requests, jnp.arange(len(beams.ids)), beams.positions + 1
    inputs = beams.state, beams.ids[sentence, :, beams.positions], beams.positions
    if rows:
        moves, packed = _fitting(beams, rows)
        logits, state = step(*inputs, packed)
        row = packed.rows
    else:
        moves, (logits, state) = beams.is_live, step(*inputs)
        row = jnp.arange(beams.log_probs.size).reshape(beams.log_probs.shape)
    logits = logits.reshape(-1, logits.shape[-1]).astype(jnp.float32)
    log_probs, parents, tokens = _continuations(rules, beams, logits, row)
    if rules.given:
        log_probs = jnp.where((n <= rules.given)[:, None] & (log_probs > -jnp.inf), 0, log_probs)
    ids, hypotheses = jax.tree.map(
        lambda x: x[sentence[:, None], parents], (beams.ids, state.hypotheses)
    )
    ids = jnp.where(jnp.arange(1 + rules.length) == n[:, None, None], tokens[..., None], ids)

    has_ended, penalty = tokens == rules.end_id, length_penalty(n - rules.given, requests.alphas)
    scores = jnp.where(has_ended, log_probs / penalty[:, None], -jnp.inf)
    best, places = jax.lax.top_k(jnp.hstack([beams.found.scores, scores]), rules.nbest)
    ended = jnp.hstack([beams.found.ids, ids[..., 1:]])[sentence[:, None], places]
    # Log-probabilities only fall, and no hypothesis can grow longer than its limit. So one that
    # cannot win has no descendant that can, nor one that could take the place of such.
    mildest = length_penalty(requests.limits - rules.given, requests.alphas)
    can_win = log_probs / mildest[:, None] > best[:, -1:]
    live = jnp.where(can_win & ~has_ended, log_probs, -jnp.inf)

    old = beams.positions, beams.ids, beams.log_probs, beams.state.hypotheses, *beams.found[:2]
    new = n, ids, live, hypotheses, ended, best
    n, ids, live, hypotheses, ended, best = _where(moves & ~state.overflowed, new, old)
    found = Found(ended, best, beams.found.overflowed | (moves & state.overflowed))
    return Beams(requests, n, ids, live, state._replace(hypotheses=hypotheses), found)


def _fitting(beams: Beams, rows: int) -> tuple[Bool[Array, " batch"], Packing]:
    """The sentences whose live hypotheses fit so many rows. Those with most to go come first."""
    is_live = (beams.log_probs > -jnp.inf) & beams.is_live[:, None]
    order = jnp.argsort(beams.positions - beams.requests.limits)
    fits = (jnp.cumsum(is_live.sum(axis=1)[order]) <= rows)[jnp.argsort(order)]
    return fits & beams.is_live, packing(is_live & fits[:, None], rows)


def _continuations(
    rules: Rules,
    beams: Beams,
    logits: Float[Array, "rows vocabulary"],
    rows: Int[Array, "batch beam"],
) -> tuple[Float[Array, "batch beam"], Int[Array, "batch beam"], Int[Array, "batch beam"]]:
    """Their log-probabilities, parents and tokens. The rules narrow the choice, not the odds."""
    requests, n = beams.requests, beams.positions + 1
    so_far = beams.log_probs - logsumexp(logits)[rows]
    logits = without_repeats(rules, requests, logits, rows, beams.ids[..., 1:], n)
    choice = allowed(rules, requests, n, logits.shape[-1])
    if rules.sampling:
        assert requests.seeds is not None
        odds = jnp.where(choice.mask, logits[rows[:, 0]], -jnp.inf)
        drawn = jax.vmap(functools.partial(draw, rules.sampling))(odds, requests.seeds, n)
        choice = choice._replace(any_word=jnp.zeros_like(choice.any_word), token=drawn)
    return top_k(logits, rows, so_far, choice)


def _where(condition: Bool[Array, " batch"], new: Any, old: Any) -> Any:
    """Each sentence's part of two trees of arrays."""

    def chosen(x: Array, y: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(1, x.ndim)), x, y)

    return jax.tree.map(chosen, new, old)

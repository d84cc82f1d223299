"""Beam search (section 6.1), a step at a time. A beam of 1 is greedy search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx.decoding.top_k import top_k
from tx.nn.types import DecodingState

# (state, each hypothesis's last token, its position) → (the next token's logits, state)
Step = Callable[
    [DecodingState, Int[Array, "batch beam"], Int[Array, " batch"]],
    tuple[Float[Array, "batch beam vocabulary"], DecodingState],
]


class Rules(NamedTuple):
    """What is the same for every sentence, and fixed when the search is compiled."""

    beam: int
    length: int  # No sentence's limit is above it.
    start_id: int
    end_id: int
    unwritable_ids: tuple[int, ...]


class Found(NamedTuple):
    """Each sentence's best finished hypothesis."""

    ids: Int[Array, "batch length"]  # End tokens fill the row.
    score: Float[Array, " batch"]
    overflowed: Bool[Array, " batch"]  # The model's state ran out of room, so the rest is void.


class Beams(NamedTuple):
    """The searches of some sentences, each at a position of its own."""

    positions: Int[Array, " batch"]
    limits: Int[Array, " batch"]  # The most tokens, end token included; 0 marks an empty row.
    ids: Int[Array, "batch beam 1+length"]  # Behind the start token.
    log_probs: Float[Array, "batch beam"]  # -inf where no hypothesis is live.
    state: DecodingState
    found: Found

    @property
    def is_live(self) -> Bool[Array, " batch"]:
        return (self.log_probs > -jnp.inf).any(axis=1)


def length_penalty(length: Array, alpha: float | Array) -> Array:
    """lp(n) = ((5 + n) / 6)^α. A hypothesis of n tokens scores log P / lp(n)."""
    return ((5 + length) / 6) ** alpha


def begin(rules: Rules, state: DecodingState, limits: Int[Array, " batch"]) -> Beams:
    """One empty hypothesis for each sentence."""
    batch = len(limits)
    ids = jnp.full((batch, rules.beam, 1 + rules.length), rules.end_id, jnp.int32)
    is_live = (limits > 0)[:, None] & (jnp.arange(rules.beam) == 0)
    nothing = Found(ids[:, 0, 1:], jnp.full(batch, -jnp.inf, jnp.float32), jnp.zeros(batch, bool))
    return Beams(
        positions=jnp.zeros(batch, jnp.int32),
        limits=limits,
        ids=ids.at[..., 0].set(rules.start_id),
        log_probs=jnp.where(is_live, jnp.float32(0), -jnp.inf),
        state=state,
        found=nothing,
    )


def extend(rules: Rules, step: Step, alpha: float | Array, beams: Beams) -> Beams:
    """Keeps the `beam` likeliest continuations. Those that end leave the beam.

    A sentence is done as soon as no live hypothesis can win, and further steps change nothing.
    """
    sentence, n = jnp.arange(len(beams.limits)), beams.positions + 1
    logits, state = step(beams.state, beams.ids[sentence, :, beams.positions], beams.positions)
    bans = jnp.where(_allowed(rules, n, beams.limits, logits.shape[-1]), 0, -jnp.inf)
    so_far = beams.log_probs - jax.nn.logsumexp(logits, axis=-1)
    log_probs, parents, tokens = top_k(logits, bans, so_far, rules.beam)
    ids, hypotheses = jax.tree.map(
        lambda x: x[sentence[:, None], parents], (beams.ids, state.hypotheses)
    )
    ids = ids.at[sentence, :, n].set(tokens)

    has_ended = tokens == rules.end_id
    scores = jnp.where(has_ended, log_probs / length_penalty(n, alpha)[:, None], -jnp.inf)
    winner, score = ids[sentence, scores.argmax(axis=1), 1:], scores.max(axis=1)
    found = Found(
        jnp.where((score > beams.found.score)[:, None], winner, beams.found.ids),
        jnp.maximum(score, beams.found.score),
        beams.found.overflowed | (state.overflowed & beams.is_live),
    )
    live = jnp.where(has_ended, -jnp.inf, log_probs)
    # Log-probabilities only fall, and no hypothesis can grow longer than its limit.
    can_win = live.max(axis=1) / length_penalty(beams.limits, alpha) > found.score
    live = jnp.where((can_win & ~found.overflowed)[:, None], live, -jnp.inf)
    return Beams(n, beams.limits, ids, live, state._replace(hypotheses=hypotheses), found)


def _allowed(
    rules: Rules, n: Int[Array, " batch"], limits: Int[Array, " batch"], size: int
) -> Bool[Array, "batch vocabulary"]:
    """Which tokens may be the nth. A translation is not empty, and ends at its limit."""
    token = jnp.arange(size)
    is_word = ~jnp.isin(token, jnp.array([*rules.unwritable_ids, rules.end_id]))
    may_go_on, may_end = (n < limits)[:, None], ((n > 1) | (n >= limits))[:, None]
    return (is_word & may_go_on) | ((token == rules.end_id) & may_end)

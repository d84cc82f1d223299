"""Beam search (section 6.1), a step at a time. Greedy search and sampling are a beam of 1."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx.decoding.rules import Requests, Rules, allowed, without_repeats
from tx.decoding.sampling import draw
from tx.decoding.top_k import top_k
from tx.nn.types import DecodingState

Number = TypeVar("Number", float, Array)
# (state, each hypothesis's last token, its position) → (the next token's logits, state)
Step = Callable[
    [DecodingState, Int[Array, "batch beam"], Int[Array, " batch"]],
    tuple[Float[Array, "batch beam vocabulary"], DecodingState],
]


class Found(NamedTuple):
    """Each sentence's best finished hypotheses, in order."""

    ids: Int[Array, "batch nbest length"]  # End tokens fill the row.
    scores: Float[Array, "batch nbest"]  # -inf where there is no hypothesis.
    overflowed: Bool[Array, " batch"]  # The model's cache was full, so the rest is void.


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
        return (self.log_probs > -jnp.inf).any(axis=1)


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


def extend(rules: Rules, step: Step, beams: Beams) -> Beams:
    """Keeps the `beam` likeliest continuations. Those that end leave the beam.

    A sentence is done as soon as no live hypothesis can win, and further steps change nothing.
    """
    requests, sentence, n = beams.requests, jnp.arange(len(beams.ids)), beams.positions + 1
    logits, state = step(beams.state, beams.ids[sentence, :, beams.positions], beams.positions)
    log_probs, parents, tokens = _continuations(rules, beams, logits)
    ids, hypotheses = jax.tree.map(
        lambda x: x[sentence[:, None], parents], (beams.ids, state.hypotheses)
    )
    ids = ids.at[sentence, :, n].set(tokens)

    has_ended, penalty = tokens == rules.end_id, length_penalty(n, requests.alphas)
    scores = jnp.where(has_ended, log_probs / penalty[:, None], -jnp.inf)
    best, places = jax.lax.top_k(jnp.hstack([beams.found.scores, scores]), rules.nbest)
    found = Found(
        jnp.hstack([beams.found.ids, ids[..., 1:]])[sentence[:, None], places],
        best,
        beams.found.overflowed | (state.overflowed & beams.is_live),
    )
    live = jnp.where(has_ended, -jnp.inf, log_probs)
    # Log-probabilities only fall, and no hypothesis can grow longer than its limit.
    can_win = live.max(axis=1) / length_penalty(requests.limits, requests.alphas) > best[:, -1]
    live = jnp.where((can_win & ~found.overflowed)[:, None], live, -jnp.inf)
    return Beams(requests, n, ids, live, state._replace(hypotheses=hypotheses), found)


def _continuations(
    rules: Rules, beams: Beams, logits: Float[Array, "batch beam vocabulary"]
) -> tuple[Float[Array, "batch beam"], Int[Array, "batch beam"], Int[Array, "batch beam"]]:
    """Their log-probabilities, parents and tokens. The rules narrow the choice, not the odds."""
    requests, n, size = beams.requests, beams.positions + 1, logits.shape[-1]
    so_far = beams.log_probs - jax.nn.logsumexp(logits, axis=-1)
    logits = without_repeats(rules, requests, logits, beams.ids[..., 1:], n)
    is_allowed = allowed(rules, requests, n, size)
    if rules.sampling:
        assert requests.seeds is not None
        odds = jnp.where(is_allowed, logits[:, 0], -jnp.inf)
        drawn = jax.vmap(functools.partial(draw, rules.sampling))(odds, requests.seeds, n)
        is_allowed = jax.nn.one_hot(drawn, size, dtype=bool)
    return top_k(logits, jnp.where(is_allowed, 0, -jnp.inf), so_far, rules.beam)

"""Beam search in one compiled loop (section 6.1). A beam of 1 is greedy search."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx.nn.types import DecodingState

# (state, each hypothesis's last token, its position) → (the next token's log-probabilities, state)
Step = Callable[
    [DecodingState, Int[Array, "batch beam"], Int[Array, ""]],
    tuple[Float[Array, "batch beam vocabulary"], DecodingState],
]


class Best(NamedTuple):
    """Each sentence's best finished hypothesis."""

    ids: Int[Array, "batch length"]  # End tokens fill the row.
    score: Float[Array, " batch"]


class _Search(NamedTuple):
    position: Int[Array, ""]
    ids: Int[Array, "batch beam 1+length"]  # Behind the start token.
    log_probs: Float[Array, "batch beam"]  # -inf where no hypothesis is live.
    state: DecodingState
    best: Best


def length_penalty(length: Array, alpha: float | Array) -> Array:
    """lp(n) = ((5 + n) / 6)^α. A hypothesis of n tokens scores log P / lp(n)."""
    return ((5 + length) / 6) ** alpha


def beam_search(
    step: Step,
    state: DecodingState,
    limits: Int[Array, " batch"],
    *,
    beam: int,
    length: int,
    alpha: float | Array,
    start_id: int,
    end_id: int,
) -> Best:
    """The best translation of at most `limits` ≤ `length` tokens, end token included.

    Each step keeps the `beam` likeliest continuations, and those that end leave the beam. The
    search stops when no live hypothesis can win, so running on for other sentences changes nothing.
    A limit of 0 marks an empty row.
    """
    batch = len(limits)
    sentence = jnp.arange(batch)

    def can_improve(search: _Search) -> Bool[Array, ""]:
        # Log-probabilities only fall, and no hypothesis can grow longer than its limit.
        bound = search.log_probs.max(axis=1) / length_penalty(limits, alpha)
        return jnp.any(bound > search.best.score)

    def extend(search: _Search) -> _Search:
        next_log_probs, state = step(
            search.state, search.ids[..., search.position], search.position
        )
        n, size = search.position + 1, next_log_probs.shape[-1]
        allowed = (n < limits)[:, None, None] | (jnp.arange(size) == end_id)
        candidates = jnp.where(allowed, search.log_probs[..., None] + next_log_probs, -jnp.inf)
        log_probs, chosen = jax.lax.top_k(candidates.reshape(batch, -1), beam)
        parents, tokens = jnp.divmod(chosen, size)
        ids, hypotheses = jax.tree.map(
            lambda x: x[sentence[:, None], parents], (search.ids, state.hypotheses)
        )
        ids = ids.at[..., n].set(tokens)

        scores = jnp.where(tokens == end_id, log_probs / length_penalty(n, alpha), -jnp.inf)
        winner, score = ids[sentence, scores.argmax(axis=1), 1:], scores.max(axis=1)
        best = Best(
            jnp.where((score > search.best.score)[:, None], winner, search.best.ids),
            jnp.maximum(score, search.best.score),
        )
        live = jnp.where(tokens == end_id, -jnp.inf, log_probs)
        return _Search(n, ids, live, state._replace(hypotheses=hypotheses), best)

    first = _Search(
        position=jnp.int32(0),
        ids=jnp.full((batch, beam, 1 + length), end_id).at[..., 0].set(start_id),
        log_probs=jnp.where((limits > 0)[:, None] & (jnp.arange(beam) == 0), 0.0, -jnp.inf),
        state=state,
        best=Best(jnp.full((batch, length), end_id), jnp.full(batch, -jnp.inf)),
    )
    return jax.lax.while_loop(can_improve, extend, first).best

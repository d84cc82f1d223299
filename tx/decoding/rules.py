"""What a search is asked for, and which tokens that leaves it at a step."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from tx.decoding.sampling import Sampling

FREE = -1  # In a prefix: any token may stand here.


class Rules(NamedTuple):
    """What is the same for every sentence, and fixed when the search is compiled."""

    beam: int
    length: int  # No sentence's limit is above it.
    start_id: int
    end_id: int
    unwritable_ids: tuple[int, ...]
    nbest: int = 1
    no_repeat: int = 0  # No run of this many tokens comes twice.
    sampling: Sampling | None = None  # It goes with a beam of 1.


class Requests(NamedTuple):
    """What each sentence brings of its own."""

    limits: Int[Array, " batch"]  # The most tokens, end token included; 0 marks an empty row.
    alphas: Float[Array, " batch"]  # Of the length penalty.
    prefixes: Int[Array, "batch length"] | None = None
    seeds: UInt32[Array, " batch"] | None = None


def allowed(
    rules: Rules, requests: Requests, n: Int[Array, " batch"], size: int
) -> Bool[Array, "batch vocabulary"]:
    """Which tokens may be the nth. A translation is not empty, and ends at its limit."""
    token, limits = jnp.arange(size), requests.limits
    is_word = ~jnp.isin(token, jnp.array([*rules.unwritable_ids, rules.end_id]))
    may_go_on, may_end = (n < limits)[:, None], ((n > 1) | (n >= limits))[:, None]
    free = (is_word & may_go_on) | ((token == rules.end_id) & may_end)
    forced = _forced(requests, n)[:, None]
    return jnp.where(forced == FREE, free, token == forced)


def without_repeats(
    rules: Rules,
    requests: Requests,
    logits: Float[Array, "batch beam vocabulary"],
    ids: Int[Array, "batch beam length"],
    n: Int[Array, " batch"],
) -> Float[Array, "batch beam vocabulary"]:
    """Rules out each token that has already followed the hypothesis's last `no_repeat` − 1."""
    if not rules.no_repeat:
        return logits
    (batch, beam, length), place = ids.shape, jnp.arange(ids.shape[-1])
    is_free = _forced(requests, n) == FREE  # A prefix may repeat itself.
    repeats = ((place >= rules.no_repeat - 1) & (place < n[:, None] - 1) & is_free[:, None])[
        :, None
    ]
    for back in range(1, min(rules.no_repeat, length)):
        repeats &= jnp.roll(ids, back, axis=-1) == ids[jnp.arange(batch), :, n - 1 - back, None]
    banned = jnp.where(repeats, ids, logits.shape[-1])
    rows, hypotheses = jnp.arange(batch)[:, None, None], jnp.arange(beam)[:, None]
    return logits.at[rows, hypotheses, banned].set(-jnp.inf, mode="drop")


def _forced(requests: Requests, n: Int[Array, " batch"]) -> Int[Array, " batch"]:
    if requests.prefixes is None:
        return jnp.full_like(n, FREE)
    return requests.prefixes[jnp.arange(len(n)), n - 1]

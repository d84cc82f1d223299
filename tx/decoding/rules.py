"""What a search is asked for, and which tokens that leaves it at a step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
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
    # Tokens at the start of each prefix that tell the model its task, as NLLB's language does.
    # They count in the limits, but have no part in the score.
    given: int = 0


class Requests(NamedTuple):
    """What each sentence brings of its own."""

    limits: Int[Array, " batch"]  # The most tokens, end token included; 0 marks an empty row.
    alphas: Float[Array, " batch"]  # Of the length penalty.
    prefixes: Int[Array, "batch length"] | None = None
    seeds: UInt32[Array, " batch"] | None = None


class Allowed(NamedTuple):
    """The tokens that each sentence may take next: every word or none, and one more of its own."""

    is_word: Bool[np.ndarray, " vocabulary"]
    any_word: Bool[Array, " batch"]
    token: Int[Array, " batch"]  # The end token, a prefix's or a drawn one. Negative for none.

    @property
    def mask(self) -> Bool[Array, "batch vocabulary"]:
        is_own = jnp.arange(len(self.is_word)) == self.token[:, None]
        return is_own | (self.any_word[:, None] & self.is_word)


def allowed(rules: Rules, requests: Requests, n: Int[Array, " batch"], size: int) -> Allowed:
    """Which tokens may be the nth. A translation is not empty, and ends at its limit."""
    is_word = ~np.isin(np.arange(size), [*rules.unwritable_ids, rules.end_id])
    forced, may_go_on = _forced(requests, n), n < requests.limits
    is_free, end = forced == FREE, jnp.where((n > 1 + rules.given) | ~may_go_on, rules.end_id, -1)
    return Allowed(is_word, is_free & may_go_on, jnp.where(is_free, end, forced))


def without_repeats(
    rules: Rules,
    requests: Requests,
    logits: Float[Array, "rows vocabulary"],
    rows: Int[Array, "batch beam"],
    ids: Int[Array, "batch beam length"],
    n: Int[Array, " batch"],
) -> Float[Array, "rows vocabulary"]:
    """Rules out each token that has already followed the hypothesis's last `no_repeat` − 1."""
    if not rules.no_repeat:
        return logits
    (batch, _, length), place = ids.shape, jnp.arange(ids.shape[-1])
    is_free = _forced(requests, n) == FREE  # A prefix may repeat itself.
    repeats = ((place >= rules.no_repeat - 1) & (place < n[:, None] - 1) & is_free[:, None])[
        :, None
    ]
    for back in range(1, min(rules.no_repeat, length)):
        repeats &= jnp.roll(ids, back, axis=-1) == ids[jnp.arange(batch), :, n - 1 - back, None]
    banned = jnp.where(repeats, ids, logits.shape[-1])
    return logits.at[rows[..., None], banned].set(-jnp.inf, mode="drop")


def _forced(requests: Requests, n: Int[Array, " batch"]) -> Int[Array, " batch"]:
    if requests.prefixes is None:
        return jnp.full_like(n, FREE)
    return requests.prefixes[jnp.arange(len(n)), n - 1]

"""The best few of a beam's very many continuations."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx.decoding.rules import Allowed

_GROUP = 128  # Tokens. A TPU's vectors are this wide.


def top_k(
    logits: Float[Array, "rows vocabulary"],
    rows: Int[Array, "batch beam"],
    log_probs: Float[Array, "batch beam"],
    allowed: Allowed,
) -> tuple[Float[Array, "batch beam"], Int[Array, "batch beam"], Int[Array, "batch beam"]]:
    """The `beam` largest of logits[rows] + log_probs, each with its hypothesis and allowed token.

    They lie in the `beam` groups of tokens with the largest maxima. So only those are sorted, which
    saves time on every platform, and the whole sum is never stored.
    """
    (batch, beam), sentence = rows.shape, jnp.arange(len(rows))[:, None]
    own = jnp.where(allowed.token[:, None] < 0, -jnp.inf, logits[rows, allowed.token[:, None]])
    logits, bans = _grouped(logits), _grouped(jnp.where(allowed.is_word, 0, -jnp.inf))
    maxima = jnp.where(allowed.any_word[:, None, None], (logits + bans).max(-1)[rows], -jnp.inf)
    has_token = jnp.arange(len(bans)) == allowed.token[:, None, None] // _GROUP
    maxima = jnp.where(has_token, jnp.maximum(maxima, own[..., None]), maxima)
    maxima += log_probs[..., None]
    chosen = jnp.sort(jax.lax.top_k(maxima.reshape(batch, -1), beam)[1])  # Ties go to the first.

    hypothesis, group = jnp.divmod(chosen, len(bans))
    sums = logits[rows[sentence, hypothesis], group] + log_probs[sentence, hypothesis, None]
    is_word = allowed.any_word[:, None, None] & (bans[group] == 0)
    is_own = group[..., None] * _GROUP + jnp.arange(_GROUP) == allowed.token[:, None, None]
    sums = jnp.where(is_word | is_own, sums, -jnp.inf)
    best, places = jax.lax.top_k(sums.reshape(batch, -1), beam)
    nth, member = jnp.divmod(places, _GROUP)
    return best, hypothesis[sentence, nth], group[sentence, nth] * _GROUP + member


def _grouped(x: Float[Array, "... vocabulary"]) -> Float[Array, "... groups group"]:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _GROUP)]
    return jnp.pad(x, padding, constant_values=-jnp.inf).reshape(*x.shape[:-1], -1, _GROUP)

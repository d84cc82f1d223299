"""The best few of a beam's very many continuations."""

import jax
import jax.numpy as jnp
import numpy as np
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
    is_word = np.pad(allowed.is_word, (0, -logits.shape[-1] % _GROUP)).reshape(-1, _GROUP)
    logits, (mixed,) = _grouped(logits), np.nonzero(~is_word.all(axis=-1))
    of_words = jnp.where(is_word[mixed], logits[:, mixed], -jnp.inf).max(axis=-1)
    maxima = logits.max(axis=-1).at[:, mixed].set(of_words, unique_indices=True)
    maxima = jnp.where(allowed.any_word[:, None, None], maxima[rows], -jnp.inf)
    has_token = jnp.arange(len(is_word)) == allowed.token[:, None, None] // _GROUP
    maxima = jnp.where(has_token, jnp.maximum(maxima, own[..., None]), maxima)
    maxima += log_probs[..., None]
    chosen = jnp.sort(jax.lax.top_k(maxima.reshape(batch, -1), beam)[1])  # Ties go to the first.

    hypothesis, group = jnp.divmod(chosen, len(is_word))
    sums = logits[rows[sentence, hypothesis], group] + log_probs[sentence, hypothesis, None]
    is_free = allowed.any_word[:, None, None] & jnp.asarray(is_word)[group]
    is_own = group[..., None] * _GROUP + jnp.arange(_GROUP) == allowed.token[:, None, None]
    sums = jnp.where(is_free | is_own, sums, -jnp.inf)
    best, places = jax.lax.top_k(sums.reshape(batch, -1), beam)
    nth, member = jnp.divmod(places, _GROUP)
    return best, hypothesis[sentence, nth], group[sentence, nth] * _GROUP + member


def logsumexp(logits: Float[Array, "rows vocabulary"]) -> Float[Array, " rows"]:
    """It starts from the same maxima as `top_k`, so the compiler finds them once for both."""
    largest = _grouped(logits).max(axis=-1).max(axis=-1)
    return largest + jnp.log(jnp.exp(logits - largest[:, None]).sum(axis=-1))


def _grouped(x: Float[Array, "... vocabulary"]) -> Float[Array, "... groups group"]:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _GROUP)]
    return jnp.pad(x, padding, constant_values=-jnp.inf).reshape(*x.shape[:-1], -1, _GROUP)

"""The best few of a beam's very many continuations."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_GROUP = 64


def top_k(
    logits: Float[Array, "batch beam vocabulary"],
    by_token: Float[Array, "batch vocabulary"],
    by_hypothesis: Float[Array, "batch beam"],
    k: int,
) -> tuple[Float[Array, "batch k"], Int[Array, "batch k"], Int[Array, "batch k"]]:
    """The k largest of logits + by_token + by_hypothesis, each with its hypothesis and token.

    They lie in the k groups of tokens with the largest maxima, so only those are searched, and the
    whole sum is never stored.
    """
    row, logits, by_token = jnp.arange(len(logits))[:, None], _grouped(logits), _grouped(by_token)
    maxima = (logits + by_token[:, None]).max(axis=-1) + by_hypothesis[..., None]
    chosen = jnp.sort(jax.lax.top_k(maxima.reshape(len(row), -1), k)[1])  # Ties go to the first.
    hypothesis, group = jnp.divmod(chosen, logits.shape[2])
    sums = logits[row, hypothesis, group] + by_token[row, group]
    sums += by_hypothesis[row, hypothesis, None]
    best, places = jax.lax.top_k(sums.reshape(len(row), -1), k)
    nth, member = jnp.divmod(places, _GROUP)
    return best, hypothesis[row, nth], group[row, nth] * _GROUP + member


def _grouped(x: Float[Array, "... vocabulary"]) -> Float[Array, "... groups group"]:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _GROUP)]
    return jnp.pad(x, padding, constant_values=-jnp.inf).reshape(*x.shape[:-1], -1, _GROUP)

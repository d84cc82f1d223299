"""Changes to a training batch that keep a model from learning a small corpus by heart."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from tx import nn
from tx.models.module import dropout_site, is_switched_off
from tx.nn.types import Batch, Seeds, Tokens


def with_blanks(batch: Batch, rate: float | Array, seeds: Seeds | None) -> Batch:
    """Each token that the model reads gives way to the padding's id, with this probability.

    A sentence keeps its first token, which may be the start token or name a language.
    """
    if seeds is None or is_switched_off(rate):
        return batch

    def blanked(tokens: Tokens, side: str) -> Tokens:
        is_kept = _kept(tokens.ids.shape[1], rate, seeds, side) | (tokens.positions == 0)
        return tokens._replace(ids=jnp.where(is_kept, tokens.ids, 0))

    return Batch(blanked(batch.source, "source"), blanked(batch.target, "target"), batch.labels)


def with_reversed_rows(batch: Batch, rate: ArrayLike, seeds: Seeds) -> Batch:
    """Each row's sources and targets change places, with this probability.

    Both sides get the length of the longer one.
    """
    length = max(batch.source.ids.shape[1], batch.target.ids.shape[1])
    batch = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, length - x.shape[1])]), batch)
    source, target, labels = batch
    start_ids, previous = target.ids[:, :1], jnp.roll(source.ids, 1, axis=1)
    shifted = source._replace(ids=jnp.where(source.positions == 0, start_ids, previous))
    backwards = Batch(target._replace(ids=labels), shifted, source.ids)
    is_kept = _kept(1, rate, seeds, "direction")
    return jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), batch, backwards)


def _kept(length: int, rate: ArrayLike, seeds: Seeds, site: str) -> Bool[Array, "batch length"]:
    ones = jnp.ones((len(seeds), length, 1))
    return nn.dropout(ones, rate, seeds, dropout_site("augmentation", site))[..., 0] > 0

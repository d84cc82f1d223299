"""An objective that disturbs the pairs: it reverses them, splits their subwords and blanks tokens.

Use it with --train.objective=noisy. With --custom.twice and a --train.consistency it is R-Drop, and
the two passes also differ in the source's splits and their blanks, as in SimCut (Gao et al., 2022).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import tx
from tx.nn import Batch, Tokens
from tx.training.objectives import Summed

ROOM = 4  # More tokens in each row.
FIRST_PIECE = 260  # After the special tokens and the bytes.


def parents(pieces):
    """The two pieces that BPE merges into each piece, or zeros."""
    ids = {piece: i for i, piece in enumerate(pieces)}
    table = np.zeros((len(pieces), 2), np.int32)
    for i, piece in enumerate(pieces):
        halves = [(piece[:n], piece[n:]) for n in range(1, len(piece))]
        known = [pair for pair in halves if all(half in ids for half in pair)]
        if known and not piece.startswith("<"):
            first = min(known, key=lambda pair: max(ids[x] * (len(x) > 1) for x in pair))
            table[i] = [ids[half] for half in first]
    return jnp.asarray(table)


def uniform(seeds, site, length):
    def draw(seed):
        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed), site), (length,))

    return jax.vmap(draw)(seeds)


def split(tokens, table, rate, chance):
    """The later a piece was merged, the rarer it is and the likelier to be split."""
    ids, segments, _ = tokens
    room = ids.shape[1] - (segments > 0).sum(1, keepdims=True)
    is_split = (
        (chance < rate * (ids - FIRST_PIECE) / (len(table) - FIRST_PIECE))
        & (table[ids, 0] > 0)
        & (segments > 0)
    )
    is_split &= is_split.cumsum(1) <= room
    ends, places = (1 + is_split).cumsum(1), jnp.arange(ids.shape[1])
    origin = (ends[:, None, :] <= places[:, None]).sum(-1)
    ids, segments, is_split, ends = (
        jnp.take_along_axis(x, origin, 1) for x in (ids, segments, is_split, ends)
    )
    ids = jnp.where(is_split, table[ids, 1 * (places == ends - 1)], ids)
    is_before = (segments[:, None, :] == segments[:, :, None]) & (places < places[:, None])
    return Tokens(ids, segments, is_before.sum(-1) * (segments > 0))


def noisy(
    model,
    params,
    batch,
    seeds,
    token_loss,
    vocabulary,
    progress,
    consistency,
    both_ways: float = 0.0,
    source_splits: float = 0.0,
    target_splits: float = 0.0,
    source_blanks: float = 0.0,
    target_blanks: float = 0.0,
    clean_end: float = 0.0,
    twice: bool = False,
):
    """`both_ways` and `clean_end` are shares of the run, at its start and at its end."""
    sides = batch.source, batch.target._replace(ids=batch.labels)
    length = max(side.ids.shape[1] for side in sides) + ROOM
    source, target = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, length - x.shape[1])]), sides)
    is_reversed = (progress < both_ways) & (uniform(seeds, 0, 1) < 0.5)
    source, target = jax.tree.map(
        functools.partial(jnp.where, is_reversed), (target, source), (source, target)
    )
    table, is_on = parents(vocabulary.pieces), progress < 1 - clean_end
    target = split(target, table, is_on * target_splits, uniform(seeds, 1, length))
    labels, weights = target.ids, 1.0 * (target.segments > 0)
    if twice:
        source, target = jax.tree.map(lambda x: jnp.concatenate([x, x]), (source, target))
        seeds = jnp.concatenate([seeds, ~seeds])
    source = split(source, table, is_on * source_splits, uniform(seeds, 2, length))

    def blanked(ids, rate, site):
        is_blank = (uniform(seeds, site, length) < is_on * rate) & (ids != vocabulary.end_id)
        return jnp.where(is_blank, vocabulary.unknown_id, ids)

    previous = jnp.roll(blanked(target.ids, target_blanks, 3), 1, axis=1)
    read = Batch(
        source._replace(ids=blanked(source.ids, source_blanks, 4)),
        target._replace(ids=jnp.where(target.positions == 0, vocabulary.start_id, previous)),
        target.ids,
    )
    x, embedding = tx.forward(model, params, read, seeds).factors
    if not twice:
        return Summed(tx.nn.output_loss(x, embedding, labels, weights, token_loss, model.dtype))
    x = jnp.stack(jnp.split(x, 2), axis=2)
    return Summed(
        tx.nn.r_drop_loss(x, embedding, labels, weights, consistency, token_loss, model.dtype)
    )


tx.register("objective", "noisy", noisy)

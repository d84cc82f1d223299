"""An objective that splits some subwords in two, much as BPE-dropout does (Provilkov et al., 2020).

Use it with --train.objective=sampled_subwords.
"""

import jax
import jax.numpy as jnp
import numpy as np

import tx
from tx.nn import Batch, Tokens
from tx.training.objectives import likelihood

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


def sampled_subwords(
    model,
    params,
    batch,
    seeds,
    token_loss,
    vocabulary,
    source_splits: float = 0.0,
    target_splits: float = 0.0,
):
    table = parents(vocabulary.pieces)

    def sampled(tokens, rate, site):
        tokens = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, ROOM)]), tokens)
        return split(tokens, table, rate, uniform(seeds, site, tokens.ids.shape[1]))

    source = sampled(batch.source, source_splits, 0)
    target = sampled(batch.target._replace(ids=batch.labels), target_splits, 1)
    previous = jnp.where(target.positions == 0, vocabulary.start_id, jnp.roll(target.ids, 1, 1))
    return likelihood(
        model,
        params,
        Batch(source, target._replace(ids=previous), target.ids),
        seeds,
        token_loss,
        0,
    )


tx.register("objective", "sampled_subwords", sampled_subwords)

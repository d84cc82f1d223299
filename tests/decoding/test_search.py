"""Search on tables of probabilities, where every answer can be worked out without a model."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tx.decoding.search import beam_search
from tx.nn.types import DecodingState

END, SIZE, LENGTH = 0, 3, 5


@functools.partial(jax.jit, static_argnums=2)
def search(tables, limits, beam, alpha):
    """tables[sentence, prefix] has the log-probabilities after a prefix, written in base SIZE."""

    def step(state, ids, position):
        prefixes = state.hypotheses * SIZE + ids
        return tables[jnp.arange(len(tables))[:, None], prefixes], DecodingState((), prefixes)

    state = DecodingState((), jnp.zeros((len(tables), beam), int))
    return beam_search(
        step, state, limits, beam=beam, length=LENGTH, alpha=alpha, start_id=0, end_id=END
    )


def score(table, ids, alpha):
    prefixes = itertools.accumulate(ids, lambda prefix, token: prefix * SIZE + token, initial=0)
    return (
        sum(table[p, t] for p, t in zip(prefixes, ids, strict=False))
        / ((5 + len(ids)) / 6) ** alpha
    )


def plain_search(table, limit, beam, alpha):
    """Beam search as it is taught, with no early stop."""
    live, ended = [()], []
    for n in range(1, limit + 1):
        grown = [(*ids, token) for ids in live for token in range(SIZE if n < limit else 1)]
        kept = sorted(grown, key=lambda ids: -score(table, ids, 0))[:beam]
        ended += [ids for ids in kept if ids[-1] == END]
        live = [ids for ids in kept if ids[-1] != END]
    return max(ended, key=lambda ids: score(table, ids, alpha))


@pytest.mark.parametrize("beam", [1, 2, 3, 24])
@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
def test_it_finds_what_a_plain_search_finds_whatever_else_is_in_the_batch(beam, alpha):
    random = np.random.default_rng(beam)
    tables = np.log(random.dirichlet(np.ones(SIZE), (60, SIZE**LENGTH))).astype(np.float32)
    limits = random.integers(1, LENGTH + 1, 60)
    together = search(tables, limits, beam, alpha)
    for i, (table, limit) in enumerate(zip(tables, limits, strict=True)):
        expected = plain_search(table, limit, beam, alpha)
        alone = search(tables, limits * (np.arange(60) == i), beam, alpha)
        for ids, scores in map(jax.device_get, (together, alone)):
            assert ids[i].tolist() == [*expected, *[END] * (LENGTH - len(expected))]
            assert scores[i] == pytest.approx(score(table, expected, alpha), abs=1e-5)

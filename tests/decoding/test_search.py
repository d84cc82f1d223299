"""Search on tables of probabilities, where every answer can be worked out without a model."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tx.decoding.search import Rules, begin, extend
from tx.decoding.slots import search_queue
from tx.decoding.top_k import top_k
from tx.nn.types import DecodingState

END, SIZE, LENGTH = 0, 3, 5


@functools.partial(jax.jit, static_argnums=(2, 3))
def search(tables, limits, beam, slots, alpha):
    """tables[sentence, prefix] has the log-probabilities after a prefix, written in base SIZE."""
    rules = Rules(beam, LENGTH, start_id=0, end_id=END, unwritable_ids=())

    def first(rows):
        table, limits = rows
        state = DecodingState(table, jnp.zeros((len(table), beam), int), limits < 0)
        return begin(rules, state, limits)

    def step(state, ids, positions):
        prefixes = state.hypotheses * SIZE + ids
        log_probs = state.sentences[jnp.arange(slots)[:, None], prefixes]
        return log_probs, state._replace(hypotheses=prefixes)

    advance = functools.partial(extend, rules, step, alpha)
    return search_queue(first, advance, (tables, limits), jnp.sum(limits > 0), slots)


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
        grown = [ids for ids in grown if ids != (END,) or limit == 1]
        kept = sorted(grown, key=lambda ids: -score(table, ids, 0))[:beam]
        ended += [ids for ids in kept if ids[-1] == END]
        live = [ids for ids in kept if ids[-1] != END]
    return max(ended, key=lambda ids: score(table, ids, alpha))


@pytest.mark.parametrize(("beam", "slots"), [(1, 7), (2, 1), (2, 33), (3, 16), (24, 64)])
@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
def test_it_finds_what_a_plain_search_finds_whatever_is_in_the_other_slots(beam, slots, alpha):
    random = np.random.default_rng(beam)
    tables = np.log(random.dirichlet(np.ones(SIZE), (62, SIZE**LENGTH))).astype(np.float32)
    limits = random.integers(1, LENGTH + 1, 62) * (np.arange(62) < 61)
    ids, scores, _ = jax.device_get(search(tables, limits, beam, slots, alpha))
    for i in range(61):
        expected = plain_search(tables[i], limits[i], beam, alpha)
        assert ids[i].tolist() == [*expected, *[END] * (LENGTH - len(expected))]
        assert scores[i] == pytest.approx(score(tables[i], expected, alpha), abs=1e-5)


def test_no_step_is_spent_on_a_sentence_that_is_done():
    """One long sentence and many short ones take as many steps as the long one alone."""
    rules, steps = Rules(1, 40, start_id=0, end_id=END, unwritable_ids=()), []

    def first(limits):
        return begin(rules, DecodingState((), (), limits < 0), limits)

    def step(state, ids, positions):
        jax.debug.callback(lambda: steps.append(1))
        return jnp.broadcast_to(jnp.array([-99.0, 0.0]), (2, 1, 2)), state

    limits = jnp.array([40, *[4] * 10])
    found = search_queue(first, functools.partial(extend, rules, step, 0.0), limits, 11, slots=2)
    assert found.ids.sum(axis=1).tolist() == [39, *[3] * 10]
    jax.effects_barrier()
    assert len(steps) == 40


@pytest.mark.parametrize(("beam", "size"), [(1, 640), (5, 1000), (12, 70)])
def test_top_k_in_two_stages_is_one_top_k_even_with_ties(beam, size):
    random = np.random.default_rng(0)
    logits = random.integers(0, 300, (9, beam, size)).astype(np.float32)
    bans = np.where(random.random((9, size)) < 0.5, 0, -np.inf).astype(np.float32)
    so_far = random.integers(-3, 0, (9, beam)).astype(np.float32)
    best, places = jax.lax.top_k((logits + bans[:, None] + so_far[..., None]).reshape(9, -1), beam)
    found = jax.jit(top_k, static_argnums=3)(logits, bans, so_far, beam)
    np.testing.assert_array_equal(found, (best, *np.divmod(places, size)))

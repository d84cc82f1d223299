"""Search on tables of probabilities, where every answer can be worked out without a model."""

import collections
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tx.decoding.rules import FREE, Allowed, Requests, Rules
from tx.decoding.sampling import Sampling, draw
from tx.decoding.search import begin, extend
from tx.decoding.slots import Stage, search_queue
from tx.decoding.top_k import top_k
from tx.nn.types import DecodingState

END, SIZE, LENGTH = 0, 3, 5


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def search(tables, requests, rules, slots, rows=None, stride=1):
    """tables[sentence, prefix] has the log-probabilities after a prefix, written in base SIZE."""

    def first(rows):
        table, own = rows
        state = DecodingState(table, jnp.zeros((len(table), rules.beam), int), own.limits < 0)
        return begin(rules, state, own)

    def step(state, ids, positions, packing=None):
        prefixes = state.hypotheses * SIZE + ids
        log_probs = state.sentences[jnp.arange(slots)[:, None], prefixes]
        logits = packing.pack(log_probs) if packing else log_probs
        return logits, state._replace(hypotheses=prefixes)

    stage = Stage(slots, functools.partial(extend, rules, step, rows=rows))
    count, group = jnp.sum(requests.limits > 0), max(slots // 8, 1)
    return search_queue(first, [stage], (tables, requests), count, group, stride=stride)


def rules_with(beam, **others):
    return Rules(beam, LENGTH, start_id=0, end_id=END, unwritable_ids=(), **others)


def random_tables(random, count):
    return np.log(random.dirichlet(np.ones(SIZE), (count, SIZE**LENGTH))).astype(np.float32)


def padded(ids, filler=END):
    return [*ids, *[filler] * (LENGTH - len(ids))]


def score(table, ids, alpha):
    prefixes = itertools.accumulate(ids, lambda prefix, token: prefix * SIZE + token, initial=0)
    return (
        sum(table[p, t] for p, t in zip(prefixes, ids, strict=False))
        / ((5 + len(ids)) / 6) ** alpha
    )


def plain_search(table, limit, beam, alpha, prefix=(), no_repeat=0):
    """Beam search as it is taught, with no early stop. It gives all that ended, best first."""

    def repeats(ids):
        runs = [ids[i : i + no_repeat] for i in range(len(ids) - no_repeat + 1)]
        return no_repeat and runs and runs[-1] in runs[:-1]

    live, ended = [tuple(prefix)], []
    for n in range(1 + len(prefix), limit + 1):
        grown = [(*ids, token) for ids in live for token in range(SIZE if n < limit else 1)]
        grown = [ids for ids in grown if (ids != (END,) or limit == 1) and not repeats(ids)]
        kept = sorted(grown, key=lambda ids: -score(table, ids, 0))[:beam]
        ended += [ids for ids in kept if ids[-1] == END]
        live = [ids for ids in kept if ids[-1] != END]
    return sorted(ended, key=lambda ids: -score(table, ids, alpha))


@pytest.mark.parametrize(
    ("beam", "sizes"), [(1, [7]), (2, [1]), (2, [33, None, 3]), (3, [16, 20]), (24, [64])]
)
@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
def test_it_finds_what_a_plain_search_finds_whatever_is_in_the_other_slots(beam, sizes, alpha):
    random = np.random.default_rng(beam)
    tables = random_tables(random, 62)
    limits = random.integers(1, LENGTH + 1, 62) * (np.arange(62) < 61)
    requests = Requests(limits, np.full(62, alpha))
    ids, scores, _ = jax.device_get(search(tables, requests, rules_with(beam), *sizes))
    for i in range(61):
        expected = plain_search(tables[i], limits[i], beam, alpha)[0]
        assert ids[i].tolist() == [padded(expected)]
        assert scores[i, 0] == pytest.approx(score(tables[i], expected, alpha), abs=1e-5)


@pytest.mark.parametrize(("beam", "no_repeat"), [(3, 0), (1, 1), (4, 2), (3, 3), (3, 9)])
def test_lists_prefixes_and_the_block_on_repeats_are_a_plain_searchs(beam, no_repeat):
    random = np.random.default_rng(no_repeat)
    tables, limits = random_tables(random, 99), random.integers(3, LENGTH + 1, 99)
    prefixes = [random.integers(1, SIZE, random.integers(limit)).tolist() for limit in limits]
    requests = Requests(limits, np.full(99, 2.0), np.array([padded(p, FREE) for p in prefixes]))
    rules = rules_with(beam, nbest=beam, no_repeat=no_repeat)
    ids, scores, _ = jax.device_get(search(tables, requests, rules, 8, 9 if beam > 3 else None))
    for i, table in enumerate(tables):
        expected = plain_search(table, limits[i], beam, 2.0, prefixes[i], no_repeat)[:beam]
        is_found = scores[i] > -np.inf
        assert ids[i][is_found].tolist() == list(map(padded, expected))
        assert scores[i][is_found] == pytest.approx([score(table, x, 2) for x in expected], 1e-5)


def test_samples_come_as_often_as_the_model_has_them():
    (table,), count = random_tables(np.random.default_rng(0), 1), 4000
    requests = Requests(np.full(count, 3), np.zeros(count), None, np.arange(count, dtype="uint32"))
    rules = rules_with(1, sampling=Sampling(1.0, None, 1.0))
    found = jax.device_get(search(np.stack([table] * count), requests, rules, 64))
    drawn = collections.Counter(tuple(row[: row.index(END) + 1]) for (row,) in found.ids.tolist())
    first = np.exp(table[0]) / np.exp(table[0, 1:]).sum()  # No translation is empty.
    odds = [first[ids[0]] * np.exp(table[ids[0], ids[1]], dtype=float) for ids in drawn]
    assert len(drawn) == 6
    assert stats.chisquare(list(drawn.values()), count * np.array(odds) / sum(odds)).pvalue > 0.01
    (some,), (own,) = found.ids[0].tolist(), found.scores[0]
    assert own == pytest.approx(score(table, some[: some.index(END) + 1], 0), abs=1e-5)


@pytest.mark.parametrize("sampling", [(0.5, None, 1), (2, 5, 1), (1, None, 0.6), (1.5, 9, 0.8)])
def test_temperature_top_k_and_top_p_are_those_of_transformers(sampling):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("transformers")
    logits, count = np.random.default_rng(1).normal(0, 0.7, 14).astype(np.float32), 20_000
    (temperature, k, p), kept = sampling, torch.tensor(logits[None])
    kept = hub.TopKLogitsWarper(k or 99)(None, kept / temperature)
    odds = hub.TopPLogitsWarper(p)(None, kept).double().softmax(-1)[0].numpy()
    seeds = np.arange(count, dtype=np.uint32)
    tokens = jax.vmap(lambda seed: draw(Sampling(*sampling), jnp.array(logits), seed, 3))(seeds)
    drawn = np.bincount(tokens, minlength=14)
    assert ((drawn > 0) == (odds > 0)).all()
    assert stats.chisquare(drawn[odds > 0], count * odds[odds > 0]).pvalue > 0.01


@pytest.mark.parametrize(("tail", "expected"), [(0, [2] * 40), (1, [2] * 20 + [1] * 20)])
def test_no_step_is_spent_on_a_sentence_that_is_done(tail, expected):
    """One long sentence and some short ones take as many steps as the long one alone."""
    rules, steps = Rules(1, 40, start_id=0, end_id=END, unwritable_ids=()), []

    def first(limits):
        return begin(rules, DecodingState((), (), limits < 0), Requests(limits, 0.0 * limits))

    def step(state, ids, positions):
        jax.debug.callback(lambda: steps.append(len(ids)))
        return jnp.broadcast_to(jnp.array([-99.0, 0.0]), (len(ids), 1, 2)), state

    limits = jnp.array([4, 40, *[4] * 4])
    stages = [Stage(slots, functools.partial(extend, rules, step)) for slots in (2, tail) if slots]
    found = search_queue(first, stages, limits, 6, 1)
    assert found.ids.sum(axis=(1, 2)).tolist() == [3, 39, *[3] * 4]
    jax.effects_barrier()
    assert sorted(steps, reverse=True) == expected


def test_some_sentences_that_overflow_wait_for_a_longer_cache_and_the_rest_are_given_up():
    rules = Rules(1, 9, start_id=0, end_id=END, unwritable_ids=())

    def first(limits):
        places = jnp.full_like(limits, 4)
        return begin(rules, DecodingState(places, (), limits < 0), Requests(limits, 0.0 * limits))

    def step(state, ids, positions):
        logits = jnp.broadcast_to(jnp.array([-99.0, 0.0]), (len(ids), 1, 2))
        return logits, state._replace(overflowed=positions >= state.sentences)

    advance, limits = functools.partial(extend, rules, step), np.array([7, 3, 7, 7, 4, 7, 2, 3])
    last = Stage(2, advance, lambda state: state._replace(sentences=state.sentences + 4))
    found = search_queue(first, [Stage(4, advance), last], jnp.array(limits), 8, 2, lambda _: 1)
    is_done = ~np.array(found.overflowed)
    assert is_done[limits <= 4].all() and is_done[limits > 4].sum() == 2
    assert (found.ids.sum(axis=(1, 2)) == limits - 1)[is_done].all()


@pytest.mark.parametrize(("beam", "size"), [(1, 640), (5, 1000), (12, 1700)])
def test_top_k_in_two_stages_is_one_top_k_even_with_ties(beam, size):
    random = np.random.default_rng(0)
    logits = random.integers(0, 300, (20, size)).astype(np.float32)
    rows, so_far = random.integers(0, 20, (9, beam)), random.integers(-3, 0, (9, beam)).astype("f")
    is_word, any_word = (random.random(size) < 0.5) | (np.arange(size) > 300), np.arange(9) > 2
    token = np.where(np.arange(9) < 7, logits[rows[:, 0]].argmax(axis=1), -1)
    may = (is_word & any_word[:, None]) | (np.arange(size) == token[:, None])
    sums = np.where(may[:, None], logits[rows] + so_far[..., None], -np.inf).reshape(9, -1)
    best, places = jax.lax.top_k(sums, beam)
    found = jax.jit(lambda *x: top_k(*x, Allowed(is_word, any_word, token)))(logits, rows, so_far)
    np.testing.assert_array_equal(found, (best, *np.divmod(places, size)))

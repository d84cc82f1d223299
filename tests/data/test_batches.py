from collections import Counter

import jax
import numpy as np
import pytest

from tx.data.batches import Batches
from tx.data.tokenised import TokenisedPairs
from tx.errors import UserError

START = 1


def corpus(lengths):
    """Each token of pair i is i + 2, so that a batch shows where its tokens came from."""
    lengths = np.asarray(lengths)
    return TokenisedPairs(np.repeat(np.arange(len(lengths)) + 2, lengths.sum(axis=1)), lengths)


def natural(seed, pairs, ratio=1.0):
    random = np.random.default_rng(seed)
    source = random.lognormal(2.5, 0.4, pairs)
    return np.ceil([source, source * ratio * random.lognormal(0, 0.2, pairs)]).astype(int).T


def pairs_in(batch):
    for row in range(len(batch.labels)):
        assert set(batch.source.segments[row]) | {0} == set(batch.target.segments[row]) | {0}
        for segment in set(batch.target.segments[row]) - {0}:
            source, target = (side.segments[row] == segment for side in batch[:2])
            (token,) = {*batch.source.ids[row, source], *batch.labels[row, target]}
            assert batch.target.ids[row, target].tolist() == [START] + [token] * (target.sum() - 1)
            for side, inside in (batch.source, source), (batch.target, target):
                assert side.positions[row, inside].tolist() == list(range(inside.sum()))
            yield token - 2, source.sum(), target.sum()


@pytest.mark.parametrize("seed", range(12))
def test_an_epoch_holds_each_short_enough_pair_once_and_whole(seed):
    random = np.random.default_rng(seed)
    lengths = natural(seed, random.choice([1, 7, 300]), ratio=random.choice([0.2, 1, 3]))
    lengths = np.vstack([lengths, random.integers(1, 200, (seed % 4, 2))])
    batches = Batches(corpus(lengths), START, 150, int(random.choice([1, 60, 500, 25_000])), seed)
    expected = [(i, *pair) for i, pair in enumerate(lengths.tolist()) if max(pair) <= 150]
    steps = np.arange(batches.steps_per_epoch) + 1 + seed * batches.steps_per_epoch
    assert sorted(pair for step in steps for pair in pairs_in(batches.at(step))) == expected
    assert batches.too_long == len(lengths) - len(expected)


@pytest.mark.parametrize("ratio", [0.5, 1, 2])
def test_rows_are_full_steps_have_their_tokens_and_an_outlier_lengthens_few_rows(ratio):
    batches = Batches(
        corpus(np.vstack([natural(0, 20_000, ratio), [250, 250]])), START, 256, 2048, 0
    )
    targets = [batches.at(step + 1).target.segments for step in range(batches.steps_per_epoch)]
    tokens = [np.count_nonzero(segments) for segments in targets]
    assert np.mean(tokens) == pytest.approx(2048, rel=0.07) and min(tokens) > 1000
    (usual, count), _ = Counter(segments.shape for segments in targets).most_common()
    assert usual[1] < 80 and count > 0.85 * len(targets)
    assert (
        np.mean([(segments > 0).mean() for segments in targets if segments.shape == usual]) > 0.85
    )


def test_a_batch_follows_from_seed_and_step_alone():
    def at(seed, *steps):
        batches = Batches(corpus(natural(0, 500)), START, 256, 256, seed)
        return [x.tolist() for x in jax.tree.leaves([batches.at(step) for step in steps][-1])]

    assert at(0, 100_000) == at(0, 3, 900, 100_000) != at(1, 100_000)


def test_each_epoch_has_another_order():
    batches = Batches(corpus(natural(0, 500)), START, 256, 256, 0)
    assert set(pairs_in(batches.at(1))) != set(pairs_in(batches.at(1 + batches.steps_per_epoch)))


def test_a_corpus_of_only_long_pairs_is_refused():
    with pytest.raises(UserError, match="data.max_length=8"):
        Batches(corpus([[9, 3]]), START, 8, 256, 0)

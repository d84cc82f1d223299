"""Could a difference be luck: in the choice of test sentences, or in the seeds?

The resampling draws what sacreBLEU's command draws, so its figures can be checked there. Counts
may be sparse, as those of many test sets are.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse
import scipy.stats
from jaxtyping import Bool, Float, Int, Shaped
from sacrebleu.significance import estimate_ci

from tx.evaluation.counts import Counts, Summed

_SEED = 12345
_RESAMPLES = 1_000
_SHUFFLES = 10_000
_JACKKNIFE_BLOCKS = 100  # Each costs one call of the metric.
_BLOCK = 160  # Draws at a time. Bits come 32 to a word, so this leaves the stream as it is.


def by_source(system: Counts, sources: Shaped[np.ndarray, " sentences"]) -> Counts:
    """One row for each distinct source, in order. Repeats of a source are not further evidence."""
    _, firsts, groups = np.unique(sources, return_index=True, return_inverse=True)
    places = firsts.argsort().argsort()[groups], np.arange(len(sources))
    return scipy.sparse.csr_array((np.ones(len(sources)), places)) @ system


def blocks_of(sources: Shaped[np.ndarray, " sentences"]) -> Int[np.ndarray, " sentences"]:
    """A number for each sentence, the same for equal sources, of which there are few enough."""
    return np.unique(sources, return_inverse=True)[1] % _JACKKNIFE_BLOCKS


def pseudo_values(
    score_of: Callable[[Bool[np.ndarray, " sentences"]], float],
    blocks: Int[np.ndarray, " sentences"],
) -> Counts:
    """Rows for `Mean`, of a metric that gives only a whole set's score: Tukey's jackknife.

    A block's part in the score is what is lost without it. Where the score is a mean over
    sentences, that is exactly their sum.
    """
    size, rows = len(blocks), np.ones((len(blocks), 2))
    total = size * score_of(np.ones(size, bool))
    for block in np.unique(blocks):
        others = blocks != block
        rest = others.sum() * score_of(others) if others.any() else 0.0
        rows[~others, 0] = (total - rest) / (size - others.sum())
    rows[:, 0] += total / size - rows[:, 0].mean()  # So that their mean is the score itself.
    return rows


def score(metric: Summed, system: Counts) -> float:
    return float(metric.scores(system.sum(axis=0, keepdims=True))[0])


def resampled(metric: Summed, system: Counts) -> Float[np.ndarray, " resamples"]:
    """The scores on bootstrap resamples of the test set, which are the same for every system."""
    random, size = np.random.default_rng(_SEED), system.shape[0]
    draws = (random.choice(size, size) for _ in range(_RESAMPLES))
    return metric.scores(np.array([np.bincount(d, minlength=size) @ system for d in draws]))


def margin(scores: Float[np.ndarray, " resamples"]) -> float:
    """Half the width of the 95% confidence interval."""
    return float(estimate_ci(scores)[1])


def sentences_p(metric: Summed, first: Counts, other: Counts, shuffles: int = _SHUFFLES) -> float:
    """sacreBLEU's paired approximate randomisation: the two systems swap sentences at random.

    Unlike there, a tie counts as at least as large. Otherwise equal outputs would get p = 0.0001.
    """
    totals, swapped = np.array([first.sum(axis=0), other.sum(axis=0)]), first - other
    observed = abs(np.subtract(*metric.scores(totals)))
    as_large = 0
    for keeps in _coin_flips(shuffles, first.shape[0]):
        moved = keeps @ swapped
        differences = metric.scores(totals[1] + moved) - metric.scores(totals[0] - moved)
        as_large += int(np.sum(np.abs(differences) >= observed - 1e-9))
    return (as_large + 1) / (shuffles + 1)


def seeds_p(first: Sequence[float], other: Sequence[float]) -> float | None:
    """Welch's t-test on the seeds' scores. None if a side has one seed."""
    if min(len(first), len(other)) < 2:
        return None
    a, b = ((statistics.mean(side), statistics.stdev(side), len(side)) for side in (first, other))
    if a[1] == b[1] == 0:
        return float(math.isclose(a[0], b[0]))
    return float(scipy.stats.ttest_ind_from_stats(*a, *b, equal_var=False).pvalue)


def holm(p_values: Sequence[float | None], unseen: int = 0) -> list[float | None]:
    """Holm's correction, under which the level bounds the chance of any false finding.

    `unseen` more tests could have been shown in place of these.
    """
    ranked = sorted((p, i) for i, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(ranked):
        corrected[index] = highest = min(max(highest, (len(ranked) + unseen - rank) * p), 1.0)
    return corrected


def _coin_flips(rows: int, size: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(_SEED)
    for start in range(0, rows, _BLOCK):
        yield random.integers(2, size=(min(_BLOCK, rows - start), size), dtype=bool)

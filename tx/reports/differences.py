"""Each system's figures, and whether its difference from the first could be luck."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tx.data.fingerprints import Fingerprints
from tx.evaluation import significance
from tx.evaluation.counts import CountedBleu, CountedChrf, CountedMetric, Counts
from tx.evaluation.metrics import References
from tx.translation.scored_pairs import ScoredPairs

LEVEL = 0.05


class Measured(NamedTuple):
    """A system before any statistics. Each list has one item for every seed."""

    name: str
    settings: dict[str, Any]  # Only those that differ among the systems.
    parameters: int
    translations: list[list[str]]
    losses: list[float]
    seconds: list[float]
    is_imported: bool = False
    seen_in_training: int | None = None


@dataclass(frozen=True)
class Figure:
    mean: float
    spread: float | None  # The standard deviation over seeds.
    values: list[float]
    margin: float | None = None  # Half of the 95% interval over resampled test sets.

    @classmethod
    def of(cls, values: Sequence[float], margin: float | None = None) -> "Figure":
        spread = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.mean(values), spread, list(values), margin)


@dataclass(frozen=True)
class Difference:
    """In BLEU, against the first system. `p_*` are corrected for the number of comparisons."""

    bleu: float
    margin: float
    p_sentences: float
    p_seeds: float | None
    uncorrected_p_sentences: float
    uncorrected_p_seeds: float | None

    @property
    def verdict(self) -> str:
        if self.p_sentences >= LEVEL or (self.p_seeds or 0) >= LEVEL:
            return "within noise"
        return "needs seeds" if self.p_seeds is None else "better" if self.bleu > 0 else "worse"


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    parameters: int
    bleu: Figure
    chrf: Figure
    loss: Figure
    seconds: Figure
    difference: Difference | None = None
    seen_in_training: int | None = None  # None where its training text is not known.


def tested(
    systems: Sequence[Measured], pairs: ScoredPairs, passed_over: int = 0, chose: bool = False
) -> list[Row]:
    """The systems' figures, and each one's difference from the first.

    Choosing on validation has `passed_over` other comparisons. The winner's lucky seeds stay
    lucky on any pairs, but the luck of the sentences counts only with those that `chose`.
    """
    bleu, against = CountedBleu(pairs.tokenizer), (pairs.references, pairs.sources.fingerprints)
    bleus, pooled, resampled = zip(*(_scored(bleu, s, *against) for s in systems), strict=True)
    rows = [
        Row(
            system.name,
            system.settings,
            system.parameters,
            bleu=figure,
            chrf=_scored(CountedChrf(), system, *against)[0],
            loss=Figure.of(system.losses),
            seconds=Figure.of(system.seconds),
            seen_in_training=system.seen_in_training,
        )
        for system, figure in zip(systems, bleus, strict=True)
    ]
    by_sentences = [significance.sentences_p(bleu, pooled[0], other) for other in pooled[1:]]
    # An imported model has its one score whatever the seed. Welch's test is then a one-sample test.
    seeds = [each.values * (1 + s.is_imported) for each, s in zip(bleus, systems, strict=True)]
    by_seeds = [significance.seeds_p(seeds[0], other) for other in seeds[1:]]
    tests: list[list] = [
        significance.holm(by_sentences, passed_over * chose),
        significance.holm(by_seeds, passed_over),
        by_sentences,
        by_seeds,
    ]
    for i, p_values in enumerate(zip(*tests, strict=True), 1):
        gain = rows[i].bleu.mean - rows[0].bleu.mean
        margin = significance.margin(resampled[i] - resampled[0])
        rows[i] = dataclasses.replace(rows[i], difference=Difference(gain, margin, *p_values))
    return rows


def _scored(
    metric: CountedMetric, system: Measured, references: References, sources: Fingerprints
) -> tuple[Figure, Counts, Float[np.ndarray, " resamples"]]:
    """A system's seeds are pooled sentence by sentence, so more seeds make no more sentences."""
    seeds = [metric.counts(lines, references) for lines in system.translations]
    pooled = significance.by_source(np.mean(seeds, axis=0), sources)
    resampled = significance.resampled(metric, pooled)
    values = [significance.score(metric, seed) for seed in seeds]
    return Figure.of(values, significance.margin(resampled)), pooled, resampled

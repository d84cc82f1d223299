"""Each system's figures, and whether its difference from the first could be luck."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from tx.config.parts import Choice
from tx.evaluation import significance
from tx.evaluation.counts import Counts, Mean, MeanOfSets, Summed, counted
from tx.evaluation.metrics import BUILT_IN, merit
from tx.translation.chosen_metrics import Metrics, measure
from tx.translation.scored_pairs import ScoredPairs, sources_of

LEVEL = 0.05


class Measured(NamedTuple):
    """A system before any statistics. Each list has one item for every seed."""

    name: str
    settings: dict[str, Any]  # Only those that differ among the systems.
    parameters: int | None
    translations: list[list[str]]  # Of all the sets in turn.
    losses: list[float]  # A file of translations has neither these nor times.
    seconds: list[float]
    kind: Literal["run", "imported", "file"] = "run"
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
    """In one metric, against the first system. `p_*` are corrected for the number of systems."""

    metric: str
    gain: float  # This system's score minus the first's, so in TER a better one's is negative.
    bleu: float  # The same in BLEU.
    margin: float
    p_sentences: float
    p_seeds: float | None
    uncorrected_p_sentences: float
    uncorrected_p_seeds: float | None

    @property
    def verdict(self) -> str:
        if self.p_sentences >= LEVEL or (self.p_seeds or 0) >= LEVEL:
            return "within noise"
        if self.p_seeds is None:
            return "needs seeds"
        return "better" if merit(self.metric, self.gain) > 0 else "worse"


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    parameters: int | None
    bleu: Figure
    chrf: Figure
    loss: Figure | None
    seconds: Figure | None
    difference: Difference | None = None  # In the metric that leads.
    seen_in_training: int | None = None  # None where its training text is not known.
    metrics: dict[str, Figure] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)


class _Scored(NamedTuple):
    figure: Figure
    pooled: Counts
    resampled: Float[np.ndarray, " resamples"]


def tested(
    systems: Sequence[Measured],
    sets: Sequence[ScoredPairs],
    metrics: Metrics,
    leading: str = "bleu",
    passed_over: int = 0,
    chose: bool = False,
) -> list[Row]:
    """The systems' means over the sets, and each one's differences from the first.

    Choosing on validation has `passed_over` other comparisons. The winner's lucky seeds stay
    lucky on any pairs, but the luck of the sentences counts only with those that `chose`.
    """
    sources = sources_of(sets).fingerprints
    figures: list[dict[str, Figure]] = [{} for _ in systems]
    differences: list[dict[str, Difference]] = [{} for _ in systems]
    for name, metric in metrics.items():
        units = sources if name in BUILT_IN else significance.blocks_of(sources)
        (summed, *_), scored = zip(
            *(_scored(name, metric, s, sets, units) for s in systems), strict=True
        )
        for own, each in zip(figures, scored, strict=True):
            own[name] = each.figure
        first, *others = scored
        by_sentences = [significance.sentences_p(summed, first.pooled, o.pooled) for o in others]
        by_seeds = [
            _seeds_p([systems[0], system], [first.figure, other.figure])
            for system, other in zip(systems[1:], others, strict=True)
        ]
        tests: list[list] = [
            significance.holm(by_sentences, passed_over * chose),
            significance.holm(by_seeds, passed_over),
            by_sentences,
            by_seeds,
        ]
        for i, p_values in enumerate(zip(*tests, strict=True), 1):
            gain, bleu = (figures[i][n].mean - figures[0][n].mean for n in (name, "bleu"))
            margin = significance.margin(scored[i].resampled - first.resampled)
            differences[i][name] = Difference(name, gain, bleu, margin, *p_values)
    return [
        Row(
            system.name,
            system.settings,
            system.parameters,
            bleu=own["bleu"],
            chrf=own["chrf"],
            loss=Figure.of(system.losses) if system.losses else None,
            seconds=Figure.of(system.seconds) if system.seconds else None,
            difference=gains.get(leading),
            seen_in_training=system.seen_in_training,
            metrics=own,
            differences=gains,
        )
        for system, own, gains in zip(systems, figures, differences, strict=True)
    ]


def _seeds_p(systems: Sequence[Measured], figures: Sequence[Figure]) -> float | None:
    """A score that no seed could change is given twice, which makes Welch's a one-sample test.

    A single file has such a score only beside several seeds. Otherwise it is one run's output.
    """
    has_seeds = any(len(figure.values) > 1 for figure in figures)
    fixed = ("imported", "file") if has_seeds else ("imported",)
    first, other = (
        figure.values * (2 if system.kind in fixed and len(figure.values) == 1 else 1)
        for system, figure in zip(systems, figures, strict=True)
    )
    return significance.seeds_p(first, other)


def _scored(
    name: str, metric: Choice, system: Measured, sets: Sequence[ScoredPairs], units: np.ndarray
) -> tuple[Summed, _Scored]:
    """A system's seeds are pooled sentence by sentence, so more seeds make no more sentences."""
    parts, blocks, values = [], [], []
    for pairs, own in zip(sets, _spans(sets), strict=True):
        seeds = [
            _counts(name, metric, pairs, lines[own], units[own]) for lines in system.translations
        ]
        parts.append(part := counted(name, pairs.tokenizer) if name in BUILT_IN else Mean())
        values.append([significance.score(part, seed) for seed in seeds])
        blocks.append(scipy.sparse.coo_array(np.mean(seeds, axis=0)))
    summed = MeanOfSets(parts, [each.shape[1] for each in blocks])
    pooled = significance.by_source(scipy.sparse.block_diag(blocks, "csr"), units)
    resampled = significance.resampled(summed, pooled)
    figure = Figure.of(np.mean(values, axis=0).tolist(), significance.margin(resampled))
    return summed, _Scored(figure, pooled, resampled)


def _counts(
    name: str,
    metric: Choice,
    pairs: ScoredPairs,
    lines: list[str],
    blocks: Int[np.ndarray, " pairs"],
) -> Counts:
    if name in BUILT_IN:
        return counted(name, pairs.tokenizer).counts(lines, pairs.references)

    def score_of(kept: Bool[np.ndarray, " pairs"]) -> float:
        return measure(name, metric, pairs.only(kept), list(itertools.compress(lines, kept)))

    return significance.pseudo_values(score_of, blocks)


def _spans(sets: Sequence[ScoredPairs]) -> Iterator[slice]:
    ends = itertools.accumulate((len(pairs.pairs) for pairs in sets), initial=0)
    return itertools.starmap(slice, itertools.pairwise(ends))

"""Systems side by side: the figures, what they mean in plain words, and their table."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import CHRF
from sacrebleu.metrics.base import Metric

from tx import tables
from tx.errors import UserError
from tx.evaluation import metrics, significance
from tx.scored_pairs import ScoredPairs
from tx.sweeps.results import with_spread

LEVEL = 0.05


class Measured(NamedTuple):
    """A system before any statistics. Each list has one item for every seed."""

    name: str
    settings: dict[str, Any]  # Only those that differ among the systems.
    parameters: int
    translations: list[list[str]]
    losses: list[float]
    seconds: list[float]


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


@dataclass(frozen=True)
class Comparison:
    """What `tx.compare` returns. `print` gives the table and the verdicts."""

    split: str
    sentences: int
    signature: str
    systems: list[Row]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = dataclasses.asdict(self) | {"level": LEVEL}
        for row, fields in zip(self.systems[1:], result["systems"][1:], strict=True):
            assert row.difference
            fields["difference"] |= {"verdict": row.difference.verdict, "words": self._words(row)}
        return json.loads(json.dumps(result))

    def format(self, format: str = "text") -> str:
        """The comparison as text, markdown, latex or csv."""
        name = check_format(format)
        if name == "csv":
            return tables.comma_separated(self._numbers()).removesuffix("\n")
        escape = {"markdown": tables.markdown_text, "latex": tables.latex_text}.get(name, str)
        paragraphs = [*map(self._words, self.systems[1:]), self._legend(), *self.notes]
        return "\n\n".join([tables.FORMATS[name](self._table()), *map(escape, paragraphs)])

    def __str__(self) -> str:
        return self.format()

    def _repr_markdown_(self) -> str:
        return self.format("markdown")

    def _table(self) -> tables.Rows:
        figures = "seeds", "BLEU", "95% CI", "chrF", "95% CI", "loss", "parameters", "minutes"
        tests = "BLEU gain", "95% CI", "p sentences", "p seeds", "verdict"
        rows = [["system", *self.systems[0].settings, *figures, *tests]]
        for row in self.systems:
            cells = [row.name, *map(tables.shown, row.settings.values()), str(len(row.bleu.values))]
            for figure in row.bleu, row.chrf:
                cells.append(with_spread(figure.mean, figure.spread, "bleu"))
                cells.append(_interval(figure.mean, figure.margin or 0))
            cells.append(with_spread(row.loss.mean, row.loss.spread, "loss"))
            cells += [f"{row.parameters:,}", f"{row.seconds.mean / 60:.1f}"]
            if gain := row.difference:
                cells += [f"{gain.bleu:+.2f}", _interval(gain.bleu, gain.margin)]
                cells += [_p(gain.p_sentences), _p(gain.p_seeds), gain.verdict]
            rows.append(cells + [""] * (len(rows[0]) - len(cells)))
        return rows

    def _numbers(self) -> tables.Rows:
        """One number a cell, for programs."""
        records = []
        for row in self.systems:
            record = {"system": row.name, **row.settings, "seeds": len(row.bleu.values)}
            for name in "bleu", "chrf", "loss", "seconds":
                figure = getattr(row, name)
                record |= {name: figure.mean, f"{name}_spread": figure.spread}
                record |= {} if figure.margin is None else {f"{name}_margin": figure.margin}
            record["parameters"] = row.parameters
            if gain := row.difference:
                record |= {"gain": gain.bleu, "gain_margin": gain.margin, "verdict": gain.verdict}
                record |= {"p_sentences": gain.p_sentences, "p_seeds": gain.p_seeds}
            records.append(record)
        header = list(records[-1])
        cells = ([record.get(name) for name in header] for record in records)
        return [header, *(["" if x is None else tables.shown(x) for x in row] for row in cells)]

    def _words(self, row: Row) -> str:
        first, gain = self.systems[0], row.difference
        assert gain
        side = "above" if gain.bleu > 0 else "below"
        size = f"{abs(gain.bleu):.2f} BLEU {side}" if gain.bleu else "the same BLEU as"
        sentences, seeds = (
            "stands out from" if (p or 0) < LEVEL else "is within"
            for p in (gain.p_sentences, gain.p_seeds)
        )
        text = f"{row.name} scores {size} {first.name}. That {sentences} the test set's noise"
        if gain.p_seeds is None:
            return (
                f"{text}. One seed can't tell whether it would hold for others: "
                "train each side with several, as tx sweep --seeds=3 does."
            )
        ending = (
            "these runs show no difference" if "noise" in gain.verdict else f"it is {gain.verdict}"
        )
        return f"{text}, and {seeds} the seeds' noise: {ending}."

    def _legend(self) -> str:
        count = len(self.systems) - 1
        corrected = f", with Holm's correction for {count} comparisons" if count > 1 else ""
        return (
            f"{self.sentences:,} {'validation' if self.split == 'valid' else 'test'} pairs; "
            f"{self.signature}. ± is the standard deviation over seeds; intervals are over "
            f"resampled sentences. The level is {LEVEL:.0%}{corrected}."
        )


def check_format(format: str) -> str:
    if format.lower() not in tables.FORMATS:
        raise UserError(f"--format must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
    return format.lower()


def compared(systems: Sequence[Measured], pairs: ScoredPairs, notes: list[str]) -> Comparison:
    """The systems' figures, and each one's difference from the first."""
    bleu, chrf = metrics.bleu_metric(pairs.tokenizer), CHRF()
    bleus, pooled, resampled = zip(*(_scored(bleu, s, pairs) for s in systems), strict=True)
    rows = [
        Row(
            system.name,
            system.settings,
            system.parameters,
            bleu=figure,
            chrf=_scored(chrf, system, pairs)[0],
            loss=Figure.of(system.losses),
            seconds=Figure.of(system.seconds),
        )
        for system, figure in zip(systems, bleus, strict=True)
    ]
    by_sentences = [significance.sentences_p(bleu, pooled[0], other) for other in pooled[1:]]
    by_seeds = [significance.seeds_p(rows[0].bleu.values, row.bleu.values) for row in rows[1:]]
    tests: list[list] = [*map(significance.holm, (by_sentences, by_seeds)), by_sentences, by_seeds]
    for i, p_values in enumerate(zip(*tests, strict=True), 1):
        gain = rows[i].bleu.mean - rows[0].bleu.mean
        margin = significance.margin(resampled[i] - resampled[0])
        rows[i] = dataclasses.replace(rows[i], difference=Difference(gain, margin, *p_values))
    return Comparison(pairs.split, len(pairs.pairs), str(bleu.get_signature()), rows, notes)


def _scored(
    metric: Metric, system: Measured, pairs: ScoredPairs
) -> tuple[Figure, significance.Counts, Float[np.ndarray, " resamples"]]:
    """A system's seeds are pooled sentence by sentence, so more seeds make no more sentences."""
    seeds = [significance.counts(metric, lines, pairs.references) for lines in system.translations]
    pooled = np.mean(seeds, axis=0)
    resampled = significance.resampled(metric, pooled)
    values = [significance.score(metric, seed) for seed in seeds]
    return Figure.of(values, significance.margin(resampled)), pooled, resampled


def _interval(centre: float, margin: float) -> str:
    return f"{centre - margin:.1f} to {centre + margin:.1f}"


def _p(p: float | None) -> str:
    return "" if p is None else f"{p:.4f}" if p < 0.001 else f"{p:.3f}"

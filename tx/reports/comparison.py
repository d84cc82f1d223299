"""A comparison as a table and in plain words."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from tx import tables
from tx.errors import UserError
from tx.reports.differences import LEVEL, Figure, Row
from tx.tables import with_spread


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
        parts = self._tables() if name != "markdown" else [self._joined_table()]
        return "\n\n".join([*map(tables.FORMATS[name], parts), *map(escape, paragraphs)])

    def __str__(self) -> str:
        return self.format()

    def _repr_markdown_(self) -> str:
        return self.format("markdown")

    def _tables(self) -> list[tables.Rows]:
        """What the systems are, their scores, and the tests. As one, they outgrow a page."""
        systems = [["system", *self.systems[0].settings, "seeds", "parameters", "minutes"]]
        scores = [["system", "BLEU", "BLEU 95% CI", "chrF", "chrF 95% CI", "loss"]]
        tests = [["system", "BLEU gain", "gain 95% CI", "p sentences", "p seeds", "verdict"]]
        for row in self.systems:
            sizes = str(len(row.bleu.values)), f"{row.parameters:,}", f"{row.seconds.mean / 60:.1f}"
            systems.append([row.name, *map(tables.shown, row.settings.values()), *sizes])
            loss = with_spread(row.loss.mean, row.loss.spread, "loss")
            scores.append([row.name, *_score(row.bleu), *_score(row.chrf), loss])
            if gain := row.difference:
                size = f"{gain.bleu:+.2f}", _interval(gain.bleu, gain.margin)
                tests.append(
                    [row.name, *size, _p(gain.p_sentences), _p(gain.p_seeds), gain.verdict]
                )
        return [systems, scores, tests]

    def _joined_table(self) -> tables.Rows:
        systems, scores, (header, *tests) = self._tables()
        rows = zip(systems, scores, [header, [""] * len(header), *tests], strict=True)
        return [[*system, *score[1:], *test[1:]] for system, score, test in rows]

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
            record |= {"split": self.split, "signature": self.signature}
            records.append(record | {"notes": " ".join(self.notes)})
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


def _score(figure: Figure) -> tuple[str, str]:
    mean = with_spread(figure.mean, figure.spread, "bleu")
    return mean, _interval(figure.mean, figure.margin or 0, lowest=0)


def _interval(centre: float, margin: float, lowest: float = -100) -> str:
    return f"{max(centre - margin, lowest):.1f} to {min(centre + margin, 100):.1f}"


def _p(p: float | None) -> str:
    return "" if p is None else f"{p:.4f}" if p < 0.001 else f"{p:.3f}"

"""A comparison as a table and in plain words."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from tx.config.setting import shown
from tx.errors import UserError
from tx.pictures import tables
from tx.pictures.tables import with_spread
from tx.reports.differences import LEVEL, Figure, Row


@dataclass(frozen=True)
class Comparison:
    """The scores of several systems on one test set, as `tx.compare` returns them.

    Printing it gives the tables and the verdicts. In a notebook it shows itself.

    Attributes:
        split: "test" or "valid".
        sentences: How many pairs were scored.
        signature: sacreBLEU's record of how BLEU was computed.
        systems: A row for each system. It has `name`, `settings` (those that differ),
            `parameters`, and the figures `bleu`, `chrf`, `loss` and `seconds`, each with a `mean`,
            a `spread` and the seeds' `values`. Every row but the first has a `difference` from the
            first, with `bleu`, `p_sentences`, `p_seeds` and `verdict`.
        notes: What a reader must know before trusting the figures.
        chose_checkpoint: Whether these are the pairs by which the weights were chosen.
        seen_in_training: How many pairs have a source that some system was trained on. None if
            none of them can tell.
        unseen: The same comparison on the other pairs, if some were seen and some were not.

    Example:
        >>> comparison = tx.compare(["runs/default", "runs/idea"])
        >>> comparison.systems[1].difference.verdict
        'within noise'
    """

    split: str
    sentences: int
    signature: str
    systems: list[Row]
    notes: list[str]
    chose_checkpoint: bool = False
    seen_in_training: int | None = None
    unseen: "Comparison | None" = None

    def to_dict(self) -> dict[str, Any]:
        """Returns every figure and verdict as plain data, ready for `json.dumps`.

        Example:
            >>> [system["bleu"]["mean"] for system in comparison.to_dict()["systems"]]
        """
        result: dict[str, Any] = dataclasses.asdict(self) | {"level": LEVEL}
        for row, fields in zip(self.systems[1:], result["systems"][1:], strict=True):
            assert row.difference
            fields["difference"] |= {"verdict": row.difference.verdict, "words": self._words(row)}
        result["unseen"] = self.unseen and self.unseen.to_dict()
        return json.loads(json.dumps(result))

    def format(self, format: str = "text") -> str:
        """Lays out the comparison for reading, or for pasting into a paper.

        Args:
            format: "text", "markdown", "latex" or "csv".

        Returns:
            The tables with the verdicts and notes; for "csv", one row for each system.

        Example:
            >>> Path("results.tex").write_text(comparison.format("latex"))
        """
        name = check_format(format)
        if name == "csv":
            return tables.comma_separated(self._numbers()).removesuffix("\n")
        escape = {"markdown": tables.markdown_text, "latex": tables.latex_text}.get(name, str)

        def section(comparison: Comparison, first_table: int) -> list[str]:
            is_joined = name == "markdown"
            parts = (
                [comparison._joined_table()] if is_joined else comparison._tables()[first_table:]
            )
            verdicts = map(comparison._words, comparison.systems[1:])
            return [*map(tables.FORMATS[name], parts), *map(escape, verdicts)]

        blocks = section(self, 0)
        if self.unseen:
            blocks.append(f"On the {self.unseen.sentences:,} pairs that no system was trained on:")
            blocks += section(self.unseen, 1)
        return "\n\n".join([*blocks, *map(escape, [self._legend(), *self.notes])])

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
            # An imported or a saved model has no log that would tell.
            minutes = f"{row.seconds.mean / 60:.1f}" if row.seconds.mean else "unknown"
            sizes = str(len(row.bleu.values)), f"{row.parameters:,}", minutes
            systems.append([row.name, *map(shown, row.settings.values()), *sizes])
            loss = with_spread(row.loss.mean, row.loss.spread, "loss")
            scores.append([row.name, *_score(row.bleu), *_score(row.chrf), loss])
            if gain := row.difference:
                size = f"{gain.bleu:+.2f}", _interval(gain.bleu, gain.margin)
                tests.append(
                    [row.name, *size, _p(gain.p_sentences), _p(gain.p_seeds), gain.verdict]
                )
        if self.seen_in_training:
            counts = (row.seen_in_training for row in self.systems)
            column = ["seen in training", *("unknown" if n is None else f"{n:,}" for n in counts)]
            systems = [[*cells, cell] for cells, cell in zip(systems, column, strict=True)]
        return [systems, scores, tests]

    def _joined_table(self) -> tables.Rows:
        systems, scores, (header, *tests) = self._tables()
        rows = zip(systems, scores, [header, [""] * len(header), *tests], strict=True)
        return [[*system, *score[1:], *test[1:]] for system, score, test in rows]

    def _numbers(self) -> tables.Rows:
        """One number a cell, for programs."""
        records = []
        for place, row in enumerate(self.systems):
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
            record |= {"notes": " ".join(self.notes), "seen_in_training": row.seen_in_training}
            if self.unseen:
                rest = self.unseen.systems[place]
                record |= {f"{n}_unseen": getattr(rest, n).mean for n in ("bleu", "chrf", "loss")}
                record["verdict_unseen"] = rest.difference and rest.difference.verdict
            records.append(record)
        header = list(records[-1])
        cells = ([record.get(name) for name in header] for record in records)
        return [header, *(["" if x is None else shown(x) for x in row] for row in cells)]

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
                "train each side with several, as a sweep can."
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
            f"resampled sources. The level is {LEVEL:.0%}{corrected}."
        )


def check_format(format: str) -> str:
    if format.lower() not in tables.FORMATS:
        raise UserError(f"`format` must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
    return format.lower()


def _score(figure: Figure) -> tuple[str, str]:
    mean = with_spread(figure.mean, figure.spread, "bleu")
    return mean, _interval(figure.mean, figure.margin or 0, lowest=0)


def _interval(centre: float, margin: float, lowest: float = -100) -> str:
    return f"{max(centre - margin, lowest):.1f} to {min(centre + margin, 100):.1f}"


def _p(p: float | None) -> str:
    return "" if p is None else f"{p:.4f}" if p < 0.001 else f"{p:.3f}"

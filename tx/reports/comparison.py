"""A comparison as a table and in plain words."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any

from tx.config.setting import shown
from tx.errors import UserError
from tx.evaluation.metrics import BUILT_IN, merit, title
from tx.pictures import tables
from tx.pictures.tables import with_spread
from tx.reports import paper_table
from tx.reports.comparison_numbers import numbers
from tx.reports.differences import LEVEL, Difference, Figure, Row

UNLIKE_LOSSES = "The vocabularies differ, so the losses, which are per token, do not compare."


@dataclass(frozen=True)
class Comparison:
    """The scores of several systems on the same pairs, as `tx.compare` returns them.

    Printing it gives the tables and the verdicts. In a notebook it shows itself.

    Attributes:
        split: "test" or "valid".
        sentences: How many pairs were scored.
        signature: sacreBLEU's record of how BLEU was computed.
        systems: A row for each system. It has `name`, `settings` (those that differ),
            `parameters`, and the figures `bleu`, `chrf`, `loss` and `seconds`, each with a `mean`,
            a `spread` and the seeds' `values`. Every row but the first has a `difference` from the
            first, with `gain`, `bleu`, `p_sentences`, `p_seeds` and `verdict`. A row's `metrics`
            and `differences` hold the same for each metric. A file has no loss and no seconds.
        notes: What a reader must know before trusting the figures.
        chose_checkpoint: Whether these are the pairs by which the weights were chosen.
        seen_in_training: How many pairs have a source that some system was trained on. None if
            none of them can tell.
        unseen: The same comparison on the other pairs, if some were seen and some were not.
        name: That of the test set, or "mean" for several.
        metrics: Those that were asked for. The first gives each row's `difference`.
        signatures: How each metric was computed.
        sets: Of several sets, the comparison on each. The figures above are then their means.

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
    name: str = "test"
    metrics: list[str] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    sets: "dict[str, Comparison]" = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Returns every figure and verdict as plain data, ready for `json.dumps`.

        Example:
            >>> [system["bleu"]["mean"] for system in comparison.to_dict()["systems"]]
        """
        result: dict[str, Any] = dataclasses.asdict(self) | {"level": LEVEL}
        for row, fields in zip(self.systems, result["systems"], strict=True):
            for name, gain in row.differences.items():
                fields["differences"][name] |= {
                    "verdict": gain.verdict,
                    "words": self._words(row, gain),
                }
            fields["difference"] = row.difference and fields["differences"][row.difference.metric]
            fields |= {name: x for name, x in fields["metrics"].items() if name not in fields}
        result["sets"] = {name: own.to_dict() for name, own in self.sets.items()}
        result["unseen"] = self.unseen and self.unseen.to_dict()
        return json.loads(json.dumps(result))

    def format(self, format: str = "text") -> str:
        """Lays out the comparison for reading, or for pasting into a paper.

        Args:
            format: "text", "markdown", "latex" or "csv".

        Returns:
            The tables with the verdicts and notes. For "latex", one table of the systems by the
            test sets, which needs the package booktabs. For "csv", a row for each system and set.

        Example:
            >>> Path("results.tex").write_text(comparison.format("latex"))
        """
        name = check_format(format)
        if name == "csv":
            return tables.comma_separated(numbers(self)).removesuffix("\n")
        if name == "latex":
            return self._latex()
        is_joined = name == "markdown"
        table, escape = (tables.markdown, tables.markdown_text) if is_joined else (tables.text, str)

        def section(own: Comparison, first_table: int) -> list[str]:
            parts = [own._joined_table()] if is_joined else own._tables()[first_table:]
            words = [own._words(r, r.differences[m]) for m in own._tested for r in own.systems[1:]]
            if own.sets:
                parts.append(paper_table.plain(own._columns(own), own._tested))
                words.append(paper_table.key([own._columns(own)], own._tested))
            return [*map(table, parts), *map(escape, words)]

        blocks = section(self, 0)
        if self.unseen:
            blocks += [f"{self._unseen_heading}:", *section(self.unseen, 1)]
        return "\n\n".join([*blocks, *map(escape, [self._legend(), *self.notes])])

    def __str__(self) -> str:
        return self.format()

    def _repr_markdown_(self) -> str:
        return self.format("markdown")

    @property
    def _tested(self) -> list[str]:
        return self.metrics or ["bleu"]

    @property
    def _unseen_heading(self) -> str:
        assert self.unseen
        return f"On the {self.unseen.sentences:,} pairs that no system was trained on"

    def _columns(self, scored: "Comparison") -> paper_table.Columns:
        """The rows of `scored` under this one's sets, some of which it may lack."""
        own = scored.sets or {scored.name: scored}
        columns = {name: own[name].systems if name in own else None for name in self.sets or own}
        return columns | {"mean": scored.systems} if self.sets else columns

    def _latex(self) -> str:
        sections, shown = {"": self._columns(self)}, self.metrics or ["bleu", "chrf"]
        if self.unseen:
            sections[self._unseen_heading] = self._columns(self.unseen)
        caption = [f"Scores on {self._size}. The best is in bold."]
        if counts := sorted({len(row.bleu.values) for row in self.systems} - {1}):
            caption += [f"± is the standard deviation over {' or '.join(map(str, counts))} seeds."]
        caption += [paper_table.key(sections.values(), shown)]
        if self._correction:
            caption += [f"That has {self._correction}."]
        caption += [note for note in self.notes if note != UNLIKE_LOSSES]
        caption += [f"{title(n)}: {self.signatures[n].replace('|', ' | ')}." for n in shown]
        return paper_table.latex(sections, shown, " ".join(caption))

    def _tables(self) -> list[tables.Rows]:
        """What the systems are, their scores, and the tests. As one, they outgrow a page."""
        first, mean = self.systems[0], "mean " * bool(self.sets)
        systems = [["system", *first.settings, "seeds", "parameters", "minutes"]]
        headings = (h for n in first.metrics for h in (mean + title(n), f"{title(n)} 95% CI"))
        scores = [["system", *headings, "loss"]]
        for row in self.systems:
            # An imported or a saved model has no log that would tell.
            minutes = (
                f"{row.seconds.mean / 60:.1f}" if row.seconds and row.seconds.mean else "unknown"
            )
            settings = [shown(x) if row.parameters else "" for x in row.settings.values()]
            size = f"{row.parameters:,}" if row.parameters else "unknown"
            systems.append([row.name, *settings, str(len(row.bleu.values)), size, minutes])
            loss = with_spread(row.loss.mean, row.loss.spread, "loss") if row.loss else ""
            cells = (cell for name, figure in row.metrics.items() for cell in _score(name, figure))
            scores.append([row.name, *cells, loss])
        if self.seen_in_training:
            counts = (row.seen_in_training for row in self.systems)
            column = ["seen in training", *("unknown" if n is None else f"{n:,}" for n in counts)]
            systems = [[*cells, cell] for cells, cell in zip(systems, column, strict=True)]
        return [systems, scores, *map(self._tests, self._tested)]

    def _tests(self, metric: str) -> tables.Rows:
        rows = [
            ["system", f"{title(metric)} gain", "gain 95% CI", "p sentences", "p seeds", "verdict"]
        ]
        for row in self.systems[1:]:
            gain = row.differences[metric]
            size = "+" * (gain.gain >= 0) + with_spread(gain.gain, None, metric)
            tests = _p(gain.p_sentences), _p(gain.p_seeds), gain.verdict
            rows.append([row.name, size, _interval(metric, gain.gain, gain.margin), *tests])
        return rows

    def _joined_table(self) -> tables.Rows:
        systems, scores, *tests = self._tables()
        padded = ([header, [""] * len(header), *rows] for header, *rows in tests)
        rows = zip(systems, scores, *padded, strict=True)
        return [[*system, *(cell for part in rest for cell in part[1:])] for system, *rest in rows]

    def _words(self, row: Row, gain: Difference) -> str:
        first, name = self.systems[0], "mean " * bool(self.sets) + title(gain.metric)
        amount, side = (
            with_spread(abs(gain.gain), None, gain.metric),
            "above" if gain.gain > 0 else "below",
        )
        size = f"{amount} {name} {side}" if gain.gain else f"the same {name} as"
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

    @property
    def _size(self) -> str:
        pairs = f"{self.sentences:,} {'validation' if self.split == 'valid' else 'test'} pairs"
        return pairs + f" in {len(self.sets)} sets" * bool(self.sets)

    @property
    def _correction(self) -> str:
        count = len(self.systems) - 1
        return f"Holm's correction for {count} comparisons" if count > 1 else ""

    def _legend(self) -> str:
        further = (
            f"; {title(n)}{' (lower is better)' * (merit(n, 1) < 0)} {self.signatures[n]}"
            for n in self.metrics
            if n != "bleu"
        )
        return (
            f"{self._size}; {self.signature}{''.join(further)}. ± is the standard deviation over "
            f"seeds; intervals are over resampled sources. The level is {LEVEL:.0%}"
            f"{f', with {self._correction}' * bool(self._correction)}."
        )


def check_format(format: str) -> str:
    if format.lower() not in tables.FORMATS:
        raise UserError(f"`format` must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
    return format.lower()


def _score(metric: str, figure: Figure) -> tuple[str, str]:
    mean = with_spread(figure.mean, figure.spread, metric)
    return mean, _interval(metric, figure.mean, figure.margin or 0, lowest=0)


def _interval(metric: str, centre: float, margin: float, lowest: float = -math.inf) -> str:
    low, high = centre - margin, centre + margin
    if metric not in BUILT_IN:
        return f"{low:.4f} to {high:.4f}"
    return f"{max(low, lowest):.1f} to {high if metric == 'ter' else min(high, 100):.1f}"


def _p(p: float | None) -> str:
    return "" if p is None else f"{p:.4f}" if p < 0.001 else f"{p:.3f}"

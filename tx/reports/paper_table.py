"""The table of a paper: systems by test sets, with spreads, the best in bold, and marks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tx.evaluation.metrics import merit, title
from tx.pictures import tables
from tx.reports.differences import LEVEL, Row

Columns = Mapping[
    str, Sequence[Row] | None
]  # The systems on each set. None leaves its cells empty.

_MARKS = {"better": "‡", "worse": "‡", "needs seeds": "†"}
_IN_LATEX = {"": "", "†": r"^\dagger", "‡": r"^\ddagger"}
_IN_ONE_COLUMN = 2  # Scores that fit beside a name, in one column of a page that has two.


class Cell(NamedTuple):
    mean: str = ""
    spread: str = ""
    is_best: bool = False
    mark: str = ""


def key(sections: Iterable[Columns], metrics: Sequence[str]) -> str:
    """What the marks mean, or that there are none."""
    columns = [rows for section in sections for rows in section.values() if rows]
    first = columns[0][0].name
    if not any(cell.mark for rows in columns for m in metrics for cell in _cells(rows, m)):
        return f"No difference from {first} stands out from the noise, at the {LEVEL:.0%} level."
    return (
        f"Against {first}, at the {LEVEL:.0%} level: ‡ stands out from the noise of both the test "
        "set and the seeds; † from the test set's, with too few seeds to tell more."
    )


def plain(columns: Columns, metrics: Sequence[str]) -> tables.Rows:
    header = [f"{name} {title(metric)}" for name in columns for metric in metrics]
    rows = _rows(columns, metrics, str, lambda c: " ± ".join(filter(None, c[:2])) + c.mark)
    return [["system", *header], *rows]


def latex(sections: Mapping[str, Columns], metrics: Sequence[str], caption: str) -> str:
    """One float. Each section but the first gets its name as a heading."""
    names, width = list(next(iter(sections.values()))), len(metrics)
    groups = (rf"\multicolumn{{{width}}}{{c}}{{{tables.latex_text(name)}}}" for name in names)
    starts = range(2, 2 + width * len(names), width)
    titles = [tables.latex_text(title(m)) + r" $\downarrow$" * (merit(m, 1) < 0) for m in metrics]
    lines = [
        _line(["", *groups]),
        " ".join(rf"\cmidrule(lr){{{i}-{i + width - 1}}}" for i in starts),
        _line(["System", *titles * len(names)]),
    ]
    for heading, columns in sections.items():
        span = rf"\multicolumn{{{1 + width * len(names)}}}{{l}}{{{tables.latex_text(heading)}}}"
        lines += [r"\midrule", *[_line([span])] * bool(heading)]
        lines += map(_line, _rows(columns, metrics, tables.latex_text, _in_latex))
    scores = width * len(names)
    environment = "table*" if scores > _IN_ONE_COLUMN else "table"
    return "\n".join(
        [
            rf"\begin{{{environment}}}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular}}{{l{'l' * scores}}}",
            *(r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"),
            rf"\caption{{{tables.latex_text(caption)}}}",
            rf"\end{{{environment}}}",
        ]
    )


def _rows(
    columns: Columns,
    metrics: Sequence[str],
    name: Callable[[str], str],
    cell: Callable[[Cell], str],
) -> Iterator[list[str]]:
    systems = next(filter(None, columns.values()))
    cells = [
        _cells(rows, metric) if rows else [Cell()] * len(systems)
        for rows in columns.values()
        for metric in metrics
    ]
    for system, *own in zip(systems, *cells, strict=True):
        yield [name(system.name), *map(cell, own)]


def _cells(rows: Sequence[Row], metric: str) -> list[Cell]:
    """Scores that look the same are bold together."""
    figures = [row.metrics[metric] for row in rows]
    means = [tables.with_spread(figure.mean, None, metric) for figure in figures]
    best = max(means, key=lambda mean: merit(metric, float(mean)))
    verdicts = [row.differences[metric].verdict if row.differences else "" for row in rows]
    return [
        Cell(mean, tables.with_spread(figure.spread, None, metric), mean == best, _MARKS.get(v, ""))
        for mean, figure, v in zip(means, figures, verdicts, strict=True)
    ]


def _in_latex(cell: Cell) -> str:
    mean = cell.mean.replace("-", "$-$")
    # The mark stands above the spread, so that the two take the room of one.
    scripts = _IN_LATEX[cell.mark] + rf"_{{\pm {cell.spread}}}" * bool(cell.spread)
    return (rf"\textbf{{{mean}}}" if cell.is_best else mean) + f"${scripts}$" * bool(scripts)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"

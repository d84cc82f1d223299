"""A table as text, Markdown, LaTeX or CSV. Whatever a cell holds stays text in each."""

import csv
import io
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # The header first.

FORMATS = "text", "markdown", "latex", "csv"

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's \\, these two would be read as its arguments.
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "→": r"$\rightarrow$",
    "–": "--",
}


def with_spread(mean: float | None, spread: float | None, figure: str) -> str:
    """A cell such as "31.20 ± 0.15". `figure` names what was measured: a loss has three digits."""
    # A plug-in's metric may lie within 0 to 1.
    digits = {"bleu": 2, "chrf": 2, "chrf++": 2, "ter": 2, "loss": 3}.get(figure, 4)
    return " ± ".join(f"{x:.{digits}f}" for x in (mean, spread) if x is not None)


def text(rows: Rows) -> str:
    """Aligned columns, in which a Chinese character takes two places and an accent none."""
    from tabulate import tabulate  # `tx --help` imports this module, and must stay quick.

    cells = [[_one_line(cell) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True)


def markdown(rows: Rows) -> str:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def markdown_text(cell: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", _one_line(cell))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def latex_text(cell: str) -> str:
    return _one_line(cell).translate(str.maketrans(_LATEX))


def comma_separated(rows: Rows) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in map(_one_line, row)] for row in rows
    )
    return output.getvalue()


def _is_formula(cell: str) -> bool:
    return cell.startswith(tuple("=+-@")) and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?", cell)


def _one_line(cell: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", cell).strip()

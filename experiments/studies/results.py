"""Where a study keeps its work, and how it writes its figure and its table."""

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WORKDIR = flags.DEFINE_string("workdir", "runs/studies", "The study gets a folder in this one.")
QUICK = flags.DEFINE_boolean("quick", False, "A toy run that only shows that the study works.")

COLOURS = "#2563eb", "#ea580c", "#059669", "#9333ea", "#64748b", "#ca8a04"


def folder() -> Path:
    path = Path(WORKDIR.value, Path(sys.argv[0]).stem + "-quick" * QUICK.value)
    path.mkdir(parents=True, exist_ok=True)
    return path


def remembered(name: str, measure: Callable[[], Any]) -> Any:
    """What `measure` gives, kept in measured.json so that a stopped study goes on from there."""
    path = folder() / "measured.json"

    def known() -> dict[str, Any]:
        return json.loads(path.read_text()) if path.exists() else {}

    if name not in known():
        value = measure()  # Before the file is read: another launch may add to it meanwhile.
        text = json.dumps(known() | {name: value}, indent=1)
        (partial := path.with_suffix(".partial")).write_text(text + "\n")
        partial.replace(path)
    return known()[name]


def panels(*titles: str, columns: int = 2) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / columns)
    figure = Figure((4.4 * columns, 3.2 * rows), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for axes, title in zip(all_axes, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_prop_cycle(color=COLOURS)
        axes.grid(color="#e8ebf0")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def plot_seeds(axes: Axes, values: Mapping[Any, Sequence[float]], **line: Any) -> None:
    """A mark at each mean, and a faint dot for every seed."""
    means = [np.mean(seeds) if len(seeds) else np.nan for seeds in values.values()]
    (drawn,) = axes.plot(list(values), means, **{"marker": "o", "ms": 5} | line)
    for x, seeds in values.items():
        axes.plot([x] * len(seeds), seeds, ".", color=drawn.get_color(), alpha=0.4)


def doubling(axes: Axes, label: str, ticks: Sequence[int]) -> None:
    axes.set(xscale="log", xlabel=label)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)


def write(
    figure: Figure, header: Sequence[str], rows: Sequence[Sequence[object]], note: str = ""
) -> None:
    lines = (f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
    table = "\n\n".join(filter(None, ["\n".join(lines), note])) + "\n"
    (folder() / "table.md").write_text(table, encoding="utf-8")
    figure.savefig(folder() / "figure.png", dpi=110)
    print(f"{table}\nThe figure is {folder() / 'figure.png'}.")

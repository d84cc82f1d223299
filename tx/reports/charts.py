"""Charts as SVG that goes straight into a page, where the page's fonts draw their text."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

COLOURS = "#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#ca8a04", "#78350f"
GREY = "#b6bfcc"

STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": "#556070",
    "ytick.color": "#556070",
    "axes.labelcolor": "#556070",
    "legend.frameon": False,
}


class Chart(NamedTuple):
    title: str
    svg: Markup
    note: str = ""


class Curve(NamedTuple):
    """The mean over seeds, in a band from the lowest to the highest."""

    name: str
    colour: str
    seeds: Sequence[dict[float, float]]


class Norms(NamedTuple):
    """A curve on a logarithmic scale. One without a label is not in the legend."""

    label: str
    colour: str
    values: dict[float, float]


def draw_curves(axes: Axes, lines: Sequence[Curve]) -> list[Line2D]:
    drawn = []
    for order, (name, colour, seeds) in enumerate(lines):
        steps = sorted({step for seed in seeds for step in seed})
        values = [[seed[step] for seed in seeds if step in seed] for step in steps]
        style: dict[str, Any] = {"color": colour, "zorder": 3 - order / len(lines)}
        marker = "o" if len(steps) < 30 else ""
        means = list(map(np.mean, values))
        drawn += axes.plot(steps, means, marker=marker, ms=3, gid=f"curve-{name}", **style)
        if len(seeds) > 1 and steps:
            band = list(map(min, values)), list(map(max, values))
            axes.fill_between(steps, *band, alpha=0.18, lw=0, gid=f"band-{name}", **style)
    axes.set_xlabel("step")
    axes.set_xlim(left=0)
    return drawn


def curves(title: str, lines: Sequence[Curve], has_legend: bool = False) -> Chart:
    def draw(axes: Axes) -> None:
        drawn = draw_curves(axes, lines)
        if has_legend:
            axes.legend(drawn, [_shortened(line.name) for line in lines])
        elif len(lines) == 1 and axes.dataLim.ymin >= 0:
            axes.set_ylim(0, axes.get_ylim()[1] * 1.05)

    return _chart(title, draw)


def norms(title: str, lines: Sequence[Norms]) -> Chart:
    """Curves on a logarithmic scale, with a gap wherever a value is zero."""

    def draw(axes: Axes) -> None:
        legend: dict[str, Any] = {}
        for label, colour, values in lines:
            shown = [value if 0 < value < np.inf else np.nan for value in values.values()]
            marker, width = "o" if len(values) < 30 else "", 1.5 if len(lines) < 10 else 0.8
            (line,) = axes.plot(
                list(values), shown, c=colour, lw=width, marker=marker, ms=2 * width
            )
            legend |= {_shortened(label): line} if label else {}
        axes.set(xlabel="step")
        axes.set_xlim(left=0)
        if np.isfinite(axes.dataLim.ymax):
            _make_logarithmic(axes)
        if legend:
            place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
            key = axes.legend(legend.values(), legend, fontsize=8, handlelength=1.2, **place)
            for sample in key.get_lines():
                sample.set(linewidth=2.5, marker="")

    return _chart(title, draw)


def shade(colour: str, depth: float) -> str:
    """A lighter colour at depth 0, the same at 0.5, and a darker one at 1."""
    share, towards = 1.2 * abs(depth - 0.5), float(depth < 0.5)
    return to_hex(tuple((1 - share) * np.array(to_rgb(colour)) + share * towards))


def _make_logarithmic(axes: Axes) -> None:
    """With plain numbers on the axis, and enough of them however narrow the range is."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 10 * low:
        axes.yaxis.set_major_locator(MaxNLocator(5))
    elif high < 300 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


def _shortened(label: str) -> str:
    return label if len(label) <= 20 else f"…{label[-19:]}"


def bars(title: str, labels: Sequence[str], values: Sequence[float], axis: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.bar_label(axes.bar(labels, values, 0.6, color=COLOURS[0]), fmt="%.1f", padding=2)
        axes.grid(False, axis="x")
        axes.margins(y=0.12)
        axes.set_xlabel(axis)

    return _chart(title, draw)


def effect_of_list(title: str, groups: dict[str, list[float]], axis: str) -> Chart:
    """A dot for each trial, and a line through each value's mean."""

    def draw(axes: Axes) -> None:
        for place, values in enumerate(groups.values()):
            axes.plot([place] * len(values), values, "o", color=COLOURS[0], alpha=0.45, mew=0)
        means = list(map(np.mean, groups.values()))
        axes.plot(means, "_-", color=COLOURS[1], ms=22, mew=2, lw=1)
        labels = list(map(_shortened, groups))
        axes.set_xticks(range(len(groups)), labels, rotation=30 * (len("".join(labels)) > 45))
        axes.set(xlim=(-0.5, len(groups) - 0.5), ylabel=axis)

    return _chart(title, draw)


def effect_of_range(title: str, x: list[float], y: list[float], axis: str, log: bool) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot(x, y, "o", color=COLOURS[0], alpha=0.6, mew=0)
        axes.set(xscale="log" if log else "linear", ylabel=axis)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}" if log and max(x) < 5 * min(x) else "")

    return _chart(title, draw)


def _chart(title: str, draw: Callable[[Axes], None]) -> Chart:
    output = io.StringIO()
    style = matplotlib.style.context(["default", STYLE | {"svg.hashsalt": title}])
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Matplotlib's font only measures the text.
        figure = Figure((4.9, 2.9), layout="constrained")
        draw(figure.subplots())
        figure.savefig(
            output, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = output.getvalue()
    svg = svg[svg.index("<svg") :]
    # A page holds many charts, so a curve is known by an attribute and not by an id.
    svg = re.sub(r'<g id="(?:curve|band)-([^"]*)"', r'<g data-curve="\1"', svg)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    return Chart(title, Markup(re.sub(r' xmlns(:xlink)?="[^"]*"|<style.*?</style>', "", svg)))

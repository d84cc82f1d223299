"""A run's or a sweep's curves as one vector figure, as wide as a paper's page."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from tx.pictures.fonts import drawable
from tx.reports.charts import STYLE, Curve, draw_curves

_WIDTH, _HEIGHT = 6.3, 2.1  # Inches. The first is that of the text in ACL's template.
_FONT_SIZE = 8
_PRINT = {
    "font.size": _FONT_SIZE,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "path",
    "svg.hashsalt": "tx",
    **dict.fromkeys(["xtick.color", "ytick.color", "axes.labelcolor"], "black"),
}
_DASHES = "-", "--", "-.", ":"  # They tell curves apart in grey too.


class Panel(NamedTuple):
    axis: str
    curves: Sequence[Curve]  # One without a name stays out of the legend.


def curves_figure(panels: Sequence[Panel], file_type: str) -> bytes:
    """The panels side by side, over one legend."""
    names = list(dict.fromkeys(c.name for panel in panels for c in panel.curves if c.name))
    labels = [drawable(name) for name in names]
    columns = max(1, min(len(names), 90 // (max(map(len, names), default=0) + 8)))
    legend_height = 0.17 * math.ceil(len(names) / columns)
    content, handles = io.BytesIO(), {}
    with matplotlib.style.context(["default", STYLE | _PRINT]):
        figure = Figure((_WIDTH, _HEIGHT + legend_height), layout="constrained")
        for axes, (axis, curves) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            for line, curve in zip(draw_curves(axes, curves), curves, strict=True):
                if curve.name:
                    line.set(linestyle=_DASHES[names.index(curve.name) % len(_DASHES)])
                    handles[curve.name] = line
            axes.set_ylabel(axis)
            axes.locator_params(axis="x", nbins=4)
        if names:
            lines = [handles[name] for name in names]
            legend = figure.legend(
                lines, ["x"] * len(names), loc="outside lower center", ncols=columns
            )
            for text, (label, font) in zip(legend.get_texts(), labels, strict=True):
                text.set(text=label, fontproperties=FontProperties(fname=font, size=_FONT_SIZE))
        undated = {"CreationDate": None} if file_type == "pdf" else {"Date": None}
        figure.savefig(content, format=file_type, metadata=undated)
    return content.getvalue()

"""Every head's weights as a heat map: a row of maps for each layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from tx.pictures.fonts import drawable

_CELL = 0.15  # Inches.
_SMALLEST = 0.5  # Inches a side of one map, which leaves room for its title.
_LARGEST = 60  # Inches a side; cells shrink to fit.
_MARGIN = 1.7  # Inches, for labels and titles.


class Panel(NamedTuple):
    title: str
    queries: Sequence[str]
    keys: Sequence[str]
    layers: Sequence[int]  # Their numbers, from 1.
    weights: Float[np.ndarray, "layers heads queries keys"]  # NaN where masked.


def draw(panels: Sequence[Panel]) -> Figure:
    mosaics = [_mosaic(panel.weights) for panel in panels]
    rows, columns = sum(len(m) for m in mosaics), max(m.shape[1] for m in mosaics)
    shortest = min(min(panel.weights.shape[2:]) for panel in panels)
    cell = min(max(_CELL, _SMALLEST / shortest), _LARGEST / max(rows, columns))
    width, height = columns * cell + 2 * _MARGIN, rows * cell + len(panels) * _MARGIN
    figure, top = Figure((width, height), facecolor="white"), height
    for panel, mosaic in zip(panels, mosaics, strict=True):
        tall, wide = (cells * cell for cells in mosaic.shape)
        top -= tall + _MARGIN
        box = _MARGIN / width, (top + 0.6 * _MARGIN) / height, wide / width, tall / height
        axes = figure.add_axes(box, frame_on=False)
        # The square root keeps small weights visible beside the few large ones.
        colours = colormaps["Blues"].with_extremes(bad="white")
        image = axes.imshow(mosaic, colours, PowerNorm(0.5, 0, 1), interpolation="none")
        masked = np.ma.masked_equal(_mosaic(np.isnan(panel.weights)), 0)
        axes.imshow(masked, "Greys", vmin=0, vmax=4, interpolation="none")
        axes.set_title(panel.title, loc="left", pad=20, fontsize=12, fontweight="bold")
        heads = range(1, panel.weights.shape[1] + 1)
        for axis, labels, copies in (
            (axes.xaxis, panel.keys, heads),
            (axes.yaxis, panel.queries, panel.layers),
        ):
            _label(axis, labels, len(copies), size=min(cell, _CELL) * 56)
        for i, head in enumerate(heads):
            axes.text(_middle(i, panel.keys), -0.9, f"head {head}", ha="center", fontsize=9)
        for i, layer in enumerate(panel.layers):
            place = mosaic.shape[1] - 0.1, _middle(i, panel.queries)
            axes.text(*place, f"layer {layer}", va="center", rotation=270, fontsize=9)
        axes.tick_params(axis="x", labelrotation=90)
    bar = figure.add_axes((1 - 0.7 * _MARGIN / width, box[1], 0.1 / width, min(tall, 2) / height))
    figure.colorbar(image, bar, ticks=[0, 0.1, 0.5, 1], label="weight").outline.set(visible=False)
    return figure


def _mosaic(weights: Float[np.ndarray, "layers heads queries keys"]) -> Float[np.ndarray, "y x"]:
    """The maps side by side, with a gap of NaN between them."""
    spaced = np.pad(weights.astype(float), [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return np.concatenate(np.concatenate(spaced, axis=1), axis=1)[:-1, :-1]


def _middle(copy: int, labels: Sequence[str]) -> float:
    return copy * (len(labels) + 1) + (len(labels) - 1) / 2


def _label(axis: Axis, labels: Sequence[str], copies: int, size: float) -> None:
    places = [copy * (len(labels) + 1) + i for copy in range(copies) for i in range(len(labels))]
    texts, fonts = zip(*map(drawable, labels), strict=True)
    axis.set_tick_params(length=0, pad=2)
    axis.set_ticks(places, texts * copies, parse_math=False, usetex=False)
    for label, font in zip(axis.get_ticklabels(), fonts * copies, strict=True):
        label.set_fontproperties(FontProperties(fname=font, size=size))

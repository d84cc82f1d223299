"""One pair's attention as a picture or as a page, and the data of the pages' explorer."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any, Protocol

import matplotlib
import numpy as np

from tx.errors import UserError
from tx.pictures import heads, pages

_TITLES = {
    "encoder": "Encoder: the source attends to itself",
    "decoder": "Decoder: each token attends to those before it",
    "cross": "Cross-attention: what each token of the translation looks at",
}


class Drawn(Protocol):
    """What is read here of a `tx.Attention`, besides the array that each kind names."""

    @property
    def text(self) -> str: ...
    @property
    def translation(self) -> str: ...
    def labels(self, kind: str) -> tuple[list[str], list[str]]: ...


def picture(attention: Drawn, file_type: str, kinds: Sequence[str], layers: Sequence[int]) -> bytes:
    """Heat maps of these kinds and layers, or of all where none is named."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "path"}):
        figure = heads.draw(_panels(attention, kinds or list(_TITLES), layers))
        figure.savefig(content, format=file_type, dpi=130, bbox_inches="tight")
    return content.getvalue()


def page(attention: Drawn) -> str:
    if not (data := explorer_data([attention])):
        raise UserError("This model has no cross-attention.")
    return pages.page("attention.html", attention.text, explorer=data)


def framed_page(attention: Drawn) -> str:
    """For a notebook. The frame keeps the page's script and styles away from the notebook's."""
    size = 'width="100%" height="760" style="border: 0"'
    return (
        f'<iframe sandbox="allow-scripts" {size} srcdoc="{html.escape(page(attention))}"></iframe>'
    )


def explorer_data(sentences: Sequence[Drawn]) -> list[dict[str, Any]]:
    """What explorer.js shows. It needs cross-attention, so a model without any gives nothing."""
    records = (
        {"text": each.text, "translation": each.translation}
        | {kind: _packed(each, kind) for kind in _TITLES if len(getattr(each, kind))}
        for each in sentences
    )
    return [record for record in records if "cross" in record]


def _packed(attention: Drawn, kind: str) -> dict[str, Any]:
    """A weight is one byte, 255 · √weight, so that small ones keep their detail."""
    weights, (queries, keys) = getattr(attention, kind), attention.labels(kind)
    packed = base64.b64encode(np.round(255 * np.sqrt(weights)).astype(np.uint8).tobytes())
    return {
        "title": _TITLES[kind],
        "queries": queries,
        "keys": keys,
        "weights": packed.decode(),
        "layers": weights.shape[0],
        "heads": weights.shape[1],
    }


def _panels(attention: Drawn, kinds: Sequence[str], layers: Sequence[int]) -> list[heads.Panel]:
    panels, depth = [], max(len(getattr(attention, kind)) for kind in kinds)
    if not depth:
        raise UserError(f"This model has no {' or '.join(kinds)} attention.")
    for layer in layers:
        if layer not in range(1, depth + 1):
            raise UserError(f"There is no layer {layer!r}. The layers go from 1 to {depth}.")
    for kind in kinds:
        weights = getattr(attention, kind)
        if kind == "decoder":  # A masked weight is drawn in grey.
            is_allowed = np.tri(weights.shape[-1], dtype=bool)
            weights = np.where(is_allowed | (weights > 0), weights, np.nan)
        if numbers := [n for n in range(1, len(weights) + 1) if n in layers or not layers]:
            chosen = weights[np.subtract(numbers, 1)]
            panels.append(heads.Panel(_TITLES[kind], *attention.labels(kind), numbers, chosen))
    return panels

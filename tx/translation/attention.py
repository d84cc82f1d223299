"""What every head attends to in one pair of sentences."""

import base64
import html
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from tx.errors import UserError
from tx.runtime.extras import require
from tx.storage.outputs import new_file, output_path

TITLES = {
    "encoder": "Encoder: the source attends to itself",
    "decoder": "Decoder: each token attends to those before it",
    "cross": "Cross-attention: what each token of the translation looks at",
}
_SUFFIXES = ".png", ".svg", ".pdf", ".html"


@dataclass(frozen=True, eq=False)
class Attention:
    """What `translator.attention` returns. Each row of weights sums to 1.

    The decoder's query i reads `decoder_input[i]` and predicts `target[i]`. An LSTM has
    only `cross`: the other arrays have no layers.
    """

    text: str
    translation: str
    source: list[str]
    target: list[str]
    encoder: Float[np.ndarray, "layers heads source source"] = field(repr=False)
    decoder: Float[np.ndarray, "layers heads target target"] = field(repr=False)
    cross: Float[np.ndarray, "layers heads target source"] = field(repr=False)

    @property
    def decoder_input(self) -> list[str]:
        return ["<s>", *self.target[:-1]]

    def save(
        self, output: str | os.PathLike[str], kinds: Sequence[str] = (), layers: Sequence[int] = ()
    ) -> None:
        """Writes a picture or an interactive page, as the file's suffix says.

        A picture can be kept to some `kinds` (encoder, decoder, cross) and `layers` (from 1).
        """
        path = check_output(output, kinds)
        file_type = path.suffix.lower().removeprefix(".")
        if file_type == "html" and (kinds or layers):
            raise UserError("A page lets you choose the kind and the layer: give neither.")
        with new_file("output", path) as file:
            is_page = file_type == "html"
            file.write(self._page().encode() if is_page else self._draw(file_type, kinds, layers))

    def _draw(self, file_type: str, kinds: Sequence[str], layers: Sequence[int]) -> bytes:
        import matplotlib  # Most users of a translator never draw, and this import is slow.

        from tx.pictures.heads import draw

        panels = self._panels([kinds] if isinstance(kinds, str) else kinds, layers)
        picture = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "path"}):
            draw(panels).savefig(picture, format=file_type, dpi=130, bbox_inches="tight")
        return picture.getvalue()

    def _repr_html_(self) -> str:
        size = 'width="100%" height="760" style="border: 0"'
        return (
            f'<iframe sandbox="allow-scripts" {size} srcdoc="{html.escape(self._page())}"></iframe>'
        )

    def _labels(self, kind: str) -> tuple[list[str], list[str]]:
        """Of the queries, and of the keys."""
        both = self.source if kind == "encoder" else self.decoder_input
        return (self.target, self.source) if kind == "cross" else (both, both)

    def _panels(self, kinds: Sequence[str], layers: Sequence[int]) -> list[Any]:
        from tx.pictures.heads import Panel

        panels, depth = [], max(len(getattr(self, kind)) for kind in kinds or TITLES)
        if not depth:
            raise UserError(f"This model has no {' or '.join(kinds or TITLES)} attention.")
        if not all(1 <= layer <= depth for layer in layers):
            raise UserError(f"`layer` must be from 1 to {depth}.")
        for kind in kinds or TITLES:
            weights = getattr(self, kind)
            if kind == "decoder":
                weights = np.where(
                    np.tri(len(self.target), dtype=bool) | (weights > 0), weights, np.nan
                )
            if numbers := [n for n in range(1, len(weights) + 1) if n in layers or not layers]:
                chosen = weights[np.subtract(numbers, 1)]
                panels.append(Panel(TITLES[kind], *self._labels(kind), numbers, chosen))
        return panels

    def _page(self) -> str:
        require("pictures", "Showing attention")
        from tx.pictures.pages import page

        if not len(self.cross):
            raise UserError("This model has no cross-attention.")
        return page("attention.html", self.text, explorer=for_explorer([self]))


def check_output(output: str | os.PathLike[str], kinds: Sequence[str] = ()) -> Path:
    require("pictures", "Drawing attention")
    path = output_path("output", output)
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"`output`={output} must end in one of {', '.join(_SUFFIXES)}.")
    if not isinstance(kinds, str) and not set(kinds) <= TITLES.keys():
        raise UserError(f"`kind` must be one of {', '.join(TITLES)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def for_explorer(sentences: Sequence[Attention]) -> list[dict[str, Any]]:
    """The data of explorer.js. A weight is one byte, 255 · √weight, so small ones keep detail."""

    def maps(attention: Attention, kind: str) -> dict[str, Any]:
        weights, (queries, keys) = getattr(attention, kind), attention._labels(kind)
        packed = base64.b64encode(np.round(255 * np.sqrt(weights)).astype(np.uint8).tobytes())
        sizes = {"layers": weights.shape[0], "heads": weights.shape[1]}
        return {
            "title": TITLES[kind],
            "queries": queries,
            "keys": keys,
            "weights": packed.decode(),
        } | sizes

    return [
        {"text": a.text, "translation": a.translation}
        | {kind: maps(a, kind) for kind in TITLES if len(getattr(a, kind))}
        for a in sentences
        if len(a.cross)
    ]

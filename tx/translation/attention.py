"""What every head attends to in one pair of sentences. `pictures/attention.py` draws it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tx.errors import UserError
from tx.runtime.extras import require
from tx.storage.outputs import new_file, output_path
from tx.translation.labelled_pair import LabelledPair

_KINDS = "encoder", "decoder", "cross"
_SUFFIXES = ".png", ".svg", ".pdf", ".html"


@dataclass(frozen=True, eq=False)
class Attention(LabelledPair):
    """The attention weights of every layer and head, for one sentence and its translation.

    `translator.attention(text)` returns one. In a notebook it shows itself as a page to explore.
    Each array is `[layers, heads, queries, keys]`, and each query's weights sum to 1. An LSTM has
    only `cross`: its other arrays have no layers.

    Attributes:
        text: The source sentence.
        translation: The model's translation, or the one that it was given.
        source: The source's pieces, with the end token.
        target: The translation's pieces, with the end token.
        encoder: How each source piece attends to the source.
        decoder: How each position of the decoder attends to itself and to those before it.
        cross: How each position of the decoder attends to the source.

    Example:
        >>> attention = translator.attention("I am a student.")
        >>> looked_at = attention.cross[-1].mean(axis=0).argmax(axis=1)
        >>> [(piece, attention.source[i]) for piece, i in zip(attention.target, looked_at)]
    """

    encoder: Float[np.ndarray, "layers heads source source"] = field(repr=False)
    decoder: Float[np.ndarray, "layers heads target target"] = field(repr=False)
    cross: Float[np.ndarray, "layers heads target source"] = field(repr=False)

    def labels(self, kind: str) -> tuple[list[str], list[str]]:
        """Names the rows and columns of one kind's maps, as the pictures do.

        Args:
            kind: "encoder", "decoder" or "cross".

        Returns:
            The pieces of the queries, and those of the keys.

        Example:
            >>> rows, columns = attention.labels("cross")
        """
        _check_kinds([kind])
        both = self.source if kind == "encoder" else self.decoder_input
        return (self.target, self.source) if kind == "cross" else (both, both)

    def save(
        self, output: str | os.PathLike[str], kinds: Sequence[str] = (), layers: Sequence[int] = ()
    ) -> None:
        """Draws every head's weights, as a picture or as an interactive page.

        Args:
            output: A file that ends in .png, .svg or .pdf, or in .html for a page.
            kinds: For a picture, which of "encoder", "decoder" and "cross". By default, all.
            layers: For a picture, which layers, counted from 1. By default, all.

        Example:
            >>> attention.save("heads.png", kinds=["cross"], layers=[1, 2])
        """
        kinds = [kinds] if isinstance(kinds, str) else kinds
        path = check_output(output, kinds)
        file_type = path.suffix.lower().removeprefix(".")
        if file_type == "html" and (kinds or layers):
            raise UserError("A page lets you choose the kind and the layer: give neither.")
        from tx.pictures.attention import page, picture  # It needs the extra.

        with new_file("output", path) as file:
            is_page = file_type == "html"
            file.write(page(self).encode() if is_page else picture(self, file_type, kinds, layers))

    def _repr_html_(self) -> str:
        require("pictures", "Showing attention")
        from tx.pictures.attention import framed_page

        return framed_page(self)


def check_output(output: str | os.PathLike[str], kinds: Sequence[str] = ()) -> Path:
    """The path for a picture of these kinds, with its folder made. It needs no model."""
    require("pictures", "Drawing attention")
    path = output_path("output", output)
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"`output`={output} must end in one of {', '.join(_SUFFIXES)}.")
    _check_kinds(kinds)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _check_kinds(kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind not in _KINDS:
            raise UserError(f"A kind of attention is one of {', '.join(_KINDS)}, not {kind!r}.")

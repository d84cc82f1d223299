"""A sentence and its translation, with the pieces that label a model's arrays for them."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class LabelledPair:
    text: str
    translation: str
    source: list[str]
    target: list[str]

    @property
    def decoder_input(self) -> list[str]:
        """The pieces that the decoder reads: position i reads this one and predicts `target[i]`."""
        return ["<s>", *self.target[:-1]]

"""Names for the arrays that pass between data, models and search."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

Hidden: TypeAlias = Float[Array, "batch length d_model"]
Heads: TypeAlias = Float[Array, "batch length heads d_k"]
Mask: TypeAlias = Bool[Array, "#batch #heads #queries keys"]
Bias: TypeAlias = Float[Array, "#batch #heads #queries keys"]
Distances: TypeAlias = Int[Array, "batch 1 #queries keys"]  # A key's position less the query's.
Weights: TypeAlias = Float[Array, "batch heads queries keys"]
Embedding: TypeAlias = Float[Array, "vocabulary d_model"]
RowKeys: TypeAlias = UInt32[Array, " batch"]  # All of a row's random bits follow from its key.
Params: TypeAlias = Any  # Nested dictionaries of arrays.


class Tokens(NamedTuple):
    """Rows that each hold any number of sentences, one after the other."""

    ids: Int[Array, "batch length"]
    segments: Int[Array, "batch length"]  # Which of the row's sentences, from 1; 0 is padding.
    positions: Int[Array, "batch length"]  # The place in that sentence, from 0.


class Batch(NamedTuple):
    """Pairs for teacher forcing: `target` is `labels` shifted right, behind the start token."""

    source: Tokens
    target: Tokens
    labels: Int[Array, "batch length"]


class View(NamedTuple):
    """How queries stand to keys: in a whole row, or as hypotheses to their cache."""

    mask: Mask  # True where the query may see the key.
    distances: Distances
    scale: float
    bias: Bias | None  # What relative positions add to the scores.


class DecodingState(NamedTuple):
    """What a model remembers between steps. Search only moves `hypotheses` along the beam axis."""

    sentences: Any  # Arrays of shape [batch, ...], shared by a sentence's hypotheses.
    hypotheses: Any  # Arrays of shape [batch, beam, ...].
    overflowed: Bool[Array, " batch"]  # The last step found no room for what it had to remember.

    @classmethod
    def joined(cls, parts: Sequence["DecodingState"]) -> "DecodingState":
        """The states of several layers, or of several models, as one."""
        sentences, hypotheses, overflowed = zip(*parts, strict=True)
        return cls(sentences, hypotheses, jnp.stack(overflowed).any(axis=0))

    def parts(self) -> list["DecodingState"]:
        """Undoes `joined`."""
        own = zip(self.sentences, self.hypotheses, strict=True)
        return [DecodingState(*each, self.overflowed) for each in own]

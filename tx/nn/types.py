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
Seeds: TypeAlias = UInt32[Array, " batch"]  # All of a row's random bits follow from its seed.
Params: TypeAlias = Any  # Nested dictionaries of arrays.


class Tokens(NamedTuple):
    """Rows of tokens. A row holds any number of sentences, one after the other, and then padding.

    Attributes:
        ids: Each token's id in the vocabulary, [batch, length].
        segments: Which of the row's sentences each token is in, from 1. Padding has 0.
        positions: Each token's place in its sentence, from 0.
    """

    ids: Int[Array, "batch length"]
    segments: Int[Array, "batch length"]
    positions: Int[Array, "batch length"]


class Batch(NamedTuple):
    """Pairs of sentences, packed into rows for teacher forcing.

    Attributes:
        source: What the encoder reads.
        target: What the decoder reads: each sentence's labels, shifted behind the start token.
        labels: What the decoder must predict, [batch, length], wherever `target.segments > 0`.
    """

    source: Tokens
    target: Tokens
    labels: Int[Array, "batch length"]


class View(NamedTuple):
    """How queries stand to keys: in a whole row, or as hypotheses to their cache.

    Attributes:
        mask: True where the query may see the key. It broadcasts to [batch, heads, queries, keys].
        distances: The key's position less the query's, [batch, 1, queries, keys].
        scale: What multiplies QKᵀ.
        bias: What relative positions add to the scores, or None.
    """

    mask: Mask
    distances: Distances
    scale: float
    bias: Bias | None


class DecodingState(NamedTuple):
    """What a model remembers between the steps of a search.

    Attributes:
        sentences: Any tree of arrays [batch, ...], which a sentence's hypotheses share.
        hypotheses: Any tree of arrays [batch, beam, ...]. Search reorders them along the beam.
        overflowed: [batch]: whether the last step found the cache full. That sentence is then
            searched again with a longer one.
    """

    sentences: Any
    hypotheses: Any
    overflowed: Bool[Array, " batch"]

    @classmethod
    def joined(cls, parts: Sequence["DecodingState"]) -> "DecodingState":
        """The states of several layers, or of several models, as one."""
        sentences, hypotheses, overflowed = zip(*parts, strict=True)
        return cls(sentences, hypotheses, jnp.stack(overflowed).any(axis=0))

    def parts(self) -> list["DecodingState"]:
        """Undoes `joined`."""
        own = zip(self.sentences, self.hypotheses, strict=True)
        return [DecodingState(*each, self.overflowed) for each in own]

"""The values of `model.positions`: how a stack learns of the order of its tokens."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from tx import nn
from tx.models.attentions import BiasFunction
from tx.models.module import Module
from tx.nn.types import Bias, Distances, Heads, Hidden


class Positions(Module):
    """The base of every scheme of positions. By itself it tells nothing of order.

    A subclass overrides any of `__call__`, `rotate` and `bias`. The encoder has one such module
    and the decoder another, and all of a stack's layers share it. Go by the positions that you
    are given, never by an index: a row holds several sentences, or a beam's newest tokens.

    Attributes:
        causal: Whether the stack's tokens see only those before them.

    Example:
        >>> class Recency(tx.Positions):
        ...     slope: float = 0.1
        ...
        ...     def bias(self, distances):
        ...         return -self.slope * abs(distances)
        >>> tx.register("positions", "recency", Recency)
    """

    causal: bool

    def __call__(self, x: Hidden, positions: Int[Array, "batch #length"]) -> Hidden:
        """Returns the stack's input, given the embeddings of its tokens."""
        return x

    def rotate(
        self, q: Heads, k: Heads, positions: Int[Array, "batch #length"]
    ) -> tuple[Heads, Heads]:
        """Returns the queries and keys that each self-attention is to compare."""
        return q, k

    def bias(self, distances: Distances) -> Bias:
        """Returns what each self-attention adds to its scores.

        Args:
            distances: Each key's position less each query's, [batch, 1, queries, keys].

        Returns:
            An array that broadcasts to [batch, heads, queries, keys].
        """
        return jnp.zeros(distances.shape)

    def bias_function(self) -> BiasFunction:
        """Returns `bias` if a subclass has one, and else None, so that attention can skip it."""
        return None if type(self).bias is Positions.bias else self.bias


class Sinusoidal(Positions):
    """The paper's: sines and cosines of the position are added to the embeddings."""

    def __call__(self, x: Hidden, positions: Int[Array, "batch #length"]) -> Hidden:
        return x + nn.sinusoids(positions, self.config.d_model)


class Fairseq(Positions):
    """M2M-100's and NLLB's sinusoids, whose frequencies differ a little from the paper's."""

    def __call__(self, x: Hidden, positions: Int[Array, "batch #length"]) -> Hidden:
        return x + nn.fairseq_sinusoids(positions, self.config.d_model)


class Learned(Positions):
    """A learned vector for each position is added to the embeddings."""

    def setup(self) -> None:
        config = self.config
        self.learned = self.table("learned", config.max_positions, config.d_model, 0.5**0.5)

    def __call__(self, x: Hidden, positions: Int[Array, "batch #length"]) -> Hidden:
        return x + jnp.asarray(self.learned)[positions]


class Rotary(Positions):
    """Queries and keys are turned by angles that grow with their positions."""

    def rotate(
        self, q: Heads, k: Heads, positions: Int[Array, "batch #length"]
    ) -> tuple[Heads, Heads]:
        return nn.rotate(q, positions), nn.rotate(k, positions)


class Relative(Positions):
    """T5's: a learned bias for each head and each bucket of distances."""

    def setup(self) -> None:
        self.relative = self.table("relative", self.config.buckets, self.config.heads, 1.0)

    def bias(self, distances: Distances) -> Bias:
        farthest = self.config.bucket_distance
        return nn.relative_bias(self.relative, distances, causal=self.causal, farthest=farthest)


class Alibi(Positions):
    """A penalty on distance, with a fixed slope for each head."""

    def bias(self, distances: Distances) -> Bias:
        return nn.alibi_bias(distances, heads=self.config.heads)

"""Which keys a query may see (section 3.2.3)."""

from jaxtyping import Array, Int

from tx.nn.types import Distances, Mask, Tokens


def segment_mask(queries: Tokens, keys: Tokens) -> Mask:
    """A token sees only its own pair: neither padding nor the others packed into its row."""
    return queries.segments[:, None, :, None] == keys.segments[:, None, None, :]


def causal_mask(queries: Tokens, keys: Tokens) -> Mask:
    """The triangular mask: position i sees the positions j ≤ i of its own sentence."""
    return (distances(queries.positions, keys.positions) <= 0) & segment_mask(queries, keys)


def distances(queries: Int[Array, "batch queries"], keys: Int[Array, "batch keys"]) -> Distances:
    """j − i, for a query at position i and a key at position j."""
    return keys[:, None, None, :] - queries[:, None, :, None]

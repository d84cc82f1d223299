"""Which keys a query may see (section 3.2.3)."""

from tx.nn.types import Mask, Tokens


def segment_mask(queries: Tokens, keys: Tokens) -> Mask:
    """A token sees only its own pair: neither padding nor the others packed into its row."""
    return queries.segments[:, None, :, None] == keys.segments[:, None, None, :]


def causal_mask(tokens: Tokens) -> Mask:
    """The triangular mask: position i sees the positions j ≤ i of its own sentence."""
    not_later = tokens.positions[:, None, None, :] <= tokens.positions[:, None, :, None]
    return not_later & segment_mask(tokens, tokens)

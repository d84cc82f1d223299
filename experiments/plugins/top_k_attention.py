"""An attention of one's own: each query keeps only its strongest keys.

Use it with --plugin=FILE --model.attention=top_k, or run this file to check it.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

import tx


class TopKAttention(tx.FullAttention):
    kept_keys: int = 4  # A field with a default becomes a flag: --custom.kept_keys.

    def weights(self, q: Array, k: Array, view: tx.nn.View) -> Array:
        """[batch, heads, queries, keys], for whole rows in training and for a cache in decoding."""
        if self.kept_keys < 1:
            raise tx.UserError("`custom.kept_keys` must be at least 1.")
        weights = super().weights(q, k, view)
        strongest, _ = jax.lax.top_k(weights, min(self.kept_keys, weights.shape[-1]))
        kept = jnp.where(weights >= strongest[..., -1:], weights, 0)
        return kept / kept.sum(axis=-1, keepdims=True)


tx.register("attention", "top_k", TopKAttention)

if __name__ == "__main__":
    tx.check_contract(tx.preset("demo").override({"model.attention": "top_k"}))

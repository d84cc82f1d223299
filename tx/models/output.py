"""The output layer: the embedding matrix transposed, unless a setting unties it or adds a bias."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx import nn
from tx.models.module import Module
from tx.nn.types import Embedding, Hidden


class Output(Module):
    def setup(self) -> None:
        config, rows = self.config, self.blueprint.vocab_size
        if not config.tie_output:
            self.matrix = self.table("matrix", rows, config.d_model, config.d_model**-0.5)
        if config.output_bias:
            self.bias = self.param("bias", jax.nn.initializers.zeros, (rows,))

    def __call__(self, x: Hidden, embedding: Embedding) -> Float[Array, "batch length vocabulary"]:
        logits = nn.output_logits(x, self._matrix(embedding), self.dtype)
        return logits + self.bias if self.config.output_bias else logits

    def factors(self, x: Hidden, embedding: Embedding) -> tuple[Hidden, Embedding]:
        """Two matrices whose product is the logits. A bias is the weight of a feature that is 1."""
        matrix = self._matrix(embedding)
        if not self.config.output_bias:
            return x, matrix
        ones = jnp.ones_like(x[..., :1])
        return jnp.concatenate([x, ones], axis=-1), jnp.column_stack([matrix, self.bias])

    def _matrix(self, embedding: Embedding) -> Embedding:
        return embedding if self.config.tie_output else self.matrix

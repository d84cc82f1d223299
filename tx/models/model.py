"""What training and search ask of a network."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from tx.models.module import Module
from tx.nn.types import DecodingState, Embedding, Hidden, Seeds, Tokens

AttentionMaps = dict[str, Float[Array, "batch layers heads queries keys"]]


class Model(Module):
    """The base of every `model.arch`: a Linen module, which holds no weights itself.

    A subclass writes `encode`, `__call__`, `init_state` and `step`, and `tx.check_contract` tells
    whether they agree. The names of its parameters start with embedding, encoder or decoder, for
    `train.freeze`. To change only a part of the Transformer, see `tx.register`.

    Attributes:
        embedding: [vocabulary, d_model]. It serves the source, the target and the output.

    Example:
        >>> model = tx.build_model(translator.config).bind({"params": translator.params})
        >>> encoded = model.encode(batch.source)
    """

    @property
    def vocab_size(self) -> int:
        """The number of rows in the embedding."""
        return self.blueprint.vocab_size

    def setup(self) -> None:
        d_model = self.config.d_model
        self.embedding = self.table("embedding", self.vocab_size, d_model, d_model**-0.5)

    def encode(self, source: Tokens, seeds: Seeds | None = None) -> Hidden:
        """Returns a vector for each token of the source.

        Args:
            source: Rows that may each hold several sentences.
            seeds: For `self.dropout`. None outside training.
        """
        raise NotImplementedError

    def __call__(
        self, source: Tokens, target: Tokens, seeds: Seeds | None = None
    ) -> tuple[Hidden, Embedding]:
        """Reads whole pairs, with teacher forcing.

        Args:
            source: Rows that may each hold several sentences.
            target: Their targets, each shifted right behind the start token.
            seeds: For `self.dropout`. None outside training.

        Returns:
            The decoder's output and the embedding matrix. Their product is the logits, which the
            loss computes a few tokens at a time.
        """
        raise NotImplementedError

    def init_state(self, source: Tokens, beam_size: int, cache_length: int) -> DecodingState:
        """Encodes the sources, and returns the decoder's state before its first step.

        Args:
            source: One sentence in each row.
            beam_size: Hypotheses kept for each sentence.
            cache_length: Tokens that the cache holds for each sentence. A prefix shared by several
                hypotheses counts once.
        """
        raise NotImplementedError

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        """Reads one more token of each hypothesis.

        Args:
            state: From `init_state`, or from the step before.
            ids: The last token of each hypothesis.
            positions: That token's position, which a sentence's hypotheses have in common.

        Returns:
            The logits of the next token, and the new state.
        """
        raise NotImplementedError

    def attention_weights(self, source: Tokens, target: Tokens) -> AttentionMaps:
        """Returns the weights of each kind of attention that it has: encoder, decoder and cross.

        By default they are what its modules sow under those names in the collection "attention".
        """
        self(source, target)
        maps = sown_by_name(self.variables, "attention")
        return {kind: jnp.stack(layers, axis=1) for kind, layers in maps.items()}


def sown_by_name(variables: Any, collection: str) -> dict[str, list[Array]]:
    """What all modules have sown in one collection under each name, in the order of their calls."""
    named: dict[str, list[Array]] = {}
    for path, values in flatten_dict(variables.get(collection, {})).items():
        named.setdefault(path[-1], []).extend(jax.tree.leaves(values))
    return named

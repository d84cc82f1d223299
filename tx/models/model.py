"""What training and search ask of a network."""

from jaxtyping import Array, Float, Int

from tx.config.parts import Choice
from tx.models.layer import Layer
from tx.nn.types import DecodingState, Embedding, Hidden, RowKeys, Tokens

AttentionMaps = dict[str, Float[Array, "batch layers heads queries keys"]]


class Model(Layer):
    """The base of every `model.arch`.

    The names of its parameters start with embedding, encoder or decoder, for `train.freeze`.
    """

    vocab_size: int
    attention: Choice  # The class that `model.attention` names.

    def setup(self) -> None:
        """One embedding matrix serves the source, the target and the output."""
        d_model = self.config.d_model
        self.embedding = self.table("embedding", self.vocab_size, d_model, d_model**-0.5)

    def encode(self, source: Tokens, keys: RowKeys | None = None) -> Hidden:
        """A vector for each token of the source. `keys` are given in training, for dropout."""
        raise NotImplementedError

    def __call__(
        self, source: Tokens, target: Tokens, keys: RowKeys | None = None
    ) -> tuple[Hidden, Embedding]:
        """The teacher-forced pass, up to the two factors of the logits: see `nn.output_loss`."""
        raise NotImplementedError

    def init_state(self, source: Tokens, beam: int, room: int) -> DecodingState:
        """The state before the first step, for one sentence a row.

        It has room for `room` tokens of a sentence's hypotheses, where a shared prefix counts once.
        """
        raise NotImplementedError

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        """The logits of the token that follows `ids`. The beam takes the place of the length."""
        raise NotImplementedError

    def attention_weights(self, source: Tokens, target: Tokens) -> AttentionMaps:
        """Its encoder, decoder and cross maps, if any. The collection "attention" is mutable."""
        return {}

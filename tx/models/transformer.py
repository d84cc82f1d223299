"""The Transformer of Vaswani et al. (2017), from its sublayers up to the whole of figure 1.

The modules here own the weights, and the equations that they call are in `tx.nn`. `self.part(kind)`
is whatever the settings choose. By default it is the paper's: `nn.layer_norm`, `nn.attention`,
`nn.sinusoids`, and the `DenseNetwork` and `TransformerLayer` below.
"""

import flax.linen as linen
from jaxtyping import Array, Float, Int

from tx import nn
from tx.models import incremental
from tx.models.context import Context
from tx.models.model import Model
from tx.models.module import Module
from tx.models.output import Output
from tx.models.tokenwise import padding_for
from tx.nn.linear import LinearParams
from tx.nn.types import DecodingState, Embedding, Heads, Hidden, Seeds, Tokens


class Sublayer(Module):
    """LayerNorm(x + Dropout(Sublayer(x))), of sections 3.1 and 5.4.

    A subclass writes `transform`. With `model.norm_position` "pre", it is
    x + Dropout(Sublayer(LayerNorm(x))). A layer makes one as `Subclass(self.blueprint)`, and calls
    it with `(x, context)`.

    Example:
        >>> class Gate(tx.Sublayer):
        ...     @linen.compact
        ...     def transform(self, x, context):
        ...         return x * linen.sigmoid(linen.Dense(x.shape[-1])(x))
    """

    def setup(self) -> None:
        self.norm = self.part("norm")
        if self.is_initializing() and self.config.norm != "none":
            self.make_rng("params")  # A seed gives the same weights in every release.

    def transform(self, x: Hidden, context: Context) -> Hidden:
        """The sublayer itself, with no norm, dropout or residual connection."""
        raise NotImplementedError

    def __call__(self, x: Hidden, context: Context) -> Hidden:
        is_pre_norm = self.config.norm_position == "pre"
        update = self.transform(self.norm(x) if is_pre_norm else x, context)
        update = self.dropout(update, context.seeds, "output")
        x = x + update if self.config.residual else update
        return x if is_pre_norm else self.norm(x)


class MultiHead(Sublayer):
    """Concat(head₁, …, headₙ) Wᴼ, with headᵢ = Attention(Q Wᵢ^Q, K Wᵢ^K, V Wᵢ^V): section 3.2.2."""

    def setup(self) -> None:
        super().setup()
        config, d_k = self.config, self.config.head_width
        self.query = self.linear_params("query", config.d_model, config.heads * d_k)
        self.key = self.linear_params("key", config.d_model, config.key_heads * d_k)
        self.value = self.linear_params("value", config.d_model, config.key_heads * d_k)
        self.output = self.linear_params("output", config.heads * d_k, config.d_model)

    def project(self, x: Hidden, weights: LinearParams) -> Heads:
        """x Wᵢ for each head i."""
        return nn.split_heads(nn.linear(x, weights, self.dtype), self.config.head_width)

    def keys_values(self, x: Hidden) -> tuple[Heads, Heads]:
        """K and V for each head."""
        return self.project(x, self.key), self.project(x, self.value)

    def combine(self, heads: Heads) -> Hidden:
        """Concat(head₁, …, headₙ) Wᴼ."""
        return nn.linear(nn.merge_heads(heads), self.output, self.dtype)


class SelfAttention(MultiHead):
    """Each token attends to its own sentence: in the decoder, only up to itself (section 3.2.3).

    It is a `tx.Sublayer`: `x = tx.SelfAttention(self.blueprint)(x, context)`.
    """

    def setup(self) -> None:
        super().setup()
        self.variant = self.part("attention")

    def transform(self, x: Hidden, context: Context) -> Hidden:
        q, (k, v) = self.project(x, self.query), self.keys_values(x)
        return self.combine(context.attend_to_self(self.variant, q, k, v))


class CrossAttention(MultiHead):
    """Each token of the target attends to the encoder's output for its source (section 3.2.3).

    It is a `tx.Sublayer`, for the decoder: `x = tx.CrossAttention(self.blueprint)(x, context)`.
    """

    def transform(self, x: Hidden, context: Context) -> Hidden:
        q = self.project(x, self.query)
        return self.combine(context.attend_to_source(self, q, self.keys_values))


class DenseNetwork(Module):
    """FFN(x) = ReLU(x W₁ + b₁) W₂ + b₂, of section 3.3. `model.activation` can replace the ReLU."""

    def setup(self) -> None:
        d_model, d_ff, activation = self.config.d_model, self.config.d_ff, self.config.activation
        self.inner = self.linear_params("inner", d_model, d_ff)
        self.outer = self.linear_params("outer", d_ff, d_model)
        self.gated = self.linear_params("gated", d_model, d_ff) if activation in nn.GATED else None

    def __call__(self, x: Hidden) -> Hidden:
        activation = self.config.activation
        return nn.feed_forward(x, self.inner, self.outer, self.dtype, activation, self.gated)


class FeedForward(Sublayer):
    """The network that `model.feed_forward` chooses, applied to each token by itself.

    It is a `tx.Sublayer`: `x = tx.FeedForward(self.blueprint)(x, context)`.
    """

    def setup(self) -> None:
        super().setup()
        self.network = self.part("feed_forward")
        if type(self.network) is DenseNetwork:
            linen.share_scope(self, self.network)  # Checkpoints hold feed_forward/inner.

    def transform(self, x: Hidden, context: Context) -> Hidden:
        return self.network(x, **padding_for(self.network, context.tokens))


class TransformerLayer(Module):
    """One layer of the encoder or of the decoder (section 3.1), and the base of a `layer` plug-in.

    The same `__call__` serves training and decoding, since the `context` keeps the caches. A
    subclass may add sublayers, call them in any order, and call one twice.

    Example:
        >>> class Macaron(tx.TransformerLayer):
        ...     def setup(self):
        ...         super().setup()
        ...         self.first = tx.FeedForward(self.blueprint)
        ...
        ...     def __call__(self, x, context):
        ...         return super().__call__(self.first(x, context), context)
        >>> tx.register("layer", "macaron", Macaron)
    """

    is_decoder: bool

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.blueprint)
        if self.is_decoder:
            self.cross_attention = CrossAttention(self.blueprint)
        self.feed_forward = FeedForward(self.blueprint)

    def __call__(self, x: Hidden, context: Context) -> Hidden:
        x = self.self_attention(x, context)
        if self.is_decoder:
            x = self.cross_attention(x, context)
        return self.feed_forward(x, context)


class Transformer(Model):
    """The encoder-decoder Transformer: `model.arch` "transformer". `tx.build_model` makes one.

    To change it as a whole, register a subclass as an `arch`. Training and decoding both go through
    `encode` and `decode`, so a change to either holds in both.

    Example:
        >>> class Bounded(tx.Transformer):
        ...     def encode(self, source, seeds=None):
        ...         return jnp.tanh(super().encode(source, seeds))
        >>> tx.register("arch", "bounded", Bounded)
    """

    def setup(self) -> None:
        super().setup()  # The embedding, which source, target and output share (section 3.4).
        config = self.config
        self.encoder_positions = self.part("positions", causal=False)
        self.decoder_positions = self.part("positions", causal=config.causal_mask)
        self.encoder = [self.part("layer", is_decoder=False) for _ in range(config.encoder_layers)]
        self.decoder = [self.part("layer", is_decoder=True) for _ in range(config.decoder_layers)]
        if config.norm_position == "pre":  # Nothing else then normalises a stack's output.
            self.encoder_norm, self.decoder_norm = self.part("norm"), self.part("norm")
        self.embedding_output = Output(self.blueprint)

    def __call__(
        self, source: Tokens, target: Tokens, seeds: Seeds | None = None
    ) -> tuple[Hidden, Embedding]:
        """Returns the decoder's output and the embedding matrix, whose product is the logits."""
        context = Context(target, self.decoder_positions, seeds, source, self.encode(source, seeds))
        return self.embedding_output.factors(self.decode(context), self.embedding)

    def encode(self, source: Tokens, seeds: Seeds | None = None) -> Hidden:
        """Returns the encoder's output: a vector for each token of the source."""
        context = Context(source, self.encoder_positions, seeds)
        x = self._stack(self.encoder, context)
        return (self.encoder_norm(x) if self.config.norm_position == "pre" else x).astype("float32")

    def decode(self, context: Context) -> Hidden:
        """Returns the decoder's output for the target's tokens in `context`."""
        x = self._stack(self.decoder, context)
        return (self.decoder_norm(x) if self.config.norm_position == "pre" else x).astype("float32")

    def _stack(self, layers: list[TransformerLayer], context: Context) -> Hidden:
        x = nn.embed(context.tokens.ids, self.embedding)
        x = context.scheme(x, context.tokens.positions)  # Section 3.5.
        x = self.dropout(x, context.seeds, context.side)
        return context.run_all(layers, x)

    # Search runs the same decoder one token at a time.

    def init_state(self, source: Tokens, beam_size: int, cache_length: int) -> DecodingState:
        """Encodes the sources, and returns the decoder's state before its first step."""
        start = incremental.Start(self.decoder_positions, source, self.encode(source))
        return start.state_of(self.decode, beam_size, cache_length)

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        """Returns the logits of the token that follows `ids`, and the state after it."""
        context = incremental.Step(self.decoder_positions, state, ids, positions)
        logits = self.embedding_output(self.decode(context), self.embedding)
        return logits, context.next_state()

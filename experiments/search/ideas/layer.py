"""Changes to a layer that made small language models learn faster, one at a time.

Use it with --model.layer=changed and --custom.change=NAME.
"""

import flax.linen as linen
import jax
import jax.numpy as jnp

import tx

CHANGES = "none", "qk_norm", "relu_squared", "zero_outputs", "value_residual", "gate"


def unit(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype)


class Changed(tx.Sublayer):
    change: str = "none"

    def linear_params(self, name, inputs, outputs):
        if self.change == "zero_outputs" and name in ("output", "outer"):
            zeros = {"kernel": jnp.zeros((inputs, outputs)), "bias": jnp.zeros(outputs)}
            return self.param(name, lambda _: zeros)
        return super().linear_params(name, inputs, outputs)

    def project(self, x, weights):
        heads = super().project(x, weights)
        return unit(heads) if self.change == "qk_norm" and weights is not self.value else heads

    def gated(self, x, heads):
        if self.change != "gate":
            return heads
        gates = linen.Dense(self.config.heads, dtype=x.dtype, kernel_init=linen.initializers.zeros)
        return 2 * linen.sigmoid(gates(x))[..., None] * heads


class SelfAttention(Changed, tx.SelfAttention):
    @linen.compact
    def transform(self, x, context):
        q, (k, v) = self.project(x, self.query), self.keys_values(x)
        if self.change == "value_residual":  # A stack's layers share the context.
            v = (v + vars(context).setdefault("first_values", v)) / 2
        return self.combine(self.gated(x, context.attend_to_self(self.variant, q, k, v)))


class CrossAttention(Changed, tx.CrossAttention):
    @linen.compact
    def transform(self, x, context):
        heads = context.attend_to_source(self, self.project(x, self.query), self.keys_values)
        return self.combine(self.gated(x, heads))


class FeedForward(Changed):
    def setup(self):
        super().setup()
        self.inner = self.linear_params("inner", self.config.d_model, self.config.d_ff)
        self.outer = self.linear_params("outer", self.config.d_ff, self.config.d_model)

    def transform(self, x, context):
        hidden = linen.relu(tx.nn.linear(x, self.inner, self.dtype))
        power = 2 if self.change == "relu_squared" else 1
        return tx.nn.linear(hidden**power, self.outer, self.dtype)


class ChangedLayer(tx.TransformerLayer):
    change: str = "none"

    def setup(self):
        if self.change not in CHANGES:
            raise tx.UserError(f"custom.change is one of {', '.join(CHANGES)}.")
        self.self_attention = SelfAttention(self.blueprint, self.change)
        if self.is_decoder:
            self.cross_attention = CrossAttention(self.blueprint, self.change)
        self.feed_forward = FeedForward(self.blueprint, self.change)


tx.register("layer", "changed", ChangedLayer)

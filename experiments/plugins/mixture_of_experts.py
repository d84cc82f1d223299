"""A mixture of experts in place of the feed-forward network (Fedus et al., 2022).

Use it with --plugin=FILE --model.feed_forward=experts, or run this file to check it.
For brevity every expert reads every token, and the router keeps one of their answers.
"""

import flax.linen as nn
import jax.numpy as jnp

import tx


class Experts(nn.Module):
    d_ff: int  # With no default, it is --model.d_ff.
    experts: int = 4  # With a default, it becomes --custom.experts.
    balance: float = 0.01

    @nn.compact
    def __call__(self, x, is_token):  # is_token is False for padding.
        gates = nn.softmax(nn.Dense(self.experts, name="router")(x))  # [batch, length, experts]
        chosen = nn.one_hot(gates.argmax(-1), self.experts) * is_token[..., None]
        # The loss is least when each expert gets the same share of a row's tokens.
        shares = chosen.sum(1, keepdims=True) / is_token.sum(1).clip(1)[:, None, None]
        self.sow("losses", "balance", self.balance * self.experts * (shares * gates).sum(-1))
        self.sow("metrics", "confidence", gates.max(-1))

        hidden = nn.relu(nn.DenseGeneral((self.experts, self.d_ff), name="inner")(x))
        kept = hidden * jnp.expand_dims(chosen * gates, -1)
        return nn.DenseGeneral(x.shape[-1], axis=(-2, -1), name="outer")(kept)


tx.register("feed_forward", "experts", Experts)

if __name__ == "__main__":
    tx.check_contract(tx.preset("demo").override({"model.feed_forward": "experts"}))

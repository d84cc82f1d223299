"""An optimizer of one's own, from Optax's parts: Lion (Chen et al., 2023).

Use it with --plugin=FILE --optimizer.name=lion, or run this file to check it. Every weight moves
by the whole rate at each step, so Lion wants a rate three to ten times below Adam's.
"""

import jax
import optax

import tx


# tx fills a parameter with no default from its own settings: this is --optimizer.weight_decay.
# One with a default becomes a flag: --custom.momentum.
def lion(learning_rate, weight_decay, momentum: float = 0.99):
    def matrices(params):
        return jax.tree.map(lambda x: x.ndim >= 2, params)

    return optax.chain(
        optax.scale_by_lion(b1=0.9, b2=momentum),
        optax.add_decayed_weights(weight_decay, mask=matrices),
        optax.scale(-learning_rate),
    )


tx.register("optimizer", "lion", lion)

if __name__ == "__main__":
    tx.check_contract(tx.preset("demo").override({"optimizer.name": "lion"}))

"""Does a uniform prediction over C classes cost log₂ C bits, and does its gradient explode?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import results
import training
from absl import app

import tx

ROWS, LENGTH = 16, 16


def at_logits(logits: jax.Array) -> tuple[float, float]:
    """The loss in bits and the norm of its gradient, when class 0 is right."""
    loss, gradient = jax.value_and_grad(tx.nn.cross_entropy)(logits, jnp.array(0))
    return float(loss) / np.log(2), float(jnp.linalg.norm(gradient))


def in_new_models(classes: int) -> list[list[float]]:
    """The same in an untrained Transformer, on random tokens, for each seed.

    The gradient is that of one token's loss at all the weights, as the mean over a sentence.
    """
    model = tx.build_model(training.config(training.SMALL).override({"data.vocab_size": classes}))

    @jax.jit
    def measure(seed: int) -> tuple[jax.Array, jax.Array]:
        weights_key, ids_key = jax.random.split(jax.random.key(seed))
        *ids, labels = jax.random.randint(ids_key, (3, ROWS, LENGTH), 0, classes)
        places = jnp.ones_like(labels), jnp.tile(jnp.arange(LENGTH), (ROWS, 1))
        pair = [tx.nn.Tokens(side, *places) for side in ids]

        def losses(variables: dict, rows: int) -> jax.Array:
            x, embedding = model.apply(variables, *jax.tree.map(lambda x: x[:rows], pair))
            return tx.nn.cross_entropy(x @ embedding.T, labels[:rows]).ravel()

        variables = model.init(weights_key, *pair)
        norms = jax.vmap(optax.tree.norm)(jax.jacrev(losses)(variables, 1))
        return losses(variables, ROWS).mean() / np.log(2), norms.mean()

    return np.array([measure(seed) for seed in range(training.seeds())]).T.tolist()


def main(_: list[str]) -> None:
    sizes = (16, 256) if results.QUICK.value else (4, 32, 256, 4096, 65536)
    uniform = {c: at_logits(jnp.zeros(c)) for c in sizes}
    wrong = {c: at_logits(jnp.zeros(c).at[1].set(50)) for c in sizes}
    new = {
        c: results.remembered(f"{c} classes, {training.seeds()} seeds", partial(in_new_models, c))
        for c in sizes
    }
    figure, (losses, gradients) = results.panels("Loss, in bits", "Norm of one token's gradient")
    results.plot_seeds(losses, {c: uniform[c][:1] for c in sizes}, label="uniform prediction")
    results.plot_seeds(losses, {c: new[c][0] for c in sizes}, label="untrained Transformer")
    results.plot_seeds(gradients, {c: uniform[c][1:] for c in sizes}, label="uniform: the logits")
    results.plot_seeds(gradients, {c: new[c][1] for c in sizes}, label="untrained: all weights")
    results.plot_seeds(
        gradients, {c: wrong[c][1:] for c in sizes}, label="sure and wrong: the logits"
    )
    for axes in losses, gradients:
        results.doubling(axes, "classes", sizes)
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False, fontsize=9)
    header = "C", "log₂ C", "uniform: bits", "its gradient", "untrained: bits", "its gradient"
    rows = [
        [
            f"{c:,}",
            *(f"{x:.3f}" for x in (np.log2(c), *uniform[c])),
            *(f"{np.mean(x):.2f} ({min(x):.2f}–{max(x):.2f})" for x in new[c]),
        ]
        for c in sizes
    ]
    results.write(figure, header, rows)


if __name__ == "__main__":
    app.run(main)

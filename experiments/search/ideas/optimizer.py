"""Muon with its constants as settings, and a schedule that holds before it decays.

Use them with --optimizer.name=open_muon and --optimizer.schedule=hold.
"""

import jax
import jax.numpy as jnp
import optax

import tx
from tx.training.optimizers import orthogonalise


def open_muon(
    learning_rate,
    weight_decay,
    beta1,
    beta2,
    epsilon,
    dtype,
    map_matrices,
    momentum: float = 0.95,
    embedding_rate: float = 1.0,
    embedding_decay: float = 1.0,
    caution: float = 0.0,
):
    """The embedding's two are factors. With a `caution` of 1, no decay opposes an update."""

    def step(x):
        if x.shape[1] > x.shape[2]:
            return step(x.mT).mT
        return 0.2 * x.shape[2] ** 0.5 * orthogonalise(x, dtype)

    def labels(params):
        return jax.tree.map_with_path(
            lambda path, _: "muon" if path[-1].key == "kernel" else "adam", params
        )

    def change(path, direction, weight):
        rate, decay = (embedding_rate, embedding_decay) if path[0].key == "embedding" else (1, 1)
        decay *= (
            weight_decay * (weight.ndim == 2) * jnp.where(direction * weight < 0, 1 - caution, 1)
        )
        return -learning_rate * (rate * direction + decay * weight)

    orthogonal = optax.chain(
        optax.trace(momentum, nesterov=True), optax.stateless(lambda x, _: map_matrices(step, x))
    )
    directions = {"adam": optax.scale_by_adam(beta1, beta2, epsilon), "muon": orthogonal}
    return optax.chain(
        optax.partition(directions, labels),
        optax.stateless(lambda x, params: jax.tree.map_with_path(change, x, params)),
    )


def hold(step, total_steps, warmup_steps, held: float = 0.0):
    """The peak lasts for the share `held` of the steps after the warm-up."""
    decaying = (1 - held) * max(total_steps + 1 - warmup_steps, 1)
    return min(step / warmup_steps, 1, (total_steps + 1 - step) / decaying)


tx.register("optimizer", "open_muon", open_muon)
tx.register("schedule", "hold", hold)

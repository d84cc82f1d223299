"""What training relies on in an optimizer. It gets the gradients of a noisy bowl, not a model's."""

import functools
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tx.config import Config
from tx.contract.claims import Unmet, is_finite, require, require_close
from tx.contract.subject import Subject
from tx.models import build_model, param_shapes
from tx.nn.types import Params
from tx.runtime import parallel
from tx.runtime.devices import Devices, local_devices
from tx.runtime.peers import ALONE, Peers
from tx.training.layout import Layout
from tx.training.optimizers import built, chosen_optimizer
from tx.training.state import state_for

_STEPS = 48
RATES = np.full(_STEPS, 0.01, np.float32)
_WEIGHT_DECAY = np.float32(0.01)


def descend(
    config: Config,
    params: Params,
    noise: Params,
    rates: Float[Any, " steps"],
    peers: Peers = ALONE,
) -> Params:
    """The weights after each step into a bowl whose lowest point is at `-params`."""

    def step(carry: Any, inputs: Any) -> tuple[Any, Params]:
        (weights, state), (rate, decay, own_noise) = carry, inputs
        gradients = jax.tree.map(lambda x, first, n: x + first + n, weights, params, own_noise)
        optimizer = built(chosen_optimizer(config), rate, decay, peers=peers)
        updates, state = optimizer.update(gradients, state, weights)
        weights = optax.apply_updates(weights, updates)
        return (weights, state), weights

    first = params, state_for(config, params).optimizer
    return jax.lax.scan(step, first, (rates, np.full(len(rates), _WEIGHT_DECAY), noise))[1]


def noise_for(params: Params, steps: int = _STEPS) -> Params:
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: random.standard_normal((steps, *x.shape), np.float32), params)


def an_optimizer_moves_the_weights_against_the_gradient(subject: Subject) -> None:
    (path,) = _paths(subject, RATES)
    first, last = _in_a_row(jax.tree.map(lambda x: x[None], subject.params))[0], path[-1]
    require(np.any(last != first), f"{_STEPS} steps leave the weights as they were.")
    require(
        np.linalg.norm(last + first) < np.linalg.norm(2 * first),
        "The loss of a simple bowl rises. tx adds the updates to the weights, so they must point "
        "against the gradient: end the chain with optax.scale(-learning_rate).",
    )


def an_optimizer_follows_the_learning_rate(subject: Subject) -> None:
    half = _STEPS // 2
    paths = _paths(subject, RATES, np.where(np.arange(_STEPS) < half, RATES, RATES / 100))
    steady, slowed = (np.linalg.norm(path[-1] - path[half - 1]) for path in paths)
    require(
        slowed < 0.9 * steady,
        "The weights move as far after the learning rate has fallen to a hundredth, so the warm-up "
        "and the schedule would do nothing. Scale the updates by the learning_rate that tx passes.",
    )


def an_optimizer_gives_one_update_under_jit_vmap_and_several_devices(subject: Subject) -> None:
    devices, params = local_devices()[:2], subject.params
    noise, rates = noise_for(params, 4), np.stack([RATES[:4], RATES[:4] / 2])
    run = functools.partial(descend, subject.config)
    alone = [jax.jit(run)(params, noise, own) for own in rates]
    _require_finite(subject, alone)
    mapped = jax.jit(jax.vmap(run, (None, None, 0)))(params, noise, rates)
    shared = _on_devices(subject, noise, rates[0], devices)
    for how, paths, expected in (
        ("under jax.vmap", mapped, _stacked(alone)),
        (f"on {len(devices)} devices", shared, alone[0]),
    ):
        require_close(
            paths,
            expected,
            f"The same gradients give other weights {how} than under jax.jit. An update must "
            "follow from the gradients, the state and the weights alone. tx has already summed "
            "the gradients over the devices.",
        )


def _on_devices(subject: Subject, noise: Params, rates: np.ndarray, devices: Devices) -> Params:
    """`descend`, with the weights split among the devices as training would split them."""
    config = subject.config.override({"train.freeze": (), "train.lora": 0})
    layout = Layout(param_shapes(build_model(config)), config, devices)
    peers, steps = layout.peers, range(len(rates))

    def run(params: Params, *noise: Params) -> list[Params]:
        path = descend(subject.config, params, _stacked(noise), rates, peers)
        return [jax.tree.map(itemgetter(step), path) for step in steps]

    trees = subject.params, *(jax.tree.map(itemgetter(step), noise) for step in steps)
    shares = (peers.place(tree, layout.share_shapes.weights) for tree in trees)
    path = parallel.spread(run, devices)(*shares)
    return _stacked([peers.fetch(each, layout.weight_shapes) for each in path])


def _stacked(trees: Sequence[Params]) -> Params:
    return jax.tree.map(lambda *each: jnp.stack(each), *trees)


def _paths(subject: Subject, *schedules: np.ndarray) -> list[Float[np.ndarray, "steps weights"]]:
    run = jax.jit(functools.partial(descend, subject.config))
    paths = [run(subject.params, noise_for(subject.params), rates) for rates in schedules]
    _require_finite(subject, paths)
    return list(map(_in_a_row, paths))


def _require_finite(subject: Subject, paths: Any) -> None:
    if not is_finite(paths):
        require(
            is_finite(state_for(subject.config, subject.params).optimizer),
            "The optimizer keeps the learning rate or the weight decay in its state, as "
            "optax.inject_hyperparams does. Use them directly: tx passes each step's own.",
        )
        raise Unmet("Finite gradients have made the weights NaN or infinite.")


def _in_a_row(path: dict[str, Array]) -> Float[np.ndarray, "steps weights"]:
    return np.hstack([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(path)]).astype(float)

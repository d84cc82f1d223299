import jax
import numpy as np
import optax
import pytest

import tx
from tx.config.sections import OptimizerConfig
from tx.training.optimizers import built, chosen_optimizer
from tx.training.schedules import ema_rate, learning_rate

SHAPES = {"embedding": (9, 4), "a": {"kernel": (4, 8), "bias": (8,)}, "b": {"kernel": (8, 4)}}


def random_tree(seed):
    random = np.random.default_rng(seed)
    is_shape = lambda x: isinstance(x, tuple)  # noqa: E731
    return jax.tree.map(lambda s: random.normal(size=s).astype("f"), SHAPES, is_leaf=is_shape)


def build_optimizer(section, rate, decay):
    return built(chosen_optimizer(tx.Config(optimizer=section)), rate, decay)


def descend(optimizer, steps):
    def run(params):
        state = optimizer.init(params)
        for step in range(1, steps + 1):
            updates, state = optimizer.update(random_tree(step), state, params)
            params = optax.apply_updates(params, updates)
        return params

    return jax.jit(run)(random_tree(0))


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adam_and_adamw_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in jax.tree.leaves(random_tree(0))]
    groups = [{"params": [x], "weight_decay": 0.3 * (x.ndim == 2)} for x in tensors]
    theirs = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](
        groups, 0.1, (0.9, 0.98), 1e-9
    )
    for step in (1, 2, 3):
        for tensor, gradient in zip(tensors, jax.tree.leaves(random_tree(step)), strict=True):
            tensor.grad = torch.tensor(gradient)
        theirs.step()
    ours = descend(build_optimizer(OptimizerConfig(name), 0.1, 0.3), 3)
    for array, tensor in zip(jax.tree.leaves(ours), tensors, strict=True):
        np.testing.assert_allclose(array, tensor.detach(), atol=1e-5)


def test_muon_is_optaxs_on_the_kernels_and_adamw_on_the_rest():
    # Optax's own Nesterov momentum has Adam's bias correction, so only its later stages are used.
    muon = optax.chain(
        optax.trace(0.95, nesterov=True),
        optax.contrib.muon(0.1, beta=0.0, nesterov=False, weight_decay=0.3, consistent_rms=0.2),
    )
    ours = descend(build_optimizer(OptimizerConfig("muon"), 0.1, 0.3), 2)
    theirs, adamw = (
        descend(muon, 2),
        descend(build_optimizer(OptimizerConfig("adamw"), 0.1, 0.3), 2),
    )
    for name in "ab":
        np.testing.assert_allclose(ours[name]["kernel"], theirs[name]["kernel"], atol=1e-5)
    np.testing.assert_allclose(ours["embedding"], adamw["embedding"], atol=1e-6)
    np.testing.assert_allclose(ours["a"]["bias"], adamw["a"]["bias"], atol=1e-6)


@pytest.mark.parametrize("step", [1, 100, 4000, 4001, 100_000])
def test_the_base_rate_is_the_papers(step):
    expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert learning_rate(tx.preset("base"), step, 100_000) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["linear", "cosine"])
def test_decays_are_optaxs_and_a_run_may_end_in_the_warm_up(name):
    config = tx.Config(optimizer=OptimizerConfig(learning_rate=2.0, warmup_steps=10, schedule=name))
    decay = (
        optax.linear_schedule(2.0, 0, 21)
        if name == "linear"
        else optax.cosine_decay_schedule(2.0, 21)
    )
    expected = [step / 5 for step in range(1, 10)] + [float(decay(i)) for i in range(21)]
    assert [learning_rate(config, step, 30) for step in range(1, 31)] == pytest.approx(
        expected, abs=1e-6
    )
    assert learning_rate(config, 5, 5) == 1.0


def test_the_moving_average_weighs_each_step_by_its_age():
    average, values = 99.0, [3.0, 1.0, 4.0, 1.5]
    for step, value in enumerate(values, 1):
        average += ema_rate(0.9, step) * (value - average)
    assert average == pytest.approx(np.average(values, weights=[0.9**3, 0.9**2, 0.9, 1]))

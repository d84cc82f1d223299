"""The step, the loss and the equations are pure functions, for any of JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tx
from tests.steps import BATCH, HYPER, assert_close, model_and_params, one_step, step_function


@pytest.mark.parametrize("name", ["adam", "adamw", "muon"])
@pytest.mark.slow
def test_the_step_under_vmap_is_each_trial_under_jit(name):
    config, model, params = model_and_params({"optimizer": {"name": name, "epsilon": 1e-3}})
    step = step_function(config, model)
    trials = HYPER, HYPER._replace(seed=np.int32(1), learning_rate=np.float32(0.03))
    both = jax.tree.map(lambda *x: np.stack(x), *((params, hyper) for hyper in trials))
    together, alone = jax.jit(jax.vmap(step))(*both), jax.jit(step)
    for i, hyper in enumerate(trials):
        assert_close(jax.tree.map(lambda x, i=i: x[i], together), alone(params, hyper), 1e-4)
    assert together[1].loss_sum[0] != together[1].loss_sum[1]


def test_the_step_is_a_loop_of_ones_own_with_pytorchs_clipping(registry):
    torch = pytest.importorskip("torch")
    tx.register("optimizer", "sgd", optax.sgd)
    changes = {"optimizer": {"name": "sgd", "clip_norm": 0.5}, "train.log_layers": True}
    before, after, figures = one_step(changes, micro_batches=2)
    model, key = model_and_params()[1], jax.random.fold_in(jax.random.key(0), 1)
    own = jax.jit(jax.value_and_grad(lambda p: tx.loss(model, p, BATCH, key, smoothing=0.1)))
    loss, gradients = own(before)
    tensors = [torch.tensor(np.array(x), requires_grad=True) for x in jax.tree.leaves(before)]
    for tensor, gradient in zip(tensors, jax.tree.leaves(gradients), strict=True):
        tensor.grad = torch.tensor(np.array(gradient))
    norm = torch.nn.utils.clip_grad_norm_(tensors, 0.5).item()
    torch.optim.SGD(tensors, 0.01).step()
    assert norm > 0.5
    assert_close(jax.tree.leaves(after), [tensor.detach().numpy() for tensor in tensors], 1e-6)
    assert_close((figures["loss"], figures["gradient_norm"]), (loss, norm))
    for layer in before:
        flat = [
            np.concatenate(list(map(np.ravel, jax.tree.leaves(x[layer]))))
            for x in (gradients, after, before)
        ]
        expected = {"gradient": flat[0], "weight": flat[1], "update": flat[1] - flat[2]}
        for kind, values in expected.items():
            assert figures[f"{kind}_norm/{layer}"] == pytest.approx(
                np.linalg.norm(values), rel=1e-4
            )


def test_forward_derivatives_of_attention_are_those_of_jaxs_own():
    primals, tangents = map(
        tuple, np.random.default_rng(0).normal(size=(2, 3, 2, 5, 2, 4)).astype("f")
    )
    ours, theirs = (
        jax.jvp(f, primals, tangents) for f in (tx.nn.attention, jax.nn.dot_product_attention)
    )
    assert_close(ours, theirs)


def test_the_loss_has_forward_derivatives_hessians_and_gradients_for_each_row():
    _, model, params = model_and_params()
    random = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: random.normal(size=x.shape).astype("f"), params)

    def along(t, batch=BATCH):
        return tx.loss(model, optax.tree.add_scale(params, t, direction), batch)

    def slope(t):
        return jax.jvp(along, (t,), (1.0,))[1]

    forwards = jax.jit(lambda: jax.jvp(slope, (0.0,), (1.0,)))()
    assert_close(forwards, jax.jit(jax.value_and_grad(jax.grad(along)))(0.0), 1e-3)
    rows = jax.tree.map(lambda x: x[:, None], BATCH)
    by_row = jax.jit(jax.vmap(jax.grad(along), (None, 0)))(0.0, rows)
    tokens = (BATCH.target.segments > 0).sum(axis=1)
    assert jnp.average(by_row, weights=tokens) == pytest.approx(float(forwards[0]), rel=1e-3)


def test_the_loss_is_the_mean_over_target_tokens_and_has_dropout_only_with_a_key():
    _, model, params = model_and_params()
    loss = jax.jit(tx.loss, static_argnums=0)
    logits = jax.jit(tx.forward, static_argnums=0)(model, params, BATCH).logits
    each = optax.softmax_cross_entropy_with_integer_labels(logits, BATCH.labels)
    assert loss(model, params, BATCH) == pytest.approx(
        float(each[BATCH.target.segments > 0].mean())
    )
    keys = None, jax.random.key(0), jax.random.key(1)
    assert len({float(loss(model, params, BATCH, key)) for key in keys}) == 3

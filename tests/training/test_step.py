"""The objective against PyTorch, and the step as accelerators get it."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tx
from tests.runs import small
from tx import nn
from tx.models import param_shapes
from tx.nn.types import Batch, Tokens
from tx.training import compiled_step
from tx.training.optimizers import orthogonalise


def test_r_drop_has_the_value_and_gradients_of_its_formula_in_pytorch():
    torch = pytest.importorskip("torch")
    functional, random = torch.nn.functional, np.random.default_rng(0)
    x, embedding = (random.normal(size=shape).astype("f") for shape in ((3, 5, 2, 4), (7, 4)))
    labels, weights = random.integers(0, 7, (3, 5)), random.integers(0, 2, (3, 5)).astype("f")
    smoothed = functools.partial(nn.cross_entropy, smoothing=0.1)
    loss = functools.partial(nn.r_drop_loss, consistency=1.5, token_loss=smoothed, chunk=4)
    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(x, embedding, labels, weights)

    leaves = [torch.tensor(array, requires_grad=True) for array in (x, embedding)]
    p, q = (leaves[0] @ leaves[1].T).log_softmax(-1)[torch.tensor(weights > 0)].unbind(1)
    targets = torch.tensor(labels[weights > 0])
    expected = sum(
        functional.cross_entropy(a, targets, reduction="sum", label_smoothing=0.1) / 2
        + 1.5 * functional.kl_div(a, b, reduction="sum", log_target=True) / 2
        for a, b in ((p, q), (q, p))
    )
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-4)


def test_rematerialising_keeps_fewer_activations(tmp_path, monkeypatch):
    def stop(spec, *_):
        raise LookupError(spec.model)

    def kept_bytes(setting):
        with pytest.raises(LookupError) as caught:
            tx.train(small({"train.rematerialise": setting}), tmp_path / setting, devices=1)
        ids = jnp.ones((8, 64), int)
        batch = Batch(Tokens(ids, ids, ids), Tokens(ids, ids, ids), ids)
        loss = functools.partial(tx.loss, caught.value.args[0])
        kept = jax.eval_shape(
            lambda params: jax.vjp(lambda p: loss(p, batch, jax.random.key(0)), params)[1],
            param_shapes(caught.value.args[0]),
        )
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept))

    monkeypatch.setattr(compiled_step, "CompiledStep", stop)
    assert kept_bytes("layers") < kept_bytes("nothing") / 4


def test_the_cpu_multiplies_in_bfloat16_wherever_it_is_asked_to():
    """XLA falls back to float32 in silence, if an operand is transposed."""

    def in_bfloat16(function, *arguments):
        text = jax.jit(function).lower(*arguments).compile().as_text()
        types = dict(re.findall(r"%([\w.-]+) = (\w+)\[", text))
        return [types[name] == "bf16" for name in re.findall(r" dot\(%([\w.-]+),", text)]

    x, w = np.ones((2, 256, 256), jnp.bfloat16)
    if in_bfloat16(lambda x, w: jnp.dot(x, w, preferred_element_type="float32"), x, w) != [True]:
        pytest.skip("needs a CPU and an XLA with bfloat16 kernels")
    tied = jax.value_and_grad(
        lambda x, w: (nn.output_logits(x, w, jnp.bfloat16) ** 2).sum(), (0, 1)
    )
    assert in_bfloat16(tied, x.astype("f"), w.astype("f")) == [True] * 3
    assert (
        in_bfloat16(lambda x: orthogonalise(x, jnp.bfloat16), np.ones((4, 128, 256))) == [True] * 15
    )

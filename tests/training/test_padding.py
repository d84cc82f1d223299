"""Padding must not reach the loss through a plug-in."""

from pathlib import Path

import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tx.nn.types import Batch, Tokens

EXPERTS = Path(__file__).parents[2] / "experiments" / "plugins" / "mixture_of_experts.py"

pytestmark = pytest.mark.usefixtures("registry")


def test_the_experts_balance_leaves_out_the_padding():
    tx.load_plugin(EXPERTS)
    model = tx.build_model(small({"model.feed_forward": "experts", "custom.balance": 1}))
    params = jax.jit(tx.init_params, static_argnums=0)(model, jax.random.key(0))
    loss, losses = jax.jit(tx.loss, static_argnums=0), []
    for padding in 0, 9:
        ids = np.array([[5, 6, 7, 8] + [padding] * 4])
        tokens = Tokens(ids, np.array([[1] * 4 + [0] * 4]), np.array([[0, 1, 2, 3] + [0] * 4]))
        losses.append(float(loss(model, params, Batch(tokens, tokens, ids))))
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


@pytest.mark.parametrize("reduce", [lambda x: x.mean(), lambda x: x[..., None]])
def test_a_loss_of_another_shape_than_the_labels_is_refused(reduce, tmp_path):
    tx.register(
        "loss", "mine", lambda logits, labels, _: reduce(tx.nn.cross_entropy(logits, labels))
    )
    with pytest.raises(tx.UserError, match="a value for each label"):
        tx.train(small({"train.loss": "mine", "train.steps": 1}), tmp_path, devices=1)

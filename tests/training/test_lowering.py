"""The training step and the search, lowered for accelerators that need not be there.

cuDNN's attention is left out: JAX asks the GPU's libraries for their version as it traces it.
"""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.models.platforms import check_accelerator_program
from tests.runs import small
from tx.data.batches import one_per_row, teacher_forcing
from tx.decoding.rules import Requests, Rules
from tx.models import build_model, param_shapes
from tx.runtime import parallel
from tx.runtime.devices import local_devices
from tx.runtime.precision import matmul_precision
from tx.training.compiled_step import step_inputs
from tx.training.state import new_state
from tx.training.step import StepSpec, train_step
from tx.translation import inference

DEVICES = {
    "tpu": SimpleNamespace(platform="tpu", process_index=0),
    "cuda": SimpleNamespace(platform="gpu", process_index=0, compute_capability="8.0"),
}
CONFIG = small({"optimizer.name": "muon", "train.precision": "auto"})
TOKENS = one_per_row([[5, 6, 3]] * 4, (4, 32))


def lowered(platform, function, arguments, monkeypatch, **options):
    """`parallel.spread` is told of the accelerator, and its `pmap` gets stand-ins."""
    local, pmap = local_devices(len(jax.tree.leaves(arguments)[0])), jax.pmap
    monkeypatch.setattr(jax, "pmap", lambda *a, **k: pmap(*a, **k | {"devices": local}))
    with jax.default_matmul_precision("default"):
        spread = parallel.spread(function, (DEVICES[platform],), **options)
        text = jax.jit(spread).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    assert "callback" not in text and "f64" not in text
    return text, re.findall(r"stablehlo.dot_general.*", text)


def stacked(shapes, count):
    return jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), shapes)


@pytest.mark.parametrize("platform", DEVICES)
def test_the_training_step_has_bfloat16_products_and_float32_sums(platform, monkeypatch):
    precision = matmul_precision("auto", (DEVICES[platform],))
    model, local = (
        build_model(CONFIG, dtype=jnp.dtype(precision)),
        local_devices(),
    )
    state = jax.eval_shape(lambda params: new_state(params, CONFIG), param_shapes(model))
    inputs = step_inputs(teacher_forcing(TOKENS, TOKENS, 2), 1, 9, CONFIG, local)
    step = functools.partial(train_step, StepSpec.of(model, CONFIG), peers=parallel.ACROSS_DEVICES)
    arguments = stacked(state, len(local)), *inputs
    text, products = lowered(platform, step, arguments, monkeypatch, exact=False)
    assert "all_reduce" in text or len(local) == 1
    assert all("HIGHEST" not in line for line in products)
    check_accelerator_program(text, [leaf.shape for leaf in jax.tree.leaves(param_shapes(model))])


@pytest.mark.parametrize("platform", DEVICES)
def test_the_search_is_in_full_float32(platform, monkeypatch):
    model = build_model(CONFIG)
    rules = Rules(5, 82, 2, 3, (0, 1, 2))
    search = functools.partial(inference._search, (model,), rules, 87, 2, 1)
    requests = Requests(np.zeros(4, "i"), np.zeros(4, "f"))
    arguments = stacked(((param_shapes(model),), TOKENS, requests), 1)
    text, products = lowered(platform, search, arguments, monkeypatch)
    assert "stablehlo.while" in text and "bf16" not in text
    assert products and all("HIGHEST" in line for line in products)

"""The whole training step, lowered for accelerators that need not be there."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from tests.models.platforms import check_accelerator_program
from tests.runs import small
from tx.data.batches import one_per_row, teacher_forcing
from tx.models import build_model, param_shapes
from tx.runtime import parallel
from tx.runtime.devices import local_devices
from tx.runtime.precision import matmul_precision
from tx.training.compiled_step import lowered_step, state_shapes
from tx.training.layout import Layout
from tx.training.step import StepSpec
from tx.training.step_arguments import step_arguments
from tx.training.step_inputs import Step, group_inputs, hyperparameters

DEVICES = {
    "tpu": SimpleNamespace(platform="tpu", process_index=0),
    "cuda": SimpleNamespace(platform="gpu", process_index=0, compute_capability="8.0"),
}
CONFIG = small({"optimizer.name": "muon", "train.precision": "auto"})
TOKENS = one_per_row([[5, 6, 3]] * 4, (4, 32))


def program_for(platform, places, monkeypatch):
    def lower(function, _, *shapes):
        return jax.jit(function).trace(*shapes).lower(lowering_platforms=(platform,))

    model = build_model(CONFIG, dtype=jnp.dtype(matmul_precision("auto", (DEVICES[platform],))))
    layout, spec = Layout(param_shapes(model), CONFIG, local_devices(2)), StepSpec.of(model, CONFIG)
    hyper = hyperparameters(CONFIG, 1, 9, step_arguments(spec, CONFIG, ()))
    inputs = group_inputs([Step(teacher_forcing(TOKENS, TOKENS, 2), hyper)] * places, 2, 1)
    state = jax.tree.map(lambda x: jnp.zeros((2, *x.shape), x.dtype), state_shapes(layout, places))
    monkeypatch.setattr(parallel, "lower", lower)
    with jax.default_matmul_precision("default"):
        return lowered_step(spec, layout.peers, state, inputs).as_text(), param_shapes(model)


@pytest.mark.parametrize("platform", DEVICES)
def test_the_step_is_sharded_in_bfloat16_and_never_waits_for_the_host(platform, monkeypatch):
    text, weights = program_for(platform, 1, monkeypatch)
    assert "callback" not in text and "f64" not in text
    assert "reduce_scatter" in text and "all_gather" in text
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products and not any("HIGHEST" in line for line in products)
    check_accelerator_program(text, [leaf.shape for leaf in jax.tree.leaves(weights)])

    # Neither more products, nor a loop over the trials.
    group, _ = program_for(platform, 13, monkeypatch)
    for operation in "dot_general", "while", "all_gather", "custom_call", "optimization_barrier":
        assert group.count(f"stablehlo.{operation}") == text.count(f"stablehlo.{operation}")
    for product in re.findall(r"stablehlo.dot_general.*", group):
        assert re.search(r"-> tensor<(\d+x)*13x", product) and "xbf16>, tensor" in product

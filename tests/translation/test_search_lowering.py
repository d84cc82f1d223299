"""The search, as it is planned and lowered for accelerators that need not be there."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

from tests.models.platforms import lowered_for, products
from tests.runs import small
from tx.data.batches import one_per_row
from tx.decoding.rules import Requests, Rules
from tx.models import build_model, param_shapes
from tx.runtime.batching import Batching
from tx.runtime.devices import local_devices
from tx.translation import programs
from tx.translation.weights import in_precision


class Device(NamedTuple):
    platform: str


def lowered(platform, precision, monkeypatch):
    """`parallel.spread` is told of the accelerator, and its `pmap` gets a stand-in."""
    config, pmap = small({"decode.precision": precision}), jax.pmap
    model, device = build_model(config), Device({"cuda": "gpu"}.get(platform, platform))
    shapes = (config.model,), model.vocab_size, True, 1.0, config.decode
    plan = Batching(device.platform, 1, 10**10, *shapes).search(200, 64, 300, 114)
    rules, rows = Rules(config.decode.beam, 114, 2, 3, (0, 1, 2)), plan.queue
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), param_shapes(model))
    requests = Requests(np.zeros(rows, "i"), np.zeros(rows, "f"))
    arguments = in_precision((weights,), precision), one_per_row([[5, 3]], (rows, 64)), requests
    monkeypatch.setattr(jax, "pmap", lambda *a, **k: pmap(*a, **k | {"devices": local_devices(1)}))
    with jax.default_matmul_precision("default"):
        search = programs.compiled(programs.search, (model,), (rules, plan), precision, (device,))
        text = lowered_for(platform, jax.jit(search), *jax.tree.map(lambda x: x[None], arguments))
    for unwanted in "callback", "optimization_barrier", "f64":
        assert unwanted not in text
    assert plan.sizes[0].slots == 256 and "stablehlo.while" in text
    # The last axis of the keys is their length, which a TPU must not scatter into.
    keys = f"tensor<256x{config.model.key_heads}x{config.model.head_width}x300x"
    writes = [line for line in text.splitlines() if f"({keys}" in line and "x2xi32>" in line]
    assert bool(writes) == (platform == "cuda")
    return text, model.vocab_size, keys


@pytest.mark.parametrize("platform", ["tpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_the_search_is_in_full_float32(platform, monkeypatch):
    text, _, _ = lowered(platform, "float32", monkeypatch)
    lines = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert lines and all("HIGHEST" in line for line in lines) and "bf16" not in text


@pytest.mark.parametrize("platform", [pytest.param("tpu", marks=pytest.mark.slow), "cuda"])
def test_in_bfloat16_only_the_logits_of_all_products_are_float32(platform, monkeypatch):
    text, vocab_size, keys = lowered(platform, "bfloat16", monkeypatch)
    assert f"{keys}bf16>" in text and f"{keys}f32>" not in text and products(text)
    for (_, a), (_, b), (shape, result) in products(text):
        assert (a, b, result) == ("bf16", "bf16", "f32" if shape[-1] == vocab_size else "bf16")

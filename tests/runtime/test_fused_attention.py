"""Attention by cuDNN's kernel, against the plain equations."""

import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tx.models import build_model, param_shapes
from tx.nn.types import Batch, Tokens


@pytest.mark.parametrize(("length", "d_k", "calls"), [(128, 8, 3), (32, 8, 0), (128, 12, 0)])
def test_fused_attention_gives_the_plain_loss(length, d_k, calls, monkeypatch):
    """On a GPU this runs cuDNN's kernel. Elsewhere XLA's form of the same call stands in."""
    kernel, seen = jax.nn.dot_product_attention, []

    def counted(*arrays, implementation, **options):
        seen.append(implementation)
        on_gpu = jax.default_backend() == "gpu"
        return kernel(*arrays, implementation=implementation if on_gpu else "xla", **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", counted)
    random, index = np.random.default_rng(0), np.tile(np.arange(length), (2, 1))
    tokens = Tokens(random.integers(0, 9, index.shape), (index // 20 + 1) % 6, index % 20)
    config = small({"model.d_k": d_k})
    shapes = param_shapes(build_model(config))
    params = jax.tree.map(lambda x: random.normal(0, 0.3, x.shape).astype("f"), shapes)
    batch = Batch(tokens, tokens, tokens.ids)
    plain, fused = (
        jax.jit(tx.loss, static_argnums=0)(model, params, batch)
        for model in (build_model(config, fuses_attention=fuses) for fuses in (False, True))
    )
    assert seen == ["cudnn"] * calls
    assert float(fused) == pytest.approx(float(plain), rel=1e-3)

"""`decode.precision`: bfloat16 halves the weights on the device, and changes only rounding."""

import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tx.contract.subject import Subject
from tx.contract.toys import sentences
from tx.runtime import parallel
from tx.storage.workdir import Workdir


def test_only_the_precision_that_is_asked_for_goes_to_the_device_and_only_once(
    trained, monkeypatch
):
    placed, replicate = [], parallel.replicate
    monkeypatch.setattr(parallel, "replicate", lambda x, to: placed.append(x) or replicate(x, to))
    translator = tx.load(trained, devices=1)
    sources, targets = zip(*Workdir(trained).read_pairs("valid"), strict=True)
    rounded = translator.score(sources, targets, precision="bfloat16")
    found = translator.nbest(sources, 1, precision="bfloat16")
    (weights,) = placed
    types = {(x.ndim, x.dtype.name) for x in jax.tree.leaves(weights)}
    assert types == {(1, "float32"), (2, "bfloat16")}

    exact = translator.score(sources, targets)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.01)
    scores = np.array(
        [[best.score for (best,) in each] for each in (found, translator.nbest(sources, 1))]
    )
    assert 0 < np.median(abs(scores[0] - scores[1])) < 0.05
    assert len(placed) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant",
    [
        {"model.arch": "lstm"},
        {"model.attention": "linear", "model.positions": "learned", "model.output_bias": True},
        {"model.attention": "local", "model.positions": "rotary", "model.norm_position": "post"},
        {"model.positions": "relative", "model.norm": "rms", "model.tie_output": False},
    ],
)
def test_every_variant_searches_in_bfloat16(variant):
    subject, sources = Subject(small(variant)), sentences(0, [2, 5, 3, 7, 4, 6])
    exact, rounded = (
        np.array([best.score for (best,) in subject.candidates(sources, max_length=4, precision=p)])
        for p in ("float32", "bfloat16")
    )
    assert 0 < np.median(abs(exact - rounded)) < 0.1

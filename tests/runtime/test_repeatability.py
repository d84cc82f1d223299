"""A CPU's XLA has the GPU's options too, and refuses one that it does not know."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tx.runtime.repeatability import compiler_options


def devices(platform):
    return (SimpleNamespace(platform=platform),)


@pytest.mark.parametrize(("platform", "repeatable"), [("cpu", True), ("tpu", True), ("gpu", False)])
def test_only_a_gpu_that_is_asked_gets_options(platform, repeatable):
    assert compiler_options(devices(platform), repeatable) == {}


def test_xla_knows_each_option_and_its_type():
    options, x = compiler_options(devices("gpu"), True), np.ones((1, 2), np.float32)
    lowered = jax.pmap(lambda x: 2 * x).lower(x)
    assert options["xla_gpu_exclude_nondeterministic_ops"]
    assert lowered.compile(compiler_options=options)(x).tolist() == [[2, 2]]
    for wrong in {"xla_gpu_no_such_option": True}, {"xla_gpu_deterministic_ops": "maybe"}:
        with pytest.raises(jax.errors.JaxRuntimeError, match=next(iter(wrong))):
            lowered.compile(compiler_options=options | wrong)

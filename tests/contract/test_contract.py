"""The contract of `tx/contract`, on every model. A new variant is tested by being listed.

A few mixtures are checked by default. `make variants` checks each variant alone.
"""

import os

import jax
import numpy as np
import pytest

from tests.runs import small
from tx.config import SETTINGS
from tx.contract import loss_checks, model_checks, run_checks, search_checks
from tx.contract.checks import CHECKS
from tx.contract.subject import Subject
from tx.contract.toys import LENGTH, ROWS, WORDS, sentences, unpacked
from tx.translation.inference import Inference

PAPER = {"model.norm_position": "post", "optimizer.name": "adam"}
MIXTURES = {
    "paper": PAPER | {"train.consistency": 1, "train.token_dropout": 0.1, "train.both_ways": 0.5},
    "modern": {
        "model": {"positions": "rotary", "heads": 4, "kv_heads": 2, "d_k": 6},
        "model.norm": "rms",
        "model.activation": "swiglu",
        "optimizer.name": "muon",
    },
    "local": {
        "model": {"attention": "local", "positions": "relative", "activation": "geglu"},
        "model.attention_scale": "one",
        "model.biases": False,
        "model.tie_output": False,
        "model.output_bias": True,
    },
    "linear": {
        "model": {"attention": "linear", "positions": "learned", "kv_heads": 1},
        "model.activation": "gelu",
    },
    "ablated": {"model": {"positions": "alibi", "norm": "none", "residual": False}},
    "lstm": {"model.arch": "lstm"},
}
OTHER_VALUES = {"kv_heads": [1], "output_bias": [True]}
OTHER_VALUES |= dict.fromkeys(["residual", "biases", "tie_output"], [False])
ALONE = {
    f"{name}={value}": {name: value}
    for name, setting in SETTINGS.items()
    if setting.variant
    for value in setting.choices or OTHER_VALUES.get(name.removeprefix("model."), [])
    if value != setting.default
}
MODELS = ALONE if os.environ.get("TX_EVERY_VARIANT") else MIXTURES


@pytest.fixture(scope="module", params=MODELS.values(), ids=MODELS)
def subject(request):
    return Subject(small(request.param))


@pytest.fixture(scope="module")
def paper():
    return Subject(small(PAPER))


# The first four share the compiled training step.
ARE_SLOW = "the_objective", "an_empty_row", "dropout", "devices", "a_resumed", "a_wide"


def named(check):
    is_slow = check.__name__.startswith(ARE_SLOW)
    return pytest.param(check, id=check.__name__, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("check", [named(check) for check, kind in CHECKS.items() if not kind])
def test_contract(subject, check):
    check(subject)


def test_the_papers_search_is_exact(paper):
    search_checks.a_wide_beam_finds_what_brute_force_finds(paper)


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "check",
    [
        search_checks.beam_1_is_greedy,
        loss_checks.devices_and_accumulation_give_the_update_of_one,
        pytest.param(run_checks.a_resumed_run_ends_with_the_very_bits, marks=pytest.mark.slow),
    ],
    ids=lambda check: check.__name__,
)
def test_on_more_devices(paper, check, count):
    if count > jax.local_device_count():
        pytest.skip(f"needs {count} devices")
    check(paper, count)


@pytest.mark.parametrize("residual", [True, False])
def test_without_the_triangular_mask_the_future_leaks(residual):
    leaky = Subject(small({"model": {"causal_mask": False, "residual": residual}}))
    with pytest.raises(AssertionError, match="read off the answer"):
        model_checks.a_later_token_changes_no_earlier_logit(leaky)


def test_the_cache_forgets_dead_hypotheses_and_tells_when_it_is_full(paper):
    batch = unpacked(sentences(0, [5, 9, 2, 12]), sentences(1, [LENGTH] * ROWS))
    state = paper.init_state(batch, beam_size=2, cache_length=LENGTH)
    for position in range(LENGTH):
        ids = np.stack([np.full(ROWS, WORDS[0]), batch.target.ids[:, position]], axis=1)
        logits, state = paper.step(state, ids, np.full(ROWS, position))
        assert (state.overflowed == (position == LENGTH - 1)).all()
        if position < LENGTH - 1:
            np.testing.assert_allclose(logits[:, 1], paper.logits(batch)[:, position], atol=1e-4)
        state = state._replace(hypotheses=jax.tree.map(lambda x: x[:, [1, 1]], state.hypotheses))


def test_a_search_that_outgrows_its_cache_starts_again_and_finds_the_same(paper, monkeypatch):
    sources, lengths = sentences(0, [2, 5, 3, 7, 4, 6]), []
    expected = paper.search(sources, beam=3, length_penalty=3)
    whole = Inference._search

    def cramped(self, queries, decode, rules, width, cache_length):
        lengths.append((cache_length, len(queries)))
        return whole(self, queries, decode, rules, width, cache_length if lengths[1:] else 4)

    monkeypatch.setattr(Inference, "_search", cramped)
    assert paper.search(sources, beam=3, length_penalty=3) == expected
    assert lengths[1][1] == len(sources)

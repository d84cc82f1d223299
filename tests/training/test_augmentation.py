"""Blanked tokens and reversed pairs, against batches that are built that way from the start."""

import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tests.steps import BATCH, HYPER, assert_close, model_and_params, step_function
from tx.data.batches import teacher_forcing
from tx.nn.types import Tokens
from tx.training.augmentation import with_blanks, with_reversed_rows

START = 1


def rows_of(pairs, length):
    """Each row holds all these sentences, and there are many rows."""
    tokens = [(x, n + 1, i) for n, sentence in enumerate(pairs) for i, x in enumerate(sentence)]
    row = np.array(tokens + [(0, 0, 0)] * (length - len(tokens)), np.int32).T
    return Tokens(*np.repeat(row[:, None], 2000, axis=1))


def seeds(key=0):
    return tx.nn.row_seeds(jax.random.key(key), 2000)


ENGLISH, GERMAN = [[5, 6, 2], [7, 2]], [[8, 2], [9, 10, 11, 2]]


def equal_rows(a, b):
    return np.all([(x == y).all(1) for x, y in zip(*map(jax.tree.leaves, (a, b)), strict=True)], 0)


@pytest.mark.parametrize("rate", [0, 0.5, 1])
def test_a_reversed_row_is_that_of_the_reversed_corpus(rate):
    batch = teacher_forcing(rows_of(ENGLISH, 5), rows_of(GERMAN, 8), START)
    forwards = teacher_forcing(rows_of(ENGLISH, 8), rows_of(GERMAN, 8), START)
    backwards = teacher_forcing(rows_of(GERMAN, 8), rows_of(ENGLISH, 8), START)
    mixed = with_reversed_rows(batch, rate, seeds())
    is_reversed = equal_rows(mixed, backwards)
    assert (is_reversed ^ equal_rows(mixed, forwards)).all()
    assert is_reversed.mean() == pytest.approx(rate, abs=0.04 * (rate == 0.5))


def test_blanks_spare_the_labels_and_each_sentences_first_token():
    batch = teacher_forcing(rows_of(ENGLISH, 6), rows_of(GERMAN, 6), START)
    blanked = with_blanks(batch, 0.2, seeds())
    assert (blanked.labels == batch.labels).all()
    for before, after in zip(batch[:2], blanked[:2], strict=True):
        is_changed = np.asarray(after.ids != before.ids)
        assert not after.ids[is_changed].any() and not is_changed[before.positions == 0].any()
        assert is_changed[before.positions > 0].mean() == pytest.approx(0.2, abs=0.02)
        assert_close(after[1:], before[1:], 0)
    assert (with_blanks(batch, 0.2, seeds(1)).source.ids != blanked.source.ids).any()
    assert with_blanks(batch, 0.2, None) is batch


def test_r_drops_two_passes_have_their_own_blanks():
    def losses(token_dropout):
        changes = {"model.dropout": 0, "train": {"consistency": 1, "token_dropout": token_dropout}}
        config, model, params = model_and_params(changes)
        step = jax.jit(step_function(config, model))
        weighted = (HYPER._replace(settings={"train.consistency": x}) for x in (1.0, 9.0))
        return [float(step(params, hyper)[1].loss_sum) for hyper in weighted]

    same, different = losses(0), losses(0.3)
    assert same[0] == pytest.approx(same[1], abs=1e-2) and different[1] > different[0] + 1


def test_a_clean_end_has_no_blanks():
    config, model, params = model_and_params()
    blanks = {"train.token_dropout": 0.3}
    never, always, at_first = (
        jax.jit(step_function(config.override(changes), model))
        for changes in ({}, blanks, blanks | {"train.clean_end": 0.25})
    )
    assert abs(never(params)[1].loss_sum - always(params)[1].loss_sum) > 0.01
    for progress, expected in (0.74, always), (0.75, never):
        hyper = HYPER._replace(progress=np.float32(progress))
        assert_close(at_first(params, hyper)[1], expected(params, hyper)[1])


def test_half_of_the_rows_are_reversed_and_only_at_the_start_of_a_run():
    config, model, params = model_and_params({"model.dropout": 0})
    plain = jax.jit(step_function(config, model))(params)[1]
    step = jax.jit(step_function(config.override({"train.both_ways": 0.4}), model))
    hypers = [HYPER._replace(step=np.int32(n), progress=np.float32(0.39)) for n in range(200)]
    counts = [int(step(params, hyper)[1].tokens) for hyper in hypers]
    forwards, backwards = (np.sum(side.segments > 0) for side in (BATCH.target, BATCH.source))
    assert (forwards - np.mean(counts)) / (forwards - backwards) == pytest.approx(0.5, abs=0.08)
    for hyper in hypers[:5]:
        assert_close(step(params, hyper._replace(progress=np.float32(0.4)))[1], plain, 1e-4)


def test_sources_that_name_a_language_are_not_reversed():
    with pytest.raises(tx.UserError, match="both_ways.*>>"):
        tx.prepare(small({"train.both_ways": 0.5, "data.both_directions": True}))


def test_a_tag_after_a_language_is_not_blanked():
    both = small({"train.token_dropout": 0.1, "data.both_directions": True})
    assert tx.prepare(both).vocabulary.languages
    with pytest.raises(tx.UserError, match="token_dropout.*tag"):
        tx.prepare(both.override({"data.train": ["demo:train", "demo:test@tag=bt"]}))


def test_a_plugins_objective_gets_reversed_rows_only_if_they_are_asked_for(registry):
    tx.register("objective", "unaware", lambda model, params, batch, seeds: 0.0 * batch.labels)
    long, own = tx.preset("multi30k-long"), {"train.objective": "unaware"}
    assert long.override(own).train.both_ways == 0
    assert long.override({"train.both_ways": 0.3}).override(own).train.both_ways == 0.3
    assert long.override({"train.objective": "likelihood"}).train.both_ways == 0.5


@pytest.mark.parametrize("name", ["both_ways", "token_dropout"])
def test_fine_tuning_drops_the_presets_augmentation_and_refuses_any_other(name):
    tuning = tx.preset("multi30k-long").override({"train.init_from": "parent"})
    assert getattr(tuning.train, name) == 0
    with pytest.raises(tx.UserError, match=f"{name}.*init_from"):
        tuning.override({f"train.{name}": 0.5})

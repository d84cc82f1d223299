"""A Config is its values, and a setting's declaration is all that others need."""

import dataclasses
import json
import pickle
import random

import pytest

import tx
from tests.runs import SMALL, small
from tx.config import SETTINGS, combinations, dotted, known_settings
from tx.config.presets import FINE_TUNING, PRESETS
from tx.config.request import as_request
from tx.interop.export import _misfits
from tx.storage.workdir import Workdir
from tx.training.preparation import prepare_run
from tx.training.step import StepSpec

CHANGES = [
    {"train.init_from": "parent"},
    {"data.train": "a.tsv"},
    {"data.valid": "v.tsv"},
    {"train.steps": 7},
    {"train.epochs": 12},
    {"optimizer.learning_rate": 0.005},
    {"model.dropout": 0.2},
]


@pytest.mark.parametrize("name", PRESETS)
def test_equal_configs_behave_equally_however_they_were_made(name):
    draw, config = random.Random(0), tx.preset(name)
    for change in draw.sample(CHANGES, len(CHANGES)):
        sections = {f.name: getattr(config, f.name) for f in dataclasses.fields(config)}
        stored = json.loads(json.dumps(config.to_dict()))
        twins = (
            tx.Config().override(stored),
            tx.Config(**sections),
            pickle.loads(pickle.dumps(config)),
        )
        for twin in twins:
            assert twin == config and hash(twin) == hash(config) and vars(twin) == vars(config)
            assert twin.override(change) == config.override(change)
            assert as_request(twin) == as_request(config)
        config = config.override(change)


@pytest.mark.parametrize("name", PRESETS)
def test_a_plain_config_tells_its_preset_and_what_was_given(name):
    given = {"model.dropout": 0.33, "data.train": "a.tsv", "train.seed": 4}
    request = as_request(tx.preset(name).override(given))
    assert request.preset == name and request.given - {"data.valid", "data.test"} == set(given)
    tuned = request.config.override({"train.init_from": "parent"})
    assert {n: dotted(tuned)[n] for n in FINE_TUNING} == FINE_TUNING | {"model.dropout": 0.33}


def test_all_of_a_runs_config_counts_as_given(trained):
    config = tx.load(trained).config
    tuned = config.override({"train.init_from": "parent", "data.train": "a.tsv"})
    assert tuned.optimizer == config.optimizer and tuned.optimizer.clip_norm == 1


def test_a_value_changed_back_to_the_presets_does_not_pass_for_the_run(trained):
    with pytest.raises(tx.UserError, match="This run has model.heads=2, and cannot go on with 4"):
        prepare_run(small({"model.heads": 4}), Workdir(trained))
    assert prepare_run(small({"train.steps": 400}), Workdir(trained)).total_steps == 400


def test_the_bare_preset_resumes_and_says_what_the_run_keeps(trained):
    with pytest.warns(tx.TxWarning, match="keeps its own .*model.heads=2"):
        run = prepare_run(tx.preset("demo"), Workdir(trained))
    assert run.total_steps == SMALL["train.steps"]
    insisting = tx.Request.from_preset("demo").override({"model.heads": 4})
    with pytest.raises(tx.UserError, match="This run has model.heads=2"):
        prepare_run(insisting, Workdir(trained))


def test_registering_leaves_txs_own_table_alone(registry):
    before = dict(SETTINGS)
    tx.register("loss", "mine", lambda logits, labels, smoothing, gain=2.0, limit=None: 0)
    assert dict(SETTINGS) == before and known_settings().keys() - before.keys() == {"custom.gain"}


def test_a_setting_that_is_only_declared_is_refused_by_exports_and_the_lstm(monkeypatch):
    """As `model.heads` would be, if it were new and did not say that it is no variant."""
    usual = dataclasses.replace(SETTINGS["model.layer"], name="model.d_ff", default=2048)
    monkeypatch.setattr(combinations, "SETTINGS", {**SETTINGS, "model.d_ff": usual})
    monkeypatch.setattr("tx.interop.export.SETTINGS", combinations.SETTINGS)
    assert _misfits(tx.preset("tiny"), "ctranslate2") == ["`model.d_ff`=256"]
    assert _misfits(tx.preset("base"), "marian") == []
    with pytest.raises(tx.UserError, match="model.d_ff=256 changes a part"):
        tx.preset("lstm")


def test_the_step_is_given_only_the_settings_that_are_declared_to_shape_it():
    def spec(changes):
        return StepSpec.of(tx.build_model(config := small(changes)), config)

    assert spec({"train.seed": 3, "optimizer.weight_decay": 0.5, "train.log_every": 9}) == spec({})
    assert (
        spec({"train.label_smoothing": 0.3}) != spec({}) and "train.seed" not in spec({}).settings
    )

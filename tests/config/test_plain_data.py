"""A Config is its values, and a setting's declaration is all that others need."""

import dataclasses
import json
import pickle
import random
from pathlib import Path

import optax
import pytest

import tx
from tests.runs import SMALL, small
from tx.config import SETTINGS, combinations, dotted, known_settings
from tx.config.presets import FINE_TUNING, PRESETS
from tx.config.request import as_request
from tx.interop.export import _misfits
from tx.storage.workdir import Workdir
from tx.training.fine_tuning import inherited
from tx.training.preparation import prepare_run
from tx.training.resuming import resumed_config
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


def test_a_run_or_a_sweep_of_an_earlier_release_is_as_strict_and_as_loud(tmp_path):
    earlier = Path(__file__).parents[1] / "format_2"
    stored = (run := Workdir(earlier / "run")).read_config()
    with pytest.warns(tx.TxWarning, match="keeps its own .*model.heads=2"):
        assert resumed_config(stored, run.read_origin(), tx.preset()) == stored
    changed_back = stored.override({"model.heads": 4, "train.provisional": ["preset"]})
    with pytest.raises(tx.UserError, match="This run has model.heads=2"):
        resumed_config(stored, run.read_origin(), changed_back)
    with pytest.warns(tx.TxWarning, match="keeps its own .*model.heads=2"):
        tx.sweep(tx.preset(), earlier / "sweep", dry_run=True)


def test_a_presets_value_that_comes_with_the_source_or_after_it_stands(trained):
    tuned = tx.preset("tiny").override({"train.init_from": trained, "decode.beam": 5})
    assert "decode.beam" not in inherited(as_request(tuned))
    assert inherited(as_request(tuned))["decode.length_penalty"] == 0.6
    with pytest.raises(tx.UserError, match="Leave out model.d_model=128"):
        inherited(as_request(tuned.override({"model.d_model": 128})))


def test_optimizers_from_one_library_share_names_and_keep_their_own_defaults(registry, tmp_path):
    for name in "lion", "adabelief", "sgd":
        tx.register("optimizer", name, getattr(optax, name))
    lion = small({"optimizer.name": "lion"})
    belief = lion.override({"optimizer.name": "adabelief"})
    assert (lion.custom.b2, belief.custom.b2) == (0.99, 0.999)
    assert belief == small({"optimizer.name": "adabelief"})
    assert (
        lion.override({"custom.b2": 0.5}).override({"optimizer.name": "adabelief"}).custom.b2 == 0.5
    )
    assert small({"optimizer.name": "sgd", "custom.momentum": "0.9"}).custom.momentum == 0.9
    vary = {"optimizer.name": ["lion", "adabelief"], "custom.b2": [0.99]}
    trials = tx.sweep(lion, tmp_path, vary, dry_run=True).trials
    assert [trial.settings["custom.b2"] for trial in trials] == [0.99, 0.99]
    with pytest.raises(tx.UserError, match="custom.b1 is a setting of the optimizer lion"):
        tx.register("schedule", "mine", lambda step, total_steps, warmup_steps, b1=0.5: 1)
    with pytest.warns(tx.TxWarning, match="optimizer.weight_decay has no effect"):
        tx.prepare(lion)


def test_a_config_that_has_outlived_its_parts_setting_is_named(registry):
    tx.register("loss", "mine", lambda logits, labels, smoothing, a=1: 0)
    config = small({"train.loss": "mine"})
    tx.register("loss", "mine", lambda logits, labels, smoothing, b=1: 0)
    with pytest.raises(tx.UserError, match="no setting custom.a"):
        config.override({"train.steps": 3})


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

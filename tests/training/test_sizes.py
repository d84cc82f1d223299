"""The default recipe follows the size of the corpus. Nothing here trains."""

import dataclasses
import math
import re
import shlex
from pathlib import Path

import pytest

import tx
from tx.cli.settings import resolve
from tx.config import flatten, sizes
from tx.config.command import train_command
from tx.config.request import as_request
from tx.config.sizes import SIZED, SIZES, size_for, span
from tx.storage.workdir import Workdir
from tx.sweeps.launch import _plan
from tx.sweeps.results import Trial
from tx.training.preparation import prepare_run
from tx.training.recipe import fitted_schedule, fitted_to_size
from tx.training.resuming import resumed_config

FEW = {"data.train": "demo", "data.max_pairs": 300}
SMALLEST = SIZES[0].settings


@pytest.fixture
def prepared(tmp_path):
    return lambda config: prepare_run(config, Workdir(tmp_path / "none"))


def test_a_run_takes_the_recipe_of_its_size_and_prints_it(prepared, capsys):
    run = prepared(tx.preset().override(FEW))
    values = flatten(run.config)
    assert values | SMALLEST | {"train.epochs": None} == values
    assert run.total_steps == SIZES[0].least_steps
    assert run.config.optimizer.warmup_steps <= run.total_steps / 10
    (line,) = re.findall("The recipe for under 2,000 pairs: (.*)\\.\n", capsys.readouterr().err)
    printed = dict(each.split("=") for each in line.replace("`", "").split(", "))
    pinned = tx.Request.from_preset("tiny").override(FEW | printed)
    assert prepared(pinned).config == run.config


@pytest.mark.parametrize("name", sorted(SMALLEST))
def test_a_given_value_stays_though_it_is_the_presets_and_moves_no_other(prepared, name):
    usual = flatten(tx.preset())[name]
    run = prepared(tx.preset().override(FEW | {name: usual}))
    warm_up = min(SMALLEST["optimizer.warmup_steps"], math.ceil(run.total_steps / 10))
    expected = SMALLEST | {"train.epochs": None, "optimizer.warmup_steps": warm_up, name: usual}
    assert {n: flatten(run.config)[n] for n in expected} == expected


def test_a_large_corpus_gets_a_larger_model_and_vocabulary(prepared, monkeypatch):
    monkeypatch.setattr(sizes, "SIZES", SIZES[-1:])
    config = prepared(tx.preset().override(FEW | {"model.encoder_layers": 3})).config
    base = dataclasses.replace(tx.preset("base").model, norm_position="pre", encoder_layers=3)
    assert config.model == base and config.train.batch_tokens == 25_000
    with pytest.raises(tx.UserError, match="recipe for .* or more: .*heads.*=8 does not divide"):
        prepared(tx.preset().override(FEW | {"model.d_model": 100}))


@pytest.mark.parametrize(
    ("pairs", "steps"), [(29_000, None), (500_000, None), (4_500_000, None), (36e6, 100_000)]
)
def test_only_the_largest_corpora_get_fewer_than_twelve_epochs(pairs, steps):
    asked, size = tx.preset(), size_for(pairs)
    sized = asked.override(fitted_to_size(asked, size))
    steps_per_epoch = int(pairs * 28 / sized.train.batch_tokens)
    train = sized.override(fitted_schedule(asked, sized, size, steps_per_epoch)).train
    assert (train.steps, train.epochs) == (steps, None if steps else 12)


def test_resuming_refuses_the_presets_value_where_the_corpus_chose_another(prepared):
    run = prepared(asked := tx.Request.from_preset().override(FEW))
    for same in asked, asked.config, run.config, asked.override({"train.batch_tokens": 512}):
        assert resumed_config(run.config, run.origin, same) == run.config
    tiny = tx.Request.from_preset("tiny").override(FEW)
    for other in asked.override({"train.batch_tokens": 2048}), tiny, tiny.config:
        with pytest.raises(tx.UserError, match="cannot go on with"):
            resumed_config(run.config, run.origin, other)


def test_a_run_that_began_under_tiny_resumes_under_the_default(prepared):
    run = prepared(tx.Request.from_preset("tiny").override(FEW))
    for asked in tx.preset().override(FEW), tx.Request.from_preset().override(FEW):
        assert resumed_config(run.config, run.origin, asked) == run.config
    run = prepared(tx.Request.from_preset("tiny").override(FEW | {"train.steps": 4000}))
    assert resumed_config(run.config, run.origin, tx.Request.from_preset()) == run.config


def test_the_winners_command_gives_the_trials_recipe(prepared, cli, tmp_path):
    (file := tmp_path / "a.toml").write_text(cli("config", "--data.train=demo")[1], "utf-8")
    printed = resolve({"config": file}).override({"data.max_pairs": 300})
    for request in printed, as_request(tx.preset().override(FEW | {"model.heads": 4})):
        flags = [x[2:].split("=") for x in shlex.split(train_command(request, tmp_path))[3:]]
        assert prepared(resolve(dict(flags))).config == prepared(request).config


def test_a_sweep_that_follows_its_corpus_refuses_a_fixed_value_later():
    first = tx.Request.from_preset().override(FEW)
    basis = {"settings": first.config.to_dict(), "preset": "auto", "given": list(FEW)}
    basis |= {"corpus": {}, "objective": "bleu"}
    launch = {"space": {}, "seeds": [0], "trials": None, "sampler": "tpe"}
    assert _plan(basis, launch, first, None).config == first.config
    tiny = tx.Request.from_preset("tiny").override(FEW)
    for asked in tiny, *(first.override({"model.dropout": x}) for x in (0.2, 0.3)):
        with pytest.raises(tx.UserError, match="to the size of its corpus"):
            _plan(basis, launch, asked, None)


def test_a_sweep_over_the_amount_of_data_warns_that_the_recipe_moves_too(tmp_path):
    with pytest.warns(tx.TxWarning, match="may change with data.max_pairs"):
        tx.sweep(tx.preset().override(FEW), tmp_path, {"data.max_pairs": [9, 99]}, dry_run=True)


def test_a_sweep_tells_a_varied_value_from_one_that_was_left_to_the_corpus(tmp_path):
    vary = {"model.dropout": [0.1, tx.preset().model.dropout]}
    sweep = tx.sweep(tx.preset().override(FEW), tmp_path, vary, dry_run=True)
    trials = [*sweep.trials, Trial("003-seed0", {}, 0)]
    points = dataclasses.replace(sweep, trials=trials).points
    assert [point.settings["model.dropout"] for point in points] == [0.1, 0.2, None]


def test_the_printed_config_gives_the_same_run(prepared, cli, tmp_path):
    (file := tmp_path / "a.toml").write_text(cli("config", "--data.train=demo")[1], "utf-8")
    again = resolve({"config": file}).override({"data.max_pairs": 300})
    assert prepared(again).config == prepared(tx.preset().override(FEW)).config


def test_the_guide_has_the_rule():
    guide, tiny = (Path(__file__).parents[2] / "docs/guide.md").read_text("utf-8"), tx.preset()
    assert " | ".join(span(size).replace(" pairs", "") for size in SIZES) in guide
    for name in SIZED:
        cells = (f"{size.settings.get(name, flatten(tiny)[name]):,g}" for size in SIZES)
        assert re.search(f"`{name}`[^|]*" + re.escape(f"| {' | '.join(cells)} |"), guide), name

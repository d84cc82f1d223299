"""The default recipe follows the size of the corpus. Nothing here trains."""

import dataclasses
import re
from pathlib import Path

import pytest

import tx
from tx.config import flatten, sizes
from tx.config.sizes import SIZED, SIZES, size_for, span
from tx.storage.workdir import Workdir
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
    values = flatten(prepared(tx.preset().override(FEW | {name: usual})).config)
    assert values[name] == usual
    assert all(values[n] == x for n, x in SMALLEST.items() if n not in (name, "train.epochs"))


def test_a_large_corpus_gets_a_larger_model_and_vocabulary(prepared, monkeypatch):
    monkeypatch.setattr(sizes, "SIZES", SIZES[-1:])
    config = prepared(tx.preset().override(FEW | {"model.encoder_layers": 3})).config
    base = dataclasses.replace(tx.preset("base").model, norm_position="pre", encoder_layers=3)
    assert config.model == base and config.train.batch_tokens == 25_000


@pytest.mark.parametrize(
    ("pairs", "steps"), [(29_000, None), (500_000, None), (4_500_000, None), (36e6, 100_000)]
)
def test_only_the_largest_corpora_get_fewer_than_twelve_epochs(pairs, steps):
    asked, size = tx.preset(), size_for(pairs)
    sized = asked.override(fitted_to_size(asked, size))
    steps_per_epoch = int(pairs * 28 / sized.train.batch_tokens)
    train = sized.override(fitted_schedule(asked, size, steps_per_epoch)).train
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


def test_a_sweep_tells_a_varied_value_from_one_that_was_left_to_the_corpus(tmp_path):
    vary = {"model.dropout": [0.1, tx.preset().model.dropout]}
    sweep = tx.sweep(tx.preset().override(FEW), tmp_path, vary, dry_run=True)
    trials = [*sweep.trials, Trial("003-seed0", {}, 0)]
    points = dataclasses.replace(sweep, trials=trials).points
    assert [point.settings["model.dropout"] for point in points] == [0.1, 0.2, None]


def test_the_printed_config_gives_the_same_run(prepared, cli, tmp_path):
    from tx.cli.settings import resolve

    (file := tmp_path / "a.toml").write_text(cli("config", "--data.train=demo")[1], "utf-8")
    again = resolve({"config": file}).override({"data.max_pairs": 300})
    assert prepared(again).config == prepared(tx.preset().override(FEW)).config


def test_the_guide_has_the_rule():
    guide, tiny = (Path(__file__).parents[2] / "docs/guide.md").read_text("utf-8"), tx.preset()
    assert " | ".join(span(size).replace(" pairs", "") for size in SIZES) in guide
    for name in SIZED:
        cells = (f"{size.settings.get(name, flatten(tiny)[name]):,g}" for size in SIZES)
        assert re.search(f"`{name}`[^|]*" + re.escape(f"| {' | '.join(cells)} |"), guide), name

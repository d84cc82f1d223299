"""Which trials are asked for, and how they rank. Nothing here trains."""

import dataclasses
import itertools
import math
import shlex

import pytest

import tx
from tx.cli.commands import COMMANDS
from tx.cli.flags import parse
from tx.cli.settings import resolve
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.results import Sweep, Trial
from tx.sweeps.space import parse_space
from tx.sweeps.workers import shares

DEMO = tx.Request.from_preset("demo")


def plan(vary, seeds=(0,), trials=None, sampler="tpe", objective="bleu"):
    return Plan(DEMO, parse_space(vary), list(seeds), trials, objective, sampler)


def played(plan, score=lambda _: 0.0, trials=()):
    trials = list(trials)
    while trial := next((t for t in wanted(plan, trials) if t.state == "waiting"), None):
        value = score(trial)
        trials.append(dataclasses.replace(trial, state="complete", bleu=value, loss=-value))
    return trials


def test_lists_make_a_grid_with_every_seed_at_every_point():
    grid = plan({"model.heads": "1,2", "model.dropout": "0.1,0.2,0.3"}, seeds=(5, 6))
    found = [(*trial.settings.values(), trial.seed) for trial in played(grid)]
    assert found == list(itertools.product([1, 2], [0.1, 0.2, 0.3], [5, 6]))


def test_added_values_seeds_and_settings_run_only_what_is_new():
    before = played(plan({"model.heads": "1,2"}))
    wider = plan({"model.dropout": "0,0.1", "model.heads": "8,2,1"}, seeds=(0, 1))
    after = played(wider, trials=before)
    assert after[:2] == before
    assert len(after) == len({trial.name for trial in after}) == 12


def test_fewer_trials_than_a_grid_has_are_drawn_from_it_without_repeats():
    vary = {name: range(1, 1001) for name in ("model.d_ff", "train.steps", "model.d_k")}
    few = played(plan(vary, trials=5))
    more = played(plan(vary, trials=9), trials=few)
    assert len(more) == len({trial.settings["model.d_ff"] for trial in more}) == 9
    with pytest.raises(tx.UserError, match="1,000,000,000 trials"):
        plan(vary)


def test_a_search_stays_in_its_ranges_takes_listed_values_in_turn_and_can_be_extended():
    vary = {"optimizer.learning_rate": "log:1e-5:1e-1", "model.d_ff": "3:9", "model.heads": "1,2"}
    first = played(plan(vary, trials=6, sampler="random"))
    assert [t.settings for t in first] == [t.settings for t in wanted(plan(vary, trials=6), [])]
    trials = played(plan(vary, seeds=(0, 1), trials=20, sampler="random"), trials=first)
    rates, widths, heads = zip(*(t.settings.values() for t in trials if t.seed), strict=True)
    assert len(trials) == 20 and len(set(rates)) == 10
    assert 1e-5 <= min(rates) < 1e-3 < max(rates) <= 1e-1
    assert set(widths) <= set(range(3, 10)) and heads == (1, 2) * 5


def test_a_small_range_of_whole_numbers_ends_when_it_is_used_up():
    trials = played(plan({"model.d_ff": "1:3"}, trials=10))
    assert sorted(trial.settings["model.d_ff"] for trial in trials) == [1, 2, 3]


@pytest.mark.parametrize("objective", ["bleu", "loss"])
def test_tpe_closes_in_on_the_best_value(objective):
    def score(trial):
        return -abs(math.log10(trial.settings["optimizer.learning_rate"]) + 2)

    def late_mean(sampler):
        vary = {"optimizer.learning_rate": "log:1e-6:1"}
        trials = played(plan(vary, (0,), 25, sampler, objective), score)
        return sum(trial.bleu for trial in trials[10:]) / 15

    assert late_mean("tpe") > late_mean("random") / 1.5


def test_tpe_learns_to_avoid_values_that_fail():
    search, trials = plan({"optimizer.learning_rate": "0:1"}, trials=30), []
    while trial := next((t for t in wanted(search, trials) if t.state == "waiting"), None):
        works = trial.settings["optimizer.learning_rate"] < 0.4
        ending = {"state": "complete", "bleu": 1.0} if works else {"state": "failed"}
        trials.append(dataclasses.replace(trial, **ending))
    assert sum(trial.state == "failed" for trial in trials[10:]) < 8  # Chance gives 12.


def test_the_loss_decides_a_tie():
    trials = [Trial(f"{n}", {"model.d_ff": n}, 0, "complete", bleu=0, loss=1 / n) for n in (1, 2)]
    assert Sweep("s", DEMO, ["model.d_ff"], "bleu", 1, trials).winner.model.d_ff == 2


def test_points_rank_by_their_mean_and_a_lucky_survivor_does_not_win():
    scores = {1: [30, 10], 2: [22, 24], 8: [40, None]}
    trials = [
        Trial(f"{heads}-{seed}", {"model.heads": heads}, seed, "complete" if x else "failed", "", x)
        for heads, values in scores.items()
        for seed, x in enumerate(values)
    ]
    sweep = Sweep("s", DEMO, ["model.heads"], "bleu", 2, trials)
    assert [point.mean for point in sweep.points] == [23, 20, 40]
    assert sweep.points[0].spread == pytest.approx(2**0.5)
    assert sweep.winner == DEMO.override({"model.heads": 2}).config
    extra = dataclasses.replace(trials[0], seed=2, bleu=20)  # More seeds are no merit.
    assert dataclasses.replace(sweep, trials=[*trials, extra]).winner == sweep.winner


@pytest.mark.parametrize(
    "changes",
    [
        {"train.epochs": 2.5, "optimizer.learning_rate": None, "train.freeze": ["encoder"]},
        {"data.train": ["it's $(here).tsv", "b;c.tsv"], "data.valid": "demo:valid"},
        {"data.train": "a.tsv", "data.source": None, "model.dropout": 0.1 + 0.2},
    ],
)
def test_the_winners_command_gives_the_winners_settings(changes):
    sweep = Sweep(
        "my sweep", DEMO.override(changes), [], "bleu", 1, [Trial("1", {}, 0, "complete", "", 1)]
    )
    assert resolve(parse(COMMANDS["train"], shlex.split(sweep.command)[2:])).config == sweep.winner


def test_workers_share_out_cores_and_gpus():
    assert [share.cores for share in shares(2, [0, 2, 4, 6, 8], [])] == [[0, 2], [4, 6, 8]]
    crowded = shares(4, [0, 1], ["3", "5"])
    assert [share.cores for share in crowded] == [[0], [0], [1], [1]]
    assert [share.environment["CUDA_VISIBLE_DEVICES"] for share in crowded] == list("3355")
    assert crowded[0].environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert shares(1, [], ["0", "1"])[0].environment == {"CUDA_VISIBLE_DEVICES": "0,1"}

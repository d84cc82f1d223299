import random

import optuna

from tx.sweeps import pruning
from tx.sweeps.record import Record
from tx.sweeps.results import Trial


def test_the_rule_is_that_of_optunas_median_pruner():
    draws, verdicts = random.Random(0), []
    for _ in range(60):
        study, record = optuna.create_study(direction="maximize"), Record(None, None)
        for point in range(draws.randrange(7)):
            curve = {step: draws.randrange(9) for step in range(draws.randrange(2, 5))}
            study.add_trial(optuna.create_trial(value=0, intermediate_values=curve))
            record.curves[f"{point}-seed0"] = curve
        own = {step: draws.randrange(6) for step in range(draws.randrange(1, 4))}
        running = optuna.create_trial(value=0, intermediate_values=own)
        verdicts.append(pruning.should_prune(record, Trial("9-seed0", {}, 0), own))
        assert verdicts[-1] == optuna.pruners.MedianPruner(3, n_min_trials=3).prune(study, running)
    assert 5 < sum(verdicts) < 55


def test_a_points_seeds_share_the_fate_of_the_first():
    curves = {f"{point}-seed0": {5: 10.0} for point in range(3)}
    for fate, score in ("complete", 0.0), ("pruned", 20.0):
        record = Record(None, None, {"9-seed0": Trial("9-seed0", {}, 0, fate)}, curves)
        is_pruned = pruning.should_prune(record, Trial("9-seed1", {}, 1), {5: score})
        assert is_pruned == (fate == "pruned")


def test_it_goes_by_the_loss_if_that_is_the_objective_and_else_by_bleu():
    log = [{"step": 1, "loss": 9.0}, {"step": 2, "valid_loss": 3.0, "valid_bleu": 7.0}]
    assert (pruning.curve(log, "loss"), pruning.curve(log, "bleu")) == ({2: -3.0}, {2: 7.0})

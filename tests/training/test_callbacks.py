"""What a callback sees, what it adds to the log, and how it ends a run."""

import json
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import tx
from tests.runs import checksum, logged, outcome, small
from tx.storage.checkpoints import newest
from tx.storage.workdir import Workdir


def losses(workdir):
    return [line for line in logged(workdir) if "loss" in line]


def last_weights(workdir):
    return checksum(tx.load(workdir, checkpoint="last", devices=1).params)


def test_it_sees_each_line_with_the_weights_of_its_step_and_changes_nothing(trained, tmp_path):
    events = []

    def add(event):
        event.params["embedding"][:] = 0
        return {"twice": jnp.float32(2 * event.step), "note": "<b>", "none": np.nan}

    tx.train(small(), tmp_path, callbacks=[events.append, add], devices=1)
    expected = logged(trained)
    added = [{"twice": 2.0 * line["step"], "note": "<b>", "none": None} for line in expected]
    assert logged(tmp_path) == [line | more for line, more in zip(expected, added, strict=True)]
    assert [{k: v for k, v in e.metrics.items() if k != "seconds"} for e in events] == expected
    assert last_weights(tmp_path) == last_weights(trained)
    at = {event.step: checksum(event.params) for event in events}  # Read after the run has ended.
    assert at[30] == checksum(tx.load(trained, checkpoint=30, devices=1).params)
    tx.train(small({"train.steps": 4}), tmp_path / "short", devices=1)
    assert at[4] == last_weights(tmp_path / "short")


@pytest.mark.parametrize("step", [8, 15], ids=["logged step", "validation"])
def test_stop_saves_and_ends_the_run_and_it_can_go_on(step, trained, tmp_path):
    def stop(event):
        if event.step == step:
            event.stop()

    tx.train(small(), tmp_path, callbacks=[stop], devices=1)
    assert [line["step"] for line in logged(tmp_path) if "valid_loss" in line] == [step]
    assert max(line["step"] for line in logged(tmp_path)) == step
    assert checksum(tx.load(tmp_path, devices=1).params) == last_weights(tmp_path)
    assert (newest(Workdir(tmp_path)).best is None) == (step == 8)  # It is no rival later on.
    tx.train(small(), tmp_path, devices=1)
    assert outcome(tmp_path)[1] == outcome(trained)[1] and losses(tmp_path) == losses(trained)
    assert newest(Workdir(tmp_path)).best == newest(Workdir(trained)).best


@pytest.mark.parametrize(
    ("result", "words"),
    [(3, "None, or a mapping"), ({"loss": 0}, "tx logs itself"), ({"a": {"step": 1}}, "numbers")],
)
def test_a_fault_in_a_callback_is_named_and_costs_no_step(result, words, trained, tmp_path):
    with pytest.raises(tx.UserError, match=words):
        tx.train(
            small(), tmp_path, callbacks=[lambda e: result if e.step == 8 else None], devices=1
        )
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["8"]
    tx.train(small(), tmp_path, devices=1)
    assert logged(tmp_path) == logged(trained)


def test_a_callback_that_exits_saves_the_run(tmp_path):
    with pytest.raises(SystemExit):
        tx.train(small(), tmp_path, callbacks=[lambda _: sys.exit()], devices=1)
    assert newest(Workdir(tmp_path)).step == 4


def test_an_event_has_all_that_a_translator_needs(tmp_path):
    def translate(event):
        return {
            "sample": tx.Translator(event.config, event.vocabulary, event.params, 1).translate(
                "I am."
            )
        }

    result = tx.train(small({"train.steps": 4}), tmp_path, callbacks=[translate], devices=1)
    assert logged(tmp_path)[-1]["sample"] == result.translate("I am.")


def test_one_function_is_no_list(tmp_path):
    with pytest.raises(tx.UserError, match="a list of functions"):
        tx.train(small(), tmp_path, callbacks=print)


def test_registered_ones_run_in_order_with_their_settings_and_may_join_a_run(tmp_path, registry):
    tx.register("callback", "first", lambda event, base=1: {"a": base + event.step})
    tx.register("callback", "second", lambda event: {"b": -event.metrics["a"]})
    tx.train(small({"train.steps": 4}), tmp_path, devices=1)
    more = {"train.steps": 8, "train.callbacks": "first,second", "custom.base": 10}
    tx.train(small(more), tmp_path, devices=1)
    assert [(line.get("a"), line.get("b")) for line in losses(tmp_path)] == [
        (None, None),
        (18, -18),
    ]
    assert json.loads((tmp_path / "config.json").read_text())["custom"] == {"base": 10}


def test_a_logged_figure_is_the_mean_since_the_last_line(trained, tmp_path):
    tx.train(small({"train.steps": 4, "train.log_every": 1}), tmp_path, devices=1)
    steps = losses(tmp_path)
    tokens = np.diff([0, *(line["target_tokens"] for line in steps)])
    mean = np.average([line["gradient_norm"] for line in steps], weights=tokens)
    assert logged(trained)[0]["gradient_norm"] == pytest.approx(mean)

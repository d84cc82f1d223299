"""What a run tells of its future: how long it will take, and whether it should go on."""

import shlex
import threading
from types import SimpleNamespace

import pytest

from tests.runs import logged, train_flags
from tx.runtime import compilation
from tx.storage.progress import Progress
from tx.training import display, unfinished
from tx.training.unfinished import still_improving_since


def curve(*points):
    return [{"step": s, "valid_loss": loss, "valid_bleu": bleu} for s, loss, bleu in points]


@pytest.mark.parametrize(
    ("points", "since"),
    [
        ([(250, 4.0, 5), (500, 3.0, 15), (750, 2.6, 21), (1000, 2.4, 24)], 750),
        ([(250, 4.0, 5), (500, 3.0, 15), (510, 3.0, 15)], 250),
        ([(750, 1.52, 41.0), (1000, 1.50, 41.9)], None),  # BLEU's noise.
        ([(750, 3.0, 14), (1000, 3.2, 15)], None),  # Overfitted.
        ([(750, 3.0, 14), (1000, 2.8, 14)], None),
        ([(200, 0.5, 80), (400, 0.1, 100)], None),
        ([(1000, 3.0, 14)], None),
        ([], None),
    ],
)
def test_only_a_clear_gain_in_both_loss_and_bleu_counts(points, since):
    assert (still_improving_since(curve(*points)) or {}).get("step") == since


def test_the_command_that_is_given_goes_on(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(unfinished, "_CLEAR_RISE", -100)  # So small a model scores about 0.
    *_, messages = cli(*train_flags(workdir := tmp_path / "my `run`"))
    assert "still improving: since step 30" in messages
    program, *arguments = shlex.split(messages.splitlines()[-1])
    assert program == "tx" and cli(*arguments, "--devices=1")[0] == 0
    assert logged(workdir)[-1]["step"] == 80


def test_the_expected_time_leaves_out_compiling_and_validating(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0, step=0)
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(compilation, "time", display.time)
    monkeypatch.setattr(compilation, "_last_end", -1.0)
    may_end, has_ended = threading.Event(), threading.Event()
    slow = compilation.compile_in_background(SimpleNamespace(compile=lambda _: may_end.wait(9)), ())
    slow.add_done_callback(lambda _: has_ended.set())
    shown = display.RunDisplay(Progress(), 6060)
    for clock.step in range(1, 100):
        clock.now += 3 if clock.step <= 30 else 0.1
        if clock.step == 30:  # This one waits for the rest of the compilation.
            clock.now += 20
            may_end.set()
            assert has_ended.wait(9)
        shown.step(Progress(clock.step))
        if clock.step == 40:
            clock.now += 60
            shown.validation(40, {"valid_loss": 1.0}, [])
    said = [line for line in capsys.readouterr().err.splitlines() if "Expected" in line]
    assert said == ["Expected time: about 10 minutes more, and the validations."]

"""Real processes and real signals. TX_KILLS=30 runs the long form."""

import os
import random
import signal
from pathlib import Path

import pytest

import tx
from tests.runs import logged, outcome, small, start, train_flags
from tx.runtime.cache import cache_folder
from tx.storage.workdir import Workdir

PHASES = "saving", "averaging", "preparing", "validating", "compiling", "stepping"
NEVER = 10**9, 0


def run_until(moment, folder):
    """Trains in a process with no corpus in its cache, and gives its status and its events."""
    env = os.environ | {"TX_CACHE": str(folder / "cache")}
    env["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder("compiled"))
    program = Path(__file__).with_name("kill_at.py"), *moment, folder / "events"
    process = start(*train_flags(folder / "run"), program=program, env=env)
    _, messages = process.communicate(timeout=300)
    assert "Traceback" not in messages
    return process.returncode, (folder / "events").read_text().split()


@pytest.fixture(scope="module")
def events(trained, tmp_path_factory):
    status, phases = run_until(NEVER, tmp_path_factory.mktemp("undisturbed"))
    assert status == 0
    return phases


@pytest.mark.parametrize("seed", range(int(os.environ.get("TX_KILLS", 3))))
def test_after_sigkill_the_same_command_ends_with_the_very_bits(
    seed, events, trained, tmp_path, monkeypatch
):
    places = [n for n, phase in enumerate(events, 1) if phase == PHASES[seed % len(PHASES)]]
    place = random.Random(seed).choice(places)
    calls = [n for n, phase in enumerate(events[:place], 1) if phase != "saving"]
    status, _ = run_until((len(calls), place - calls[-1]), tmp_path)
    assert status == -signal.SIGKILL
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    tx.train(small(), tmp_path / "run", devices=1)
    assert outcome(tmp_path / "run") == outcome(trained)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_saves_at_once_and_a_second_trainer_is_refused(number, tmp_path):
    endless = dict.fromkeys(("train.steps", "train.eval_every", "train.checkpoint_every"), 10**6)
    process = start(*train_flags(tmp_path / "run", endless))
    try:
        next(line for line in process.stderr if line.startswith("step 8/"))
        with pytest.raises(tx.UserError, match="Another process is training"):
            tx.train(small(endless), tmp_path / "run", devices=1)
        process.send_signal(number)
        _, messages = process.communicate(timeout=60)
    finally:
        process.kill()
    (step,) = Workdir(tmp_path / "run").checkpoint_steps()
    assert process.returncode == 128 + number and "Traceback" not in messages
    assert f"saved at step {step}. To resume" in messages
    assert step >= logged(tmp_path / "run")[-1]["step"]
    for name in ("run", "whole"):
        tx.train(small(endless | {"train.steps": step + 6}), tmp_path / name, devices=1)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")

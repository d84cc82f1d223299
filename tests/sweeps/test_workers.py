"""Sweeps in processes of their own, which get killed. PostgreSQL comes from .ci/with-postgres."""

import csv
import json
import os
import signal
import socket
import subprocess
import textwrap
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import optuna
import psutil
import pytest

import tx
from tests.runs import outcome, small, start, train_flags
from tx.runtime import hardware
from tx.sweeps import trial

DATABASE = os.environ.get("TX_TEST_DATABASE")
LONG = {"train.steps": 160, "train.eval_every": 200, "train.checkpoint_every": 40}

STAND_IN = """
import multiprocessing, os, sys, time, types
import tx

def run_trial(request, folder, _):
    yield from ()
    config, path = request.config, folder.name
{body}
    return dict(state="complete", bleu=1.0, chrf=1.0, loss=1.0)

tx.register("loss", "stand_in", lambda logits, labels, smoothing: 0)
if multiprocessing.current_process().name != "MainProcess":
    sys.modules["tx.sweeps.trial"] = types.SimpleNamespace(run_trial=run_trial, Setup=lambda *_: 0)
"""

needs_postgresql = pytest.mark.skipif(not DATABASE, reason="needs .ci/with-postgres")


@pytest.fixture
def sweep():
    started = []

    def launch(folder, *flags):
        arguments = "sweep", *train_flags(folder, LONG)[1:], *flags
        started.append(start(*arguments, stdout=subprocess.PIPE, start_new_session=True))
        return started[-1]

    yield launch
    for process in started:
        process.kill()


def states(folder):
    with (folder / "results.csv").open() as file:
        return sorted((row["trial"], row["state"]) for row in csv.DictReader(file))


def launches(run):
    return json.loads((run / "tx-run.json").read_text())["launches"]


def workers_of(pid):
    """loky also starts two small processes that clean up after this one."""
    children = psutil.Process(pid).children()
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


def wait_for_a_checkpoint(run, process):
    wait_until((run / "checkpoints" / "40" / "progress.json").exists, process)


def wait_until(is_time, process):
    deadline = time.monotonic() + 200
    while not is_time():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_workers_share_the_cores_and_a_killed_one_costs_no_trial(sweep, tmp_path):
    process = sweep(tmp_path / "sweep", "--seeds=2", "--workers=2")
    runs = [tmp_path / "sweep" / "trials" / f"001-seed{seed}" for seed in (0, 1)]
    wait_for_a_checkpoint(runs[0], process)
    children = workers_of(process.pid)
    cores = [set(child.cpu_affinity()) for child in children]
    for child in children:
        child.kill()
    _, messages = process.communicate()
    assert process.returncode == 0 and "ended with SIGKILL" in messages
    assert len(cores) == 2 and cores[0] | cores[1] == os.sched_getaffinity(0)
    assert not cores[0] & cores[1] or len(os.sched_getaffinity(0)) == 1
    assert states(tmp_path / "sweep") == [(run.name, "complete") for run in runs]
    assert launches(runs[0])[-1]["step"] >= 40
    tx.train(small(LONG), tmp_path / "whole", devices=1)
    assert outcome(runs[0]) == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("status", [143, 130], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_saves_the_trial_that_is_under_way(status, sweep, tmp_path):
    process, run = sweep(tmp_path, "--train.steps=99999"), tmp_path / "trials" / "001-seed0"
    wait_for_a_checkpoint(run, process)
    if status == 130:
        os.killpg(process.pid, signal.SIGINT)  # A terminal sends it to the workers too.
    else:
        process.terminate()
    _, messages = process.communicate()
    assert process.returncode == status and "Traceback" not in messages
    saved = max(int(path.parent.name) for path in run.glob("checkpoints/*/progress.json"))
    assert f"saved at step {saved}." in messages and states(tmp_path) == []


@pytest.fixture
def plugin(tmp_path, registry):
    """Settings whose workers run this code in place of training, with no JAX to import."""

    def load(*lines):
        body = textwrap.indent("\n".join(lines), "    ")
        (file := tmp_path / "stand_in.py").write_text(STAND_IN.format(body=body))
        tx.load_plugin(file)
        return small({"train.loss": "stand_in"})

    return load


def test_a_trial_that_crashes_its_process_twice_has_failed(plugin, tmp_path):
    config = plugin("if config.train.seed == 0: os.abort()")
    result = tx.sweep(config, tmp_path / "sweep", seeds=2, workers=1)
    assert [trial.state for trial in result.trials] == ["failed", "complete"]
    assert result.trials[0].reason == "Its process crashed twice, last with SIGABRT."


def test_a_worker_that_cannot_start_fails_no_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: [10**6])
    with pytest.raises(tx.UserError, match="without a trial to blame"):
        tx.sweep(small(), tmp_path, workers=1)
    assert states(tmp_path) == []


def test_an_error_in_one_worker_stops_all_and_leaves_nothing_behind(plugin, tmp_path, cli):
    plugin(
        "if config.train.seed == 0: time.sleep(100)",
        "from tx.runtime.messages import warn; warn('Mind `train.seed`.')",
        "raise tx.UserError('Lower `train.steps`.')",
    )

    def process_state():
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        threads = {thread for thread in threading.enumerate() if not thread.daemon}
        return dict(os.environ), optuna.logging.get_verbosity(), handlers, threads

    _, *flags = train_flags(tmp_path / "sweep", {"train.loss": "stand_in"})
    before, began = process_state(), time.monotonic()
    flags += "--vary=model.dropout=0:0.5", "--trials=2", "--seeds=2", "--workers=2"
    status, _, messages = cli("sweep", *flags)
    assert status == 1 and "Lower --train.steps." in messages and time.monotonic() - began < 90
    assert "Warning: Mind --train.seed.\n" in messages and "Trial 001-seed1: " in messages
    assert process_state() == before and not workers_of(os.getpid())
    assert states(tmp_path / "sweep") == []


SCRIPT = """
import os, signal, sys
import tx
print("once")
for module, names in (os, "sched_getaffinity killpg setsid fork"), (signal, "SIGHUP SIGUSR1"):
    for name in names.split():
        delattr(module, name)
tx.load_plugin("stand_in.py")
tx.sweep(tx.preset("demo").override({"train.loss": "stand_in"}), "sweep", seeds=3, workers=2)
"""


@pytest.mark.parametrize("end", [None, "SIGKILL", "SIGTERM", "Ctrl-C"])
def test_a_script_needs_no_guard_and_leaves_no_orphan(end, plugin, tmp_path):
    plugin(f"os.makedirs(path); time.sleep({100 if end else 0})")
    (tmp_path / "script.py").write_text(SCRIPT)
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    process = start(program=["script.py"], **options)
    if end:
        wait_until(lambda: len(list(tmp_path.glob("sweep/trials/*"))) == 2, process)
        assert len(workers_of(process.pid)) == 2
        if end == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.send_signal(getattr(signal, end))
    output, messages = process.communicate(timeout=60)  # Its children hold these pipes too.
    assert output == "once\n" and "Starting another" not in messages
    assert process.returncode == {None: 0, "SIGKILL": -9, "SIGTERM": 143, "Ctrl-C": -2}[end]
    assert len(states(tmp_path / "sweep")) == (0 if end else 3)


def test_a_second_ctrl_c_does_not_wait_for_the_workers(plugin, tmp_path):
    plugin(
        "import signal; signal.signal(signal.SIGTERM, lambda *_: os.mkdir(path + '-saving'))",
        "os.makedirs(path); [time.sleep(0.1) for _ in range(1000)]",
    )
    (tmp_path / "script.py").write_text(SCRIPT)
    process = start(program=["script.py"], cwd=tmp_path, stdout=subprocess.PIPE)
    for folders in 2, 4:
        wait_until(lambda n=folders: len(list(tmp_path.glob("sweep/trials/*"))) == n, process)
        process.send_signal(signal.SIGINT)
    assert "The sweep has stopped" in process.communicate(timeout=60)[1]


@needs_postgresql
@pytest.mark.slow
def test_a_machine_takes_up_the_trial_of_one_that_was_killed(sweep, tmp_path):
    flags = "--seeds=2", f"--storage={DATABASE}", f"--study={uuid.uuid4()}"
    folder, run = tmp_path / "sweep", tmp_path / "sweep" / "trials" / "001-seed0"
    doomed = sweep(folder, *flags)
    wait_for_a_checkpoint(run, doomed)
    (child,) = workers_of(doomed.pid)
    child.suspend()  # It holds its trial until the other machine has done all the rest.
    survivor = sweep(folder, *flags)
    wait_for_a_checkpoint(run.with_name("001-seed1"), survivor)
    assert len(launches(run)) == 1
    child.kill(), doomed.kill()
    outputs = [*doomed.communicate(), *survivor.communicate()]
    assert survivor.returncode == 0, outputs
    assert states(folder) == [(f"001-seed{seed}", "complete") for seed in range(2)]
    assert [len(launches(each)) for each in sorted(run.parent.iterdir())] == [2, 1]
    assert launches(run)[1]["step"] >= 40
    password = DATABASE.split(":")[2].partition("@")[0]
    assert password not in "".join(outputs)
    assert not any(password.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    "storage", ["journal", "sqlite", pytest.param("postgresql", marks=needs_postgresql)]
)
def test_racing_sweeps_take_each_trial_once(storage, tmp_path, monkeypatch):
    taken, study = [], str(uuid.uuid4())

    def pretend(request, *_):
        yield from ()
        config = request.config
        taken.append((config.model.dropout, config.train.seed))
        time.sleep(0.05)
        return {"state": "complete", "bleu": config.model.dropout}

    def join(machine):
        url = {"sqlite": f"sqlite:///{tmp_path}/db", "postgresql": DATABASE}.get(storage)
        folder = tmp_path / (str(machine) if url else "shared")
        vary = {"model.dropout": "0:0.5"}
        return tx.sweep(small(), folder, vary, seeds=2, trials=16, storage=url, study=study)

    monkeypatch.setattr(trial, "run_trial", pretend)
    with ThreadPoolExecutor(4) as machines:
        results = list(machines.map(join, range(4)))
    assert len(taken) == len(set(taken)) == 16
    assert all(result.trials == results[0].trials for result in results)


@pytest.mark.parametrize("form", ["me:s3cret@{}/db", "me@{}/db?password=s3cret"])
def test_a_database_that_is_down_gives_a_message_without_the_password(form, cli, tmp_path):
    pytest.importorskip("psycopg")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = "postgresql://" + form.format(f"127.0.0.1:{closed.getsockname()[1]}")
        status, _, messages = cli(
            "sweep", f"--workdir={tmp_path}", "--preset=demo", f"--storage={url}"
        )
    assert status == 1 and "database in --storage failed" in messages
    assert "s3cret" not in messages and not any(tmp_path.iterdir())


def test_a_run_records_its_command_without_passwords(tmp_path, monkeypatch):
    urls = "postgresql://me:s3/cr:et@host/db", "postgresql://host/db?password=s3cret&port=1"
    monkeypatch.setattr("sys.argv", ["script.py", *urls])
    tx.train(small({"train.steps": 1}), tmp_path, devices=1)
    masked = ["postgresql://me:***@host/db", "postgresql://host/db?password=***&port=1"]
    assert launches(tmp_path)[0]["command"][1:] == masked

"""Keeps each worker supplied with trials, until all of the plan's have ended."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from tx.config.setting import shown
from tx.errors import UserError
from tx.pictures import tables
from tx.runtime import hardware, signals
from tx.runtime.messages import say
from tx.sweeps.folder import SweepFolder
from tx.sweeps.ledger import Claim, Ledger
from tx.sweeps.plan import Plan
from tx.sweeps.results import OBJECTIVES, point_config
from tx.sweeps.workers import Stopped, Worker, shares

Runner = Callable[..., dict[str, Any]]  # Such as `run_trial`.

_POLL_SECONDS = 1.0


def run_all(
    ledger: Ledger, plan: Plan, folder: SweepFolder, workers: int | None, devices: int | None
) -> None:
    work = functools.partial(_work, ledger, plan, folder, devices, stop := threading.Event())
    platform, count = _accelerators() if workers else ("", 0)
    if workers and workers > 1 and platform == "tpu":
        say("One process owns a TPU, so the trials run in turn.")
    if not workers or platform == "tpu":
        from tx.sweeps.trial import run_trial

        work(run_trial)
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    gpus = visible.split(",") if platform == "gpu" else []
    files = list(dict.fromkeys(filter(None, plan.plugins.values())))
    pool = [Worker(share, workers > 1, files) for share in shares(workers, hardware.cores(), gpus)]
    with signals.handled_by(_stop), ThreadPoolExecutor(workers) as threads:
        try:
            jobs = [threads.submit(work, worker) for worker in pool]
            for job in wait(jobs, return_when=FIRST_EXCEPTION).done:
                job.result()
        finally:
            stop.set()
            for worker in pool:
                worker.stop()
            for worker in pool:
                worker.wait()


def _accelerators() -> tuple[str, int]:
    if not hardware.has_accelerator_plugin():
        return "cpu", 0  # So this process need not import JAX.
    from tx.runtime.devices import local_devices

    devices = local_devices()
    return devices[0].platform, len(devices)


def _work(
    ledger: Ledger,
    plan: Plan,
    folder: SweepFolder,
    devices: int | None,
    stop: threading.Event,
    runner: Runner,
) -> None:
    """While others hold the last trials it waits, to take them up if those workers die."""
    has_told = False
    with contextlib.suppress(Stopped):
        while not stop.is_set():
            if claim := ledger.claim():
                with contextlib.ExitStack() as stack:
                    stack.callback(claim.lock.release)
                    _run(ledger, plan, folder, devices, runner, claim)
            elif not (held := ledger.unended()):
                return
            else:
                if not has_told:
                    say(f"A worker is waiting: trial {held.name} is with another.")
                has_told = True
                stop.wait(_POLL_SECONDS)


def _run(
    ledger: Ledger,
    plan: Plan,
    folder: SweepFolder,
    devices: int | None,
    runner: Runner,
    claim: Claim,
) -> None:
    trial, path = claim.trial, folder.trial(claim.trial).name
    values = plan.results("", [trial]).points[0].settings | {"seed": trial.seed}
    say(f"Trial {trial.name}: " + ", ".join(f"{k}={shown(v)}" for k, v in values.items()))
    try:
        config = point_config(plan.config, plan.space, trial.settings | {"train.seed": trial.seed})
    except UserError as error:
        ending: dict[str, Any] = {"state": "failed", "reason": str(error)}
    else:
        should_prune = functools.partial(ledger.should_prune, claim)
        ending = runner(config, path, devices, plan.corpus_format, should_prune)
    ledger.end(claim, trial := dataclasses.replace(trial, **ending))
    score = tables.with_spread(getattr(trial, plan.objective), None, plan.objective)
    outcome = trial.reason or f"validation {OBJECTIVES[plan.objective]} {score}."
    say(f"Trial {trial.name} {trial.state}: {outcome}")


def _stop(number: int) -> None:
    say("Stopping. Run the same command to resume.")
    signals.stop(number)

"""Runs a sweep's loop in worker processes, each with its share of the cores or GPUs.

Each worker has a loky executor of its own, so a crash takes only that one. A worker imports this
module before it is tied to its cores, so nothing that starts threads is imported at the top.
"""

import contextlib
import dataclasses
import multiprocessing.connection
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor

from tx import errors
from tx.config.registry import load_plugin
from tx.runtime import hardware, signals
from tx.runtime.allocator import keep_freed_memory_for_good
from tx.runtime.messages import Message, forwarded_to, is_silent, say, warn

if TYPE_CHECKING:
    from tx.sweeps.running import Runner

Item = TypeVar("Item")

_POLL_SECONDS = 0.1


class Share(NamedTuple):
    cores: list[int]  # Empty where the system cannot tie a process to cores.
    environment: dict[str, str]


def shares(count: int, cores: list[int], gpus: list[str]) -> list[Share]:
    """With more workers than cores or GPUs, several have the same one."""
    result = []
    for worker in range(count):
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(_part(gpus, worker, count))} if gpus else {}
        if gpus and count > len(gpus):
            environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        result.append(Share(_part(cores, worker, count), environment))
    return result


def _part(items: list[Item], index: int, count: int) -> list[Item]:
    start, end = (len(items) * i // count for i in (index, index + 1))
    return items[start : max(end, start + 1)]


def run_all(runner: "Runner", workers: int | None) -> None:
    """Runs the trials that are left: in this process, or in so many workers."""
    platform, count = _accelerators() if workers else ("", 0)
    if workers and workers > 1 and platform == "tpu":
        say("One process owns a TPU, so the trials run in turn.")
    if not workers or platform == "tpu":
        runner.run(hopeless={})
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    all_shares = shares(workers, hardware.cores(), visible.split(",") if platform == "gpu" else [])
    with runner.store.locked() as record:
        needed = [share for share, _ in zip(all_shares, runner.unended(record), strict=False)]
    _supervise(dataclasses.replace(runner, is_quiet=workers > 1 or is_silent()), needed)


def _accelerators() -> tuple[str, int]:
    if not hardware.has_accelerator_plugin():
        return "cpu", 0  # So this process need not import JAX.
    from tx.runtime.devices import local_devices

    devices = local_devices()
    return devices[0].platform, len(devices)


def _supervise(runner: "Runner", shares: Sequence[Share]) -> None:
    """Returns when all workers are done. After a signal or an error, they first save and stop."""
    received: list[int] = []
    failures: list[BaseException] = []
    crashed: set[object] = set()
    hopeless: dict[str, str] = {}
    with signals.handled_by(received.append), contextlib.ExitStack() as stack:

        def start(share: Share) -> _Worker:
            return stack.enter_context(contextlib.closing(_Worker(runner, share, hopeless)))

        def restart(worker: _Worker, cause: str) -> list[_Worker]:
            """A trial goes on in a new process once. If that dies too, the trial is to blame."""
            name, culprit = worker.trial, worker.trial or id(worker.share)
            if culprit not in crashed:
                crashed.add(culprit)
                whose = f"trial {name}" if name else "a worker"
                warn(f"The process of {whose} ended with {cause}. Trying once more.")
            elif name:
                hopeless[name] = f"Its process crashed twice, last with {cause}."
            else:
                failures.append(errors.UserError(_CANNOT_START.format(cause)))
                return []
            return [start(worker.share)]

        workers = list(map(start, shares))
        while workers and received.count(signal.SIGINT) < 2:  # A second Ctrl-C does not wait.
            multiprocessing.connection.wait([each.reports for each in workers], _POLL_SECONDS)
            for worker in list(workers):
                if received or failures:
                    worker.stop()
                if worker.poll():
                    workers.remove(worker)
                    if not isinstance(error := worker.job.exception(), BrokenProcessPool):
                        failures += filter(None, [error])
                    elif not (received or failures):
                        workers += restart(worker, _cause(error))
    if received:
        say("The sweep has stopped. Start it again to resume.")
        signals.stop(received[0])
    if failures:
        raise failures[0]


_CANNOT_START = (
    "A worker's process ended twice without a trial to blame, last with {}. Check the machine's "
    "memory and any plug-in, or give fewer `workers`."
)


def _cause(error: BrokenProcessPool) -> str:
    """Such as SIGKILL. Only loky's text has it, and not on Windows."""
    found = re.search(r"\{(\w+)\((-?\d+)\)\}", str(error))
    if not found:
        return "an unknown status"
    return found[1] if found[1].startswith("SIG") else f"exit status {found[2]}"


class _Worker:
    """The launcher's hold on one process."""

    def __init__(self, runner: "Runner", share: Share, hopeless: dict[str, str]) -> None:
        self.share = share
        self.trial: str | None = None  # The one that it is running.
        self.reports, their_reports = multiprocessing.Pipe()
        self._lifeline, their_lifeline = multiprocessing.Pipe()
        self._is_stopping = False
        self._executor = ProcessPoolExecutor(
            max_workers=1,
            initializer=_set_up,
            initargs=(share.cores, their_reports, their_lifeline),
            # So a file such as random.py in the current folder hides no module from Python itself.
            env={"PYTHONSAFEPATH": "1", **share.environment},
        )
        plugins = list(dict.fromkeys(file for _, file in runner.plan.plugins if file))
        with their_reports, their_lifeline:
            self.job = self._executor.submit(
                _work, runner, plugins, {**hopeless}, errors.spelling()
            )

    def poll(self) -> bool:
        """Takes in what the process has reported, and says whether its job is over."""
        is_over = self.job.done()
        for report in _received(self.reports):
            if callable(report):
                report()  # A message, for this process's logging and warning filters.
            else:
                self.trial = report
        if is_over:
            self._executor.shutdown()
        return is_over

    def stop(self) -> None:
        """Asks a trial that is under way to save and end."""
        if not self._is_stopping:
            self._is_stopping = True
            with contextlib.suppress(ConnectionError):
                self._lifeline.send(None)

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)
        self._lifeline.close()
        self.reports.close()


def _received(connection: Connection) -> Iterator[Message | str | None]:
    with contextlib.suppress(EOFError, OSError):  # The sender has ended.
        while connection.poll():
            yield connection.recv()


# The rest runs in a worker's process.

_reports: Connection  # To the launcher.


def _set_up(cores: list[int], reports: Connection, lifeline: Connection) -> None:
    global _reports
    _reports = reports
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher gets Ctrl-C too, and passes it on.
    keep_freed_memory_for_good()
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=_follow_launcher, args=[lifeline], daemon=True).start()


def _follow_launcher(lifeline: Connection) -> None:
    """Stops when the launcher says so, and dies with it, so that no orphan trains on."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            lifeline.recv()
            signal.raise_signal(signal.SIGTERM)
    os._exit(1)


def _work(
    runner: "Runner", plugins: list[Path], hopeless: dict[str, str], spelling: Callable[[str], str]
) -> None:
    try:
        with errors.names_spelled_by(spelling), forwarded_to(_reports.send):
            for file in plugins:
                load_plugin(file)
            runner.run(hopeless, _reports.send)
    except (KeyboardInterrupt, SystemExit) as stop:  # The trial is saved by now.
        os._exit(128 + (signal.SIGTERM if isinstance(stop, SystemExit) else signal.SIGINT))

"""Runs a sweep's loop in worker processes, each with its share of the cores or GPUs.

Each worker has a loky executor of its own, so a crash takes only that one. A worker imports this
module before it is tied to its cores, so nothing that starts threads is imported at the top.
"""

import collections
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
from tqdm import tqdm

from tx import errors
from tx.config.registry import load_plugin
from tx.runtime import hardware, signals
from tx.runtime.allocator import keep_freed_memory_for_good
from tx.runtime.messages import Message, forwarded_to, is_silent, say, warn

if TYPE_CHECKING:
    from tx.sweeps.running import Crashes, Runner

Item = TypeVar("Item")

_POLL_SECONDS = 0.1
_NO_TRIAL = ""
_STOPPED = "The sweep has stopped. Start it again to resume."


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
        say("One process owns a TPU, so the trials run in this one.")
    if not workers or platform == "tpu":
        try:
            runner.run(crashes={})
        except (KeyboardInterrupt, SystemExit):
            say(_STOPPED)
            raise
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    all_shares = shares(workers, hardware.cores(), visible.split(",") if platform == "gpu" else [])
    runner = dataclasses.replace(runner, workers=workers, is_quiet=workers > 1 or is_silent())
    _supervise(runner, all_shares[: len(runner.unended(workers))])


def _accelerators() -> tuple[str, int]:
    if not hardware.has_accelerator_plugin():
        return "cpu", 0  # So this process need not import JAX.
    from tx.runtime.devices import local_devices

    devices = local_devices()
    return devices[0].platform, len(devices)


def _supervise(runner: "Runner", shares: Sequence[Share]) -> None:
    """Replaces workers that die. After a signal or an error, the others first save and stop."""
    received: list[int] = []
    crashes: Crashes = collections.defaultdict(list)
    with signals.handled_by(received.append), contextlib.ExitStack() as stack:
        workers = [_Worker(runner, share, crashes, stack) for share in shares]
        try:
            while workers and not received:
                if not (worker := _pop_ended(workers)) or received:
                    continue
                try:
                    worker.job.result()
                except BrokenProcessPool as error:
                    _note_crash(crashes, worker.trials, error, len(shares))
                    workers.append(_Worker(runner, worker.share, crashes, stack))
        finally:
            for worker in workers:
                with contextlib.suppress(ConnectionError):
                    worker.pipe.send("stop")
            while workers and received.count(signal.SIGINT) < 2:  # A second Ctrl-C does not wait.
                _pop_ended(workers)
    if received:
        say(_STOPPED)
        signals.stop(received[0])


def _note_crash(crashes: "Crashes", trials: list[str], error: Exception, workers: int) -> None:
    # Only loky's text has the cause, as in "{SIGKILL(-9)}", and not on Windows.
    found = re.search(r"\{(SIG\w+)|\{\w+\((\d+)", str(error))
    cause = (found[1] or f"exit status {found[2]}") if found else "an unknown status"
    for trial in trials or [_NO_TRIAL]:
        if len(trials) <= 1 or not crashes[trial]:  # A trial fails only for a crash of its own.
            crashes[trial].append(cause)
    if not trials and len(crashes[_NO_TRIAL]) > workers:
        raise errors.UserError(
            f"Workers keep ending without a trial to blame, last with {cause}. Check the "
            "machine's memory and any plug-in, or give fewer `workers`."
        )
    whose = f"trial{'s' * (len(trials) > 1)} {', '.join(trials)}" if trials else "a worker"
    warn(f"The process of {whose} ended with {cause}. Starting another.")


class _Worker:
    """The launcher's hold on one process, which `stack` kills if it outlives that."""

    def __init__(
        self, runner: "Runner", share: Share, crashes: "Crashes", stack: contextlib.ExitStack
    ) -> None:
        self.share = share
        self.trials: list[str] = []  # Those that it is running.
        self.pipe, their_end = multiprocessing.Pipe()
        stack.enter_context(self.pipe)
        # With a safe path, a random.py in the current folder hides no module from Python itself.
        environment = {"PYTHONSAFEPATH": "1", **share.environment}
        self.executor = ProcessPoolExecutor(
            1, initializer=_set_up, initargs=(share.cores, their_end), env=environment
        )
        stack.callback(self.executor.shutdown, kill_workers=True)
        plugins = list(dict.fromkeys(file for _, file in runner.plan.plugins if file))
        with their_end:
            self.job = self.executor.submit(_work, runner, plugins, {**crashes}, errors.spelling())

    def reports(self) -> Iterator[Message | list[str]]:
        """What it has sent: messages, and the names of its trials whenever those change."""
        with contextlib.suppress(EOFError, OSError):  # It has ended.
            while self.pipe.poll():
                yield self.pipe.recv()


def _pop_ended(workers: list[_Worker]) -> _Worker | None:
    """Takes in the workers' reports for a moment. If one's job is over, it leaves the list."""
    multiprocessing.connection.wait([worker.pipe for worker in workers], _POLL_SECONDS)
    for worker in workers:
        is_over = worker.job.done()
        for report in worker.reports():
            if callable(report):
                report()  # A message, for this process's logging and warning filters.
            else:
                worker.trials = report
        if is_over:
            worker.executor.shutdown()
            workers.remove(worker)
            return worker
    return None


# The rest runs in a worker's process.

_launcher: Connection
_sending = threading.Lock()  # Validations give their warnings from other threads.


def _send(report: Message | list[str]) -> None:
    with _sending:
        _launcher.send(report)


def _set_up(cores: list[int], launcher: Connection) -> None:
    global _launcher
    _launcher = launcher
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher gets Ctrl-C too, and passes it on.
    keep_freed_memory_for_good()
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a sudden end would leak.
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=_follow_launcher, daemon=True).start()


def _follow_launcher() -> None:
    """Stops when the launcher says so, and dies with it, so that no orphan trains on."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _launcher.recv()
            signals.send_to_main_thread(signal.SIGTERM)
    os._exit(1)


def _work(
    runner: "Runner", plugins: list[Path], crashes: "Crashes", spelling: Callable[[str], str]
) -> None:
    try:
        with errors.names_spelled_by(spelling), forwarded_to(_send):
            for file in plugins:
                load_plugin(file)
            runner.run(crashes, _send)
    except (KeyboardInterrupt, SystemExit) as stop:  # The trials are saved by now.
        os._exit(128 + (signal.SIGTERM if isinstance(stop, SystemExit) else signal.SIGINT))

"""Worker processes, each with its share of the cores or GPUs. A crash takes only one of them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tx.config import Config
from tx.runtime.messages import warn
from tx.storage.progress import Validation

Item = TypeVar("Item")


class Share(NamedTuple):
    cores: list[int]  # Empty where the system cannot tie a process to cores.
    environment: dict[str, str]


class Stopped(Exception):
    """The sweep is stopping, and this trial stays as it is."""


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


class Worker:
    """`run_trial`, in a process that starts on demand and keeps its compilations."""

    def __init__(self, share: Share, is_quiet: bool, plugins: Sequence[Path] = ()) -> None:
        self._share, self._is_quiet, self._plugins = share, is_quiet, plugins
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection
        self._is_stopped, self._starting = False, threading.Lock()

    def __call__(
        self,
        config: Config,
        path: str,
        devices: int | None,
        corpus_format: int,
        should_prune: Callable[[Validation], bool],
    ) -> dict[str, Any]:
        """A trial goes on in a new process once. If that dies too, the trial is to blame."""
        for is_last_try in False, True:
            process = self._started()
            answer = self._ask((config, path, devices, corpus_format))
            while isinstance(answer, Validation):
                answer = self._ask(should_prune(answer))
            if isinstance(answer, Exception):
                raise answer
            if answer is not None:
                return answer
            status = process.wait()
            if self._is_stopped:
                raise Stopped
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            if not is_last_try:
                warn(f"The process of {path} ended with {cause}. Trying once more.")
        return {"state": "failed", "reason": f"Its process crashed twice, last with {cause}."}

    def stop(self) -> None:
        """Asks a trial that is under way to save and end."""
        with self._starting:
            self._is_stopped = True
            if self._process:
                self._process.terminate()

    def wait(self) -> None:
        if self._process:
            with self._process:  # Its standard input is closed only once it has saved.
                self._process.wait()

    def _ask(self, message: object) -> Any:
        """The process's answer, or None if it has died."""
        try:
            self._connection.send(message)
            return self._connection.recv()
        except (EOFError, ConnectionError):
            return None

    def _started(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._is_stopped:
                raise Stopped
            if self._process is None or self._process.poll() is not None:
                self._connection, theirs = multiprocessing.Pipe()
                self._connection.send((self._share.cores, self._is_quiet, self._plugins))
                paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
                with theirs:
                    self._process = subprocess.Popen(
                        # With -P and these paths, it imports the modules that this process would.
                        [sys.executable, "-P", "-m", "tx.sweeps.serve", str(theirs.fileno())],
                        stdin=subprocess.PIPE,  # Its end tells the worker that the sweep has died.
                        env=os.environ | paths | self._share.environment,
                        pass_fds=[theirs.fileno()],
                        process_group=0,  # Ctrl-C reaches the sweep alone, which passes it on.
                    )
            return self._process

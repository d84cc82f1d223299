"""Runs a contender in a process of its own, and describes the machine and the spread."""

import json
import os
import platform
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tx.data.readers.multi30k import SHA256
from tx.runtime.cache import cache_folder


class Measured(NamedTuple):
    output: str
    messages: str
    seconds: float
    peak_bytes: int


def run_python(
    *arguments: object,
    until: Callable[[], object] | None = None,
    end: int = signal.SIGKILL,
    is_quiet: bool = True,
) -> Measured:
    """Runs Python to its end, or sends it the signal `end` and stops the clock when `until()`."""
    started, stopped = time.monotonic(), None
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=messages if is_quiet else None)
        while not (ended := os.wait4(process.pid, os.WNOHANG if until and not stopped else 0))[0]:
            if until():
                stopped = time.monotonic()
                os.kill(process.pid, end)
            time.sleep(0.02)
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        seconds = (stopped or time.monotonic()) - started
        measured = Measured(output.read(), messages.read(), seconds, peak)
    if process.returncode and not stopped:
        failure = f"failed with status {process.returncode}"
        sys.exit(f"{' '.join(command)} {failure}:\n{measured.messages}")
    return measured


def logged_losses(workdir: Path) -> dict[int, dict[str, float]]:
    """The lines with a loss that a run has logged so far, by step."""
    log = workdir / "metrics.jsonl"
    *whole, _ = log.read_bytes().split(b"\n") if log.exists() else [b""]
    return {line["step"]: line for line in map(json.loads, whole) if "loss" in line}


def multi30k_files() -> list[Path]:
    """Where tx keeps its download of the tokenised Multi30k."""
    return [cache_folder("multi30k") / "tok" / name for name in SHA256 if ".tok." in name]


def copy_multi30k(cache: Path) -> None:
    """Puts that download into another cache."""
    (folder := cache / "multi30k" / "tok").mkdir(parents=True)
    for file in multi30k_files():
        shutil.copyfile(file, folder / file.name)


def spread(values: Sequence[float], style: str) -> str:
    """The median, with the lowest and the highest."""
    if len(values) == 1:
        return f"{values[0]:{style}}"
    return f"{statistics.median(values):{style}} ({min(values):{style}}–{max(values):{style}})"


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    bfloat16 = "with" if "avx512_bf16" in text else "without"
    cpu = name[1] if name else platform.machine()
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    gpus = subprocess.run(query, capture_output=True, text=True) if shutil.which(query[0]) else None
    gpu = f", and {gpus.stdout.splitlines()[0]}" if gpus and gpus.returncode == 0 else ""
    return f"{os.cpu_count()} cores of {cpu}, {bfloat16} avx512_bf16{gpu}"

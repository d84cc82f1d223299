"""Runs a contender in a process of its own, and describes the machine and the spread."""

import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    output: str
    messages: str
    seconds: float
    peak_bytes: int


def run_python(*arguments: object) -> Measured:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        measured = Measured(output.read(), messages.read(), time.monotonic() - started, peak)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{measured.messages}")
    return measured


def spread(values: Sequence[float], style: str) -> str:
    """The median, with the lowest and the highest."""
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

"""`python guest.py FOLDER some|all` checks the process after each call to tx."""

import asyncio
import ctypes
import logging
import os
import platform
import resource
import signal
import sys
import warnings
from pathlib import Path

import jax
import psutil
import pytest

import tx
from tx.runtime.cache import cache_folder
from tx.storage.orbax_arrays import write_arrays

OLD_RUN = Path(__file__).parents[1] / "format_2" / "run"
PAIRS = OLD_RUN.parents[1] / "format_1" / "pairs.tsv"
BLOCK = 200 * 2**20


def keeps_freed_memory():
    if platform.libc_ver()[0] != "glibc":
        return False
    libc, before = ctypes.CDLL(None), psutil.Process().memory_info().rss
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(BLOCK))
    ctypes.memset(block, 1, BLOCK)
    libc.free(block)
    return psutil.Process().memory_info().rss - before > BLOCK / 2


def state():
    loggers = {name: logging.getLogger(name) for name in ("", "tx", "absl", "asyncio", "jax")}
    return {
        **os.environ,
        **{name: x for name, x in jax.config.values.items() if name != "jax_num_cpu_devices"},
        **{f"logger {n}": (x.level, x.handlers[:], x.filters[:]) for n, x in loggers.items()},
        "hooks": (sys.unraisablehook, sys.excepthook, warnings.showwarning),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "filters": warnings.filters[:],
        "path": sys.path[:],
        "event loop": asyncio.get_event_loop(),
        "keeps freed memory": keeps_freed_memory(),
    }


def fail_to_write():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    arrays = list(jax.device_get(jax.random.normal(jax.random.key(0), (30, 20_000))))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    with pytest.raises(OSError, match="File too large"):
        write_arrays(folder / "arrays", arrays)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def config():
    return tx.load(OLD_RUN).config.override({"train.steps": 1, "data.train": PAIRS})


folder = Path(sys.argv[1])
calls = {
    "devices": tx.devices,
    "load": lambda: tx.load(OLD_RUN, devices=1),
    "train": lambda: tx.train(config(), folder / "run", devices=1),
    "evaluate": lambda: tx.evaluate(folder / "run", devices=1),
    "a failed write": fail_to_write,
}
if sys.argv[2] == "all":
    calls |= {
        "sweep": lambda: tx.sweep(config(), folder / "sweep", seeds=2, devices=1),
        "compare": lambda: tx.compare([OLD_RUN, folder / "run"], devices=1),
        "report": lambda: tx.report(folder / "run", devices=1),
        "export": lambda: tx.export(OLD_RUN, "ctranslate2", folder / "exported"),
        "check_contract": lambda: tx.check_contract(tx.preset("demo")),
    }
asyncio.set_event_loop(asyncio.new_event_loop())
for name in calls:  # What other libraries do as they are imported is theirs.
    getattr(tx, name, None)
if "export" in calls:
    import ctranslate2.specs  # noqa: F401  It imports PyTorch, which adds filters.
before = state()
for name, call in calls.items():
    call()
    after = state()
    changed = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
    assert not changed, (name, changed)


@jax.jit
def my_own(x):
    return x + 1


jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
my_own(1.0)
cached = [path.name for path in cache_folder("compiled").iterdir()]
assert cached and not any("my_own" in name for name in cached)

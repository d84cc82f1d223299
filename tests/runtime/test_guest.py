"""tx leaves a caller's process as it found it."""

import os
import platform
import threading
from pathlib import Path

import pytest

from tests.runs import start
from tx.runtime import hardware
from tx.runtime.cache import trim
from tx.runtime.process import shared

GUEST = Path(__file__).with_name("guest.py")
tunes_glibc = platform.libc_ver()[0] == "glibc" and not hardware.has_accelerator_plugin()


def run(*program):
    process = start(program=program)
    _, messages = process.communicate(timeout=600)
    assert process.returncode == 0 and "Traceback" not in messages, messages


@pytest.mark.parametrize("calls", ["some", pytest.param("all", marks=pytest.mark.slow)])
def test_each_call_leaves_the_process_as_it_was(calls, tmp_path):
    run(GUEST, tmp_path, calls)


@pytest.mark.skipif(not tunes_glibc, reason="only glibc is tuned, and only for a CPU")
def test_a_thread_reuses_its_freed_memory_during_a_call():
    program = """
import resource, threading
from tx.runtime.allocator import freed_memory_kept

def steps():
    for _ in range(5):
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        buffers = [b"x" * 40 * 2**20 for _ in range(3)]
        del buffers

faults = []
with freed_memory_kept():
    (thread := threading.Thread(target=steps)).start()
    thread.join()
assert faults[4] - faults[1] < (faults[1] - faults[0]) / 10, faults
"""
    run("-c", program)


def test_a_shared_change_is_undone_by_the_last_to_leave():
    events, entered, left = [], threading.Event(), threading.Event()

    @shared
    def change():
        events.append("made")
        yield
        events.append("undone")

    def outlast():
        with change():
            entered.set()
            left.wait()
            events.append("used")

    with change():
        (thread := threading.Thread(target=outlast)).start()
        entered.wait()
    left.set()
    thread.join()
    assert events == ["made", "used", "undone"]


def test_trimming_keeps_what_was_read_or_written_last(tmp_path):
    for name, times in {"old": (1, 1), "read": (9, 0), "written": (0, 8), "older": (0, 0)}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, times)
    trim(tmp_path, 40)
    assert len(list(tmp_path.iterdir())) == 4
    trim(tmp_path, 29)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["read", "written"]


def test_importing_the_libraries_behind_a_call_leaves_logging_and_the_environment_alone():
    program = """
import logging, os, jax, tx
before = dict(os.environ)
tx.train, tx.sweep
assert not logging.root.handlers and dict(os.environ) == before, os.environ.keys() - before
"""
    run("-c", program)

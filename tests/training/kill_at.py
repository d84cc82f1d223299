"""`python kill_at.py CALLS WRITES LOG ARGUMENTS…` runs tx, and kills it with SIGKILL.

The events are the calls below, and every change to a file. LOG gets the phase of each. The kill
comes so many writes after so many other events, or at the next of those: checkpoints are saved by
threads, so the number of writes varies from run to run.
"""

import os
import signal
import sys
import threading

from jax._src import compiler

from tx.cli.main import run
from tx.data import tokenised
from tx.storage import checkpoints
from tx.training import loop
from tx.translation.inference import Inference

calls, writes, log, *arguments = sys.argv[1:]
descriptor, lock = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), threading.Lock()
seen, moment = (0, 0), (int(calls), int(writes))


def event(phase):
    global seen
    with lock:
        seen = (seen[0], seen[1] + 1) if phase == "saving" else (seen[0] + 1, 0)
        os.write(descriptor, f"{phase}\n".encode())
        if seen >= moment:
            os.kill(os.getpid(), signal.SIGKILL)


def watch(owner, name, phase):
    function = getattr(owner, name)

    def watched(*args, **keywords):
        result = function(*args, **keywords)
        event(phase)
        return result

    setattr(owner, name, watched)


def audit(name, details):
    is_written = name == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if is_written or name in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
        path = str(details[0])
        if "corpora" in path or "vocabularies" in path:
            event("preparing")
        elif "run" in path or not os.path.isabs(path):  # noqa: PTH117
            event("saving")


watch(tokenised, "_as_int32", "preparing")
watch(compiler, "compile_or_get_cached", "compiling")
watch(loop.Loop, "_account", "stepping")
watch(Inference, "_run", "validating")
watch(checkpoints, "load", "averaging")
sys.addaudithook(audit)
sys.exit(run(arguments))

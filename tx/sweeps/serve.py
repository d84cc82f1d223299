"""The program of a worker process: it runs the trials that `Worker` sends, until that is gone."""

import contextlib
import os
import sys
import threading
from multiprocessing.connection import Connection

from tx.config.registry import load_plugin
from tx.errors import UserError
from tx.runtime import messages
from tx.storage.progress import Validation


def serve(connection: Connection) -> None:
    cores, is_quiet, plugins = connection.recv()
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=_die_with_the_sweep, daemon=True).start()
    from tx.sweeps.trial import run_trial  # JAX must find the cores already chosen.

    for file in plugins:
        load_plugin(file)

    def should_prune(validation: Validation) -> bool:
        connection.send(validation)
        return connection.recv()

    with messages.silenced(warnings=False) if is_quiet else contextlib.nullcontext():
        while True:
            config, path, devices, corpus_format = connection.recv()
            try:
                connection.send(run_trial(config, path, devices, corpus_format, should_prune))
            except (UserError, OSError) as error:
                connection.send(error)


def _die_with_the_sweep() -> None:
    """At once: a killed sweep has lost its locks, so another may be taking up this trial."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))

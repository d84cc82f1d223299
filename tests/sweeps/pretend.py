"""Trials that end at once, for tests of the bookkeeping around them."""

import contextlib
from unittest import mock

from tx.sweeps import trial


@contextlib.contextmanager
def pretended(stop_after=None):
    """Gives the names of the trials that were run. A trial's BLEU is its dropout."""
    taken = []

    def run(request, folder, _):
        yield from ()
        if len(taken) == stop_after:
            raise KeyboardInterrupt
        taken.append(folder.path.name)
        dropout = request.config.model.dropout
        return {"state": "complete", "bleu": dropout, "chrf": 0.0, "loss": 1.0, "metric": 0.0}

    with mock.patch.object(trial, "run_trial", run):
        yield taken

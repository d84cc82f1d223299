"""Gives a trial the model of a twin, which differs from it only in how it decodes."""

import dataclasses
import shutil

from tx.config import Config, Request
from tx.runtime.messages import silenced
from tx.storage import checkpoints
from tx.storage.outputs import scratch_folder
from tx.storage.workdir import Workdir
from tx.training.launch import write_run
from tx.training.preparation import new_run

_LOCKS = shutil.ignore_patterns("*.lock")


def copy_model(
    source: Workdir, request: Request, folder: Workdir, corpus_format: int
) -> Config | None:
    """Makes a workdir of its own, whole or not at all, and gives its settings.

    It gives None unless `source` holds the finished run that `request` would train.
    """
    if not source.holds_run():  # It may lie on another machine.
        return None
    with silenced():  # The twin has told all this.
        run = new_run(request, corpus_format)
    with source.locked():
        ended = (newest := checkpoints.newest(source)) and newest.choice
        trained = dataclasses.replace(source.read_config(), decode=run.config.decode)
        vocabulary = source.read_vocabulary().checksum
        if not ended or trained != run.config or vocabulary != run.vocabulary.checksum:
            return None
        with scratch_folder(folder.path.parent, folder.path.name) as scratch:
            copy = Workdir(shutil.copytree(source.path, scratch / "run", ignore=_LOCKS))
            write_run(run, copy, source.read_origin()["launches"])
            shutil.rmtree(folder.path, ignore_errors=True)  # At most the start of a run is there.
            copy.path.rename(folder.path)
    return run.config

"""Which sources a run has been trained on, and which pairs have chosen its checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from tx.data import fingerprints
from tx.data.fingerprints import Fingerprints, Sources
from tx.data.identification import in_script_of
from tx.data.prepared import read_corpus
from tx.errors import UserError
from tx.runtime.cache import cached
from tx.runtime.messages import say, silenced, warn
from tx.storage.workdir import Origin, Workdir


def training_sources(run: Workdir) -> Fingerprints | None:
    """None where that is not known: of an imported model, or of format 1 without its corpus."""
    origin = run.read_origin()
    if "pretrained" in origin:
        return None
    if stored := run.read_fingerprints():
        return fingerprints.from_bytes(stored)
    data = run.read_config().data

    def build(folder: Path) -> None:
        if any(spec.startswith("tfds:") for spec in data.train):
            raise UserError("Reading it again could start a long download.")
        say(f"Reading the corpus of {run.name}, once, to know what it was trained on.")
        with silenced():
            corpus = read_corpus(data, origin["corpus_format"])
        if corpus.contents != origin["corpus"]:
            raise UserError(f"{' '.join(data.train)} has changed.")
        (folder / "sources").write_bytes(fingerprints.to_bytes(corpus.fingerprints))

    try:
        folder = cached("fingerprints", (origin["corpus"], data.seed, data.max_pairs), build)
    except UserError as error:
        warn(f"Without its corpus, tx cannot tell what {run.name} was trained on. {error}")
        return None
    return fingerprints.from_bytes((folder / "sources").read_bytes())


def warn_if_backwards(run: Workdir) -> None:
    """Format 1 took a table's first column for the source, whatever the languages."""
    source, origin = run.read_config().data.source, run.read_origin()
    if source and origin["corpus_format"] == 1 and (pairs := run.read_pairs("valid")):
        sources, targets = zip(*pairs, strict=True)
        if in_script_of(source, sources) is False and in_script_of(source, targets):
            warn(
                f"{run.name} has `data.source`={source}, but was trained into that language, and "
                "not from it. For the direction that was asked for, train in a new `workdir`."
            )


def seen_in_training(
    runs: Sequence[Workdir], sources: Sources
) -> Bool[np.ndarray, " pairs"] | None:
    """Which sources any of these runs has been trained on. None if none of them can tell."""
    known = [each for each in map(training_sources, runs) if each is not None]
    return np.any([sources.among(each) for each in known], axis=0) if known else None


def was_chosen_on_validation(origin: Origin, checkpoint: str | int | None) -> bool:
    """Whether tx picked these weights of a run for their score on its validation pairs."""
    if "saved" in origin:  # It has one checkpoint, by whatever name.
        return origin["saved"]["chosen_on_validation"]
    return "pretrained" not in origin and (checkpoint is None or str(checkpoint).lower() == "best")


def chose_checkpoint(
    runs: Sequence[Workdir], sources: Sources, checkpoint: str | int | None = None
) -> bool:
    """Whether most of the sources are those by which one of these runs' weights were chosen."""
    chosen = (run for run in runs if was_chosen_on_validation(run.read_origin(), checkpoint))
    validated = (Sources(source for source, _ in run.read_pairs("valid")) for run in chosen)
    return any(sources.among(valid.fingerprints).mean() > 0.5 for valid in validated)

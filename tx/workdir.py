"""What lies where in a run's folder. Nothing in it is a pickle or a link."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from filelock import FileLock, Timeout

from tx.config import IMPORT_SETTINGS, Config, flatten
from tx.data import imported_vocabulary, joint_vocabulary
from tx.data.text import Pair
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError, WorkdirError, needing_plugins
from tx.files import read_json, reading, write_json, write_whole

FORMAT = 1
SWEEP_FILE = "sweep.json"  # It marks the folder of a sweep.


class Origin(TypedDict):
    """What `config.json` does not tell about how a run came to be."""

    preset: str | None
    asked: dict[str, Any]  # The settings as first asked for, where the run resolved them otherwise.
    corpus: dict[str, str]  # The size and checksum of each split.
    bleu_tokenizers: dict[str, str]  # For the validation pairs, and for the test pairs.
    launches: list[dict[str, Any]]  # The command, versions and devices of each start.
    pretrained: NotRequired[str]  # The name or folder of a model that was imported, not trained.
    corpus_format: NotRequired[int]  # Whose rules read and split its corpus. Unset: format 1's.
    training_text: NotRequired[dict[str, Any]]  # What the training pairs are like.


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        if not self.name:
            raise UserError("--workdir is empty. Give a folder for the run.")
        self.path = Path(path).expanduser().absolute()
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self._config = self.path / "config.json"
        self._origin = self.path / "tx-run.json"
        self._fingerprints = self.path / "training_sources.bin"
        self._lock = FileLock(self.path / "tx-run.lock")  # Re-entrant.
        self._checkpoints = self.path / "checkpoints"

    def holds_run(self) -> bool:
        """Whether a run is here. Its `config.json` is the last file that a new run writes."""
        return self._origin.exists() and self._config.exists()

    def check_free_or_ours(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise UserError(f"--workdir={self.name} cannot be a folder: {nearest} is a file.")
        if self._origin.exists() and not self._config.exists() and self.checkpoint_steps():
            raise UserError(
                f"--workdir={self.name} has checkpoints, but its config.json is gone. "
                "Restore that file, or give a new folder."
            )
        if self.path.exists() and not self._origin.exists():
            names = sorted(path.name for path in self.path.iterdir())
            if others := [name for name in names if not name.startswith(self._origin.stem)]:
                raise UserError(
                    f"--workdir={self.name} holds files that tx did not write, such as "
                    f"{others[0]}. Give a new or empty folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and keeps other trainers out. The system frees a dead process's lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = self._lock.acquire(blocking=False)
        except Timeout:
            raise WorkdirError(
                f"Another process is training in --workdir={self.name}. "
                "Wait for it, stop it, or give another folder."
            ) from None
        with lock:
            yield

    def write_run(
        self,
        config: Config,
        origin: Origin,
        vocabulary: Vocabulary,
        valid: Sequence[Pair],
        test: Sequence[Pair],
        fingerprints: bytes = b"",
    ) -> None:
        write_json(self._origin, origin)
        write_whole(self._fingerprints, fingerprints)
        for name, content in vocabulary.files.items():
            write_whole(self.path / name, content)
        for split, pairs in ("valid", valid), ("test", test):
            lines = (json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs)
            write_whole(self.path / f"{split}.jsonl", "".join(lines).encode())
        write_json(self._config, {"format": FORMAT, **config.to_dict()})

    def read_config(self) -> Config:
        if (self.path / SWEEP_FILE).exists():
            raise UserError(f"{self.name} holds a sweep. Its runs are in {self.name}/trials/.")
        if not self._config.exists():
            raise UserError(
                f"--workdir={self.name} holds no run. "
                "Give a folder that has a config.json, or make one with tx train."
            )
        stored = read_json(self._config)
        if not isinstance(stored, dict) or "format" not in stored:
            raise UserError(
                f"--workdir={self.name} has a config.json that tx did not write. "
                "If it is a Hugging Face model, give it to tx import."
            )
        with needing_plugins(self.name):
            return Config().override(stored_settings(stored, self._config))

    def read_settings(self) -> dict[str, Any]:
        """Under their dotted names. An imported model has none for training."""
        values = flatten(self.read_config())
        if "pretrained" not in self.read_origin():
            return values
        kept = "model.", "data.vocab_size"
        return {n: x for n, x in values.items() if n.startswith(kept) or n in IMPORT_SETTINGS}

    def read_origin(self) -> Origin:
        return read_json(self._origin)

    def read_vocabulary(self) -> Vocabulary:
        if (path := self.path / imported_vocabulary.FILES[0]).exists():
            with reading(path):
                return imported_vocabulary.ImportedVocabulary.read(self._read_file)
        with reading(path := self.path / joint_vocabulary.FILE):
            return joint_vocabulary.JointVocabulary(path.read_bytes())

    def _read_file(self, name: str) -> bytes:
        with reading(self.path / name):
            return (self.path / name).read_bytes()

    def read_fingerprints(self) -> bytes | None:
        """Those of the training sources. A run of format 1 has none until it is resumed."""
        return self._read_file(self._fingerprints.name) if self._fingerprints.exists() else None

    def read_pairs(self, split: str) -> list[Pair]:
        path = self.path / f"{split}.jsonl"
        with reading(path):
            return [tuple(json.loads(line)) for line in path.read_bytes().splitlines()]

    def read_metrics(self) -> list[dict[str, float]]:
        """The log so far. What follows its last line end is still being written."""
        with reading(self.metrics):
            text = self.metrics.read_bytes() if self.metrics.exists() else b""
            return [json.loads(line) for line in text.split(b"\n")[:-1]]

    def read_seconds(self) -> float:
        """The run's time so far, validation included."""
        return max((line.get("seconds", 0.0) for line in self.read_metrics()), default=0.0)

    def checkpoint(self, step: int) -> Path:
        return self._checkpoints / str(step)

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a folder, whole or not, newest first."""
        names = (path.name for path in self._checkpoints.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def stored_settings(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings in a file, without the format's number, which must be one that we know."""
    version = stored.get("format", FORMAT)
    if version != FORMAT:
        raise UserError(
            f"{path} has format {version}, and this tx reads only format {FORMAT}. "
            "Upgrade tx to open it."
        )
    return {name: value for name, value in stored.items() if name != "format"}

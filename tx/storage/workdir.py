"""What lies where in a run's folder. Nothing in it is a pickle or a link.

`tx-run.json` holds the checksums of the files beside it, and its own. `config.json` holds the
format, and so says whether there are any: format 1 has none.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from filelock import FileLock, Timeout

from tx.config import Config, flatten, from_stored, known_settings
from tx.config.directions import Direction
from tx.config.sections import DataConfig
from tx.data import imported_vocabulary, joint_vocabulary
from tx.data.text import Pair
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError, WorkdirError, needing_plugins
from tx.runtime.messages import warn
from tx.storage.checksums import (
    checksum,
    file_checksum,
    json_checksum,
    sealed,
    unsealed,
    without_seal,
)
from tx.storage.files import (
    local_path,
    partial_path,
    read_json,
    reading,
    set_aside,
    write_json,
    write_whole,
)
from tx.storage.metrics_log import read_log
from tx.storage.outputs import entry_names, output_path

FORMAT = 2
SWEEP_FILE = "sweep.json"  # It marks the folder of a sweep.

# For each file's name. It has two while it is being replaced: the new content's and the old.
_Checksums = dict[str, list[str]]


class Saved(TypedDict):
    """How the weights came to be that `Translator.save` has written."""

    run: str | None  # The workdir that they were loaded from. None for the user's own weights.
    chosen_on_validation: bool


class StoredSet(TypedDict):
    """One of the sets whose pairs follow each other in `valid.jsonl` or `test.jsonl`."""

    name: str
    size: int
    direction: list[str | None]
    tokenizer: str


class Origin(TypedDict):
    """What `config.json` does not tell about how a run came to be."""

    preset: str | None
    given: NotRequired[list[str]]  # The settings that were given at first, and not the preset's.
    asked: dict[str, Any]  # The settings as first asked for, where the run resolved them otherwise.
    corpus: dict[str, str]  # The size and checksum of each split.
    bleu_tokenizers: dict[str, str]  # For the validation pairs, and for the test pairs.
    launches: list[dict[str, Any]]  # The command, versions and devices of each start.
    pretrained: NotRequired[str]  # The name or folder of a model that was imported, not trained.
    saved: NotRequired[Saved]  # Only in a folder that `Translator.save` has written.
    corpus_format: NotRequired[int]  # Whose rules read and split its corpus. Format 1 names none.
    training_text: NotRequired[dict[str, Any]]  # What the training pairs are like.
    directions: NotRequired[list[list[str | None]]]  # Unless it has only that of its settings.
    sets: NotRequired[dict[str, list[StoredSet]]]  # Unless a split is one set in that direction.


def directions_in(origin: Origin, data: DataConfig) -> list[Direction]:
    return [Direction(*each) for each in origin.get("directions", [[data.source, data.target]])]


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        if not self.name:
            raise UserError("`workdir` is empty. Give a folder for the run.")
        self.path = local_path(path).absolute()
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self._frozen = self.path / "frozen.npz"
        self._config = self.path / "config.json"
        self._origin = self.path / "tx-run.json"
        self._fingerprints = self.path / "training_sources.bin"
        self._lock = FileLock(self.path / "tx-run.lock")  # Re-entrant.
        self._checkpoints = self.path / "checkpoints"

    def holds_run(self) -> bool:
        """Whether a run is here. Its `config.json` is the last file that a new run writes."""
        return self._origin.exists() and self._config.exists()

    def check_free_or_ours(self) -> None:
        output_path("workdir", self.name)
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise UserError(f"`workdir`={self.name} cannot be a folder: {nearest} is a file.")
        if self._origin.exists() and not self._config.exists() and self.checkpoint_steps():
            raise UserError(
                f"`workdir`={self.name} has checkpoints, but its config.json is gone. "
                "Restore that file, or give a new folder."
            )
        if self.path.exists() and not self._origin.exists():
            names = entry_names(self.path)
            if others := [name for name in names if not name.startswith(self._origin.stem)]:
                raise UserError(
                    f"`workdir`={self.name} holds files that tx did not write, such as "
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
                f"Another process is training in `workdir`={self.name}. "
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
        """Writes a new run, or an old one anew. A kill at any moment leaves one that opens."""
        contents = {self._fingerprints.name: fingerprints, **vocabulary.files}
        for split, pairs in ("valid", valid), ("test", test):
            lines = (json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs)
            contents[f"{split}.jsonl"] = "".join(lines).encode()
        settings = {"format": FORMAT, **config.to_dict()}
        new = {name: [checksum(content)] for name, content in contents.items()}
        new[self._config.name] = [json_checksum(settings)]
        old = (self._read_checksums() if self.holds_run() else None) or {}
        if self.holds_run() and self.has_frozen():
            name = self._frozen.name
            new[name] = old.get(name) or [file_checksum(self._frozen)]
        both = {name: list(dict.fromkeys(new[name] + old.get(name, []))) for name in new}
        for name in contents if self.holds_run() else ():
            with reading(path := self.path / name):
                is_damaged = path.exists() and checksum(path.read_bytes()) not in both[name]
            if is_damaged:
                warn(f"{path} is damaged or has changed, and is written anew.")
                set_aside(path, self.path)
        write_json(self._origin, sealed({**origin, "checksums": both}))
        for name, content in contents.items():
            write_whole(self.path / name, content)
        write_json(self._config, settings)
        write_json(self._origin, sealed({**origin, "checksums": new}))

    def write_frozen(self, write: Callable[[Path], None]) -> None:
        """Adds the file of the frozen weights to a run. It counts once its checksum is recorded."""
        partial = partial_path(self._frozen)
        try:
            write(partial)
            found = file_checksum(partial)
            if self._frozen.exists() and file_checksum(self._frozen) != found:
                set_aside(self._frozen, self.path)
            partial.replace(self._frozen)
        finally:
            partial.unlink(missing_ok=True)
        fields = unsealed(read_json(self._origin))
        fields["checksums"][self._frozen.name] = [found]
        write_json(self._origin, sealed(fields))

    def has_frozen(self) -> bool:
        """If not, each checkpoint has all of the weights."""
        return self._has_file(self._frozen.name)

    def intact_frozen(self) -> Path:
        """The file of the frozen weights, if it matches its checksum."""
        checksums = self._read_checksums()
        with reading(self._frozen):
            if not self._is_intact(self._frozen.name, file_checksum(self._frozen), checksums):
                raise ValueError("wrong checksum")
        return self._frozen

    def read_config(self) -> Config:
        if (self.path / SWEEP_FILE).exists():
            raise UserError(f"{self.name} holds a sweep. Its runs are in {self.name}/trials/.")
        if not self._config.exists():
            raise UserError(
                f"`workdir`={self.name} holds no run. "
                "Give a folder that has a config.json, or make one with `tx.train`."
            )
        stored = self.read_checked_config()
        given = self.read_origin().get("given", ()) if self._origin.exists() else ()
        with needing_plugins(self.name):
            return from_stored(_without_format(stored), given)

    def read_checked_config(self) -> dict[str, Any]:
        """`config.json` as it is stored, if it matches its checksum."""
        checksums = self._read_checksums()
        stored = self._read_stored_config()
        if not self._is_intact(self._config.name, json_checksum(stored), checksums):
            raise UserError(
                f"{self._config} is damaged, or has changed since tx wrote it. Undo the change or "
                "restore the file, and give other settings when you use the run."
            )
        return stored

    def _read_stored_config(self) -> dict[str, Any]:
        stored = read_json(self._config)
        if not isinstance(stored, dict) or "format" not in stored:
            if self._origin.exists():
                raise UserError(f"{self._config} is damaged. Restore it from a copy.")
            raise UserError(
                f"`workdir`={self.name} has a config.json that tx did not write. "
                "If it is a Hugging Face model, give it to `tx.import_model`."
            )
        check_format(stored, self._config)
        return stored

    def read_settings(self) -> dict[str, Any]:
        """Under their dotted names. Weights that tx did not train have none for training."""
        values, origin = flatten(self.read_config()), self.read_origin()
        if "pretrained" not in origin:
            if "saved" in origin and not origin["saved"]["run"]:
                return {n: x for n, x in values.items() if not n.startswith(("optimizer", "train"))}
            return values
        kept, declared = ("model.", "data.vocab_size"), known_settings()
        return {n: x for n, x in values.items() if n.startswith(kept) or declared[n].importable}

    def read_origin(self) -> Origin:
        stored = read_json(self._origin)
        with reading(self._origin):
            fields: Any = without_seal(stored) if self._is_format_1() else unsealed(stored)
        fields.pop("checksums", None)
        fields.setdefault("corpus_format", 1)
        return fields

    def read_directions(self) -> list[Direction]:
        data = self.read_config().data  # First, as it says best why a folder is no run.
        return directions_in(self.read_origin(), data)

    def _is_format_1(self) -> bool:
        return self._read_stored_config()["format"] == 1

    def _read_checksums(self) -> _Checksums | None:
        if self._is_format_1():
            return None
        with reading(self._origin):
            return unsealed(read_json(self._origin))["checksums"]

    def _is_intact(self, name: str, found: str, checksums: _Checksums | None) -> bool:
        """`checksums` were read before the file, which a resuming run may just have replaced."""
        if checksums is None or found in checksums.get(name, ()):
            return True
        return found in (self._read_checksums() or {}).get(name, ())

    def read_vocabulary(self) -> Vocabulary:
        if self._has_file(name := imported_vocabulary.FILES[0]):
            with reading(self.path / name):
                return imported_vocabulary.ImportedVocabulary.read(self._read_file)
        with reading(self.path / joint_vocabulary.FILE):
            return joint_vocabulary.JointVocabulary(self._read_file(joint_vocabulary.FILE))

    def _has_file(self, name: str) -> bool:
        checksums = self._read_checksums()
        return (self.path / name).exists() if checksums is None else name in checksums

    def _read_file(self, name: str) -> bytes:
        checksums = self._read_checksums()
        with reading(self.path / name):
            content = (self.path / name).read_bytes()
            if not self._is_intact(name, checksum(content), checksums):
                raise ValueError("wrong checksum")
        return content

    def read_fingerprints(self) -> bytes | None:
        """Those of the training sources. A run of format 1 has none until it is resumed."""
        name = self._fingerprints.name
        return self._read_file(name) if self._has_file(name) else None

    def read_pairs(self, split: str) -> list[Pair]:
        with reading(self.path / (name := f"{split}.jsonl")):
            return [tuple(json.loads(line)) for line in self._read_file(name).splitlines()]

    def read_metrics(self) -> list[dict[str, float]]:
        """The log so far, without any line that is damaged or still being written."""
        return read_log(self.metrics)

    def read_seconds(self) -> float:
        """The run's time so far, validation included."""
        return max((line.get("seconds", 0.0) for line in self.read_metrics()), default=0.0)

    def checkpoint(self, step: int) -> Path:
        return self._checkpoints / str(step)

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a folder, whole or not, newest first."""
        with reading(self._checkpoints):
            names = entry_names(self._checkpoints) if self._checkpoints.exists() else []
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def check_format(stored: dict[str, Any], path: Path) -> None:
    if (version := stored.get("format", FORMAT)) not in (1, FORMAT):
        raise UserError(
            f"{path} has format {version}, and this tx reads only formats 1 and {FORMAT}. "
            "Upgrade tx to open it. If no newer tx wrote it, it is damaged."
        )


def stored_settings(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings in a file that the user may have edited, without the format's number."""
    check_format(stored, path)
    run = Workdir(path.parent.absolute())
    if path.name == "config.json" and run.holds_run():
        try:
            run.read_checked_config()
        except UserError as error:
            warn(f"{error} Its settings are taken as they stand.")
    return _without_format(stored)


def _without_format(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name != "format"}

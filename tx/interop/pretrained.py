"""The files of a Hugging Face model, in a folder or on the Hub. None of them is ever run."""

import json
import shlex
from pathlib import Path
from typing import Any

from tx.errors import UserError
from tx.interop.hub import Snapshot, snapshot
from tx.interop.stored_tensors import StoredTensor, stored_tensors
from tx.runtime.messages import say

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def find(self, file: str) -> Path | None:
        return path if (path := self._path / file).is_file() else None


class Pretrained:
    """A file is fetched when it is first asked for, so that a mistake costs no long download.

    `provenance` is the folder, or the name with the commits that the files came from.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = self.provenance = name
        self._files: _Folder | Snapshot
        if (folder := Path(name).expanduser()).is_dir():
            if revision:
                raise UserError(f"`revision` is for a model on the Hub, and {name} is a folder.")
            self._files = _Folder(folder)
        elif folder.exists():
            raise UserError(f"`pretrained`={name} is a file. Give the model's whole folder.")
        else:
            self._files = snapshot(name, revision or None)
            self.provenance = f"{name}@{self._files.commit}"

    def has(self, file: str) -> bool:
        return self._files.find(file) is not None

    def read(self, file: str) -> bytes:
        advice = "Save both the model and its tokeniser there, each with save_pretrained."
        return self._path(file, advice).read_bytes()

    def json(self, file: str, optional: bool = False) -> dict[str, Any]:
        if optional and not self.has(file):
            return {}
        content = self.read(file)
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            raise UserError(f"{file} of {self.name} is damaged. Fetch it again.") from None

    def tensors(self) -> dict[str, StoredTensor]:
        """All weights, of one file or of its shards. Their values are read when they are used."""
        if not self.has(_WEIGHTS) and not self.has(_INDEX):
            self._go_to_conversion()
        index = {} if self.has(_WEIGHTS) else self.json(_INDEX, optional=True)
        tensors: dict[str, StoredTensor] = {}
        for file in sorted(set(index.get("weight_map", {}).values())) or [_WEIGHTS]:
            advice = self._how_to_convert() if file == _WEIGHTS else "Fetch all of its shards."
            tensors |= stored_tensors(self.name, self._path(file, advice))
        return tensors

    def _how_to_convert(self) -> str:
        is_on_hub = isinstance(self._files, Snapshot)
        origin = json.dumps(self.name if is_on_hub else str(Path(self.name).expanduser()))
        if isinstance(self._files, Snapshot):
            origin += f', revision="{self._files.commit}"'
        output = f"{Path(self.name).resolve().name}-safetensors"
        program = "import transformers as t; " + "; ".join(
            f"t.{kind}.from_pretrained({origin}).save_pretrained({json.dumps(output)})"
            for kind in ("AutoModelForSeq2SeqLM", "AutoTokenizer")
        )
        return (
            "tx loads no pickled weights, which can run code. If you trust them, convert them, "
            f"and then give `pretrained`={output}:\n"
            f"pip install torch transformers\npython -c {shlex.quote(program)}"
        )

    def _go_to_conversion(self) -> None:
        if isinstance(self._files, Snapshot) and (conversion := self._files.conversion()):
            reference, self._files = conversion
            self.provenance += f" with the weights of {reference}@{self._files.commit}"
            say(f"{self.name} has no safetensors. Taking the conversion bot's, in {reference}.")

    def _path(self, file: str, advice: str) -> Path:
        if path := self._files.find(file):
            return path
        if isinstance(self._files, Snapshot) and not self._files.is_online:
            raise UserError(f"The cache has no {file} of {self.name}. Import it once online.")
        raise UserError(f"{self.name} has no {file}. {advice}")

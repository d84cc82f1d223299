"""The files of a Hugging Face model, in a folder or on the Hub. None of them is ever run."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  With it, NumPy knows bfloat16.
import numpy as np

from tx.errors import UserError
from tx.interop.hub import Snapshot, snapshot
from tx.runtime.messages import say

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_CONVERT = (
    "tx loads no pickled weights, which can run code. If you trust them, convert them with "
    "transformers and import that folder:\n"
    "AutoModelForSeq2SeqLM.from_pretrained(NAME).save_pretrained(DIR); "
    "AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR)"
)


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

    def tensors(self) -> dict[str, np.ndarray]:
        """All weights, in float32."""
        import safetensors

        if not self.has(_WEIGHTS) and not self.has(_INDEX):
            self._go_to_conversion()
        index = {} if self.has(_WEIGHTS) else self.json(_INDEX, optional=True)
        tensors: dict[str, np.ndarray] = {}
        for file in sorted(set(index.get("weight_map", {}).values())) or [_WEIGHTS]:
            path = self._path(file, _CONVERT if file == _WEIGHTS else "Fetch all of its shards.")
            try:
                with safetensors.safe_open(path, "numpy") as stored:
                    names = stored.keys()
                    tensors |= {name: stored.get_tensor(name).astype(np.float32) for name in names}
            except (safetensors.SafetensorError, OSError, TypeError) as error:
                raise UserError(f"Cannot read {file} of {self.name}: {error}.") from None
        return tensors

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

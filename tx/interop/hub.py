"""The files of a Hugging Face model, in a folder or on the Hub. None of them is ever run."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  With it, NumPy knows bfloat16.
import numpy as np
import safetensors

from tx.errors import UserError

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = [
    *("config.json", "generation_config.json", "tokenizer_config.json", _INDEX),
    *("tokenizer.json", "added_tokens.json", "spiece.model"),
    *("vocab.json", "source.spm", "target.spm"),
]


class Pretrained:
    """The weights are fetched last, so that a mistake costs no long download."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = self._fetch(_SMALL_FILES)

    def has(self, file: str) -> bool:
        return (self._folder / file).is_file()

    def read(self, file: str) -> bytes:
        if not self.has(file):
            raise UserError(
                f"{self.name} has no {file}. Save both the model and its tokeniser there, each "
                "with save_pretrained."
            )
        return (self._folder / file).read_bytes()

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
        shards = sorted(set(self.json(_INDEX, optional=True).get("weight_map", {}).values()))
        folder = self._fetch(shards or [_WEIGHTS])
        if not shards and not (folder / _WEIGHTS).is_file():
            raise UserError(
                f"{self.name} has no {_WEIGHTS}, and tx loads no pickled weights, which can run "
                "code. If you trust them, convert them with transformers and import that folder:\n"
                "AutoModelForSeq2SeqLM.from_pretrained(NAME).save_pretrained(DIR); "
                "AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR)"
            )
        tensors: dict[str, np.ndarray] = {}
        for file in shards or [_WEIGHTS]:
            try:
                with safetensors.safe_open(folder / file, "numpy") as stored:
                    names = stored.keys()
                    tensors |= {name: stored.get_tensor(name).astype(np.float32) for name in names}
            except (safetensors.SafetensorError, OSError, TypeError) as error:
                raise UserError(f"Cannot read {file} of {self.name}: {error}.") from None
        return tensors

    def _fetch(self, files: list[str]) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        if folder.exists():
            raise UserError(f"--pretrained={self.name} is a file. Give the model's whole folder.")
        try:
            return Path(huggingface_hub.snapshot_download(self.name, allow_patterns=files))
        except Exception as error:  # Which kinds depends on the client's version.
            raise UserError(
                f"--pretrained={self.name} is no folder, and cannot be fetched from Hugging Face: "
                f"{str(error).strip().partition(chr(10))[0][:200]}\n"
                "Check the name and the connection, or give a folder with the model's files."
            ) from None

"""What the importer needs to know of a family of models."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from tx.config.languages import same_language
from tx.config.sections import DataConfig
from tx.data.imported_vocabulary import ImportedVocabulary
from tx.errors import UserError
from tx.interop.pretrained import Pretrained
from tx.interop.tensors import Tensors

Path = tuple[str, ...]  # Of one of our weights: ("encoder_0", "feed_forward", "inner", "kernel").
Direction = tuple[str | None, str | None]

EMBEDDING: Path = ("embedding",)
OUTPUT_MATRIX, OUTPUT_BIAS = ("embedding_output", "matrix"), ("embedding_output", "bias")
ACTIVATIONS = {  # Ours, by their names in transformers.
    "relu": "relu",
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "silu": "swish",
    "swish": "swish",
}


class Family(abc.ABC):
    def __init__(self, files: Pretrained, defaults: Mapping[str, Any]) -> None:
        """`defaults` are what transformers takes for the keys that `config.json` leaves out."""
        self.files = files
        stated = {key: x for key, x in files.json("config.json").items() if x is not None}
        self.stated = {**defaults, **stated}

    @abc.abstractmethod
    def shape(self) -> dict[str, Any]:
        """The values of `model.*`."""

    @abc.abstractmethod
    def vocabulary(
        self, data: DataConfig, task: str | None
    ) -> tuple[ImportedVocabulary, Direction]:
        """For the direction asked for, which is filled in as far as the model tells."""

    @abc.abstractmethod
    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        """The input's and the output's, such that only the first is multiplied by √d_model."""

    @abc.abstractmethod
    def weight(self, tensors: Tensors, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        """Any other of our weights."""

    def activation(self, name: str) -> str:
        if name not in ACTIVATIONS:
            raise self.unsupported(f"the activation {name}")
        return ACTIVATIONS[name]

    def unsupported(self, what: str) -> UserError:
        return UserError(f"{self.files.name} has {what}, which tx cannot hold. Take another model.")


def suits(asked: str | None, stated: str) -> bool:
    return asked is None or same_language(asked, stated)

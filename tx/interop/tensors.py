"""Hands out a published model's weights, and fails on any that is missing or left over."""

import numpy as np

from tx.errors import UserError
from tx.interop.stored_tensors import StoredTensor

_OUTPUT = "lm_head.weight"


class Tensors:
    """It holds no values itself, and needs little memory beside the arrays that it hands out."""

    def __init__(self, model: str, tensors: dict[str, StoredTensor]) -> None:
        self._model, self._left = model, dict(tensors)

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        stored, tensor = self._stored(name, shape), np.empty(shape, np.float32)
        for rows, block in stored.blocks():
            if not np.isfinite(block).all():
                raise self._mistake(f"has values in {name} that are not finite")
            tensor[rows] = block
        del self._left[name]
        return tensor

    def take_embeddings(
        self, names: list[str], shape: tuple[int, ...], is_tied: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The input's and the output's, which may be one array. `names` are the input's."""
        stored = [name for name in names if name in self._left]
        first, *others = stored or ([_OUTPUT] if is_tied and _OUTPUT in self._left else names[:1])
        shared = self.take(first, shape)
        for name in others:
            self.check(name, shared, f"differs from {first}")
        if is_tied and self._is_implied(_OUTPUT, shared):
            self.ignore(_OUTPUT)
            return shared, shared
        return shared, self.take(_OUTPUT, shape)

    def check(self, name: str, implied: np.ndarray, fault: str, tolerance: float = 0) -> None:
        """For a weight that is stored by some versions, and implied by others."""
        if not self._is_implied(name, implied, tolerance):
            raise UserError(f"In {self._model}, {name} {fault}. tx cannot hold that.")
        self.ignore(name)

    def _is_implied(self, name: str, implied: np.ndarray, tolerance: float = 0) -> bool:
        blocks = self._stored(name, implied.shape).blocks() if name in self._left else ()
        return all(np.abs(block - implied[rows]).max() <= tolerance for rows, block in blocks)

    def _stored(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        if name not in self._left:
            raise self._mistake(f"lacks the weight {name}")
        if (stored := self._left[name]).shape != shape:
            raise self._mistake(f"has {name} of shape {stored.shape}, where {shape} is due")
        return stored

    def ignore(self, name: str) -> None:
        self._left.pop(name, None)

    def check_none_left(self) -> None:
        if names := sorted(self._left):
            raise self._mistake(f"has weights that its model has no place for, such as {names[0]}")

    def _mistake(self, fault: str) -> UserError:
        return UserError(
            f"{self._model} {fault}. Check that its config.json and its weights belong together, "
            "and are of a whole encoder-decoder model."
        )

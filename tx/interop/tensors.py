"""Hands out a published model's weights, and fails on any that is missing or left over."""

import numpy as np

from tx.errors import UserError


class Tensors:
    def __init__(self, model: str, tensors: dict[str, np.ndarray]) -> None:
        self._model, self._left = model, dict(tensors)

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self._left:
            raise self._mistake(f"lacks the weight {name}")
        if (tensor := self._left.pop(name)).shape != shape:
            raise self._mistake(f"has {name} of shape {tensor.shape}, where {shape} is due")
        if not np.isfinite(tensor).all():
            raise self._mistake(f"has values in {name} that are not finite")
        return tensor

    def take_or(self, name: str, usual: np.ndarray) -> np.ndarray:
        """For a weight that is stored by some versions, and implied by others."""
        return self.take(name, usual.shape) if name in self._left else usual

    def take_tied(self, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
        """One weight that may be stored under any of these names, or under several."""
        first, *others = [name for name in names if name in self._left] or names[:1]
        tensor = self.take(first, shape)
        for name in others:
            self.check(name, tensor, f"differs from {first}")
        return tensor

    def check(self, name: str, implied: np.ndarray, fault: str, tolerance: float = 0) -> None:
        if not np.allclose(self.take_or(name, implied), implied, rtol=0, atol=tolerance):
            raise UserError(f"In {self._model}, {name} {fault}. tx cannot hold that.")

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

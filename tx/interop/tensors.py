"""Hands out a published model's weights, and fails on any that is missing or left over."""

import numpy as np

from tx.errors import UserError

_OUTPUT = "lm_head.weight"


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

    def _take_or(self, name: str, usual: np.ndarray) -> np.ndarray:
        """For a weight that is stored by some versions, and implied by others."""
        return self.take(name, usual.shape) if name in self._left else usual

    def take_embeddings(
        self, names: list[str], shape: tuple[int, ...], is_tied: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The input's and the output's. Tied weights are stored under any of their names."""
        stored = [name for name in names if name in self._left]
        first, *others = stored or ([_OUTPUT] if is_tied and _OUTPUT in self._left else names[:1])
        shared = self.take(first, shape)
        for name in others:
            self.check(name, shared, f"differs from {first}")
        return shared, self._take_or(_OUTPUT, shared) if is_tied else self.take(_OUTPUT, shape)

    def check(self, name: str, implied: np.ndarray, fault: str, tolerance: float = 0) -> None:
        if not np.allclose(self._take_or(name, implied), implied, rtol=0, atol=tolerance):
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

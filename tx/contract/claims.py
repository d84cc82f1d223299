"""How a check fails: with a sentence that tells a plug-in's author what is wrong."""

from typing import Any

import jax
import numpy as np


class Unmet(AssertionError):
    """A check's own verdict, as opposed to an exception in the code that it runs."""


def require(is_true: Any, otherwise: str) -> None:
    """Unlike `assert`, it also holds under `python -O`."""
    if not is_true:
        raise Unmet(otherwise)


def require_close(actual: Any, expected: Any, otherwise: str, tolerance: float = 1e-4) -> None:
    """For trees of arrays. The tolerance is both relative and absolute, and NaN is never close."""
    a, b = _flat(actual), _flat(expected)
    require(a.shape == b.shape, f"{otherwise} Even their shapes differ.")
    require(is_finite((a, b)), "The results hold NaN or infinity, and so cannot be compared.")
    require(
        np.allclose(a, b, rtol=tolerance, atol=tolerance),
        f"{otherwise} The largest difference is {np.abs(a - b).max(initial=0):.2g}.",
    )


def is_finite(tree: Any) -> bool:
    return bool(np.isfinite(_flat(tree)).all())


def is_same(first: Any, second: Any) -> bool:
    """Whether two trees hold the very same numbers. NaN is the same as NaN."""
    return np.array_equal(_flat(first), _flat(second), equal_nan=True)


def _flat(tree: Any) -> np.ndarray:
    leaves = (np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree))
    return np.concatenate([np.zeros(0), *leaves])

"""Makes `flax.linen.Dropout` in a plug-in behave as tx's own dropout does.

It is on in training and off elsewhere, with no flag to pass down. Its mask follows from each row's
seed, so that a run does not depend on the number of devices.
"""

import collections
import contextlib
import functools
import inspect
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as linen
import jax.numpy as jnp

from tx import nn
from tx.nn.types import Seeds

_SIGNATURE = inspect.signature(linen.Dropout.__call__)


@contextlib.contextmanager
def linen_dropout(seeds: Seeds | None) -> Iterator[None]:
    """For calls of a model. Without seeds, nothing is dropped."""
    with linen.intercept_methods(functools.partial(_intercept, seeds, collections.Counter())):
        yield


def _intercept(
    seeds: Seeds | None,
    calls: collections.Counter[tuple[str, ...]],
    method: Callable[..., Any],
    args: Any,
    kwargs: Any,
    call: Any,
) -> Any:
    layer = call.module
    if not isinstance(layer, linen.Dropout) or call.method_name != "__call__":
        return method(*args, **kwargs)
    given = _SIGNATURE.bind(layer, *args, **kwargs).arguments
    x = given["inputs"]
    if seeds is None or not layer.rate or layer.deterministic or given.get("deterministic"):
        return x
    shared = {axis % x.ndim for axis in layer.broadcast_dims}
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    if shape[0] % len(seeds) or layer.rate == 1 or given.get("rng") is not None:  # Not by rows.
        return method(x, False if layer.deterministic is None else None, given.get("rng"))
    calls[layer.path] += 1
    site = zlib.crc32("/".join((*layer.path, str(calls[layer.path]))).encode())
    ones = jnp.ones((len(seeds), 1, math.prod(shape) // len(seeds)), x.dtype)
    return x * nn.dropout(ones, layer.rate, seeds, site).reshape(shape)

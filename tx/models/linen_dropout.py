"""Makes dropout in a plug-in's ordinary Linen layers behave as tx's own does.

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
from jaxtyping import Array

from tx import nn
from tx.config.parts import TRAINING_FLAGS
from tx.models.module import is_switched_off
from tx.nn.types import Seeds

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


@contextlib.contextmanager
def linen_dropout(seeds: Seeds | None) -> Iterator[None]:
    """For calls of a model. Without seeds, nothing is dropped."""
    with linen.intercept_methods(_Interceptor(seeds)):
        yield


class _Interceptor:
    def __init__(self, seeds: Seeds | None) -> None:
        self._seeds = seeds
        self._calls: collections.Counter[tuple[str, ...]] = collections.Counter()

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
        module, kind = call.module, type(call.module)
        if call.method_name != "__call__" or kind.__module__.startswith("tx."):
            return method(*args, **kwargs)
        signature = _signature(kind.__call__)
        given = signature.bind_partial(module, *args, **kwargs).arguments
        if isinstance(module, linen.Dropout):
            return self._dropout(module, method, given)
        flags = {
            name: (self._seeds is not None) == means_training
            for name, means_training in TRAINING_FLAGS.items()
            if name in signature.parameters.keys() - given and getattr(module, name, None) is None
        }
        return method(*args, **kwargs, **flags)

    def _dropout(self, layer: linen.Dropout, method: Callable[..., Array], given: Any) -> Array:
        x, seeds = given["inputs"], self._seeds
        is_off = layer.deterministic or given.get("deterministic") or is_switched_off(layer.rate)
        if seeds is None or is_off:
            return x
        shared = {axis % x.ndim for axis in layer.broadcast_dims}
        shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
        # Only Linen's keys tell the repeats of one traced call apart.
        within = layer.scope.debug_path if layer.scope else ()
        is_repeated = any(name.startswith(("vmap(", "scan(")) for name in within)
        needs_key = is_repeated and layer.has_rng(layer.rng_collection)
        has_own_key = needs_key or given.get("rng") is not None
        if has_own_key or shape[0] % len(seeds):
            return method(x, False if layer.deterministic is None else None, given.get("rng"))
        self._calls[layer.path] += 1
        site = zlib.crc32("/".join((*layer.path, str(self._calls[layer.path]))).encode())
        ones = jnp.ones((len(seeds), 1, math.prod(shape) // len(seeds)), x.dtype)
        return x * nn.dropout(ones, layer.rate, seeds, site).reshape(shape)

"""Writes each hypothesis's newest keys or values into its sentence's cache."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def written(
    cache: Float[Array, "batch ..."],
    new: Float[Array, "batch beam heads d_k"],
    is_place: Bool[Array, "batch beam length"],
    axis: int,
) -> Float[Array, "batch ..."]:
    """The cache, whose length is along `axis`, with `new` in the places that are marked.

    Each hypothesis marks one place or none. A CPU and a GPU scatter in place. A TPU gets a product
    with the marks instead, as in other decoders for it, since it is slow at many small writes.
    """
    new = new.astype(cache.dtype)
    return jax.lax.platform_dependent(
        tpu=lambda: _blended(cache, new, is_place, axis),
        default=lambda: _scattered(cache, new, is_place, axis),
    )


def _scattered(cache: Array, new: Array, is_place: Array, axis: int) -> Array:
    length, beam = cache.shape[axis], new.shape[1]
    places = jnp.where(is_place.any(-1), is_place.argmax(-1), length + jnp.arange(beam))
    index = jnp.arange(len(cache))[:, None], *[slice(None)] * (axis - 1), places
    return cache.at[index].set(new, mode="drop", unique_indices=True)


def _blended(cache: Array, new: Array, is_place: Array, axis: int) -> Array:
    spread = jnp.einsum("bnl,bnhd->blhd", is_place.astype(new.dtype), new, precision="highest")
    is_new = is_place.any(axis=1)[..., None, None]
    return jnp.where(jnp.moveaxis(is_new, 1, axis), jnp.moveaxis(spread, 1, axis), cache)

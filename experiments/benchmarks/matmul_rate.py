"""Prints the FLOP/s of all devices together on large matrices: the limit of training.py."""

import os
import sys
import timeit

import jax
import jax.numpy as jnp


def main(precision: str) -> None:
    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    size = 1024 if jax.default_backend() == "cpu" else 8192
    product = jax.pmap(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    x = jax.pmap(lambda _: jnp.ones((size, size), precision))(jnp.arange(jax.local_device_count()))
    times = timeit.repeat(lambda: product(x).block_until_ready(), number=5, repeat=8)
    print(5 * len(x) * 2 * size**3 / min(times))


if __name__ == "__main__":
    main(sys.argv[1])

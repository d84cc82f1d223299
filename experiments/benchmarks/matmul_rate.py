"""Prints the FLOP/s of some devices together on large matrices: the limit of training.py."""

import sys
import timeit

import jax
import jax.numpy as jnp


def main(precision: str, devices: int) -> None:
    jax.config.update("jax_num_cpu_devices", devices)
    size = 1024 if jax.default_backend() == "cpu" else 8192
    product = jax.pmap(lambda x: jnp.matmul(x, x, preferred_element_type=jnp.float32))
    # Random, because a GPU draws less power on equal numbers, and then runs at a higher clock.
    draw = jax.pmap(lambda seed: jax.random.uniform(jax.random.key(seed), (size, size), precision))
    x = draw(jnp.arange(devices))
    times = timeit.repeat(lambda: jax.block_until_ready([product(x) for _ in range(5)]), number=1)
    print(5 * devices * 2 * size**3 / min(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

"""Fused against plain attention: values, gradients and speed, around the length that chooses."""

import functools
import sys
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tx
from tx.runtime.fused_attention import fused_attention, suits_kernel
from tx.runtime.precision import has_fused_attention
from tx.runtime.repeatability import compiler_options

HEADS, D_K = 8, 64  # As in `base`.
SENTENCE = 27  # Tokens.
TOLERANCE = 0.03  # bfloat16 rounds each number by up to 0.004.


def inputs(tokens: int, length: int) -> list[jax.Array]:
    """Q, K, V, the gradient of the output, and a decoder's mask for rows of several sentences."""
    random, rows = np.random.default_rng(0), tokens // length
    values = random.standard_normal((4, rows, length, HEADS, D_K), np.float32).astype(jnp.bfloat16)
    segments = (np.arange(length) + random.integers(SENTENCE, size=(rows, 1))) // SENTENCE
    mask = (segments[:, None, :, None] == segments[:, None, None, :]) & np.tri(length, dtype=bool)
    return jax.device_put([*values, mask])


def both_passes(attention: Callable[..., jax.Array], arguments: list[jax.Array]) -> Any:
    """A program for the output and the gradients of Q, K and V."""

    def run(q: Any, k: Any, v: Any, gradient: Any, mask: Any) -> tuple[jax.Array, ...]:
        def forward(*qkv: jax.Array) -> jax.Array:
            return attention(*qkv, mask=mask, scale=D_K**-0.5).astype(jnp.bfloat16)

        output, backward = jax.vjp(forward, q, k, v)
        return output, *backward(gradient)

    return jax.jit(run).lower(*arguments)


def milliseconds(program: Any, arguments: list[jax.Array], calls: int) -> float:
    def run() -> None:
        jax.block_until_ready([program(*arguments) for _ in range(calls)])

    return 1000 * min(timeit.repeat(run, number=1, repeat=3)) / calls


def errors(found: tuple[jax.Array, ...], expected: tuple[jax.Array, ...]) -> np.ndarray:
    """For each array, the norm of the difference over its own."""
    found, expected = ([np.asarray(x, np.float32) for x in each] for each in (found, expected))
    norm = np.linalg.norm
    return np.array([norm(a - b) / norm(b) for a, b in zip(found, expected, strict=True)])


def repeats(program: Any, arguments: list[jax.Array]) -> bool:
    results = (b"".join(np.asarray(x).tobytes() for x in program(*arguments)) for _ in range(3))
    return len(set(results)) == 1


def compare(lengths: tuple[int, ...], tokens: int, calls: int) -> None:
    devices, faults = tx.devices(), []
    if has_kernel := has_fused_attention("bfloat16", devices):
        fused = fused_attention
    else:
        fused = functools.partial(jax.nn.dot_product_attention, implementation="xla")
        print("tx has no fused kernel for this device, so JAX's own attention stands in.\n")
    print(f"Forward and backward over {tokens:,} tokens, in {HEADS} heads of {D_K}.\n")
    columns = "tx takes | plain, ms | fused, ms | fused's speed | error of values | of gradients"
    print(f"| length | {columns} |\n{'| --- ' * 7}|")
    for length in lengths:
        arguments = inputs(tokens, length)
        programs = [both_passes(each, arguments).compile() for each in (tx.nn.attention, fused)]
        gaps = errors(programs[1](*arguments), programs[0](*arguments))
        plain_ms, fused_ms = (milliseconds(program, arguments, calls) for program in programs)
        taken = "fused" if has_kernel and suits_kernel(*arguments[:2]) else "plain"
        speeds = f"{plain_ms:.2f} | {fused_ms:.2f} | {plain_ms / fused_ms:.2f}"
        print(f"| {length} | {taken} | {speeds} | {gaps[0]:.4f} | {gaps[1:].max():.4f} |")
        if not gaps.max() < TOLERANCE:  # Also if it is not a number.
            faults.append(f"At length {length}, the two differ by {gaps.max():.3f}.")
    options = compiler_options(devices, repeatable=True)
    strict = both_passes(fused, arguments).compile(compiler_options=options)
    usual, promised = repeats(programs[1], arguments), repeats(strict, arguments)
    print(f"\nAt length {length}, three fused calls give the same bits: {usual}.")
    print(
        f"With `train.repeatable`: {promised}, in {milliseconds(strict, arguments, calls):.2f} ms."
    )
    if not promised:
        faults.append("Fused attention does not repeat under `train.repeatable`.")
    if faults:
        sys.exit("\n".join(faults))

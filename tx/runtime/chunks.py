"""How many tokens' logits each platform holds at a time."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax

Result = TypeVar("Result")

_TOKENS_ON_A_CPU = 1024
_LOGITS_ON_A_CPU = 2**26  # Of 256,000 pieces, those tokens' would take 1 GB, several times over.
# Each chunk reads and writes the embedding's whole gradient. Beside an accelerator's products,
# that is cheap only for thousands of tokens. These logits take 0.5 GB in bfloat16.
_LOGITS_ON_AN_ACCELERATOR = 2**28


def in_chunks(function: Callable[[int], Result], tokens: int, vocab_size: int) -> Result:
    """`function(chunks)`, with the number of chunks that suits the platform of the program."""
    on_cpu = math.ceil(max(tokens / _TOKENS_ON_A_CPU, tokens * vocab_size / _LOGITS_ON_A_CPU))
    elsewhere = min(math.ceil(tokens * vocab_size / _LOGITS_ON_AN_ACCELERATOR), on_cpu)
    if on_cpu == elsewhere:
        return function(on_cpu)
    return jax.lax.platform_dependent(
        cpu=functools.partial(function, on_cpu), default=functools.partial(function, elsewhere)
    )

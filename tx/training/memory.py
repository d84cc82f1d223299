"""Refuses a model that cannot be trained here, before anything is allocated.

It counts only what a run must hold whatever its batches, so it refuses none that would fit.
"""

import math

import jax

from tx import parallel
from tx.config import Config
from tx.errors import UserError
from tx.models import build_model, param_shapes

_STACKS = "encoder_layers", "decoder_layers"
_MOST_LAYERS = 1024  # In a stack. Each layer is traced and compiled by itself.
_MOST_TRACED_LAYERS = 32  # Deeper stacks are counted from shallow ones.
_SMALLEST_VOCABULARY = 260  # The special ids and the bytes.
_FLOAT_BYTES = 4
_ADVICE = "Lower --model.d_model, --model.d_ff or the layers, or use a larger machine."


def check_may_fit(config: Config, devices: parallel.Devices) -> None:
    """`check_fits`, while the corpus may still make the vocabulary smaller than was asked."""
    try:
        check_fits(config, devices)
    except UserError:
        size = min(config.data.vocab_size, _SMALLEST_VOCABULARY)
        check_fits(config, devices, size)


def check_fits(config: Config, devices: parallel.Devices, vocab_size: int | None = None) -> None:
    """`devices` are this host's. Each holds all of the weights and the optimizer's state."""
    total, trained = parameter_counts(config, vocab_size)
    moments = 1 if config.optimizer.name == "muon" else 2
    state = _FLOAT_BYTES * total * (1 + moments + bool(config.train.ema_decay))
    gradients = _FLOAT_BYTES * trained
    least = "at least " if vocab_size else ""
    task = f"Training a model of {least}{total:,} parameters"
    if devices[0].platform == "cpu":
        copies = len(devices)
        task += f" on {copies} CPU devices" if copies > 1 else ""
        # A checkpoint is written from one more copy of the state.
        parallel.check_host_holds(copies * state + max(copies * gradients, state), task, _ADVICE)
    else:
        parallel.check_devices_hold(state + gradients, devices, task, _ADVICE)
        parallel.check_host_holds(state, task, _ADVICE)
    for stack in _STACKS:
        if (layers := getattr(config.model, stack)) > _MOST_LAYERS:
            raise UserError(
                f"--model.{stack}={layers} is too deep to compile. Give at most {_MOST_LAYERS}."
            )


def parameter_counts(config: Config, vocab_size: int | None = None) -> tuple[int, int]:
    """How many parameters the model has, and how many of them are not frozen."""
    for stack in _STACKS:
        if (layers := getattr(config.model, stack)) > _MOST_TRACED_LAYERS:
            two, three = (parameter_counts(_with(config, stack, n), vocab_size) for n in (2, 3))
            total, trained = (a + (layers - 2) * (b - a) for a, b in zip(two, three, strict=True))
            return total, trained
    model = build_model(config)
    shapes = param_shapes(model.clone(vocab_size=vocab_size) if vocab_size else model)
    sizes = {
        name: sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(part))
        for name, part in shapes.items()
    }
    frozen = sum(size for name, size in sizes.items() if name.startswith(config.train.freeze))
    return sum(sizes.values()), sum(sizes.values()) - frozen


def _with(config: Config, stack: str, layers: int) -> Config:
    return config.override({f"model.{stack}": layers})

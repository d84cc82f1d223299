"""Refuses a model that cannot be trained here, before anything is allocated.

It counts only what a run must hold whatever its batches, so it refuses none that would fit.
"""

from tx.config import Config
from tx.errors import UserError
from tx.models import STACKS, frozen_count, parameter_counts
from tx.runtime.devices import Devices, on_this_host
from tx.runtime.memory import check_devices_hold, check_host_holds

_MOST_LAYERS = 1024  # In a stack. Each layer is compiled by itself.
_SMALLEST_VOCABULARY = 260  # The special ids and the bytes.
_FLOAT_BYTES = 4


def check_may_fit(config: Config, devices: Devices) -> None:
    """`check_fits`, while the corpus may still make the vocabulary smaller than was asked."""
    try:
        check_fits(config, devices)
    except UserError:
        size = min(config.data.vocab_size, _SMALLEST_VOCABULARY)
        check_fits(config, devices, size)


def check_fits(config: Config, devices: Devices, vocab_size: int | None = None) -> None:
    """`devices` are those of all hosts."""
    total, trained = parameter_counts(config, vocab_size)
    moments = {"adam": 2, "adamw": 2, "muon": 1}.get(config.optimizer.name, 0)  # At least.
    frozen = _FLOAT_BYTES * frozen_count(config, vocab_size)
    state = _FLOAT_BYTES * trained * (1 + moments + bool(config.train.ema_decay))
    least = "at least " if vocab_size else ""
    task = f"Training a model of {least}{total:,} parameters"
    share = state // (1 if config.train.shard == "nothing" else len(devices))
    gradients = _FLOAT_BYTES * trained
    if is_split := config.train.shard in ("auto", "weights"):
        gradients //= len(devices)
    frozen_share = frozen // len(devices) if is_split else frozen
    otherwise = "use larger or more devices" if is_split else "leave `train.shard` at auto"
    advice = f"Lower `model.d_model`, `model.d_ff` or the layers, or {otherwise}."
    if config.train.init_from:  # Its shape is not the user's to choose.
        lighter = "Start from a smaller model" if config.train.lora else "Give `train.lora`=16"
        advice = f"{lighter}, or {otherwise}."
    # A device validates with all of the weights, if need be in bfloat16.
    on_a_device, local = share + frozen_share + max(gradients, 2 * total), on_this_host(devices)
    if devices[0].platform == "cpu":
        # A checkpoint is written from one more copy of the state.
        held = frozen + len(local) * share
        check_host_holds(held + max(len(local) * gradients, state), task, advice)
    else:
        check_devices_hold(on_a_device, local, task, advice)
        check_host_holds(frozen + state, task, advice)
    for stack in STACKS:
        if (layers := getattr(config.model, stack)) > _MOST_LAYERS:
            raise UserError(
                f"`model.{stack}`={layers} is too deep to compile. Give at most {_MOST_LAYERS}."
            )

"""What each of eight devices must hold to train 3 billion parameters, by XLA's own count.

The step is compiled for eight CPU devices, as tx would split it for chips of 16 GB. It is not run,
and no weights are made. This reads tx's insides, so it imports them.
"""

from unittest import mock

import numpy as np
from absl import app, flags

import tx
from tx.data.batches import one_per_row, teacher_forcing
from tx.models import param_shapes
from tx.runtime.devices import local_devices
from tx.runtime.memory import bytes_needed, size_in_bytes
from tx.training import compiled_step, micro_batches
from tx.training.layout import Layout
from tx.training.step import StepSpec

LAYERS = flags.DEFINE_integer("layers", 25, "In each stack.")
WIDTH = flags.DEFINE_integer("d_model", 2048, "The feed-forward networks are four times as wide.")
GIGABYTES = flags.DEFINE_float("gigabytes", 16, "A device's memory.")

DEVICES = 8
ROWS, LENGTH = 384, 64  # The paper's 25,000 tokens.


def main(_: list[str]) -> None:
    depth = {"encoder_layers": LAYERS.value, "decoder_layers": LAYERS.value}
    width = {"d_model": WIDTH.value, "d_ff": 4 * WIDTH.value, "heads": WIDTH.value // 128}
    config = tx.preset("big").override({"model": depth | width})
    model = tx.build_model(config, dtype=np.dtype("float32"))
    layout = Layout(param_shapes(model), config, local_devices(DEVICES))
    tokens = one_per_row([[5] * LENGTH] * ROWS, (ROWS, LENGTH))
    with (
        mock.patch.object(compiled_step, "device_memory", lambda _: int(GIGABYTES.value * 1e9)),
        mock.patch.object(micro_batches, "cached_tokens", lambda *_: ROWS * LENGTH),
    ):
        step = compiled_step.CompiledStep(StepSpec.of(model, config), layout, config)
        chosen = step.ready_for(teacher_forcing(tokens, tokens, 2))
    sizes = {
        "the weights and Adam's state, whole": size_in_bytes(layout.whole_shapes),
        "a device's share of them": size_in_bytes(layout.share_shapes),
        "all that a device holds during a step": bytes_needed(chosen.program.result()),
    }
    print(f"{tx.count_parameters(config):,} parameters on {DEVICES} devices, with {chosen.split}\n")
    print("| | GB |\n| --- | --- |")
    for name, size in sizes.items():
        print(f"| {name} | {size / 1e9:.1f} |")


if __name__ == "__main__":
    app.run(main)

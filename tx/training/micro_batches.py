"""The ways to split a step so that it fits a device, from the fastest to the leanest."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from tx.config import Config
from tx.models import Model, param_shapes
from tx.models.trainable import split_shapes
from tx.nn.types import Batch
from tx.runtime.devices import Devices
from tx.runtime.memory import cached_tokens, size_in_bytes

# During a step a device has the gathered weights, their gradients, and the sum of those.
_WHOLE_COPIES = 3
_BYTES_A_LOGIT = 8  # With its gradient.
_FEWEST_TOKENS = 512  # With fewer in a micro-batch, it is better to give up the whole copies.
# Its gradients cost next to nothing to sum, and its activations are most of what a step holds.
_LORA_TOKENS_ON_A_CPU = 256


class Split(NamedTuple):
    micro_batches: int
    shards_weights: bool  # And computes each layer again in the backward pass.


def splits(
    batch: Batch, model: Model, config: Config, devices: Devices, room: int, is_sharded: bool
) -> Iterator[Split]:
    """Each needs less memory than the one before. The first is reckoned to fit.

    Args:
        batch: Only its shape counts.
        model: It tells what a token needs.
        config: The run's settings.
        devices: Those of all hosts.
        room: The bytes that a device has beside its share of the state and the frozen weights.
        is_sharded: Whether the optimizer's state is.
    """
    rows, length = math.ceil(len(batch.labels) / len(devices)), _row_length(batch, config)
    weights, shard = _trained_bytes(model, config), config.train.shard
    may_shard = is_sharded and shard == "auto" and len(devices) > 1

    def counts(free: float, rematerialises: bool) -> Iterator[int]:
        most = max(int(free / _bytes_a_row(batch, model, config, rematerialises)), 1)
        liked = _liked_rows(length, config, devices)
        count = config.train.accumulation or _even_count(rows, liked, most)
        while count < rows:
            yield count
            count = math.ceil(rows / (math.ceil(rows / count) // 2))
        yield rows

    free = room - _WHOLE_COPIES * weights
    if shard != "weights" and (free > 0 or not may_shard):
        for i, count in enumerate(counts(free, model.blueprint.rematerialises)):
            is_first_choice = i == 0 and (count == 1 or config.train.accumulation)
            is_small = rows * length / count < _FEWEST_TOKENS and devices[0].platform != "cpu"
            if may_shard and is_small and not is_first_choice:
                break
            yield Split(count, shards_weights=False)
    if shard == "weights" or may_shard:
        free = room - _WHOLE_COPIES * weights // len(devices)
        yield from (Split(count, shards_weights=True) for count in counts(free, True))


def bytes_a_step(batch: Batch, model: Model, config: Config, devices: Devices) -> int:
    """About what a device holds beside its state, with as few micro-batches as it likes."""
    rows, length = math.ceil(len(batch.labels) / len(devices)), _row_length(batch, config)
    liked = _liked_rows(length, config, devices)
    rows = math.ceil(rows / (config.train.accumulation or math.ceil(rows / liked)))
    logits = length * model.vocab_size * _BYTES_A_LOGIT
    a_row = _bytes_a_row(batch, model, config, model.blueprint.rematerialises) + logits
    return _WHOLE_COPIES * _trained_bytes(model, config) + rows * a_row


def _trained_bytes(model: Model, config: Config) -> int:
    return size_in_bytes(split_shapes(param_shapes(model), config.train).trained)


def _liked_rows(length: int, config: Config, devices: Devices) -> int:
    tokens = cached_tokens(config.model.d_model, devices)
    if config.train.lora and devices[0].platform == "cpu":
        tokens = min(tokens, _LORA_TOKENS_ON_A_CPU)
    return max(tokens // length, 1)


def _row_length(batch: Batch, config: Config) -> int:
    """In tokens of the longer side. R-Drop reads each twice."""
    length = max(batch.source.ids.shape[1], batch.target.ids.shape[1])
    return length * (2 if config.train.consistency else 1)


def _bytes_a_row(batch: Batch, model: Model, config: Config, rematerialises: bool) -> int:
    """About what the backward pass keeps of a row. The compiled step has the true figure."""
    shape, length = config.model, _row_length(batch, config)
    layers, scores = shape.encoder_layers + shape.decoder_layers, batch.labels.shape[1]
    a_layer = 14 * shape.d_model + 2 * shape.d_ff + 3 * shape.heads * scores
    values = layers * 2 * shape.d_model + 2 * a_layer if rematerialises else layers * a_layer
    return length * values * jnp.dtype(model.dtype).itemsize


def _even_count(rows: int, liked: int, most: int) -> int:
    """Micro-batches of about `liked` rows and at most `most`, with the fewest empty rows.

    A device that likes all the rows at once gets as few micro-batches as fit.
    """
    if liked >= rows:
        return math.ceil(rows / most)
    liked = min(liked, most)
    sizes = range(max(liked * 2 // 3, 1), min(liked * 3 // 2, most) + 1)
    counts = {math.ceil(rows / size) for size in sizes}
    if 1 in counts:
        return 1
    return min(counts, key=lambda count: (-rows % count, abs(rows / count - liked), count))

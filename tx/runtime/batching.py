"""The shapes in which a device decodes and scores, from its platform and its free memory.

A CPU's time is in proportion to its arithmetic, so it gets batches just large enough for fast
matmuls, and little padding. An accelerator takes longer to compile a shape than to translate a test
set, so it gets few shapes, and as many sentences as fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tx.config.sections import DecodeConfig, ModelConfig
from tx.runtime import hardware
from tx.runtime.devices import Devices

_FEW = 16  # Sentences for a device, up to which it gets a small batch.
_WIDE_BEAM = 8  # Wider beams come in smaller batches, as their memory grows with the square.
_UNKNOWN_MEMORY = 4 * 10**9  # Bytes, of an accelerator that does not tell.

_CPU_SLOTS = 48
_CPU_GROUP_TOKENS = 96  # The encoder is slow on fewer.
_WIDE_MODEL = 256  # From this d_model on, a CPU's steps cost more than compiling further shapes.
_CPU_ROWS = 192  # From this many rows on, a CPU's matmuls are near their full rate.
_CPU_LOGITS = 10**7  # Of the pairs that a CPU reads at once. More only take memory.

_MOST_HYPOTHESES = 4096  # On an accelerator. Its matmuls gain nothing from more rows.
_MOST_TOKENS = 16_384  # Of the pairs that an accelerator reads at once.
# A GPU's loop asks the host whether to go on, unless its number of turns is fixed.
_GPU_STRIDE = 4


class Size(NamedTuple):
    """One size of batch in a search."""

    slots: int  # Sentences in flight.
    cache_length: int
    rows: int | None = None  # If live hypotheses are packed: how many a step computes.


class Plan(NamedTuple):
    """How a device searches its queue. Each is compiled once."""

    queue: int  # The most sentences in one call. Slots stand idle only at its end.
    sizes: tuple[Size, ...]  # The first has the queue, and the others its last sentences.
    group: int  # The most sentences that the encoder reads at once.
    group_tokens: int | None = None  # If it reads them as one row: that row's length.
    stride: int = 1  # Steps between two looks at which sentences are done.


def free_memory(devices: Devices) -> int:
    """The bytes that each of the devices has left. A CPU's share half of the machine's."""
    if devices[0].platform == "cpu":
        return hardware.memory() // 2 // len(devices)
    stats = [device.memory_stats() or {} for device in devices]
    return min(x.get("bytes_limit", _UNKNOWN_MEMORY) - x.get("bytes_in_use", 0) for x in stats)


@dataclass(frozen=True)
class Batching:
    """The shapes for some models on some devices. Counts of sentences are for all the devices."""

    platform: str
    devices: int
    memory: int  # Free bytes on each device.
    models: tuple[ModelConfig, ...]
    vocab_size: int
    can_pack: bool  # Whether the models can leave out padding and ended hypotheses.
    length_ratio: float  # Of a translation to its source.
    decode: DecodeConfig
    halvings: int = 0  # How often a device has run out of memory.

    def pair_width(self, length: int) -> int:
        """To what a pair of this length is padded."""
        if self._is_cpu:
            return _doubled_to(32, length)
        return 64 if length <= 64 else _doubled_to(256, length)

    def source_width(self, length: int) -> int:
        """Where the encoder skips padding, one wider queue is better than two."""
        return _doubled_to(48, length) if self._packs else self.pair_width(length)

    def cache_length(self, lengths: Sequence[int], limit: int) -> int:
        """Enough for nearly all searches of these sources, which have one width."""
        beam, width = self.decode.beam, self.source_width(max(lengths))
        if self._packs and self._share(len(lengths)) > _FEW:
            # Each step reads the whole cache, and the few that need more get it in the last size.
            typical = sorted(lengths)[len(lengths) * 9 // 10] * self.length_ratio
            unit = width // 3
            usual = max(math.ceil(typical / unit), 2) * unit * (max(beam, 3) + 1) // 2
        else:
            usual = max(
                width * beam // (2 if self._is_cpu and not self._is_wide else 1), limit + beam
            )
        return min(usual, limit * beam)

    def search(self, sentences: int, width: int, cache_length: int, limit: int) -> Plan:
        """For sources of this width, whose translations have at most `limit` tokens."""
        beam, share = self.decode.beam, self._share(sentences)
        packs = self._packs and share > _FEW
        most = self._most_slots(width, packs)
        slots = self._batch(share, most, self._slot_bytes(width, cache_length))
        queue = max(min(48 * slots, 4096), 4 * slots)
        first = Size(slots, cache_length)
        if not self._is_cpu:
            stride = _GPU_STRIDE if self.platform == "gpu" else 1
            return Plan(queue, (first,), max(slots // 8, 1), stride=stride)
        if not packs or slots < 8:
            tail = [Size(slots // 4, cache_length)] if self._is_wide and slots >= 4 else []
            return Plan(
                queue, (first, *tail), max(min(math.ceil(_CPU_GROUP_TOKENS / width), slots // 4), 1)
            )
        # There are more slots than fit a step, so that its rows stay full while some are refilled.
        # The last sentences move to two smaller sizes, with longer caches.
        rows, group = slots * 3 // 4 * beam, slots // 4
        sizes = (
            first._replace(rows=rows),
            Size(slots * 5 // 8, min(cache_length * 8 // 5, limit * beam), rows // 2),
            Size(slots // 8, min(cache_length * 2, limit * beam)),
        )
        return Plan(queue, sizes, group, min(max(_CPU_ROWS, width), group * width))

    def pairs(self, sentences: int, width: int) -> int:
        """How many pairs of this width a device reads at once."""
        most = self._of_width(width)
        if not self.decode.batch_size:
            on_cpu = min(most, max(_CPU_LOGITS // self.vocab_size, _CPU_ROWS) // width)
            most = max(on_cpu if self._is_cpu else _MOST_TOKENS // width, 1)
        return self._batch(self._share(sentences), most, self._pair_bytes(width))

    def _most_slots(self, width: int, packs: bool) -> int:
        beam, parts = self.decode.beam, math.ceil(self.decode.beam / _WIDE_BEAM)
        if self.decode.batch_size:
            return math.ceil(self._of_width(width) / parts)
        if not self._is_cpu:
            return _power_of_two(_MOST_HYPOTHESES // beam)
        if packs:
            return max(_CPU_ROWS * 4 // 3 // max(beam, 2), 1)
        return math.ceil(max(self._of_width(width), _FEW) / parts)

    def _batch(self, share: int, most: int, bytes_each: int) -> int:
        """One of a few sizes, so that a short text is quick and a long one is not compiled anew."""
        if share == 1:
            return 1
        if self._is_cpu:
            wanted = _FEW // 2 if share <= _FEW else most
        else:
            wanted = _FEW * 4 ** math.ceil(math.log2(max(share / _FEW, 1)) / 2)
        fitting = _power_of_two(self.memory // 2 // bytes_each)  # The estimate is rough.
        return max(min(wanted, most, fitting) >> self.halvings, 1)

    def _of_width(self, width: int) -> int:
        """Wider rows are fewer, to keep memory level."""
        return math.ceil(
            (self.decode.batch_size or _CPU_SLOTS) * min(self.source_width(1) / width, 1)
        )

    def _slot_bytes(self, width: int, cache_length: int) -> int:
        """Keys and values, twice for a TPU's padding; logits and their copies; the encoder's."""
        size = 2 if self.decode.precision == "bfloat16" else 4
        total = 0
        for model in self.models:
            per_token = 2 * model.decoder_layers * model.key_heads * model.head_width * size
            per_hypothesis = 3 * self.vocab_size + 2 * model.heads * cache_length + model.d_ff
            total += 2 * per_token * (width + cache_length) + 4 * self.decode.beam * per_hypothesis
            total += _layer_bytes(model, width) // 8
        return total

    def _pair_bytes(self, width: int) -> int:
        return sum(_layer_bytes(each, width) + 12 * width * self.vocab_size for each in self.models)

    def _share(self, sentences: int) -> int:
        return math.ceil(sentences / self.devices)

    @property
    def _is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def _is_wide(self) -> bool:
        return any(model.d_model >= _WIDE_MODEL for model in self.models)

    @property
    def _packs(self) -> bool:
        """Not in bfloat16: there the order of a sum, and so a sentence's neighbours, would show."""
        is_exact = self.decode.precision == "float32"
        return self._is_cpu and self._is_wide and self.can_pack and is_exact


def _layer_bytes(model: ModelConfig, width: int) -> int:
    """What one layer holds at a time for a row."""
    return 4 * width * (2 * model.d_ff + 6 * model.d_model + 3 * model.heads * width)


def _doubled_to(width: int, length: int) -> int:
    """The first of width, 2 × width, 4 × width and so on that holds this length."""
    return width << ((length - 1) // width).bit_length()


def _power_of_two(most: int) -> int:
    """The largest that is at most this, and at least 1."""
    return 1 << (max(most, 1).bit_length() - 1)

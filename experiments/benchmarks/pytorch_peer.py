"""The peer of training.py: nn.Transformer on the same task. It prints its speed in each way.

It gets its best settings: batches of like lengths that are on the device beforehand, no step that
waits for the device, fused Adam, dropout only where the paper has it, logits only for real tokens,
each precision that is fast on the device, and on a GPU also torch.compile.
"""

import functools
import json
import math
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

PAD = 0
TUNED_BATCHES = 8

Pair = tuple[list[int], list[int]]  # A source, and a target behind the start token.


class Batch(NamedTuple):
    source: Tensor
    inputs: Tensor
    places: Tensor  # Of the real target tokens, among all of `inputs`.
    labels: Tensor  # For those places.


class Peer(nn.Module):
    def __init__(self, shape: dict[str, Any], vocab_size: int) -> None:
        super().__init__()
        width = shape["d_model"]
        self.embedding = nn.Embedding(vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = nn.Dropout(shape["dropout"])
        sizes = (shape[key] for key in ("heads", "encoder_layers", "decoder_layers", "d_ff"))
        self.body = nn.Transformer(width, *sizes, dropout=shape["dropout"], batch_first=True)
        self.body.encoder.norm = self.body.decoder.norm = None
        for layer in [*self.body.encoder.layers, *self.body.decoder.layers]:
            layer.dropout = nn.Identity()  # The one inside the feed-forward network.
        for module in self.body.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
        angles = torch.arange(1024)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))

    def embed(self, ids: Tensor) -> Tensor:
        scaled = self.embedding(ids) * self.embedding.embedding_dim**0.5
        return self.dropout(scaled + self.positions[: ids.shape[1]])

    def loss(self, hidden: Tensor, places: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(hidden.flatten(0, 1)[places], self.embedding.weight)
        return functional.cross_entropy(logits, labels, label_smoothing=0.1)

    def forward(self, batch: Batch) -> Tensor:
        padding, length = batch.source == PAD, batch.inputs.shape[1]
        hidden = self.body(
            self.embed(batch.source),
            self.embed(batch.inputs),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(length, padding.device),
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return self.loss(hidden, batch.places, batch.labels)

    def compile_parts(self) -> None:
        """Layer by layer, as PyTorch advises: equal layers then share one compilation."""
        if hasattr(torch.compiler.config, "recompile_limit"):
            torch.compiler.config.recompile_limit = 64
        # With fullgraph, what cannot be compiled is an error, and does not silently run as it is.
        compiled = functools.partial(torch.compile, dynamic=True, fullgraph=True)
        for stack in self.body.encoder, self.body.decoder:
            stack.layers = nn.ModuleList(map(compiled, stack.layers))
        self.embed, self.loss = compiled(self.embed), compiled(self.loss)


def grouped(pairs: list[Pair], batch_tokens: int) -> list[list[Pair]]:
    """Pairs of like lengths, shortest first, with up to `batch_tokens` real target tokens."""
    groups: list[list[Pair]] = [[]]
    tokens = 0
    for pair in sorted(pairs, key=lambda pair: (max(len(pair[0]), len(pair[1]) - 1), len(pair[1]))):
        if tokens + len(pair[1]) - 1 > batch_tokens:
            groups.append([])
            tokens = 0
        groups[-1].append(pair)
        tokens += len(pair[1]) - 1
    return groups


def as_batch(group: list[Pair], device: str) -> Batch:
    source, target = (
        nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
        for rows in zip(*group, strict=True)
    )
    labels = target[:, 1:].flatten()
    places = (labels != PAD).nonzero().flatten()
    batch = source, target[:, :-1].contiguous(), places, labels[places]
    return Batch(*(x.to(device) for x in batch))


def schedule(
    groups: list[list[Pair]], warm_up: int, steps: int, tunes_shapes: bool, device: str
) -> tuple[list[Batch], list[Batch]]:
    """The batches of the warm-up, and those that are timed."""
    if tunes_shapes:
        # A new shape may be compiled or tuned, which a long run would not notice. So the warm-up
        # has every batch that is timed: a few, evenly spread over the lengths.
        middles = {(2 * i + 1) * len(groups) // (2 * TUNED_BATCHES) for i in range(TUNED_BATCHES)}
        batches = [as_batch(groups[i], device) for i in sorted(middles, reverse=True)]
        return batches, batches * math.ceil(steps / len(batches))
    random.Random(0).shuffle(groups)
    batches = [as_batch(groups[i % len(groups)], device) for i in range(warm_up + steps)]
    return batches[:warm_up], batches[warm_up:]


def fast_precisions(device: str) -> list[str]:
    """Emulated bfloat16 is over ten times slower, so it is tried only on hardware that has it."""
    if device == "cuda":
        return ["bfloat16" if torch.cuda.get_device_capability()[0] >= 8 else "float16"]
    return ["float32", "bfloat16"] if torch.cpu._is_avx512_bf16_supported() else ["float32"]


def speed(model: Peer, optimizer: Any, batches: Sequence[Batch], precision: str) -> float:
    device = batches[0].source.device.type
    scaler = torch.amp.GradScaler(device, enabled=precision == "float16")
    half = torch.float16 if precision == "float16" else torch.bfloat16
    started = time.perf_counter()
    for batch in batches:
        with torch.autocast(device, half, enabled=precision != "float32"):
            loss = model(batch)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    if not math.isfinite(loss.item()):  # Waits for the device.
        sys.exit(f"PyTorch's loss is not finite in {precision}.")
    return sum(len(batch.labels) for batch in batches) / (time.perf_counter() - started)


def main(file: Path, warm_up: int, steps: int, device: str, compiles: bool) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} sees no GPU. To go without it, give --peer=none.")
    task = json.loads(file.read_text())
    groups = grouped(task["pairs"], task["batch_tokens"])
    first, timed = schedule(groups, warm_up, steps, compiles, device)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    torch.set_flush_denormal(True)  # As XLA does.
    model = Peer(task["shape"], task["vocab_size"]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, (0.9, 0.98), 1e-9, fused=True)
    speeds = {}

    def measure(way: str, precision: str) -> None:
        speed(model, optimizer, first, precision)
        speeds[way] = speed(model, optimizer, timed, precision)
        print(f"PyTorch, {way}: {speeds[way]:,.0f} target tokens/s", file=sys.stderr)

    for precision in fast_precisions(device):
        measure(precision, precision)
    if compiles:
        best = max(speeds, key=speeds.get)
        model.compile_parts()
        measure(f"compiled {best}", best)
    print(json.dumps(speeds))


if __name__ == "__main__":
    file, warm_up, steps, device, way = sys.argv[1:]
    main(Path(file), int(warm_up), int(steps), device, way == "compiled")

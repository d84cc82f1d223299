"""The peer of training.py: nn.Transformer with a tx workdir's shape and vocabulary.

It gets its best settings: batches of like lengths made beforehand, fused Adam, dropout only where
the paper has it, logits only for real tokens, and the faster of float32 and bfloat16.
"""

import json
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAD = 0

Batch = tuple[Tensor, Tensor]  # Sources, and targets behind the start token.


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

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        inputs, labels, padding = target[:, :-1], target[:, 1:], source == PAD
        hidden = self.body(
            self.embed(source),
            self.embed(inputs),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(inputs.shape[1], DEVICE),
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        logits = functional.linear(hidden[labels != PAD], self.embedding.weight)
        return functional.cross_entropy(logits, labels[labels != PAD], label_smoothing=0.1)


def bucketed(pairs: list[tuple[list[int], list[int]]], batch_tokens: int) -> list[Batch]:
    """Shuffled batches of like lengths, each with up to `batch_tokens` real target tokens."""
    groups: list[list[tuple[list[int], list[int]]]] = [[]]
    tokens = 0
    for pair in sorted(pairs, key=lambda pair: (max(len(pair[0]), len(pair[1]) - 1), len(pair[1]))):
        if tokens + len(pair[1]) - 1 > batch_tokens:
            groups.append([])
            tokens = 0
        groups[-1].append(pair)
        tokens += len(pair[1]) - 1
    random.Random(0).shuffle(groups)

    def padded(rows: Sequence[list[int]]) -> Tensor:
        return nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(DEVICE)

    return [tuple(map(padded, zip(*group, strict=True))) for group in groups]


def speed(model: Peer, optimizer: Any, batches: Sequence[Batch], precision: str) -> float:
    tokens = sum(int((target[:, 1:] != PAD).sum()) for _, target in batches)
    started = time.perf_counter()
    for batch in batches:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(*batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()  # Waits for the device.
    return tokens / (time.perf_counter() - started)


def main(workdir: Path, corpus: Path, warm_up: int, steps: int) -> None:
    config = json.loads((workdir / "config.json").read_text())
    pieces = sentencepiece.SentencePieceProcessor(str(workdir / "sentencepiece.model"))
    pairs = [
        (pieces.encode(source, add_eos=True), pieces.encode(target, add_bos=True, add_eos=True))
        for source, target in map(json.loads, corpus.read_bytes().splitlines())
    ]
    pairs = [pair for pair in pairs if max(map(len, pair)) <= config["data"]["max_length"]]
    batches = bucketed(pairs, config["train"]["batch_tokens"])
    batches *= (warm_up + steps) // len(batches) + 1
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")
    torch.set_flush_denormal(True)  # As XLA does.
    model = Peer(config["model"], pieces.vocab_size()).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, (0.9, 0.98), 1e-9, fused=True)
    # Emulated bfloat16 is over ten times slower, so it is tried only on hardware that has it.
    has_bfloat16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    speeds = {}
    for precision in ["float32", "bfloat16"] if has_bfloat16 else ["float32"]:
        speed(model, optimizer, batches[:warm_up], precision)
        speeds[precision] = speed(model, optimizer, batches[warm_up : warm_up + steps], precision)
    best = max(speeds, key=speeds.__getitem__)
    sources, targets = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    tokens = {"source": sources, "target": targets - len(pairs)}  # Without the start tokens.
    print(json.dumps({"tokens_per_second": speeds[best], "precision": best, "tokens": tokens}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))

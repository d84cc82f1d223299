"""Translation speed of tx and of CTranslate2 on the same weights: warm, strings to strings."""

import functools
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import sentencepiece
from absl import app, flags
from measuring import machine, spread

import tx

WORKDIR = flags.DEFINE_string("workdir", "runs/multi30k/seed0", "A run with test pairs.")
BEAM = flags.DEFINE_integer("beam", 5, "Beam size.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns for each contender.")

ON_GPU = ctranslate2.get_cuda_device_count() > 0
BATCH_SIZES = (32, 128, 512) if ON_GPU else (16, 32, 64)

Translate = Callable[[list[str]], list[str]]


def peer(folder: str, precision: str, workers: int, batch_size: int, beam: int) -> Translate:
    pieces = sentencepiece.SentencePieceProcessor(str(Path(folder, "sentencepiece.model")))
    threads = {"inter_threads": workers, "intra_threads": (os.cpu_count() or 1) // workers}
    engine = ctranslate2.Translator(folder, "auto", compute_type=precision, **threads)

    def translate(sentences: list[str]) -> list[str]:
        tokens = pieces.encode(sentences, out_type=str)
        results = engine.translate_batch(tokens, beam_size=beam, max_batch_size=batch_size)
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def seconds(translate: Translate, sentences: list[str]) -> float:
    started = time.perf_counter()
    translate(sentences)
    return time.perf_counter() - started


def main(_: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The two share a GPU.
    lines = Path(WORKDIR.value, "test.jsonl").read_bytes().splitlines()
    sentences = [json.loads(line)[0] for line in lines]
    translator = tx.load(WORKDIR.value)
    contenders = {"tx": functools.partial(translator.translate, beam=BEAM.value)}
    with tempfile.TemporaryDirectory() as folder:
        tx.export(WORKDIR.value, "ctranslate2", folder)
        for precision in ("float32", "int8"):
            options = itertools.product({1, 2 if ON_GPU else os.cpu_count() or 1}, BATCH_SIZES)
            peers = {option: peer(folder, precision, *option, BEAM.value) for option in options}
            best = min(peers, key=lambda option: seconds(peers[option], sentences))  # noqa: B023
            contenders[f"CTranslate2 {precision}, {best[0]} workers, batch {best[1]}"] = peers[best]
        greedy = peer(folder, "float32", 1, 32, beam=1)(sentences)
    same = sum(map(str.__eq__, greedy, translator.translate(sentences, beam=1)))
    contenders["tx"](sentences)  # Compiles.
    rounds = [[seconds(c, sentences) for c in contenders.values()] for _ in range(ROUNDS.value)]
    print(f"{len(sentences):,} sentences, beam {BEAM.value}, {machine()}\n")
    print("| | seconds | tx's speed over it |\n| --- | --- | --- |")
    for i, name in enumerate(contenders):
        times, ratios = [turn[i] for turn in rounds], [turn[i] / turn[0] for turn in rounds]
        print(f"| {name} | {spread(times, '.2f')} | {spread(ratios, '.2f') if i else ''} |")
    print(f"\nGreedy output equals CTranslate2's in float32 on {same:,} sentences.\n")


if __name__ == "__main__":
    app.run(main)

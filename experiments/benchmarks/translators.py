"""The peers in translation, strings to strings, and a race between them and tx."""

import itertools
import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import ctranslate2
from measuring import machine, spread
from sentencepiece import SentencePieceProcessor

Translate = Callable[[list[str]], list[str]]

ON_GPU = ctranslate2.get_cuda_device_count() > 0
BATCH_SIZES = (32, 128, 512) if ON_GPU else (16, 32, 64)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # All share one GPU.


class Turn(NamedTuple):
    translations: list[str]
    seconds: float


def engine(
    folder: str, pieces: SentencePieceProcessor, precision: str, workers: int, **search: int
) -> Translate:
    threads = {"inter_threads": workers, "intra_threads": (os.cpu_count() or 1) // workers}
    translator = ctranslate2.Translator(folder, "auto", compute_type=precision, **threads)

    def translate(sentences: list[str]) -> list[str]:
        results = translator.translate_batch(pieces.encode(sentences, out_type=str), **search)
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def best_engines(
    folder: str, pieces: SentencePieceProcessor, beam: int, sentences: list[str]
) -> dict[str, Translate]:
    """CTranslate2 in float32 and in int8, each at its best number of workers and batch size."""
    best = {}
    for precision in "float32", "int8":
        options = itertools.product({1, 2 if ON_GPU else os.cpu_count() or 1}, BATCH_SIZES)
        engines = {
            f"CTranslate2 {precision}, {workers} workers, batch {size}": engine(
                folder, pieces, precision, workers, beam_size=beam, max_batch_size=size
            )
            for workers, size in options
        }
        best |= fastest(engines, sentences)
    return best


def fastest(options: Mapping[str, Translate], sentences: list[str]) -> dict[str, Translate]:
    name = min(options, key=lambda name: timed(options[name], sentences).seconds)
    return {name: options[name]}


def timed(translate: Translate, sentences: list[str]) -> Turn:
    started = time.perf_counter()
    return Turn(translate(sentences), time.perf_counter() - started)


def race(
    ours: Translate, peers: Mapping[str, Translate], sentences: list[str], rounds: int
) -> None:
    contenders = {"tx": ours, **peers}
    expected = ours(sentences)  # It also compiles.
    turns = [[timed(each, sentences) for each in contenders.values()] for _ in range(rounds)]
    print(f"{len(sentences):,} sentences, {machine()}\n")
    print("| | seconds | tx's speed over it | lines equal to tx's |\n| --- | --- | --- | --- |")
    for i, name in enumerate(contenders):
        times = [turn[i].seconds for turn in turns]
        ratios = [turn[i].seconds / turn[0].seconds for turn in turns]
        same = sum(map(str.__eq__, expected, turns[-1][i].translations)) / len(sentences)
        against = f"{spread(ratios, '.2f')} | {same:.0%}" if i else "|"
        print(f"| {name} | {spread(times, '.2f')} | {against} |")

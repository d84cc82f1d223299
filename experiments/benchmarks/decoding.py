"""Translation speed of tx and of CTranslate2 on the same weights: warm, strings to strings."""

import functools
import json
import tempfile
from pathlib import Path

from absl import app, flags
from sentencepiece import SentencePieceProcessor
from translators import best_engines, engine, race

import tx

WORKDIR = flags.DEFINE_string("workdir", "runs/multi30k/seed0", "A run with test pairs.")
BEAM = flags.DEFINE_integer("beam", 5, "Beam size.")
ROUNDS = flags.DEFINE_integer("rounds", 7, "Turns for each contender.")


def main(_: list[str]) -> None:
    lines = Path(WORKDIR.value, "test.jsonl").read_bytes().splitlines()
    sentences, translator = [json.loads(line)[0] for line in lines], tx.load(WORKDIR.value)
    with tempfile.TemporaryDirectory() as folder:
        tx.export(WORKDIR.value, "ctranslate2", folder)
        pieces = SentencePieceProcessor(str(Path(folder, "sentencepiece.model")))
        peers = best_engines(folder, pieces, BEAM.value, sentences)
        greedy = engine(folder, pieces, "float32", 1, beam_size=1, max_batch_size=32)(sentences)
    race(functools.partial(translator.translate, beam=BEAM.value), peers, sentences, ROUNDS.value)
    same = sum(map(str.__eq__, greedy, translator.translate(sentences, beam=1)))
    print(f"\nGreedy output equals CTranslate2's in float32 on {same:,} sentences.\n")


if __name__ == "__main__":
    app.run(main)

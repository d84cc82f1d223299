"""A run's test sentences in each `decode.precision`: warm, strings to strings."""

import functools
import json
import sys
import timeit
from pathlib import Path

from measuring import spread
from sacrebleu.metrics import BLEU

import tx


def main(workdir: Path, rounds: int) -> None:
    lines = (workdir / "test.jsonl").read_bytes().splitlines()
    sources, targets = map(list, zip(*map(json.loads, lines), strict=True))
    tokenizer = json.loads((workdir / "tx-run.json").read_text())["bleu_tokenizers"]["test"]
    translator, exact = tx.load(workdir), None
    print(f"{len(sources):,} sentences at beam {translator.config.decode.beam}.\n")
    print(f"| | seconds | sentences/s | BLEU | lines equal to float32's |\n{'| --- ' * 5}|")
    for precision in "float32", "bfloat16":
        translate = functools.partial(translator.translate, sources, precision=precision)
        translations = translate()  # It also compiles.
        exact, times = exact or translations, timeit.repeat(translate, number=1, repeat=rounds)
        speeds = spread([len(sources) / seconds for seconds in times], ",.0f")
        bleu = BLEU(tokenize=tokenizer, force=True).corpus_score(translations, [targets]).score
        same = sum(map(str.__eq__, translations, exact)) / len(sources)
        print(f"| {precision} | {spread(times, '.2f')} | {speeds} | {bleu:.2f} | {same:.0%} |")
    print()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

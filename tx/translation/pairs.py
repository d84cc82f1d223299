"""Pairs of texts that a caller gives: checked and numbered, and then scored whole."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from tx.data.text import Pair, clean, clean_target
from tx.errors import UserError
from tx.runtime.messages import warn
from tx.translation.inference import Inference
from tx.translation.lines import name_lines, warn_of_lost_characters


def numbered_chunks(
    sentences: Iterable[str], partners: str | Iterable[str], kind: str, size: int
) -> Iterator[dict[int, Pair]]:
    """Each sentence with its partner, under its number from 1, `size` of them at a time.

    `kind` is what a partner is: "prefix" or "target". A string is the partner of every sentence.
    Both texts are clean, but still have their no-break spaces.
    """
    if not isinstance(sentences, Iterable):
        raise UserError(f"Give a sentence or a list of sentences, not {sentences!r}.")
    if not isinstance(partners, Iterable):
        raise UserError(f"Give one {kind} for each sentence, not {partners!r}.")
    absent = object()
    pairs = (
        zip(sentences, itertools.repeat(partners))
        if isinstance(partners, str)
        else itertools.zip_longest(sentences, partners, fillvalue=absent)
    )

    def checked(text: object, name: str) -> str:
        if text is absent:
            raise UserError(f"{name} is missing. Give one {kind} for each sentence.")
        if not isinstance(text, str):
            raise UserError(f"{name} is {text!r}, not text.")
        return clean_target(text)

    numbered = (
        (n, (checked(sentence, f"Sentence {n}"), checked(partner, f"{kind.title()} {n}")))
        for n, (sentence, partner) in enumerate(pairs, 1)
    )
    return iter(lambda: dict(itertools.islice(numbered, size)), {})


def log_probs(
    inference: Inference, pairs: Mapping[int, Pair], longest: int, batch_size: int
) -> dict[int, float]:
    """log P(target | source) of each numbered pair, but for those with a side over `longest`."""
    vocabulary = inference.vocabulary
    texts = [clean(s) for s, _ in pairs.values()], [t for _, t in pairs.values()]
    sides = vocabulary.encode_source(texts[0]), vocabulary.encode_target(texts[1])
    for side in 0, 1:
        numbered = list(zip(pairs, texts[side], sides[side], strict=True))
        warn_of_lost_characters(vocabulary, numbered, side)
    encoded = dict(zip(pairs, zip(*sides, strict=True), strict=True))
    kept = {n: pair for n, pair in encoded.items() if max(map(len, pair)) <= longest}
    if too_long := [number for number in pairs if number not in kept]:
        warn(
            f"{name_lines(too_long)}: no log-probability, as a side has over {longest:,} "
            "subwords. Split such pairs, or raise `decode.max_length` above that."
        )
    sources, targets = ([pair[side] for pair in kept.values()] for side in (0, 1))
    return dict(zip(kept, inference.log_probs(sources, targets, batch_size).tolist(), strict=True))

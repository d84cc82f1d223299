"""Gives a SentencePiece model more pieces or fewer, and leaves the rest of it as it is."""

import io
import itertools
import unicodedata
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor, SentencePieceTrainer

from tx.data.spm_schema import BPE, NORMAL, empty_model
from tx.data.vocabulary import SPACE_MARK

_PRIVATE_USE = 0xF0000  # From here on, 131,000 characters mean nothing.


def parsed(model: bytes) -> Any:
    (proto := empty_model()).ParseFromString(model)
    return proto


def keeping_as_written(model: bytes, characters: Iterable[str]) -> bytes:
    """With a normaliser that leaves these alone. NFKC's would make ʰ an h, and ² a 2.

    Punctuation and spaces stay as the model has always read and written them.
    """
    normalise = SentencePieceNormalizer(model_proto=model).normalize
    visible = (x for x in characters if not unicodedata.category(x).startswith(("P", "Z", "Cc")))
    if not (kept := {x for x in visible if x != SPACE_MARK and x not in normalise(x)}):
        return model
    rules = [x for x in SentencePieceNormalizer(model_proto=model).decompile() if x[0] not in kept]
    proto, edited = (
        parsed(model),
        parsed(SentencePieceNormalizer(norm_map=rules).serialized_model_proto()),
    )
    proto.normalizer_spec.precompiled_charsmap = edited.normalizer_spec.precompiled_charsmap
    return proto.SerializeToString()


def with_characters(model: bytes, counts: Mapping[str, int], least_in_bytes: int) -> bytes:
    """With a piece for each of these characters, which are counted in normalised text.

    A model that spells in bytes can already write any, and gains only those that are common enough.
    """
    proto = parsed(model)
    scores, least = _scores(proto), least_in_bytes if proto.trainer_spec.byte_fallback else 1
    new = [x for x in sorted(counts) if x not in scores and counts[x] >= least and x != "\0"]
    return _with_pieces(model, dict.fromkeys(new, min(scores.values())))


def with_subwords(model: bytes, sentences: Sequence[str], count: int, fixed: str) -> bytes:
    """With up to `count` more pieces, by BPE that goes on from where the model's own pieces end.

    So each new piece is a run of old ones, and a word that was one piece stays so. The text
    in `fixed` is split as before.
    """
    proto = parsed(model)
    scores, is_bpe = _scores(proto), proto.trainer_spec.model_type == BPE
    rows = SentencePieceProcessor(model_proto=model).encode(list(sentences), out_type=str)
    runs = _merges([word for row in rows for word in _words(row, scores)], count)
    lowest, new = min(scores.values()), dict[str, float]()
    for rank, run in enumerate(runs, 1):
        if is_bpe:  # It makes the piece with the highest score first.
            score = lowest - rank
        else:  # The unigram model takes the likeliest pieces. Commoner runs gain more.
            score = sum(map(scores.__getitem__, run)) + len(run) - 1 + (1 - rank / len(runs)) / 2
        if (piece := "".join(run)) not in scores:
            new.setdefault(piece, score)
    while True:
        grown = _with_pieces(model, new)
        split = SentencePieceProcessor(model_proto=grown).encode(fixed, out_type=str)
        if new.keys().isdisjoint(split):
            return grown
        new = {piece: score for piece, score in new.items() if piece not in split}


def with_only(model: bytes, used: Collection[str]) -> bytes:
    """Without the subwords that text of these pieces does not need. All characters stay."""
    proto = parsed(model)
    needed = set(used)
    if proto.trainer_spec.model_type == BPE:  # It reaches a piece by way of its parts.
        needed |= {p[i:j] for p in used for i, j in itertools.combinations(range(len(p) + 1), 2)}
    kept = [x for x in proto.pieces if x.type > NORMAL or len(x.piece) == 1 or x.piece in needed]
    proto.ClearField("pieces")
    proto.pieces.extend(kept)
    return proto.SerializeToString()


def pieces_of(model: bytes) -> list[str]:
    return [each.piece for each in parsed(model).pieces]


def spellings(model: bytes, pieces: Iterable[str]) -> list[list[str]]:
    """How the model splits the text of each of these pieces, as a part of a sentence."""
    proto = parsed(model)
    proto.normalizer_spec.add_dummy_prefix = proto.normalizer_spec.remove_extra_whitespaces = False
    tokeniser = SentencePieceProcessor(model_proto=proto.SerializeToString())
    return [tokeniser.encode(piece.replace(SPACE_MARK, " "), out_type=str) for piece in pieces]


def _scores(proto: Any) -> dict[str, float]:
    return {each.piece: each.score for each in proto.pieces}


def _with_pieces(model: bytes, scores: Mapping[str, float]) -> bytes:
    """Protocol buffers merge messages that follow each other, and so append to a list."""
    added = empty_model()
    for piece, score in scores.items():
        added.pieces.add(piece=piece, score=score, type=NORMAL)
    return model + added.SerializeToString()


def _words(row: Sequence[str], known: Container[str]) -> Iterator[list[str]]:
    """The runs of a sentence's pieces that may be joined: letters, with a space only in front."""
    word: list[str] = []
    for piece in row:
        letters = piece.removeprefix(SPACE_MARK)
        joins = piece in known and all(unicodedata.category(x)[0] in "LM" for x in letters)
        if not joins or letters != piece:
            yield word
            word = []
        word += [piece] * joins
    yield word


def _merges(words: Sequence[Sequence[str]], count: int) -> list[list[str]]:
    """The runs that BPE would join, commonest first. The trainer sees each piece as a character."""
    if not (words := [word for word in words if len(word) > 1]):
        return []
    units = {chr(_PRIVATE_USE + i): x for i, x in enumerate(sorted({x for w in words for x in w}))}
    stand_ins, model = {piece: unit for unit, piece in units.items()}, io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=("".join(map(stand_ins.__getitem__, word[:100])) for word in words),
        model_writer=model,
        model_type="bpe",
        vocab_size=3 + len(units) + count,
        hard_vocab_limit=False,
        character_coverage=1.0,
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    learnt = pieces_of(model.getvalue())[3:]
    return [list(map(units.__getitem__, piece)) for piece in learnt if len(piece) > 1]

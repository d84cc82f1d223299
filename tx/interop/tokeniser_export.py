"""A vocabulary as the files of one of transformers' tokenisers.

They are made from the vocabulary as it is now, so they have whatever fine-tuning has added.
"""

import itertools
from typing import Any

from tx.config import Config
from tx.data.spm_edits import pieces_of
from tx.data.vocabulary import SPACE_MARK, Vocabulary, is_language_token
from tx.interop.m2m import M2M_LANGUAGES, SENTENCEPIECE
from tx.interop.tokenizer_json import as_tokenizer_json

Files = dict[str, Any]  # By name: bytes, or what to write as JSON.

_SETTINGS = "tokenizer_config.json"
_UNKNOWN = "\ue000"  # A character for private use, which no tokeniser has a piece for.


def tokeniser_files(config: Config, vocabulary: Vocabulary, max_length: int) -> Files:
    """Those of the class that it was imported from. Marian's can hold any other."""
    if vocabulary.is_many_to_many:
        files = _of_m2m(vocabulary) if _suits_m2m(vocabulary) else _of_nllb(vocabulary)
    elif vocabulary.pieces[:3] == ["<pad>", "</s>", "<unk>"]:
        files = _of_t5(vocabulary)
    else:
        files = _of_marian(config, vocabulary)
    files[_SETTINGS] |= {"model_max_length": max_length, "clean_up_tokenization_spaces": False}
    return files


def source_prefix(vocabulary: Vocabulary) -> str:
    """What a user of the export must type before each source: the target's token, and the task."""
    if vocabulary.is_many_to_many:
        return ""
    ids = vocabulary.encode_source([""])[0][:-1]
    tokens = list(itertools.takewhile(is_language_token, (vocabulary.pieces[i] for i in ids)))
    task = vocabulary.decode_target(rest := ids[len(tokens) :])
    if vocabulary.unknown_id in rest:  # Decoding drops it, but the model has always read it.
        pieces = (_UNKNOWN if i == vocabulary.unknown_id else vocabulary.pieces[i] for i in rest)
        task = "".join(pieces).replace(SPACE_MARK, " ").strip()
    return "".join(f"{part} " for part in (*tokens, task) if part)


def _of_marian(config: Config, vocabulary: Vocabulary) -> Files:
    settings: dict[str, Any] = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": config.data.source,
        "target_lang": config.data.target,
    }
    if len(tokens := source_prefix(vocabulary).split()) > 1:  # By itself it finds only the first.
        settings["additional_special_tokens"] = tokens
    return {
        **dict(zip(("source.spm", "target.spm"), vocabulary.tokenisers, strict=True)),
        "vocab.json": {piece: i for i, piece in enumerate(vocabulary.pieces)},
        _SETTINGS: settings,
    }


def _of_t5(vocabulary: Vocabulary) -> Files:
    own = pieces_of(model := vocabulary.tokenisers[0])
    return {
        # That file can number only pieces that come before T5's sentinels, and new ones do not.
        **({"spiece.model": model} if own == vocabulary.pieces[: len(own)] else {}),
        "tokenizer.json": as_tokenizer_json(model, vocabulary.pieces),
        _SETTINGS: {"tokenizer_class": "T5Tokenizer", "extra_ids": 0},
    }


def _of_nllb(vocabulary: Vocabulary) -> Files:
    model = vocabulary.tokenisers[0]
    settings = {
        "tokenizer_class": "NllbTokenizer",
        "src_lang": next(iter(vocabulary.language_tokens.values())),  # It may lack English.
        "additional_special_tokens": list(vocabulary.language_tokens.values()),
    }
    return {
        SENTENCEPIECE: model,
        "tokenizer.json": as_tokenizer_json(model, vocabulary.pieces),
        _SETTINGS: settings | _direction(vocabulary),
    }


def _suits_m2m(vocabulary: Vocabulary) -> bool:
    """Its class has a fixed list of languages, after all the words. NLLB's can hold any others."""
    if (tokens := vocabulary.language_tokens) != M2M_LANGUAGES:
        return False
    after = vocabulary.pieces[vocabulary.reserved[next(iter(tokens.values()))] :]
    return set(pieces_of(vocabulary.tokenisers[0])).isdisjoint(after)


def _of_m2m(vocabulary: Vocabulary) -> Files:
    """The class itself numbers the languages, on from the end of vocab.json."""
    tokens = list(vocabulary.reserved)[: len(vocabulary.languages)]
    words = vocabulary.pieces[: vocabulary.reserved[tokens[0]]]
    settings = {"tokenizer_class": "M2M100Tokenizer", "additional_special_tokens": tokens}
    return {
        SENTENCEPIECE: vocabulary.tokenisers[0],
        "vocab.json": {piece: i for i, piece in enumerate(words)},
        _SETTINGS: settings | {key: x.strip("_") for key, x in _direction(vocabulary).items()},
    }


def _direction(vocabulary: Vocabulary) -> dict[str, str]:
    sides = {"src_lang": vocabulary.marks, "tgt_lang": vocabulary.target_marks}
    return {key: vocabulary.pieces[marks[0]] for key, marks in sides.items() if marks}

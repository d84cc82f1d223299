"""What the name of a column or file says of its contents."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import regex

from tx.config.languages import (
    any_language,
    known_language,
    main_language,
    same_language,
    same_variety,
    speakers,
    usual_script,
)
from tx.config.sections import DataConfig
from tx.data.text import File, clean

Stated = tuple[str | None, str | None]  # The languages that a file names for two sides.

_MAJOR = 10_000_000  # Speakers of a language whose code in a first row is more than chance.
_TEXT = re.compile("(text|sentence|phrase|segment)s?|句子|文本")
_NOT_TEXT = re.compile("ids?|idx|key|no|nr|num|url|len|size|pos|score|lang|language")
_ROLES = re.compile("source|src"), re.compile("target|tgt|trg")
_USUAL_SIDES = (
    re.compile("source|src|original|inputs?|prompt|question|front|from|word|term|原文"),
    re.compile(
        "target|tgt|trg|translat(ion|ed)|reference|outputs?|completion|response|answer|back|to"
        "|meaning|译文|翻译"
    ),
)
_USUAL_PAIRS = (
    ("inputs?", "outputs?"),
    ("question", "answer"),
    ("prompt", "completion|response"),
    ("original", "translation"),
    ("word|term", "meaning"),
    ("front", "back"),
    ("原文", "译文"),
)
_SIDE_WORD = re.compile(
    rf"{_TEXT.pattern}|source|src|target|tgt|trg|original|translat(ion|ed)|reference|input|output"
    r"|word|term|meaning|front|back|question|answer|lang(uage)?|col(umn)?|原文|译文|翻译"
)
_HEADER_WORD = re.compile(f"{_SIDE_WORD.pattern}|index|notes?|comments?")
_ALSO_ENGLISH = {"am", "an", "as", "be", "he", "id", "is", "it", "my", "no", "or", "so", "to"}
_WORD = r"[\p{L}\p{M}]+"
_UNSPACED_BREAK = regex.compile(
    r"(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll})|(?<=\p{Han})(?=句子|文本|[原译]文|翻译)"
)
_SENTENCE_END = re.compile(r"[.!?。！？…।؟][\"'”»]?$")


def fold(label: str) -> str:
    """The form in which labels are compared."""
    return clean(label).casefold()


def given_languages(data: DataConfig) -> list[str]:
    return [language for language in (data.source, data.target) if language]


def ends_a_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(clean(text)))


def _is_given(word: str, given: Sequence[str]) -> bool:
    return any(same_language(word, language) for language in given)


def _words(text: str, given: Sequence[str]) -> list[str]:
    """The words of a name. A language keeps its script or region: deu_Latn, en-GB, pt_br."""
    spellings = ("[-_]".join(map(regex.escape, re.split("[-_]", name))) for name in given)
    literal = "".join(rf"(?i:{spelling})(?!\p{{L}})|" for spelling in sorted(spellings)[::-1])
    words: list[str] = []
    for joint, word in regex.findall(rf"([-_]?)({literal}{_WORD})", _UNSPACED_BREAK.sub(" ", text)):
        if words and joint and _qualifies(words[-1], joint, word):
            words[-1] += joint + word
        else:
            words.append(word)
    return words


def _qualifies(language: str, joint: str, word: str) -> bool:
    if not re.match("[a-z]{2,3}([-_]|$)", language) or not any_language(language):
        return False
    if len(word) != 2 or not word.isascii():
        return usual_script(f"{language}-{word}") == word.title()
    is_home = main_language(word) == any_language(language)
    return word.isupper() or (is_home and (joint == "_" or word in ("cn", "tw")))


def language_of(label: str, given: Sequence[str] = (), *, loosely: bool = False) -> str | None:
    """The language that a label names: English, en-GB, text_en, "Sentence (German)".

    Beside it may stand the usual words for a side or, `loosely`, a few of any kind.
    """
    label = clean(label)
    if not label or len(label) > 60 or "://" in label or ends_a_sentence(label):
        return None
    if fold(label) in map(fold, given):
        return label
    words = _words(label, given)
    others = [word.casefold() for word in words if not _is_given(word, given)]
    if len(words) > 4 or (len(words) > 1 and any(map(_NOT_TEXT.fullmatch, others))):
        return None
    if others[:1] == ["to"] or (
        len(words) > 1 and words[0].casefold() in _ALSO_ENGLISH & {*others}
    ):
        words = words[1:]
    elif (known_language(label) or _is_given(label, given)) and usual_script(label):
        return label
    found = [word for word in words if known_language(word) or _is_given(word, given)]
    rest = [word.casefold() for word in words if word not in found]
    if not found or not all(same_language(found[0], word) for word in found):
        return None
    is_plain = all(map(_SIDE_WORD.fullmatch, rest)) and len(words) == len(_words(label, given))
    return found[0] if loosely or (is_plain and not re.search(r"\d", label)) else None


def named(labels: Sequence[str], name: str) -> list[int]:
    """The places of the labels that are this name, in any letter case."""
    return [place for place, label in enumerate(labels) if fold(label) == fold(name)]


def in_language(labels: Sequence[str], code: str | None, *, loosely: bool = False) -> list[int]:
    """The places of the labels that are this code or else name its language, in no other region."""
    if code is None:
        return []
    if places := named(labels, code):
        return places
    found = [language_of(label, [code], loosely=loosely) for label in labels]
    return [i for i, language in enumerate(found) if language and same_variety(language, code)]


def in_role(labels: Sequence[str], side: int) -> list[int]:
    """The places of the labels that say "source" (side 0) or "target" (side 1)."""

    def fits(label: str) -> bool:
        words = [word.casefold() for word in _words(clean(label)[:60], ())]
        rest = [word for word in words if not _ROLES[side].fullmatch(word)]
        is_plain = all(
            _TEXT.fullmatch(word) or (known_language(word) and word not in _ALSO_ENGLISH)
            for word in rest
        )
        return len(rest) < len(words) and is_plain and not re.search(r"\d|[.!?]$", label)

    return [place for place, label in enumerate(labels) if fits(label)]


def usual_side(label: str) -> int | None:
    """0 for a label that as a rule is a source's, such as "input"; 1 for a target's."""
    words = [word.casefold() for word in _words(clean(label)[:60], ())]
    sides = [side for side in (0, 1) if any(map(_USUAL_SIDES[side].fullmatch, words))]
    return sides[0] if len(sides) == 1 else None


def usual_pairs(labels: Sequence[str]) -> list[tuple[int, int]]:
    """The places of labels that belong together as source and target: question and answer."""
    places = list(enumerate(map(fold, labels)))
    return [
        (i, j)
        for source, target in _USUAL_PAIRS
        for i, first in places
        if re.fullmatch(source, first)
        for j, second in places
        if re.fullmatch(target, second)
    ]


def names_no_text(label: str) -> bool:
    """Whether the label is that of ids, scores or the like. pandas leaves its index unnamed."""
    words = regex.findall(_WORD, fold(label))
    return not label or any(_NOT_TEXT.fullmatch(w) or w in ("index", "unnamed") for w in words)


def is_major(label: str) -> bool:
    """Whether the label is a language's name, or else the code of one that very many speak."""
    code = known_language(label)
    return bool(code and (len(label) > 3 or not label.isascii() or speakers(code) >= _MAJOR))


def _meaning(cell: str, *, short_codes: bool) -> str | None:
    """What a cell would label, or None if it reads as a sentence."""
    if language := language_of(cell):
        is_code = len(clean(cell)) <= 3 and not is_major(language)
        return known_language(language) if short_codes or not is_code else None
    words = regex.findall(_WORD, fold(cell[:100]))
    is_label = words and all(map(_HEADER_WORD.fullmatch, words)) and not ends_a_sentence(cell)
    return fold(cell) if is_label else None


def reads_as_header(cells: Sequence[str], given: Sequence[str], *, short_codes: bool) -> bool:
    """Whether a row holds two different labels. "German, Deutsch" is one label twice: a pair.

    Without `short_codes`, a word such as "to" or "ab" is not taken for the code that it also is.
    """
    filled = [clean(cell) for cell in cells if clean(cell)]
    if filled[:2] == ["0", "1"]:  # How pandas writes columns that have no names.
        return True
    meanings = {_meaning(cell, short_codes=short_codes) for cell in filled}
    if short_codes and len(filled) == 2 and any(map(is_major, filled)):
        # Beside Spanish, Bribri is a language too. But nearly any three letters are some code.
        is_asked = [_is_given(cell, given) for cell in filled]
        if len(given) < 2 or any(is_asked):
            rare = (c for c, asked in zip(filled, is_asked, strict=True) if asked or len(c) > 3)
            meanings |= set(map(any_language, rare))
    return len(meanings - {None}) > 1


def languages_of_files(first: File, second: File, given: Sequence[str]) -> Stated:
    """The languages in which two files' names differ, or else their folders' names.

    A name with only a pair, such as en-de.src, does not say which of the two its file holds.
    """

    def own(name: str, other: str) -> str | None:
        words = _words(name, given)
        surplus = Counter(map(fold, words)) - Counter(map(fold, _words(other, given)))
        words = [word for word in words if fold(word) in surplus]
        sure = [
            word
            for word in words
            if _is_given(word, given) or (is_major(word) and fold(word) not in _ALSO_ENGLISH)
        ]
        if len(sure) == 2 and not same_language(*sure):
            return None
        found = [word for word in words if _is_given(word, given)] or sorted(
            filter(known_language, words), key=lambda word: fold(word) not in _ALSO_ENGLISH
        )
        return found[-1] if found else None

    for a, b in (first.name, second.name), (PurePath(str(path)).parent for path in (first, second)):
        if any(stated := (own(str(a), str(b)), own(str(b), str(a)))):
            return stated
    return None, None


def language_pair(name: str, given: Sequence[str]) -> Stated:
    """The two languages that stand together in one file's name: news.de-en.tsv, en_to_fr.csv."""
    words = [word for word in _words(name, given) if fold(word) != "to" or _is_given(word, given)]
    places = [i for i, word in enumerate(words) if _is_given(word, given) or is_major(word)]
    if len(places) > 2:
        places = [i for i in places if fold(words[i]) not in _ALSO_ENGLISH - {*given}]
    if len(places) == 2 and places[1] == places[0] + 1:
        return words[places[0]], words[places[1]]
    return None, None

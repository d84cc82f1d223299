"""What the name of a column or file says of its contents."""

import re
from collections.abc import Sequence

from tx.data.text import clean

# Each language's code, then its other names. One that is not here is known by its code alone.
_LANGUAGES = """
en eng english englisch anglais inglés 英文 英语 英語; de deu ger german deutsch allemand 德语 德文;
zh zho cmn cn chinese mandarin chinesisch 中文 汉语 漢語; fr fra french français französisch 法语;
es spa spanish español; pt por portuguese português; it ita italian italiano; nl nld dutch;
ru rus russian русский; uk ukr ukrainian; pl pol polish polski; cs ces czech; ro ron romanian;
sv swe swedish; da dan danish; no nor norwegian; fi fin finnish; hu hun hungarian; el ell greek;
tr tur turkish; ar ara arabic; he heb hebrew; fa fas persian; hi hin hindi; bn ben bengali;
ur urd urdu; ta tam tamil; ja jpn jp japanese 日本語 日语; ko kor korean 한국어; th tha thai;
vi vie vietnamese; id ind indonesian; sw swa swahili
"""
_CODES = {name: names.split()[0] for names in _LANGUAGES.split(";") for name in names.split()}
_TEXT = "(?:text|sentence|phrase|segment)s?"
_NOT_TEXT = "(?:ids?|idx|key|no|nr|num|url|len|size|pos)$"  # en_id is no region of English.
_LANGUAGE_LABEL = re.compile(  # english, text_en, en-GB, Chinese (Simplified), German sentence
    rf"(?:{_TEXT}[ _.-])?(?P<name>[^\W\d_]+)"
    rf"(?:[-_](?!{_NOT_TEXT}|{_TEXT}$)(?P<region>[a-z]{{2,4}})| ?\(.+\))?(?:[ _.-]{_TEXT})?"
)
_ROLES = (
    re.compile(rf"(source|src)([ _.-]{_TEXT})?"),
    re.compile(rf"(target|tgt|trg)([ _.-]{_TEXT})?"),
)
_HEADER_WORD = re.compile(
    rf"{_TEXT}|source|src|target|tgt|trg|original|translat(ion|ed)|reference|input|output|word|term"
    r"|meaning|front|back|question|answer|lang(uage)?|col(umn)?|index|notes?|comments?|原文|译文"
)


def fold(label: str) -> str:
    """The form in which labels are compared."""
    return clean(label).casefold()


def _language(label: str) -> str | None:
    match = _LANGUAGE_LABEL.fullmatch(fold(label))
    return _CODES.get(match["name"], match["name"]) if match else None


def _region(label: str) -> str | None:
    match = _LANGUAGE_LABEL.fullmatch(fold(label))
    return match["region"] if match else None


def known_language(name: str) -> str | None:
    """The code of a language in the table: de for deu, German or de-AT."""
    return code if (code := _language(name)) in _CODES else None


def same_language(a: str, b: str) -> bool:
    return (known_language(a) or fold(a)) == (known_language(b) or fold(b))


def named(labels: Sequence[str], name: str) -> list[int]:
    """The places of the labels that are this name, in any letter case."""
    return [place for place, label in enumerate(labels) if fold(label) == fold(name)]


def in_language(labels: Sequence[str], code: str | None) -> list[int]:
    """The places of the labels that are this code or else name its language, in no other region."""
    if code is None:
        return []
    wanted = known_language(code) or fold(code)
    return named(labels, code) or [
        i
        for i, label in enumerate(labels)
        if _language(label) == wanted and len({_region(label), _region(code)} - {None}) < 2
    ]


def in_role(labels: Sequence[str], side: int) -> list[int]:
    """The places of the labels that say "source" (side 0) or "target" (side 1)."""
    return [place for place, label in enumerate(labels) if _ROLES[side].fullmatch(fold(label))]


def _meaning(cell: str) -> str | None:
    """What a cell would label, or None if it reads as a sentence."""
    words = re.findall(r"[^\W\d_]+", fold(cell))
    if _language(cell) in _CODES:
        return _language(cell)
    is_label = all(word in _CODES or _HEADER_WORD.fullmatch(word) for word in words)
    return fold(cell) if words and is_label and not re.search("[.!?。]$", cell) else None


def reads_as_header(cells: Sequence[str]) -> bool:
    """Whether a row holds two different labels. "German, Deutsch" is one label twice: a pair."""
    filled = [fold(cell) for cell in cells if fold(cell)]
    is_numbered = filled[:2] == ["0", "1"]  # How pandas writes columns that have no names.
    return is_numbered or len(set(map(_meaning, filled)) - {None}) > 1

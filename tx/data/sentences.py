"""A line into sentences, a sentence into parts that fit, and translations into a line again."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import regex
import sentencex

from tx.config.languages import known_language

Wordless = Literal["no letter", "address"]

_LETTER = regex.compile(r"\p{L}")
_ADDRESS = regex.compile(
    r"<?(?:(?:[a-z][a-z0-9+.-]*://|www\.|mailto:)[^\s\p{Han}\p{Hiragana}。，！？]+|[\w.+'-]++@[\w-]++(?:\.[\w-]++)+)>?\.?",
    regex.IGNORECASE,
)
_NO_BREAK_SPACE = regex.compile("[\u00a0\u202f]")
_QUOTES = regex.compile(r'["\p{Pi}\p{Pf}\p{Ps}\p{Pe}](?<!\p{L}’)')
_OPENING = regex.compile(r'(?r)(?:[\p{Pi}\p{Ps}]|(?<=\s)["»])*+')
_GOES_ON = regex.compile(  # Where the splitter ends a sentence that is not over.
    r"""[,;:，；] | &quot;$
    | (?<=\d\.[ ]) \p{Ll}  # 3. mai
    | (?<=(?<![\w'’])(?!I)[\p{Lu}\p{Ll}]\.[ ])  # M. Dupont
    | (?<=[」』]) (?:と|って)  # 「行こう！」と彼は言った。
    | (?<=[?!]["”’»][ ]) (?:\w+[ ]){1,2}\w+\.(?:[ ]|$)  # "Where?" Tom asked.
    | (?<=[？！]”[ ]?) \w{1,5}[说說问問喊答道]。  # “你好吗？”他问。
    """,
    regex.VERBOSE,
)
_OTHER_FULL_STOP = regex.compile(r"[។៕།]+ (?![។៕།])")  # Khmer's and Tibetan's.
# German capitalises the noun after an ordinal, and the splitter knows only months there.
_GERMAN_ORDINAL = regex.compile(
    r"(?<=\b(?i:de[rnms]|die|das|[ai]m|zu[mr]|vom|beim|ins|[dkms]?ein\w*|ihr\w*) "
    r"(?:\d{1,3}|[IVX]+)\. )"
)
_WINDOW = 5_000  # Characters at a time. On some text, the splitter's time grows with the square.
_SHORT_QUOTATION = 60  # Bytes. `He said "No. Never."` is one sentence, but a speech is not.
_BREAKS = tuple(map(regex.compile, (r"[,;:] |[，、；：،؛]", " ", r"\X")))  # From the mildest.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f]"
_FULL_WIDTH_END = regex.compile(r"(?r)[。！？，、；：」』]\p{P}*$")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED)
_TOKENISED = regex.compile(f"{_UNSPACED} {_UNSPACED}")


def wordless(line: str) -> Wordless | None:
    """Why a line holds nothing to translate, if it does not."""
    if not _LETTER.search(line):
        return "no letter"
    return "address" if _ADDRESS.fullmatch(line) else None


def split_sentences(line: str, language: str | None) -> list[str]:
    """The sentences of a clean line. The language brings its abbreviations."""
    if wordless(line):
        return [line]
    return _cut_at(line, _sentence_starts(line, language))


def split_to_fit(text: str, language: str | None, fits: Callable[[str], bool]) -> list[str]:
    """Halves clean text until each part fits or is one character, at the mildest break there is."""
    if fits(text) or not (middle := _middle(text, language)):
        return [text]
    return [part for half in _cut_at(text, [middle]) for part in split_to_fit(half, language, fits)]


def join_sentences(sentences: Iterable[str]) -> str:
    """With spaces between them, but for Chinese and Japanese, which have none."""
    kept = list(filter(None, sentences))
    is_tokenised = sum(len(_TOKENISED.findall(each)) for each in kept) >= len(kept)
    return "".join(
        each if _is_unspaced(each) and not is_tokenised else f"{each} " for each in kept
    ).removesuffix(" ")


def _is_unspaced(sentence: str) -> bool:
    is_mostly = len(_UNSPACED_CHARACTER.findall(sentence)) >= len(sentence) / 2
    return is_mostly or bool(_FULL_WIDTH_END.match(sentence))


def _sentence_starts(line: str, language: str | None) -> list[int]:
    """Where each sentence but the first begins."""
    code, starts = (language and known_language(language)) or "en", []
    for start, end in itertools.pairwise([0, *_boundaries(line, code), len(line)]):
        starts.append(start)
        if len(line[start:end].encode()) > _SHORT_QUOTATION:
            starts += (start + place for place in _inside_quotes(line[start:end], code))
    starts += (found.end() for found in _OTHER_FULL_STOP.finditer(line))
    starts = [start for start in sorted({*starts}) if start and not _GOES_ON.match(line, start)]
    if code == "de":
        starts = [start for start in starts if not _GERMAN_ORDINAL.match(line, start)]
    capitalised = [
        start for start in starts if not line[start].islower() or _ADDRESS.match(line, start)
    ]
    # A small letter goes on with the sentence, unless this writer begins all sentences so.
    first = _LETTER.search(line)
    is_careless = not capitalised and (len(starts) > 1 or not first or first[0].islower())
    return starts if is_careless else capitalised


def _inside_quotes(sentence: str, code: str) -> Iterator[int]:
    """The splitter never looks into quotes or brackets, so it is asked again without them."""
    if (bare := _QUOTES.sub(" ", sentence)) != sentence:
        for place in _boundaries(bare, code):
            opening = _OPENING.match(sentence, endpos=place)
            if _LETTER.search(sentence, place) and not sentence[place].islower():
                yield opening.start() if opening else place


def _boundaries(text: str, code: str) -> Iterator[int]:
    """Places in the text itself, so that nothing can get lost between two sentences."""
    text, window = _NO_BREAK_SPACE.sub(" ", text), 0
    while window < len(text):
        place, starts = window, []
        for sentence in sentencex.segment(code, text[window : window + _WINDOW]):
            if sentence := sentence.strip():
                starts.append(text.index(sentence, place))
                place = starts[-1] + len(sentence)
        yield from starts[1:]
        is_cut = len(starts) > 1 and window + _WINDOW < len(text)
        window = starts[-1] if is_cut else window + _WINDOW


def _middle(text: str, language: str | None) -> int | None:
    def nearest(places: Iterable[int]) -> int | None:
        inner = (place for place in places if 0 < place < len(text))
        return min(inner, key=lambda place: abs(2 * place - len(text)), default=None)

    if place := nearest(_sentence_starts(text, language)):
        return place
    for pattern in _BREAKS:
        place = nearest(found.end() for found in pattern.finditer(text))
        if place and len(text) / 8 <= place <= len(text) * 7 / 8:
            return place
    return len(text) // 2


def _cut_at(text: str, places: list[int]) -> list[str]:
    parts = (text[start:end].strip() for start, end in itertools.pairwise([0, *places, len(text)]))
    return list(filter(None, parts))

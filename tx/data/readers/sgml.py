"""The markup around the sentences of WMT's and IWSLT's files, which is not well-formed XML."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from tx.data.readers.direction import peek
from tx.data.text import MAX_WHOLE, File, read_lines
from tx.errors import UserError

Key = tuple[str, str]  # The ids of a segment's document and of the segment.

_START = re.compile(r"<(\?xml|!doctype|mteval|srcset|refset|tstset|doc)\b", re.IGNORECASE)
_TAG = re.compile(r"<(/?)(seg|doc)\b([^<>]*)>", re.IGNORECASE)
_ID = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^"'\s]*)""", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_TALK_START = re.compile(r"<doc docid=|<url>https?://(www\.)?ted\.com/")
_ABOUT_A_TALK = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)\b[^<>]*>"
)


def _first(head: Sequence[str]) -> str:
    return next((text for line in head if (text := line.lstrip("\ufeff").strip())), "")


def has_segments(head: Sequence[str]) -> bool:
    return bool(_START.match(_first(head))) and any("<seg" in line.lower() for line in head)


def has_talks(head: Sequence[str]) -> bool:
    """Whether it is IWSLT's training text, in which lines about each talk precede its sentences."""
    return bool(_TALK_START.match(_first(head))) and not has_segments(head)


def is_about_a_talk(line: str) -> bool:
    return bool(_ABOUT_A_TALK.match(line.lstrip("\ufeff")))


def segments(lines: Iterable[str], path: File) -> list[tuple[Key, str]]:
    """The text of each <seg>. Inside one, a bare & or < is text."""
    found: list[tuple[Key, str]] = []
    document, size = "", 0
    key: Key | None = None
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        size, start = size + len(line) + 1, 0
        if size > MAX_WHOLE:
            raise UserError(f"{path} holds over {MAX_WHOLE:,} characters. Give it as plain text.")
        for tag in _TAG.finditer(line):
            closes, is_segment, name = tag[1], tag[2].lower() == "seg", _ID.search(tag[3])
            if key and not (closes and is_segment):
                raise UserError(f"{path}, line {number}: the last <seg> is not closed. Mend it.")
            if key:
                text = " ".join([*parts, line[start : tag.start()]])
                found.append((key, _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)))
                key = None
            elif is_segment and not closes:
                key, parts, start = (document, name[1] if name else ""), [], tag.end()
                if tag[3].endswith("/"):
                    found.append((key, ""))
                    key = None
            elif not closes:
                document = name[1] if name else ""
        if key:
            parts.append(line[start:])
    if key:
        raise UserError(f"{path} ends inside a <seg>. Download or copy it again.")
    return found


def in_order_of(
    model: list[tuple[Key, str]], others: list[tuple[Key, str]], names: str
) -> list[tuple[Key, str]]:
    """The segments of a second file in the order of the first, if only their order differs."""
    by_key = dict(others)
    if len(by_key) == len(others) == len(model) and by_key.keys() == dict(model).keys():
        return [(key, by_key[key]) for key, _ in model]
    documents = {document for (document, _), _ in others}
    for (own, _), (other, _) in zip(model, others, strict=False):
        if own[1] != other[1] or (own[0] != other[0] and own[0] in documents):
            raise UserError(
                f"{names} do not have the same segments: {own[1]} of document {own[0]} stands "
                f"against {other[1]} of {other[0]}. Give the source and reference of one test set."
            )
    return others


def read_sentences(path: File, encoding: str = "utf-8", **options: str) -> Iterator[str]:
    """The lines of a file in one language or, if it is SGML, its segments."""
    head, lines = peek(read_lines(path, encoding, **options))
    yield from (text for _, text in segments(lines, path)) if has_segments(head) else lines

"""The message catalogues of gettext."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tx.config.sections import DataConfig
from tx.data.readers.direction import Reading
from tx.data.readers.units import Unit, unit_pairs
from tx.data.text import LIST_EACH, File, clean, read_whole
from tx.errors import UserError

_CHARSET = re.compile(rb"(?im)^[^#\n]*Content-Type:[^\n]*charset=\s*([\w-]+)")


def po_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The finished translations of a PO file, whose header names its encoding and language."""
    from translate.storage import pypo

    content = read_whole(path, f"Split it into parts, and {LIST_EACH}.")
    try:
        catalogue = pypo.pofile.parsestring(_in_utf_8(content))
    except (ValueError, LookupError) as error:
        raise UserError(
            f"{path} cannot be read as a PO file ({clean(str(error))[:200]}). "
            "Mend that line, or the charset in its header."
        ) from None
    return unit_pairs(_units(catalogue, counts), data, str(path))


def _in_utf_8(content: bytes) -> bytes:
    """The library reads the header's charset, but then decodes as UTF-8 or Latin-1 regardless."""
    stated = _CHARSET.search(content[:100_000])
    charset = stated[1].decode() if stated and stated[1] != b"CHARSET" else "utf-8"
    if stated:
        content = content[: stated.start(1)] + b"UTF-8" + content[stated.end(1) :]
    return content.decode(charset).lstrip("\ufeff").replace("\r\n", "\n").encode()


def _units(catalogue: Any, counts: Counter[str]) -> Iterator[Unit]:
    header = catalogue.parseheader()
    source, target = header.get("X-Source-Language") or None, header.get("Language") or None
    for entry in catalogue.units:
        if not entry.istranslatable():  # The header, or an obsolete entry.
            continue
        if entry.isfuzzy():
            counts["fuzzy"] += 1
            continue
        originals, translations = (
            text.strings if entry.hasplural() else [text] for text in (entry.source, entry.target)
        )
        # Of three or more forms, none is simply the plural.
        forms = 2 if len(translations) == 2 else 1
        for original, translation in zip(originals[:forms], translations, strict=False):
            yield (source, str(original)), (target, str(translation))

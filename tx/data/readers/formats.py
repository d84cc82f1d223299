"""Which reader a file needs: by its name, or else by how it begins."""

import functools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from tx.config.sections import DataConfig
from tx.data.readers.aligned import aligned_pairs
from tx.data.readers.delimited import csv_pairs, plain_separator, tsv_pairs
from tx.data.readers.direction import Reading
from tx.data.readers.labels import given_languages, in_language, languages_of_files
from tx.data.readers.po import po_pairs
from tx.data.readers.records import json_pairs, jsonl_pairs, parquet_pairs
from tx.data.readers.sgml import has_segments
from tx.data.readers.spreadsheet import xlsx_pairs
from tx.data.readers.xml_formats import xml_pairs
from tx.data.text import LIST_EACH, File, compression, read_chunks
from tx.errors import UserError
from tx.runtime.extras import require

Reader = Callable[[DataConfig, Counter[str]], Reading]  # One that has its files.

_READERS: dict[str, Callable[[Any, DataConfig, Counter[str]], Reading]] = {
    ".tsv": tsv_pairs,
    ".txt": tsv_pairs,
    ".csv": csv_pairs,
    ".jsonl": jsonl_pairs,
    ".json": json_pairs,
    ".parquet": parquet_pairs,
    ".xlsx": xlsx_pairs,
    ".tmx": xml_pairs,
    ".xlf": xml_pairs,
    ".xliff": xml_pairs,
    ".xml": xml_pairs,
    ".po": po_pairs,
}
_MARKED_UP = (".srt", ".vtt", ".htm", ".html")  # Their lines would pass for sentences.
_NOT_STREAMED = (".parquet", ".xlsx", ".zip")
_ADVICE = {
    "tar tgz 7z rar": "is an archive that tx does not open. Unpack it, and give the files in it",
    "xls xlsb xlsm ods numbers": "is a workbook of another kind. Save it as .xlsx or .csv",
    "doc docx odt rtf pdf epub htm html": "is a document. Align its sentences, and give a table",
    "srt vtt ass": "holds subtitles in one language. Align them with another's, and give a table",
    "arrow feather": "is an Arrow file. Write it as .parquet",
    "pkl pickle npy npz db sqlite": "is a program's own store. Export it as .jsonl or .csv",
    "mo": "is a compiled catalogue. Give its .po file, which msgunfmt can make of it",
    "pot": "is a template with no translations. Give a .po file",
}
_SIGNATURES = {
    b"\x1f\x8b": ".gz",
    b"BZh9": ".bz2",
    b"\xfd7zXZ": ".xz",
    b"\x28\xb5\x2f\xfd": ".zst",
    b"PK\x03\x04": ".zip or .xlsx",
    b"PAR1": ".parquet",
}
_BESIDE_A_CORPUS = re.compile(  # What else OPUS, Tatoeba and macOS put in a zip.
    r"(^|/)(readme|licen[cs]e|_about|citation|\.)[^/]*$|^__macosx/|\.(ids|scores?|md)$",
    re.IGNORECASE,
)


def _extension(path: File) -> str:
    return PurePath(path.name.lower().removesuffix(compression(path))).suffix


def one_file(path: File, data: DataConfig) -> Reader:
    """The reader of a file that holds both sides."""
    extension = _extension(path)
    if extension in _NOT_STREAMED and (compression(path) or not isinstance(path, Path)):
        raise UserError(f"{path} cannot be read while it is packed. Unpack it first.")
    if extension in (".xlsx", ".po"):
        require("formats", f"Reading {path}")
    if extension == ".zip":
        assert isinstance(path, Path)
        return _in_zip(path, data)
    return functools.partial(_READERS.get(extension) or _by_content(path, data), path)


def two_files(first: File, second: File) -> Reader:
    """The reader of aligned files."""
    if any(_extension(path) in {*_READERS, ".zip"} - {".txt", ".xml"} for path in (first, second)):
        raise UserError(
            f"{first},{second}: a comma joins two aligned files of plain text, not tables. "
            f"To join tables, {LIST_EACH}."
        )
    for path in first, second:
        if _extension(path) in _MARKED_UP:
            _refuse_if_known(path)
        if _extension(path) == ".xml" and not has_segments(_start(path, "utf-8")[1]):
            raise UserError(f"{path} has no <seg> to align. If it holds both sides, give it alone.")
    return functools.partial(aligned_pairs, first, second)


def _start(path: File, encoding: str) -> tuple[bytes, list[str]]:
    """The first bytes of a file, and those of its first lines that are not empty."""
    start = b"".join(islice(read_chunks(path), 8)) if path.is_file() else b""
    lines = start.decode(encoding, "replace").lstrip("\ufeff").split("\n")
    return start, [line for line in lines if line.strip()][:100]


def _refuse_if_known(path: File) -> None:
    for extensions, advice in _ADVICE.items():
        if _extension(path)[1:] in extensions.split():
            raise UserError(f"{path} {advice}.")


def _by_content(path: File, data: DataConfig) -> Callable[..., Reading]:
    """The reader of a file whose name tells nothing, or a refusal with advice that fits it."""
    _refuse_if_known(path)
    start, lines = _start(path, data.encoding)
    for signature, extension in _SIGNATURES.items():
        if start.startswith(signature):
            raise UserError(
                f"{path} is not text. By its first bytes, its name must end in {extension}."
            )
    first = lines[0].lstrip() if lines else ""
    if re.search("<(tmx|xliff|dataset)[ >]", "".join(lines[:5])) and first.startswith("<"):
        return xml_pairs
    if re.match(r'\{\s*("|$)|\[\s*([{["]|$)', first):
        return json_pairs
    if (separator := plain_separator(lines)) and _nearly_all(lines, separator):
        return tsv_pairs
    if any("\0" in line for line in lines):
        advice = "It is not text, unless `data.encoding` is wrong. Export it as one of those."
    elif len(lines) > 1 and any(_has_as_many(lines[:-1] or lines, mark) for mark in ",;"):
        advice = f"If it is CSV, name it .csv; if it holds one language, give {path},OTHER."
    else:
        advice = f"If it holds one language, give both aligned files: {path},OTHER."
    raise UserError(f"{path} is in no format for pairs ({', '.join(_READERS)}, .zip). {advice}")


def _nearly_all(lines: Sequence[str], separator: str) -> bool:
    return sum(separator in line for line in lines) >= 0.8 * len(lines)


def _has_as_many(lines: Sequence[str], mark: str) -> bool:
    return all(line.count(mark) >= lines[0].count(mark) > 0 for line in lines)


def _in_zip(path: Path, data: DataConfig) -> Reader:
    """The reader of the two aligned files in a download from OPUS, or of a zip's only corpus."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
        raise UserError(f"{path} cannot be read as a zip ({error}). Download it again.") from None
    members = [m for m in archive.infolist() if not m.is_dir()]
    members = [m for m in members if not _BESIDE_A_CORPUS.search(m.filename)]
    # zipfile unpacks by its other methods without a bound on memory.
    if any(m.compress_type > zipfile.ZIP_DEFLATED or m.flag_bits & 1 for m in members):
        raise UserError(f"{path} is encrypted, or packed by an unusual method. Unpack it first.")
    files = [zipfile.Path(archive, name) for name in sorted(m.filename for m in members)]
    if len(files) == 1:
        return one_file(files[0], data)
    texts = [file for file in files if _extension(file) not in _READERS.keys() - {".txt"}]
    if len(texts) > 2 and len(given := given_languages(data)) == 2:
        suffixes = [_extension(file)[1:] for file in texts]
        texts = [texts[place] for code in given for place in in_language(suffixes, code)]
    if len(texts) == 2 and all(languages_of_files(texts[0], texts[1], given_languages(data))):
        return two_files(*texts)
    shown = ", ".join(file.name for file in files[:10]) + (", …" if len(files) > 10 else "")
    raise UserError(
        f"{path} holds {shown or 'no corpus'}, and not one table or two files named for their "
        "languages. Unpack it, and give the files that you want."
    )

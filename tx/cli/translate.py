"""`tx translate`: lines from a file, a pipe or a terminal, and never a spoilt file."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

import tx
from tx.cli.flags import Values
from tx.cli.settings import keywords
from tx.data.readers.sgml import read_sentences
from tx.data.text import read_lines, stream_lines
from tx.errors import UserError
from tx.runtime.messages import say
from tx.storage.outputs import new_file, output_path

_REMEDY = "Save it as UTF-8."


def translate(values: Values) -> None:
    decode, source = keywords(values), _path(values, "input")
    target = _path(values, "output") and output_path("output", values["output"])
    lines, total = _read(source)
    decode["prefix"] = _prefixes(values, total)
    if target and target.is_file():
        read_from = [source.stat() if source else os.fstat(sys.stdin.fileno())]
        read_from += [path.stat() for path in [_path(values, "prefixes")] if path]
        if any(os.path.samestat(each, target.stat()) for each in read_from):
            raise UserError(f"--output={target} would overwrite the input. Give another file.")
    with _open(target) as output:
        _write_translations(values, decode, lines, total, output)


def _write_translations(
    values: Values, decode: dict[str, Any], lines: Iterator[str], total: int | None, output: TextIO
) -> None:
    translator = tx.load(
        values["workdir"], checkpoint=values.get("checkpoint"), devices=values.get("devices")
    )
    if is_typed := not _path(values, "input") and sys.stdin.isatty():
        say("Type a sentence and press Enter. Ctrl-D ends.")
        decode["chunk"] = 1
    if decode.get("nbest", translator.config.decode.nbest):
        translations: Iterator[str] = map(_as_json, translator.stream_nbest(lines, **decode))
    else:
        translations = translator.stream(lines, **decode)
    has_bar = sys.stderr.isatty() and not is_typed and not output.isatty()
    for translation in tqdm(translations, total=total, unit="line", disable=not has_bar):
        print(translation, file=output, flush=True)


def _as_json(hypotheses: list["tx.Hypothesis"]) -> str:
    fields = ({"text": h.text, "score": h.score, "log_prob": h.log_prob} for h in hypotheses)
    return json.dumps(list(fields), ensure_ascii=False)


def _prefixes(values: Values, total: int | None) -> str | list[str]:
    if "prefixes" not in values:
        return values.get("prefix", "")
    if "prefix" in values:
        raise UserError("Give --prefix or --prefixes, not both.")
    prefixes = list(read_lines(Path(values["prefixes"]).expanduser(), remedy=_REMEDY))
    if total not in (None, len(prefixes)):
        raise UserError(
            f"--prefixes has {len(prefixes):,} lines, and --input has {total:,}. Give one for "
            "each, blank where the translation is free."
        )
    return prefixes


def _path(values: Values, flag: str) -> Path | None:
    """None for the standard stream."""
    return None if values.get(flag, "-") == "-" else Path(values[flag]).expanduser()


def _read(source: Path | None) -> tuple[Iterator[str], int | None]:
    """The lines and their number. A file is checked to its end first; a pipe cannot be."""
    if source is None:
        return stream_lines(sys.stdin.buffer, "standard input", remedy=_REMEDY), None
    if source.is_fifo() or source.is_char_device():
        return read_lines(source, remedy=_REMEDY), None
    total = sum(1 for _ in read_sentences(source, remedy=_REMEDY))
    return read_sentences(source, remedy=_REMEDY), total


@contextlib.contextmanager
def _open(target: Path | None) -> Iterator[TextIO]:
    if target is None:
        yield sys.stdout
        return
    with new_file("output", target) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="\n")
        yield text
        text.detach()  # Else it would close the file before that is put in place.

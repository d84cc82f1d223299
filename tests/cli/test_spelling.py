"""Every message names things that exist, both in Python and on the command line."""

import ast
import fnmatch
import inspect
import re
from pathlib import Path

import tx
from tx.cli.commands import COMMANDS
from tx.cli.common import PLUGIN
from tx.cli.spelling import as_typed
from tx.config import SETTINGS
from tx.errors import names_spelled_by, spelled

ROOT = Path(tx.__file__).parent
# A sweep or a run may end in a shell command, and the Hub's bot gives its conversions a title.
NOT_MESSAGES = {"config/command.py": "--", "interop/hub.py": "`safetensors`"}


def text_of(node):
    """An f-string has * in place of each value."""
    if isinstance(node, ast.JoinedStr):
        return "".join(x.value if isinstance(x, ast.Constant) else "*" for x in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def library_strings():
    """Each string outside cli/ that is no docstring, with its place."""
    for path in sorted(set(ROOT.rglob("*.py")) - set(ROOT.glob("cli/*.py"))):
        name, nodes = (
            path.relative_to(ROOT).as_posix(),
            list(ast.walk(ast.parse(path.read_bytes()))),
        )
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {x for node in nodes if isinstance(node, ast.JoinedStr) for x in node.values}
        for node in nodes:
            if node not in skipped and (text := text_of(node)):
                yield f"{name}:{node.lineno}", text.replace(NOT_MESSAGES.get(name, "\0"), "")


def python_names():
    yield from SETTINGS
    yield from (f"hosts.{name}" for name in inspect.signature(tx.Hosts).parameters)
    for name in tx.__all__:
        yield from (name, f"tx.{name}")
        value = getattr(tx, name)
        members = vars(value).values() if inspect.isclass(value) else [value]
        for function in filter(inspect.isfunction, members):
            yield from inspect.signature(function).parameters


def test_only_the_command_line_spells_flags():
    flag = re.compile(r"(?<![\w-])--(?!xla_)[a-z*]")
    assert [place for place, text in library_strings() if flag.search(text)] == []


def test_each_name_in_backticks_exists_for_both_kinds_of_caller():
    in_python = set(python_names())
    typed = {f"--{flag.name}" for each in COMMANDS.values() for flag in (*each.flags, PLUGIN)}
    typed |= {f"tx {name}" for name in COMMANDS} | {"params"}
    found = [
        (place, name)
        for place, text in library_strings()
        for name in re.findall(r"`([a-z][a-z0-9_.*]*)`", text)
        if not name.startswith("custom.")  # A plug-in's.
    ]
    assert len(found) > 100
    assert [x for x in found if not fnmatch.filter(in_python, x[1])] == []
    assert [x for x in found if not fnmatch.filter(typed, as_typed(x[1]))] == []


def test_each_name_stands_where_it_is_recognised():
    with names_spelled_by(str.upper):
        missed = [p for p, text in library_strings() if re.search(r"`[a-z][\w.*]*`", spelled(text))]
    assert missed == []

"""No module uses another's private names, neither by importing them nor as attributes.

ruff's rules for this let a package import its own private names, and forbid a class its own.
"""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Python documents these, of named tuples and of `os`.
DOCUMENTED = {"_asdict", "_field_defaults", "_fields", "_make", "_replace", "_exit"}
OF_LIBRARIES = {  # Where a library offers no public way.
    "experiments/benchmarks/pytorch_peer.py": {"_is_avx512_bf16_supported"},
    "tx/data/readers/tfds_files.py": {"_increase_open_files_limit"},
    "tx/models/detached.py": {"_global_interceptor_stack"},
    "tx/runtime/gpu_shares.py": {"_src"},
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def foreign_private_names(source):
    """A subclass that reads its base's private attribute counts too, if the base is elsewhere."""
    tree, found = ast.parse(source), set()
    own = set(defined_names(tree))
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=path) | ast.ImportFrom(module=str(path)):
                found.update(path.split("."))
            case ast.Attribute(attr=name) if name not in own:
                found.add(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr"), args=[_, ast.Constant(str(name)), *_]
            ) if name not in own:
                found.add(name)
    return set(filter(is_private, found))


def test_no_module_uses_anothers_private_names():
    paths = [path for folder in ("tx", "experiments") for path in (ROOT / folder).rglob("*.py")]
    found = {
        path.relative_to(ROOT).as_posix(): names
        for path in paths
        if (names := foreign_private_names(path.read_text("utf-8")))
    }
    assert len(paths) > 100 and found == OF_LIBRARIES


@pytest.mark.parametrize(
    "source",
    [
        "from tx.a import _b",
        "from tx._b import a",
        "import tx._b",
        "a._b()",
        "a.c._b = 1",
        "getattr(a, '_b', None)",
        "class A(B):\n def f(self): return self._b",
    ],
)
def test_each_way_of_reaching_in_is_seen(source):
    assert foreign_private_names(source) == {"_b"}
    assert not foreign_private_names(source.replace("_b", "b"))

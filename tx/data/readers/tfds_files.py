"""How TensorFlow Datasets opens files while tx has it prepare a corpus.

That library asks TensorFlow to unpack archives and to shuffle more than a gigabyte, and so do some
of its builders to read their files. They need only plain file operations, which are given here.
"""

import ast
import contextlib
import errno
import functools
import importlib.util
import inspect
import io
import operator
import os
import sys
from collections.abc import Iterator
from glob import glob
from types import ModuleType, SimpleNamespace
from typing import IO, Any

from etils.epath import backend
from tensorflow_datasets.core import file_adapters, shuffle
from tensorflow_datasets.core.download import downloader, extractor
from tensorflow_datasets.core.utils import temporary_assignment

from tx.data.readers.tfds_records import write_parquet


class _Text(io.TextIOWrapper):
    """Only LF ends a line. If a stray CR did too, the two sides of a corpus would slip apart."""

    def read(self, size: int | None = -1) -> str:
        return super().read(size).replace("\r\n", "\n").replace("\r", " ")

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return super().readline(size).replace("\r\n", "\n").replace("\r", " ")


def _open(name: str | os.PathLike[str], mode: str = "r") -> IO[Any]:
    binary: Any = functools.partial(open, name, mode.replace("b", "") + "b")
    try:
        file = binary()
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        shuffle._increase_open_files_limit()  # As the shuffle, with its 1,000 files, itself would.
        file = binary()
    return file if "b" in mode else _Text(file, encoding="utf-8", newline="\n")


class _Part(SimpleNamespace):
    """Of TensorFlow. What it lacks is missing as TensorFlow itself is."""

    def __getattr__(self, name: str) -> Any:
        raise ModuleNotFoundError(f"TensorFlow's {name} is needed.", name="tensorflow")


_LOCAL = backend.os_backend
_TENSORFLOW = _Part(
    compat=_Part(as_text=os.fsdecode),
    # An empty tuple catches nothing, so that Python's own errors pass.
    errors=_Part(ResourceExhaustedError=(), UnimplementedError=()),
    io=_Part(
        gfile=_Part(
            GFile=_open,
            exists=os.path.exists,
            isdir=os.path.isdir,
            listdir=os.listdir,
            glob=lambda pattern: glob(os.fspath(pattern)),  # noqa: PTH207
            walk=os.walk,
            remove=os.remove,
            copy=functools.partial(_LOCAL.copy, overwrite=False),
        )
    ),
)


@contextlib.contextmanager
def plain_files(builder: Any) -> Iterator[None]:
    """Lets the builder prepare its corpus, with TensorFlow or without."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(temporary_assignment(_LOCAL, "open", _open))
        parquet = file_adapters.ParquetFileAdapter
        stack.enter_context(temporary_assignment(parquet, "write_examples", write_parquet))
        if not _has_tensorflow():
            for module in _with_tf([downloader, extractor, shuffle, *_modules(builder)]):
                stack.enter_context(temporary_assignment(module, "tf", _TENSORFLOW))
        yield


def lacks_tensorflow(builder: Any) -> bool:
    """Whether the builder's own code needs more of TensorFlow than files, and none is installed."""
    if _has_tensorflow():
        return False
    used = (name for module in _with_tf(_modules(builder)) for name in _calls(module))
    return not all(map(_is_given, used))


def _has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def _modules(builder: Any) -> list[ModuleType]:
    """Those that define the builder."""
    names = (kind.__module__ for kind in type(builder).__mro__)
    return [sys.modules[n] for n in names if not n.startswith("tensorflow_datasets.core.")]


def _with_tf(modules: list[ModuleType]) -> set[ModuleType]:
    return {module for module in modules if "tf" in vars(module)}


def _calls(module: ModuleType) -> Iterator[str]:
    """The functions of TensorFlow that the module calls, such as tf.io.decode_png."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("tf."):
            yield name.partition("(")[0]


def _is_given(name: str) -> bool:
    try:
        operator.attrgetter(name.removeprefix("tf."))(_TENSORFLOW)
    except ModuleNotFoundError:
        return False
    return True

"""Train, study and run the encoder-decoder Transformer in JAX.

The public names load on first use, so that `import tx` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tx import nn
    from tx.config import Config
    from tx.data.corpus import corpus
    from tx.errors import UserError
    from tx.evaluator import evaluate
    from tx.interop.export import export
    from tx.models import count_parameters
    from tx.parallel import Hosts
    from tx.presets import preset
    from tx.training.launch import train
    from tx.translator import Translator, load

__all__ = [
    "Config",
    "Hosts",
    "Translator",
    "UserError",
    "corpus",
    "count_parameters",
    "evaluate",
    "export",
    "load",
    "nn",
    "preset",
    "train",
]

_HOMES = {
    "Config": "tx.config",
    "Hosts": "tx.parallel",
    "Translator": "tx.translator",
    "UserError": "tx.errors",
    "corpus": "tx.data.corpus",
    "count_parameters": "tx.models",
    "evaluate": "tx.evaluator",
    "export": "tx.interop.export",
    "load": "tx.translator",
    "preset": "tx.presets",
    "train": "tx.training.launch",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("tx.nn")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'tx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Train, study and run the encoder-decoder Transformer in JAX.

The public names load on first use, so that `import tx` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tx import nn
    from tx.config import Config
    from tx.config.presets import preset
    from tx.config.registry import load_plugin, register
    from tx.contract.checks import check_contract
    from tx.data.corpus import corpus
    from tx.errors import UserError
    from tx.interop.export import export
    from tx.interop.importing import import_model
    from tx.models import build_model, count_parameters
    from tx.models.attentions import FullAttention
    from tx.models.model import Model
    from tx.reports.compare import compare
    from tx.reports.comparison import Comparison
    from tx.reports.report import report
    from tx.runtime.devices import devices
    from tx.runtime.hosts import Hosts
    from tx.sweeps.launch import sweep
    from tx.sweeps.results import Sweep
    from tx.training.launch import train
    from tx.translation.attention import Attention
    from tx.translation.evaluator import evaluate
    from tx.translation.hypotheses import Hypothesis
    from tx.translation.loading import load
    from tx.translation.translator import Translator

__all__ = [
    "Attention",
    "Comparison",
    "Config",
    "FullAttention",
    "Hosts",
    "Hypothesis",
    "Model",
    "Sweep",
    "Translator",
    "UserError",
    "build_model",
    "check_contract",
    "compare",
    "corpus",
    "count_parameters",
    "devices",
    "evaluate",
    "export",
    "import_model",
    "load",
    "load_plugin",
    "nn",
    "preset",
    "register",
    "report",
    "sweep",
    "train",
]

_HOMES = {
    "Attention": "tx.translation.attention",
    "Comparison": "tx.reports.comparison",
    "Config": "tx.config",
    "FullAttention": "tx.models.attentions",
    "Hosts": "tx.runtime.hosts",
    "Hypothesis": "tx.translation.hypotheses",
    "Model": "tx.models.model",
    "Sweep": "tx.sweeps.results",
    "Translator": "tx.translation.translator",
    "UserError": "tx.errors",
    "build_model": "tx.models",
    "check_contract": "tx.contract.checks",
    "compare": "tx.reports.compare",
    "corpus": "tx.data.corpus",
    "count_parameters": "tx.models",
    "devices": "tx.runtime.devices",
    "evaluate": "tx.translation.evaluator",
    "export": "tx.interop.export",
    "import_model": "tx.interop.importing",
    "load": "tx.translation.loading",
    "load_plugin": "tx.config.registry",
    "preset": "tx.config.presets",
    "register": "tx.config.registry",
    "report": "tx.reports.report",
    "sweep": "tx.sweeps.launch",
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

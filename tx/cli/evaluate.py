"""`tx evaluate`: a field a line, after a table if there are several sets."""

import json
from typing import Any

import tx
from tx.cli.flags import Values
from tx.cli.settings import keywords
from tx.config.setting import shown
from tx.evaluation.metrics import BUILT_IN
from tx.pictures import tables

_OPTIONS = "workdir split references metrics hypotheses output checkpoint devices"
_NUMBER_STYLES = dict.fromkeys(BUILT_IN, ".2f") | {"loss": ".4f"}


def evaluate(values: Values) -> None:
    options = {name: values[name] for name in _OPTIONS.split() if name in values}
    result = tx.evaluate(**options, **keywords(values))
    if values.get("json"):
        print(json.dumps(result))
        return
    if sets := result.pop("sets", None):
        columns = [name for name, x in result.items() if isinstance(x, float)] + ["sentences"]
        rows = ([name, *(_cell(c, own.get(c, "")) for c in columns)] for name, own in sets.items())
        print(f"{tables.text([['set', *columns], *rows])}\n\nThe mean of these sets:")
    signatures = result.pop("signatures", {})
    result |= {f"signature.{name}": text for name, text in signatures.items() if name != "bleu"}
    for name, value in result.items():
        print(f"{name:<10} {_cell(name, value)}")


def _cell(name: str, value: Any) -> str:
    style = _NUMBER_STYLES.get(name.removesuffix("_unseen"), ".6g")
    return format(value, style) if isinstance(value, float) else shown(value)

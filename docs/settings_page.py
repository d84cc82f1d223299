"""Prints docs/settings.md from the dataclasses and the presets. `make docs` runs it."""

from typing import Any

from tx.config import SETTINGS, flatten, preset
from tx.config.presets import PRESETS
from tx.config.sections import SECTIONS

INTRODUCTION = """\
# Settings

<!-- Written by `make docs` from tx/config/sections.py and tx/config/presets.py. -->

Each setting is a flag (`--model.heads=4`), a key of a TOML file given with `--config`, and a key of
`Config.override` in Python. Flags override `--config`, which overrides `--preset`. An empty value
(`--model.d_k=`) unsets a setting, and a bare `--train.log_layers` is true. `tx config` prints the
result, as TOML that `--config` reads.

The defaults below are the paper's, and make up the `base` preset. With no `--preset`, tx starts
from `auto`: see [the presets](#presets). It begins as `tiny`, and then
[follows the size of the corpus](guide.md#the-default-recipe).

## What counts as given

A preset's values give way where yours do not: to a workdir's when a run [resumes](runs.md), and to
the recipe and the model when it [fine-tunes](pretrained.md#fine-tuning). On the command line, a
setting is yours if a flag or the `--config` file gives it, unless that file also lists it in
`train.provisional`, as one from `tx config` does.

In Python a `Config` is plain data, so its values have to tell. A setting is yours if it differs
from the nearest preset, and all of a trained run's `translator.config` is yours. To insist on a
value that is the preset's own, pass a `tx.Request`, which keeps the names that you give it:

```python
import tx

request = tx.Request.from_preset("tiny").override({"optimizer.learning_rate": 0.005})
request = request.override({"train.init_from": "runs/t5"})  # The rate stays.
```

To resume with a plain `Config`, repeat all of the run's overrides or none of them. One that gives a
setting which may not change on resuming is taken as the whole run, and is refused where it differs.
The bare preset, or one with only a new length or the like, goes on with the workdir's settings, and
warns that it does."""


def cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(cell, value)) or "none"
    return "unset" if value is None else f"`{value}`"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def page() -> str:
    parts = [INTRODUCTION]
    for section, (kind, _) in SECTIONS.items():
        rows = [
            [
                f"`{name}`",
                cell(s.default),
                s.help + (f" Values: {cell(s.choices)}." if s.choices else ""),
            ]
            for name, s in SETTINGS.items()
            if name.startswith(f"{section}.")
        ]
        parts += [f"## {section}", kind.__doc__, table(["setting", "default", "meaning"], rows)]
    values = [flatten(preset(name)) for name in PRESETS]
    varied = [name for name in SETTINGS if len({each[name] for each in values}) > 1]
    rows = [[f"`{name}`", *(cell(each[name]) for each in values)] for name in varied]
    parts += ["## Presets", "The settings in which they differ.", table(["", *PRESETS], rows)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())

"""What is public stays. A name, parameter, command or flag may be added to the list, never cut."""

import inspect
import re
from pathlib import Path

import tx
from tx.cli.commands import COMMANDS
from tx.config import SETTINGS

DOCS = Path(__file__).parents[1] / "docs"
KEPT = Path(__file__).with_name("public.txt")
METHODS = {
    "Attention": ["labels", "save"],
    "Comparison": ["format", "to_dict"],
    "Config": ["override", "to_dict"],
    "Event": ["stop"],
    "Request": ["from_preset", "override"],
    "TrainingData": ["batch"],
    "Translator": [
        "translate",
        "stream",
        "nbest",
        "stream_nbest",
        "score",
        "attention",
        "hidden_states",
        "save",
    ],
    "Vocabulary": ["encode", "to_pieces", "decode"],
    "nn": ["attention", "attention_weights", "sinusoids", "cross_entropy", "row_seeds"],
}


def parameters(name, function):
    """Those that can be given by position come with it."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        is_placed = each.kind is each.POSITIONAL_OR_KEYWORD
        yield f"{name}({each.name}{f' at {place}' * is_placed})"


def surface():
    for name in tx.__all__:
        yield f"tx.{name}"
        if inspect.isfunction(value := getattr(tx, name)):
            yield from parameters(f"tx.{name}", value)
        for method in METHODS.get(name, []):
            yield from parameters(f"tx.{name}.{method}", getattr(value, method))
    for name, setting in SETTINGS.items():
        yield f"--{name} {' '.join(setting.choices)}".strip()
    for name, command in COMMANDS.items():
        flags = [flag.name for flag in command.flags]
        if set(SETTINGS) <= set(flags):
            flags = [flag for flag in flags if flag not in SETTINGS] + ["[settings]"]
        yield from (f"tx {name} --{flag}" for flag in flags)


def test_the_surface_is_the_listed_one():
    assert sorted(surface()) == KEPT.read_text("utf-8").splitlines()


def test_the_reference_lists_every_public_name_and_command_and_no_other():
    commands, _, names = (DOCS / "reference.md").read_text("utf-8").partition("## Public names")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", names, re.MULTILINE))
    assert set(re.findall(r"`tx\.(\w+)", first_cells)) == set(tx.__all__)
    assert set(re.findall(r"^\| `tx (\w+)", commands, re.MULTILINE)) == set(COMMANDS)


if __name__ == "__main__":  # For `make docs`. It only adds: to cut a line is a decision.
    lines = {*KEPT.read_text("utf-8").splitlines(), *surface()}
    KEPT.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")

"""`tx COMMAND`: picks the command, and turns a user's mistake into a line or two."""

import contextlib
import dataclasses
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tx.cli.commands import COMMANDS
from tx.cli.common import PLUGIN
from tx.cli.flags import Command, help_text, only, parse, setting_flags
from tx.cli.spelling import as_typed
from tx.config.registry import load_plugin
from tx.errors import TxWarning, UserError, names_spelled_by, suggestion
from tx.runtime.allocator import keep_freed_memory_for_good
from tx.runtime.messages import without_passwords

_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # Whatever the locale says.
    # Importing JAX can swallow a KeyboardInterrupt. Training sets a handler of its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    keep_freed_memory_for_good()
    # Importing and tracing make many objects that last, and each full collection visits them all.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    try:
        with names_spelled_by(as_typed), _plain_warnings():
            _dispatch(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(without_passwords(f"tx: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    """Shows each of tx's warnings as one line, without the place in the code."""
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, TxWarning):
            sys.stderr.write(f"Warning: {message}\n")
        else:
            show_others(message, category, *place, **more)

    with warnings.catch_warnings(action="always", category=TxWarning):
        warnings.showwarning = show
        yield


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in _HELP or name == "help":
        command = COMMANDS.get(rest[0]) if rest else None
        print(help_text(_with_plugins(command, ())) if command else _overview())
    elif name not in COMMANDS:
        raise UserError(
            f"There is no command {name}.{suggestion(name, COMMANDS, cutoff=0.5)} See tx --help."
        )
    else:
        command = _with_plugins(COMMANDS[name], rest)
        if _HELP & set(rest):
            print(help_text(command))
        else:
            command.run(parse(command, rest))


def _with_plugins(command: Command, arguments: Sequence[str]) -> Command:
    """Plug-ins run before the other flags are parsed, as they add some of those."""
    for file in only(PLUGIN, arguments):
        load_plugin(file)
    takes_settings = any(flag.name.startswith("model.") for flag in command.flags)
    shared = setting_flags("model.", "optimizer.", "train.", "custom.") if takes_settings else []
    if any(flag.name == "metrics" for flag in command.flags):
        shared += setting_flags("custom.")
    flags = {flag.name: flag for flag in (*command.flags, *shared, PLUGIN)}
    return dataclasses.replace(command, flags=list(flags.values()))


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: tx COMMAND [flags]\n\n"
        "Train, study and run the encoder-decoder Transformer.\n\n"
        f"commands:\n{commands}\n\n"
        f"example:\n  {COMMANDS['train'].examples[0]}\n\n"
        "tx COMMAND --help lists a command's flags."
    )

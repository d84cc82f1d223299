"""`tx COMMAND`: picks the command, and turns a user's mistake into a line or two."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from tx.cli.commands import COMMANDS
from tx.cli.flags import help_text, parse
from tx.errors import UserError, suggestion
from tx.messages import without_passwords

_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # Whatever the locale says.
    # Importing JAX can swallow a KeyboardInterrupt. Training sets a handler of its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    try:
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


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in _HELP or name == "help":
        print(help_text(COMMANDS[rest[0]]) if rest and rest[0] in COMMANDS else _overview())
    elif name not in COMMANDS:
        raise UserError(
            f"There is no command {name}.{suggestion(name, COMMANDS, cutoff=0.5)} See tx --help."
        )
    elif _HELP & set(rest):
        print(help_text(COMMANDS[name]))
    else:
        COMMANDS[name].run(parse(COMMANDS[name], rest))


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: tx COMMAND [flags]\n\n"
        "Train, study and run the encoder-decoder Transformer.\n\n"
        f"commands:\n{commands}\n\n"
        f"example:\n  {COMMANDS['train'].examples[0]}\n\n"
        "tx COMMAND --help lists a command's flags."
    )

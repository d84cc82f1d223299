"""Writes settings as a `tx train` command. Outside cli/, only this file spells flags."""

import shlex
from pathlib import Path

from tx.config.config import Config, dotted, flatten, preset
from tx.config.registry import known_settings, plugins_for
from tx.config.request import Request
from tx.config.setting import shown
from tx.config.sizes import SIZED


def train_command(request: Request, workdir: Path) -> str:
    """The shell command that trains these settings, with no flag that its preset implies."""
    config, given, name = request.config, request.given, request.preset or "base"
    wanted, start = flatten(config), preset(name)
    del wanted["train.provisional"]  # It follows from the flags that are given.
    # Left out, these would follow the corpus or the model that is fine-tuned.
    following = {*start.train.provisional, "train.steps", "decode.max_length"}
    still_open = set(SIZED).intersection(config.train.provisional)  # A printed config gives these.
    kept = sorted(given & following - still_open)
    if config.train.init_from:
        kept += [n for n in sorted(given) if known_settings()[n].inherited != "never"]
    changes = {k: v for k, v in wanted.items() if v != flatten(start)[k]}
    changes = {k: v for k, v in changes.items() if k in given or k not in config.train.provisional}
    changes |= {name: wanted[name] for name in kept}
    implied = flatten(start.override({k: v for k, v in changes.items() if v is not None}))
    flags = [
        f"--{k}={shown(item)}"
        for k, v in wanted.items()
        if v != implied[k] or (k in changes and v is not None)
        for item in (v or [""] if isinstance(v, tuple) else [v])
    ]
    return _command(config, workdir, f"--preset={name}", *flags)


def longer_command(config: Config, workdir: Path) -> str:
    """The shell command that takes a finished run on to twice its length."""
    steps, epochs = config.train.steps, config.train.epochs or 0
    length = f"--train.steps={2 * steps}" if steps else f"--train.epochs={2 * epochs:g}"
    return _command(config, workdir, length)


def _command(config: Config, workdir: Path, *flags: str) -> str:
    files = dict.fromkeys(plugins_for(dotted(config).items()).values())
    plugins = [f"--plugin={file or 'FILE'}" for file in files]
    return shlex.join(["tx", "train", f"--workdir={workdir}", *plugins, *flags])

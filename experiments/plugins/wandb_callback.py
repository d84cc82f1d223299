"""A callback that sends the log to an outside tracker, Weights & Biases.

Install wandb, and use it with --plugin=FILE --train.callbacks=wandb. With WANDB_MODE=offline it
needs no account and no network.
"""

import hashlib

import wandb

import tx

runs = {}  # By workdir: a sweep's trials may train together. wandb ends the unfinished at exit.


def log_to_wandb(event, project: str = "tx"):
    if event.workdir not in runs:
        runs[event.workdir] = wandb.init(
            project=project,
            id=hashlib.sha256(bytes(event.workdir)).hexdigest()[:16],  # Resuming finds it again.
            name=event.workdir.name,
            config=event.config.to_dict(),
            resume="allow",
            reinit="create_new",
        )
    runs[event.workdir].log(dict(event.metrics), step=event.step)
    if event.step == event.total_steps and "valid_loss" in event.metrics:
        runs.pop(event.workdir).finish()


tx.register("callback", "wandb", log_to_wandb)

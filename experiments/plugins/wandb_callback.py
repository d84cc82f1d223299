"""A callback that sends the log to an outside tracker, Weights & Biases.

Install wandb, and use it with --plugin=FILE --train.callbacks=wandb. With WANDB_MODE=offline it
needs no account and no network.
"""

import hashlib

import wandb

import tx


def log_to_wandb(event, project: str = "tx"):
    run_id = hashlib.sha256(bytes(event.workdir)).hexdigest()[:16]  # Resuming finds the same run.
    if not (wandb.run and wandb.run.id == run_id):
        wandb.init(
            project=project,
            id=run_id,
            name=event.workdir.name,
            config=event.config.to_dict(),
            resume="allow",
            reinit="finish_previous",  # A sweep trains one run after another.
        )
    wandb.log(dict(event.metrics), step=event.step)


tx.register("callback", "wandb", log_to_wandb)

"""The arrays that training changes, and where they start from."""

from typing import Any, NamedTuple

import jax
import numpy as np

from tx.config import Config
from tx.data.word_vectors import start_from_vectors
from tx.errors import UserError
from tx.models import Model, init_params, param_shapes
from tx.nn.types import Params
from tx.runtime.hosts import arrays_from_leader
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.training.fine_tuning import source_of
from tx.training.optimizers import build_optimizer
from tx.training.preparation import Run
from tx.translation.loading import read_model


class State(NamedTuple):
    weights: Params  # What inference uses: the trained weights, or their moving average.
    trained: Params | None  # The trained weights, where `weights` is their average.
    optimizer: Any


def new_state(params: Params, config: Config) -> State:
    optimizer = build_optimizer(config.optimizer, 0.0, 0.0).init(params)
    return State(params, params if config.train.ema_decay else None, optimizer)


def first_state(model: Model, run: Run) -> State:
    config = run.config
    if pretrained := source_of(config):
        _, vocabulary, params = read_model(pretrained, None)
        if vocabulary.checksum != run.vocabulary.checksum:
            raise UserError(f"{pretrained.name} has changed since this run began. Start anew.")
        return new_state(params, config)
    params = init_params(model, config.train.seed)
    if source := config.model.word_vectors:
        random = np.asarray(params["embedding"])
        table = start_from_vectors(random, source, run.vocabulary, run.pairs, config.train.seed)
        params = {**params, "embedding": table}
    return new_state(arrays_from_leader(params), config)


def restored_state(model: Model, config: Config, workdir: Workdir, step: int) -> State:
    shapes = jax.eval_shape(lambda params: new_state(params, config), param_shapes(model))
    weights = checkpoints.load(workdir, step, checkpoints.WEIGHTS, shapes.weights)
    training = checkpoints.load(workdir, step, checkpoints.TRAINING, shapes._replace(weights=None))
    return training._replace(weights=weights)

"""The arrays that training changes, and where they start from."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from tx.config import Config
from tx.data.word_vectors import start_from_vectors
from tx.errors import UserError
from tx.models import Model, init_params, param_shapes
from tx.nn.types import Params
from tx.runtime.hosts import arrays_from_leader
from tx.runtime.parallel import ALONE
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.training.fine_tuning import source_of
from tx.training.optimizers import chosen_optimizer
from tx.training.preparation import Run
from tx.translation.loading import read_model


class State(NamedTuple):
    weights: Params  # What inference uses: the trained weights, or their moving average.
    trained: Params | None  # The trained weights, where `weights` is their average.
    optimizer: Any


def new_state(params: Params, config: Config) -> State:
    # Each step builds the optimizer anew with its own rates. NaN shows a state that keeps these.
    optimizer = chosen_optimizer(config)(
        math.nan, weight_decay=math.nan, dtype=np.float32, share_out=ALONE.share_out
    )
    if not isinstance(optimizer, optax.GradientTransformation):
        raise UserError(
            f"The optimizer {config.optimizer.name} must return an Optax transformation, "
            f"not {optimizer!r}."
        )
    return State(params, params if config.train.ema_decay else None, optimizer.init(params))


def first_state(model: Model, run: Run) -> State:
    state = new_state(_first_params(model, run), run.config)
    # Reading all of a large state takes a while, and tx's own optimizers keep no rates.
    is_plugins = not chosen_optimizer(run.config).is_built_in
    if is_plugins and any(np.isnan(x).any() for x in jax.tree.leaves(state.optimizer)):
        raise UserError(
            f"The optimizer {run.config.optimizer.name} keeps the learning rate or the weight "
            "decay in its state, as optax.inject_hyperparams does, and so would miss their "
            "schedule. Use them directly: tx passes each step's own."
        )
    return state


def _first_params(model: Model, run: Run) -> Params:
    config = run.config
    if pretrained := source_of(config):
        _, vocabulary, params = read_model(pretrained, None)
        if vocabulary.checksum != run.vocabulary.checksum:
            raise UserError(f"{pretrained.name} has changed since this run began. Start anew.")
        return params
    params = init_params(model, jax.random.key(config.train.seed))
    if source := config.model.word_vectors:
        random = np.asarray(params["embedding"])
        table = start_from_vectors(random, source, run.vocabulary, run.pairs, config.train.seed)
        params = {**params, "embedding": table}
    return arrays_from_leader(params)


def restored_state(model: Model, config: Config, workdir: Workdir, step: int) -> State:
    shapes = jax.eval_shape(lambda params: new_state(params, config), param_shapes(model))
    weights = checkpoints.load(workdir, step, checkpoints.WEIGHTS, shapes.weights)
    training = checkpoints.load(workdir, step, checkpoints.TRAINING, shapes._replace(weights=None))
    return training._replace(weights=weights)

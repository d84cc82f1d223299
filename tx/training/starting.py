"""The state from which a launch trains: new, another model's, or a checkpoint's."""

import jax
import numpy as np

from tx.data.word_vectors import start_from_vectors
from tx.errors import UserError
from tx.models import Model, init_params
from tx.models.trainable import split
from tx.nn.types import Params
from tx.runtime.allocator import release_freed_memory
from tx.runtime.hosts import arrays_from_leader, largest
from tx.runtime.memory import aligned, where_there_is_room
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.training.fine_tuning import source_of
from tx.training.inherited_rows import parents_params
from tx.training.layout import Layout
from tx.training.optimizers import chosen_optimizer
from tx.training.preparation import Run
from tx.training.state import State

_LARGE = 2**26  # Bytes. Such an array finds no gap in what reading has freed.


def starting_state(
    model: Model, run: Run, layout: Layout, workdir: Workdir, step: int
) -> tuple[State, Params]:
    """The state as it is after `step`, on the devices, and the frozen weights, on the host."""
    if step:
        frozen = checkpoints.load_frozen(workdir, step, layout.frozen_shapes)
        state = restored_state(layout.whole_shapes, workdir, step, bool(frozen))
        return layout.place(state), frozen
    trained, frozen = split(_first_params(model, run, layout), run.config.train)
    state = layout.start(trained)
    # Reading all of a large state takes a while, and tx's own optimizers keep no rates.
    if not chosen_optimizer(run.config).is_built_in and largest(_has_nan(state)):
        raise UserError(
            f"The optimizer {run.config.optimizer.name} keeps the learning rate or the weight "
            "decay in its state, as optax.inject_hyperparams does, and so would miss their "
            "schedule. Use them directly: tx passes each step's own."
        )
    arrays, structure = jax.tree.flatten(frozen)
    del frozen  # So that each array is freed as it is moved.
    for i in range(len(arrays)):
        if arrays[i].nbytes > _LARGE:
            release_freed_memory()
        arrays[i] = aligned(arrays[i])
    return state, jax.tree.unflatten(structure, arrays)


def restored_state(shapes: State, workdir: Workdir, step: int, is_part: bool) -> State:
    """If the state `is_part` of the model, a checkpoint of an earlier release has the rest too."""
    items = {
        checkpoints.WEIGHTS: shapes.weights,
        checkpoints.TRAINING: shapes._replace(weights=None),
    }
    weights, training = (checkpoints.load(workdir, step, *each, is_part) for each in items.items())
    return training._replace(weights=weights)


def _first_params(model: Model, run: Run, layout: Layout) -> Params:
    config = run.config
    if pretrained := source_of(config):
        return parents_params(pretrained, run)
    with where_there_is_room(layout.model_shapes, layout.peers.devices):
        params = jax.device_get(init_params(model, jax.random.key(config.train.seed)))
    if source := config.model.word_vectors:
        table = params["embedding"]
        table = start_from_vectors(table, source, run.vocabulary, run.pairs, config.train.seed)
        params = {**params, "embedding": arrays_from_leader(table)}
    # A plug-in may have drawn other numbers on each host, and copies must be alike.
    return params if layout.is_split and not layout.frozen_shapes else arrays_from_leader(params)


def _has_nan(state: State) -> bool:
    return any(np.isnan(x.addressable_data(0)).any() for x in jax.tree.leaves(state.optimizer))

"""A model's weights, from a run's checkpoints and from what it has frozen."""

from collections.abc import Sequence

from tx.config.sections import TrainConfig
from tx.models.trainable import merged, merged_mean, split_shapes
from tx.nn.types import Params
from tx.runtime.memory import check_host_holds, size_in_bytes
from tx.storage import checkpoints
from tx.storage.workdir import Workdir


def read_weights(
    workdir: Workdir, steps: Sequence[int], shapes: Params, train: TrainConfig
) -> Params:
    """The mean of the model's weights at these steps, which have been verified."""
    if not workdir.has_frozen():  # Whatever its settings say, as for a model that was saved.
        return checkpoints.load_weights(workdir, steps, shapes)
    check_host_holds(size_in_bytes(shapes), f"Loading {workdir.name}")
    trained, frozen = split_shapes(shapes, train)
    frozen = checkpoints.load_frozen(workdir, steps[0], frozen)
    return mean_weights(workdir, steps, trained, frozen, train)


def mean_weights(
    workdir: Workdir, steps: Sequence[int], trained: Params, frozen: Params, train: TrainConfig
) -> Params:
    """`read_weights`, given the frozen weights and the shapes of the `trained` ones."""
    if train.lora:
        each = [checkpoints.load(workdir, step, checkpoints.WEIGHTS, trained) for step in steps]
        return merged_mean(each, frozen)
    return merged(checkpoints.load_weights(workdir, steps, trained, bool(frozen)), frozen)

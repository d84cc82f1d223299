"""One training step, as a pure function. It runs under `jax.jit`, `jax.vmap` and `jax.pmap`."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.core import FrozenDict
from jaxtyping import Array, Int, Scalar

from tx import nn
from tx.config import Config, dotted, known_settings, registered
from tx.config.parts import Choice
from tx.data.vocabulary import Vocabulary
from tx.models import Model, with_values
from tx.models.module import is_switched_off
from tx.models.trainable import joined
from tx.nn.types import Batch, Params
from tx.runtime import low_rank
from tx.runtime.peers import ALONE, Peers
from tx.training.augmentation import with_reversed_rows
from tx.training.figures import check_names
from tx.training.objectives import Figures, count_tokens, loss_of_each_token, summed_loss
from tx.training.optimizers import built, chosen_optimizer
from tx.training.state import State


@dataclass(frozen=True)
class StepSpec:
    """All that is compiled into a step. Runs with equal ones share a compilation."""

    model: Model
    objective: Choice
    loss: Choice
    optimizer: Choice
    settings: Mapping[str, Any]  # Those that are declared to shape the step, by their dotted names.
    vocabulary: Vocabulary | None  # Only if the objective asks for it.

    @classmethod
    def of(cls, model: Model, config: Config, vocabulary: Vocabulary | None = None) -> "StepSpec":
        train, declared = config.train, known_settings()
        name = train.objective or ("r_drop" if train.consistency else "likelihood")
        objective = registered("objective", name, config)
        return cls(
            model,
            objective,
            registered("loss", train.loss, config),
            chosen_optimizer(config),
            FrozenDict({n: x for n, x in dotted(config).items() if declared[n].shapes_step}),
            vocabulary if "vocabulary" in objective.keywords else None,
        )

    @property
    def is_built_in(self) -> bool:
        parts = self.objective, self.loss, self.optimizer, self.model.blueprint
        return all(part.is_built_in for part in parts)

    @property
    def possible_arguments(self) -> dict[str, float]:
        """The settings that the step could take as arguments, with their values."""
        declared, settings = known_settings(), self.settings.items()
        return {n: x for n, x in settings if declared[n].is_step_argument and x is not None}

    def with_values(self, values: Mapping[str, Any]) -> "StepSpec":
        """With other values for some settings that can be arguments. They may be traced."""
        return dataclasses.replace(
            self,
            model=with_values(self.model, values),
            objective=self.objective.with_values(values),
            loss=self.loss.with_values(values),
            optimizer=self.optimizer.with_values(values),
            settings=FrozenDict({**self.settings, **values}),
        )


class Hyperparameters(NamedTuple):
    """Arguments of the compiled step, so that runs which differ only in these share it."""

    seed: Any
    step: Any
    learning_rate: Any
    weight_decay: Any
    ema_rate: Any
    progress: Any  # The share of the run's steps that come before this one.
    settings: Mapping[str, Any] = {}  # By dotted name. They replace the `StepSpec`'s.


class Metrics(NamedTuple):
    """Scalars: JAX's in the step, and Python's once they are on the host."""

    loss_sum: Any
    tokens: Any  # Of the targets.
    figures: dict[str, Any]  # The gradient's norm, the means of what is sown, and so on.


def train_step(
    spec: StepSpec,
    state: State,
    micro_batches: Batch,
    rows: Int[Array, "micro_batches batch"],
    hyper: Hyperparameters,
    peers: Peers = ALONE,
    frozen: Params = FrozenDict(),  # noqa: B008
    frozen_peers: Peers = ALONE,
) -> tuple[State, Metrics]:
    """Returns the state after one update.

    Args:
        spec: The model, the objective and the optimizer.
        state: The trained weights and the optimizer's state, or this device's share of them.
        micro_batches: This device's rows, as arrays of [micro_batches, batch, length].
        rows: Each row's index in the global batch, from which its dropout follows.
        hyper: The step's number, its learning rate and the like.
        peers: The other devices that share the step, if there are any.
        frozen: The weights that are not trained, or this device's share of them.
        frozen_peers: The devices among which those are split, if they are.
    """
    spec = spec.with_values({name: _weakly_typed(x) for name, x in hyper.settings.items()})
    params = state.weights if state.trained is None else state.trained
    loss_sum, tokens, sown, gradients = _gradients(
        spec, params, frozen_peers.gather(frozen), micro_batches, rows, hyper, peers
    )
    with jax.named_scope("optimizer"):  # Names like this one label a profiler's trace.
        norm = peers.norm(gradients)
        clipped = _clipped(gradients, norm, spec.settings["optimizer.clip_norm"])
        rates = hyper.learning_rate, hyper.weight_decay
        optimizer = built(spec.optimizer, *rates, spec.model.dtype, peers)
        updates, optimizer_state = optimizer.update(clipped, state.optimizer, params)
    updated = optax.apply_updates(params, updates)

    check_names(sown, "A module sows")
    figures = {"gradient_norm": norm, **sown}
    if spec.settings["train.log_layers"]:
        figures |= _norms_of_frozen_layers(frozen, frozen_peers)
        figures |= _norms_by_layer(gradients, params, updated, peers)
    metrics = Metrics(loss_sum, tokens, figures)
    if state.trained is None:
        return State(updated, None, optimizer_state), metrics
    average = optax.incremental_update(updated, state.weights, hyper.ema_rate)
    return State(average, updated, optimizer_state), metrics


def _gradients(
    spec: StepSpec,
    params: Params,
    frozen: Params,
    micro_batches: Batch,
    rows: Int[Array, "micro_batches batch"],
    hyper: Hyperparameters,
    peers: Peers,
) -> tuple[Scalar, Scalar, Figures, Params]:
    """The summed loss, the count of target tokens, the sown means, and the mean loss's gradient."""
    step_key = jax.random.fold_in(jax.random.key(hyper.seed), hyper.step)
    spec, micro_batches = _augmented(spec, micro_batches, rows, step_key, hyper.progress)
    smoothing = spec.settings["train.label_smoothing"]
    objective = functools.partial(
        spec.objective,
        token_loss=functools.partial(loss_of_each_token, spec.loss, smoothing),
        vocabulary=spec.vocabulary,
        progress=hyper.progress,
    )
    own_tokens = count_tokens(micro_batches)
    all_tokens = peers.sum(own_tokens)  # Only a model that sows needs these in advance.

    @peers.with_whole_weights
    def loss(whole: Params, batch: Batch, rows: Int[Array, " batch"]) -> tuple[Scalar, Figures]:
        seeds = nn.row_seeds(step_key, rows)
        with low_rank.summed(whole) as params:
            return summed_loss(objective, spec.model, params, batch, seeds, all_tokens)

    @functools.partial(jax.value_and_grad, has_aux=True)
    def loss_of(weights: Params, *micro_batch: Any) -> tuple[Scalar, Figures]:
        return loss(joined(weights, frozen), *micro_batch)

    weights = peers.gather(params)

    def accumulate(sums: Any, micro_batch: tuple[Batch, Array]) -> tuple[Any, Any]:
        loss_and_sown, gradients = loss_of(weights, *micro_batch)
        return jax.tree.map(jnp.add, sums, gradients), loss_and_sown

    if len(rows) == 1:  # Sums would be one more copy of the weights.
        losses, gradients = loss_of(weights, *jax.tree.map(lambda x: x[0], (micro_batches, rows)))
    else:
        zeros = jax.tree.map(jnp.zeros_like, weights)
        gradients, losses = jax.lax.scan(accumulate, zeros, (micro_batches, rows))
    # Sums come first and the one division last: every token weighs the same, wherever it lies.
    (total, sown), tokens = peers.sum((jax.tree.map(jnp.sum, losses), own_tokens["target"]))
    gradients = peers.sum_and_scatter(gradients)
    sown, gradients = jax.tree.map(lambda x: x / tokens, (sown, gradients))
    return total, tokens, sown, gradients


def _augmented(
    spec: StepSpec,
    micro_batches: Batch,
    rows: Int[Array, "micro_batches batch"],
    key: Array,
    progress: Scalar,
) -> tuple[StepSpec, Batch]:
    """The token dropout and the rows of this stage of the run."""
    if not is_switched_off(clean_end := spec.settings["train.clean_end"]):
        blanks = spec.settings["train.token_dropout"] * (progress < 1 - clean_end)
        spec = spec.with_values({"train.token_dropout": blanks})
    if not is_switched_off(both_ways := spec.settings["train.both_ways"]):
        rate = 0.5 * (progress < both_ways)
        micro_batches = jax.vmap(
            lambda batch, rows: with_reversed_rows(batch, rate, nn.row_seeds(key, rows))
        )(micro_batches, rows)
    return spec, micro_batches


def _weakly_typed(x: Scalar) -> Scalar:
    """Like the Python float for which it stands, it leaves a bfloat16 product in bfloat16."""
    return jax.lax.full_like(0.0, x)


def _clipped(gradients: Params, norm: Scalar, limit: float | Scalar) -> Params:
    """A limit of 0 is none."""
    if is_switched_off(limit):
        return gradients
    return optax.tree.scale(jnp.where(limit > 0, jnp.minimum(limit / norm, 1), 1), gradients)


def _norms_by_layer(gradients: Params, before: Params, after: Params, peers: Peers) -> Figures:
    trees = {"gradient": gradients, "weight": after, "update": optax.tree.sub(after, before)}
    return {
        f"{kind}_norm/{layer}": norm
        for kind, tree in trees.items()
        for layer, norm in peers.norm_of_each_part(tree).items()
    }


def _norms_of_frozen_layers(frozen: Params, peers: Peers) -> Figures:
    return {
        f"{kind}_norm/{layer}": norm if kind == "weight" else jnp.zeros(())
        for layer, norm in peers.norm_of_each_part(frozen).items()
        for kind in ("gradient", "weight", "update")
    }

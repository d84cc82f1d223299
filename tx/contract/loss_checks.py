"""What training relies on in the loss, the objective and what modules sow."""

from typing import Any

import jax
import numpy as np

from tx.config import registered
from tx.contract.claims import is_finite, is_same, require, require_close
from tx.contract.learner import Learner
from tx.contract.subject import Subject
from tx.models.lstm import Lstm
from tx.models.transformer import Transformer
from tx.nn.types import Batch, Tokens
from tx.runtime.devices import local_devices
from tx.training.step import Metrics

_LABELS = np.arange(12) % 5
_ROUNDING = 2e-5


def token_losses(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Of logits from even to certain, by turns right and wrong: the losses and their gradient."""
    values, pull_back = jax.vjp(lambda x: _token_loss(subject, x, _LABELS), _logits())
    return np.asarray(values), np.asarray(pull_back(np.ones_like(values))[0])


def a_loss_is_of_each_token_by_itself(subject: Subject) -> None:
    values = _token_loss(subject, _logits(), _LABELS)
    in_rows = _token_loss(subject, _logits().reshape(3, 4, -1), _LABELS.reshape(3, 4))
    require(
        (np.shape(values), np.shape(in_rows)) == ((12,), (3, 4)),
        f"For labels of the shapes (12,) and (3, 4), the loss has {np.shape(values)} and "
        f"{np.shape(in_rows)}. Return a value for each label: tx takes the mean.",
    )
    parts = [_token_loss(subject, _logits()[own], _LABELS[own]) for own in np.s_[:4, 4:]]
    require_close(
        np.nan_to_num([np.concatenate(parts), np.ravel(in_rows)]),
        np.nan_to_num([values, values]),
        "A token's loss depends on the other tokens of the call. tx passes a few at a time, with "
        "padding among them, so reduce over the last axis alone.",
    )


def a_loss_is_finite_and_favours_the_label(subject: Subject) -> None:
    values, gradient = token_losses(subject)
    for what, result in ("loss", values), ("loss's gradient", gradient):
        require(
            is_finite(result),
            f"The {what} is NaN or infinite where the logits are even, or so far apart that a "
            "probability rounds to 1, as happens late in a run. Work with log_softmax, and keep "
            "0 out of logarithms, roots and powers.",
        )
    require(
        values[2::2].mean() < values[3::2].mean(),
        "The loss is no lower where the logits favour the label than where they favour another "
        "token. tx minimises it: is its sign right?",
    )


def the_objective_and_what_is_sown_ignore_padding(subject: Subject) -> None:
    learner, word = subject.learner, subject.lexicon.words[0]
    source, target, labels = batch = learner.batch

    def filled(tokens: Tokens, ids: Any) -> Any:
        return np.where(tokens.segments > 0, ids, word).astype(np.int32)

    source, target = (side._replace(ids=filled(side, side.ids)) for side in (source, target))
    metrics = learner.step(batch)
    sides = (target, source) if learner.config.train.both_ways else (target,)
    counts = np.array([np.sum(side.segments > 0, axis=1) for side in sides])
    require(
        counts.min(axis=0).sum() <= metrics.tokens <= counts.max(axis=0).sum(),
        "Padding is counted among the tokens.",
    )
    _require_alike(
        metrics, learner.step(Batch(source, target, filled(target, labels))), "the ids in"
    )
    if "objective" in subject.plugins or len(metrics.figures) > 1:
        no_noise = dict.fromkeys(["model.dropout", "train.token_dropout", "train.both_ways"], 0)
        quiet = Learner(learner.config.override(no_noise), learner.lexicon)
        # Noise of a plug-in's own may follow the batch's shape, and then nothing can be compared.
        if is_same(metrics := quiet.losses(batch), quiet.losses(batch, seed=1)):
            longer = jax.tree.map(lambda x: np.pad(x, [(0, 1), (0, 8)]), batch)
            _require_alike(metrics, quiet.losses(longer), "the amount of")


def an_empty_row_gives_a_finite_loss_and_gradient(subject: Subject) -> None:
    learner = subject.learner
    emptied = jax.tree.map(lambda x: np.concatenate([x[:-1], 0 * x[-1:]]), learner.batch)
    for name, value in _by_name(learner.step(emptied)).items():
        require(
            is_finite(value),
            f"With a row of only padding, the step's {name} is {value}. tx adds such rows to share "
            "out a batch. Divide by no count that can be 0, and take no root, norm or logarithm of "
            "0: masking the result does not save its gradient.",
        )


def dropout_is_new_for_each_step_row_and_seed(subject: Subject) -> None:
    learner = subject.learner
    if not isinstance(learner.model, Transformer | Lstm):  # Another arch need not have any.
        return
    others = {
        "another `train.seed`": learner.step(learner.batch, seed=1),
        "another step": learner.step(learner.batch, step=2),
        "its rows in another order": learner.step(jax.tree.map(np.flipud, learner.batch)),
    }
    first = learner.step(learner.batch)
    require(is_finite(first), "The loss or its gradient is NaN or infinite.")
    for what, other in others.items():
        require(
            not np.allclose(jax.tree.leaves(first), jax.tree.leaves(other), rtol=1e-6, atol=0),
            f"A batch has the same loss with {what}, so dropout is off or repeats itself. An "
            "objective must pass its seeds to tx.forward, and an arch to its layers.",
        )


def devices_and_accumulation_give_the_update_of_one(subject: Subject, devices: int = 2) -> None:
    count = min(devices, len(local_devices()))
    require_close(
        subject.learner.two_steps(count, is_split=True),
        subject.learner.two_steps(),
        "Two steps end otherwise when their batch is split among devices and micro-batches, so a "
        "run would depend on the machine. Take no mean or other statistic across rows, and draw "
        "noise from each row's seed, as flax.linen.Dropout does here and make_rng does not.",
        _ROUNDING,
    )


def _require_alike(first: Metrics, second: Metrics, what: str) -> None:
    for name, value in _by_name(first).items():
        require_close(
            _by_name(second)[name],
            value,
            f"The step's {name} changes with {what} the padding. Leave padding out of every sum "
            "or mean over tokens: an objective knows it by segment 0, and a feed-forward network "
            "can ask for it with __call__(self, x, is_token).",
            _ROUNDING,
        )


def _by_name(metrics: Metrics) -> dict[str, Any]:
    """What is sown comes first, since it names the cause of a fault in the others."""
    sown = dict(metrics.figures)
    gradient = sown.pop("gradient_norm", 0)
    return sown | {"loss": metrics.loss_sum / metrics.tokens, "gradient_norm": gradient}


def _token_loss(subject: Subject, logits: Any, labels: np.ndarray) -> Any:
    train = subject.config.train
    return registered("loss", train.loss, subject.config)(logits, labels, train.label_smoothing)


def _logits() -> np.ndarray:
    favoured = (_LABELS + np.arange(12) % 2) % 5
    margins = np.repeat([0, 1, 2, 5, 15, 30], 2)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.3, (12, 5)) * (margins > 0)
    return (margins * np.eye(5)[favoured] + noise).astype(np.float32)

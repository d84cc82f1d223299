"""What training minimises: the objective that the settings choose, and the losses that are sown."""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from tx import nn
from tx.config.registry import register
from tx.errors import UserError
from tx.models import Model
from tx.models.forward import Sown, forward, listening_to
from tx.nn.losses import TokenLoss
from tx.nn.types import Batch, Params, Seeds
from tx.training.augmentation import with_blanks

Figures = dict[str, Scalar]


class Summed(NamedTuple):
    """An objective's losses, summed over the tokens. That way, few logits are held at a time."""

    total: Scalar


Objective = Callable[[Model, Params, Batch, Seeds | None], Float[Array, "batch length"] | Summed]


def likelihood(
    model: Model,
    params: Params,
    batch: Batch,
    seeds: Seeds | None,
    token_loss: TokenLoss,
    token_dropout: float,
) -> Summed:
    """The paper's objective: the loss of each token, given those before it and the source."""
    x, embedding = forward(model, params, with_blanks(batch, token_dropout, seeds), seeds).factors
    return Summed(nn.output_loss(x, embedding, *_targets(batch), token_loss, model.dtype))


def r_drop(
    model: Model,
    params: Params,
    batch: Batch,
    seeds: Seeds,
    token_loss: TokenLoss,
    consistency: float,
    token_dropout: float,
) -> Summed:
    """Two passes under different dropout, which are also to agree (Liang et al., 2021)."""
    twice = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
    seeds = jnp.concatenate([seeds, ~seeds])
    x, embedding = forward(model, params, with_blanks(twice, token_dropout, seeds), seeds).factors
    x = jnp.stack(jnp.split(x, 2), axis=2)
    return Summed(
        nn.r_drop_loss(x, embedding, *_targets(batch), consistency, token_loss, model.dtype)
    )


def _targets(batch: Batch) -> tuple[Array, Array]:
    return batch.labels, (batch.target.segments > 0).astype(jnp.float32)


register("objective", "likelihood", likelihood)
register("objective", "r_drop", r_drop)
register("loss", "cross_entropy", nn.cross_entropy)


def loss(
    model: Model, params: Params, batch: Batch, key: Array | None = None, smoothing: float = 0.0
) -> Scalar:
    """Returns the cross-entropy of a batch, as the mean over its target tokens.

    Any losses that the model's modules sow are added. It is a pure function, for `jax.jit`,
    `jax.vmap`, `jax.grad` and `jax.jvp`.

    Args:
        model: From `tx.build_model`.
        params: Its weights.
        batch: From `tx.prepare(config).batch(step)`.
        key: A JAX key, for dropout. Without one there is no dropout.
        smoothing: Label smoothing, as in `train.label_smoothing`.

    Example:
        >>> value, gradients = jax.value_and_grad(lambda p: tx.loss(model, p, batch, key))(params)
    """
    seeds = None if key is None else nn.row_seeds(key, len(batch.labels))
    token_loss = functools.partial(nn.cross_entropy, smoothing=smoothing)
    objective = functools.partial(likelihood, token_loss=token_loss, token_dropout=0.0)
    tokens = count_tokens(batch)
    return summed_loss(objective, model, params, batch, seeds, tokens)[0] / jnp.maximum(
        tokens["target"], 1
    )


def loss_of_each_token(
    loss: Callable[..., Array], smoothing: float, logits: Array, labels: Array
) -> Array:
    """Calls a `train.loss`. A mean, or a spare axis, would broadcast and so count the padding."""
    values = loss(logits, labels, smoothing)
    if jnp.shape(values) != jnp.shape(labels):
        raise UserError(
            "A loss gives a value for each label, and tx takes their mean. "
            f"Here that is the shape {jnp.shape(labels)}, not {jnp.shape(values)}."
        )
    return values


def count_tokens(batch: Batch) -> dict[str, Scalar]:
    """Of the source and of the target, without padding."""
    return {side: jnp.sum(getattr(batch, side).segments > 0) for side in ("source", "target")}


def summed_loss(
    objective: Objective,
    model: Model,
    params: Params,
    batch: Batch,
    seeds: Seeds | None,
    tokens: dict[str, Scalar],
) -> tuple[Scalar, Figures]:
    """One part's share of a step's loss, and of each figure that is sown.

    Summed over the parts and divided by the step's target tokens, each becomes a mean.

    Args:
        tokens: The `count_tokens` of the whole step, of which `batch` may be a part.
    """
    with listening_to(params) as passes:
        losses = objective(model, params, batch, seeds)
        if not passes:  # The objective has run the model its own way, which sows nothing.
            forward(model, params, batch, seeds)
    total = losses.total if isinstance(losses, Summed) else _sum_over_tokens(losses, batch)
    by_name = collections.defaultdict(list)
    for each in (each for sown in passes for each in sown):
        by_name[each.collection, each.name].append(_share(each, len(batch.labels), tokens))
    figures: Figures = {}
    for (collection, name), shares in by_name.items():
        if name in figures:
            raise UserError(f"{name} is sown both in losses and in metrics. Rename one of them.")
        figures[name] = jnp.stack(shares).mean()
        total += figures[name] if collection == "losses" else 0
    return total, figures


def _sum_over_tokens(losses: Float[Array, "batch length"], batch: Batch) -> Scalar:
    if (shape := getattr(losses, "shape", None)) != batch.labels.shape:
        raise UserError(
            f"An objective gives the loss of each token, [batch, length], and tx takes their mean. "
            f"Here that is {batch.labels.shape}, not {losses if shape is None else shape}."
        )
    return jnp.sum(losses, where=batch.target.segments > 0, dtype=jnp.float32)


def _share(sown: Sown, rows: int, tokens: dict[str, Scalar]) -> Scalar:
    copies = len(sown.values) / rows  # R-Drop reads each row twice.
    total = jnp.sum(sown.values, where=sown.is_token, dtype=jnp.float32)
    return total * (tokens["target"] / (copies * jnp.maximum(tokens[sown.side], 1)))

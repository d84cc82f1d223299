"""The pure step on a few made-up pairs, with no corpus, workdir or device axis."""

import functools

import jax
import numpy as np

import tx
from tests.runs import small
from tx.contract.toys import packed, sentences
from tx.models import trainable
from tx.training.state import state_for
from tx.training.step import Hyperparameters, StepSpec, train_step

# Rows with several sentences and with padding, and fewer tokens in the sources than in the targets.
BATCH = packed(sentences(0, [3, 7, 4, 9, 5, 6, 28, 2]), sentences(1, [8, 12, 5, 3, 17, 4, 29, 6]))
HYPER = Hyperparameters(np.int32(0), np.int32(1), *np.float32([0.01, 0.1, 1, 0]))


def model_and_params(changes=None, **execution):
    config = small({"data.vocab_size": 8, "train.ema_decay": 0}).override(changes or {})
    model = tx.build_model(config, **execution)
    return config, model, jax.jit(functools.partial(tx.init_params, model))(jax.random.key(0))


def step_function(config, model, micro_batches=1):
    """(params, hyperparameters) → (state, metrics), for a first step on `BATCH`."""
    rows = np.arange(len(BATCH.labels), dtype=np.int32)

    def split(x):
        x = np.concatenate([x, np.zeros((-len(x) % micro_batches, *x.shape[1:]), x.dtype)])
        return x.reshape(micro_batches, -1, *x.shape[1:])

    spec, inputs = StepSpec.of(model, config), jax.tree.map(split, (BATCH, rows))

    def step(params, hyper=HYPER):
        trained, frozen = trainable.split(params, config.train)
        return train_step(spec, state_for(config, trained), *inputs, hyper, frozen=frozen)

    return step


def one_step(changes=None, micro_batches=1):
    """The weights before, the weights after, and the step's figures with its mean loss."""
    config, model, params = model_and_params(changes)
    state, metrics = jax.jit(step_function(config, model, micro_batches))(params)
    return params, state.weights, metrics.figures | {"loss": metrics.loss_sum / metrics.tokens}


def assert_close(ours, theirs, tolerance=1e-5):
    close = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    jax.tree.map(close, ours, theirs)

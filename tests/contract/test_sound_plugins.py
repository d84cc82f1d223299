"""Sound plug-ins of every kind pass the contract."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest

import tx
from tests.contract.cheap import BagOfWords, check_only
from tests.runs import small
from tx.contract import checks, model_checks
from tx.contract.subject import Subject

EXAMPLES = Path(__file__).parents[2] / "experiments" / "plugins"

pytestmark = pytest.mark.usefixtures("registry")


class Recency(tx.Positions):
    slope: float = 0.1

    def bias(self, distances):
        return -self.slope * abs(distances)


class Noisy(tx.TransformerLayer):
    @nn.compact
    def __call__(self, x, context):
        return super().__call__(nn.Dropout(0.2)(x), context)


def trapezoid(step, total_steps, warmup_steps, cooling: float = 0.2):
    return min(step / warmup_steps, 1, (total_steps + 1 - step) / (cooling * total_steps))


def focal(logits, labels, smoothing, gamma: float = 1.0):
    missed = 1 - jnp.exp(-tx.nn.cross_entropy(logits, labels))
    return missed**gamma * tx.nn.cross_entropy(logits, labels, smoothing)


def exact(sources, translations, references, first_letters: int | None = None):
    pairs = zip(translations, references, strict=True)
    return sum(a[:first_letters] == b[:first_letters] for a, b in pairs) / len(references)


@pytest.mark.slow
def test_parts_of_many_kinds_pass_together():
    """The examples of an optimizer and of sown losses pass in tests/plugins/test_examples.py."""
    tx.load_plugin(EXAMPLES / "top_k_attention.py")
    workdirs = []

    def watch(event, unread: int = 1):
        workdirs.append(event.workdir)
        return {
            "largest": abs(event.params["embedding"]).max(),
            "again": event.metrics.get("loss"),
        }

    parts = {"norm": nn.RMSNorm, "positions": Recency, "layer": Noisy, "schedule": trapezoid}
    for kind, part in (parts | {"loss": focal, "metric": exact, "callback": watch}).items():
        tx.register(kind, "mine", part)
    model = dict.fromkeys(["norm", "positions", "layer"], "mine")
    model["attention"], optimizer = "top_k", {"schedule": "mine"}
    train = {"loss": "mine", "callbacks": "mine"}
    tx.check_contract(small({"model": model, "optimizer": optimizer, "train": train}))
    (workdir,) = set(workdirs)  # The callback has seen one run.
    assert workdir.name == "check_contract" and not workdir.exists()


@pytest.mark.slow
def test_distillation_gets_the_vocabulary_of_the_run_that_it_fine_tunes(trained, monkeypatch):
    tx.load_plugin(EXAMPLES / "distillation.py")
    settings = {"train.objective": "distil", "custom.teacher": trained, "train.init_from": trained}
    config = tx.preset("tiny").override(settings)  # It names no corpus.
    check_only(monkeypatch, config, "an_empty_row", "a_resumed", "every_custom")


def test_fine_tuning_checks_the_kind_of_model_that_it_starts_from(trained):
    subject = Subject(tx.preset("base").override({"train.init_from": trained}))
    assert (subject.config.model.norm_position, subject.config.model.heads) == ("pre", 2)
    with pytest.raises(tx.UserError, match="holds no model"):
        tx.check_contract(small({"train.init_from": trained / "absent"}))


@pytest.mark.slow
def test_an_architecture_of_ones_own_passes_the_contract():
    tx.register("arch", "bag", BagOfWords)
    tx.check_contract(small({"model.arch": "bag"}))


def test_parts_straight_from_their_libraries_pass(monkeypatch):
    tx.register("arch", "bag", BagOfWords)  # It has few weights, and so compiles quickly.
    tx.register("optimizer", "lion", optax.lion)
    tx.register("norm", "flax_rms", nn.RMSNorm)
    settings = {"model.arch": "bag", "optimizer.name": "lion", "model.norm": "flax_rms"}
    check_only(monkeypatch, small(settings), "an_optimizer", "every_custom")


class Tempered(tx.FullAttention):
    def setup(self):
        self.heat = self.param("heat", jax.nn.initializers.ones, (self.config.heads, 1))

    def weights(self, q, k, view):
        return super().weights(q * self.heat, k, view)


def test_an_attention_can_own_weights():
    tx.register("attention", "tempered", Tempered)
    config = small({"model.attention": "tempered"})
    assert tx.count_parameters(config) == tx.count_parameters(small()) + 2 * 2
    model_checks.steps_give_the_logits_of_the_full_pass(Subject(config))


class Shifted(BagOfWords):
    spread: float = 1.0  # Only the first weights depend on it.

    def setup(self):
        self.embedding = self.table("embedding", self.vocab_size, self.config.d_model, self.spread)


def test_a_setting_may_act_late_or_only_on_the_weights_or_start_unset(monkeypatch):
    def sgd(learning_rate, slow_from: int = 10_000, momentum: float | None = None):
        slower = optax.scale_by_schedule(lambda count: jnp.where(count < slow_from, 1, 0.1))
        return optax.chain(optax.sgd(learning_rate, momentum), slower)

    def drop(step, total_steps, warmup_steps, drop_at: int = 50_000, floor: float = 0.1):
        return 1 if step < drop_at else floor

    parts = {"arch": Shifted, "optimizer": sgd, "schedule": drop, "metric": exact, "loss": focal}
    for kind, part in parts.items():
        tx.register(kind, "mine", part)
    chosen = "model.arch", "optimizer.name", "optimizer.schedule", "train.loss"
    config = small(dict.fromkeys(chosen, "mine"))
    check_only(monkeypatch, config, "every_custom", "a_schedule", "a_metric", "a_loss")


def test_a_check_that_does_not_apply_is_not_run(monkeypatch):
    def broken(subject):
        raise NotImplementedError

    for kind in set(checks.CHECKS.values()) - {None}:
        monkeypatch.setattr(checks, "CHECKS", {broken: kind})
        tx.check_contract(small())

"""Each kind of part, in the step and in the search."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tx
from tests.runs import logged, small
from tests.steps import BATCH, assert_close, model_and_params, one_step
from tx.config import SETTINGS, registered
from tx.config.kinds import KINDS
from tx.contract import model_checks
from tx.contract.subject import Subject

pytestmark = pytest.mark.usefixtures("registry")
STEADY = {"optimizer.epsilon": 1e-3}  # Else Adam blows up the rounding of gradients near zero.


def test_every_built_in_name_is_a_registered_part():
    assert tx.train and tx.evaluate  # Their modules register them.
    for kind, each in KINDS.items():
        assert all(callable(registered(kind, name, small()).value) for name in each.built_in)
    assert {name for name, setting in SETTINGS.items() if setting.is_open} == {
        each.setting for each in KINDS.values() if each.setting
    }


class Ordinary(nn.Module):
    d_ff: int
    rate: float = 0.5

    @nn.compact
    def __call__(self, x):
        dropout = nn.Dropout(self.rate)
        x = dropout(nn.DenseGeneral((2, self.d_ff))(x))
        return dropout(nn.Conv(16, (1,))(x.sum(axis=-2)))


@pytest.mark.slow
def test_linens_layers_train_under_muon_and_their_dropout_goes_by_rows():
    tx.register("feed_forward", "ordinary", Ordinary)
    changes = STEADY | {
        "model": {"feed_forward": "ordinary", "dropout": 0},
        "optimizer.name": "muon",
    }
    before, after, figures = one_step(changes)
    assert jax.tree.all(
        jax.tree.map(
            lambda a, b: (a != b).any(), *(x["encoder_0"]["feed_forward"] for x in (before, after))
        )
    )
    assert_close(one_step(changes, micro_batches=3)[1:], (after, figures), 1e-4)
    _, model, params = model_and_params(changes | {"custom.rate": 0})
    undropped = tx.loss(model, params, BATCH, jax.random.key(0), 0.1)
    assert tx.loss(model_and_params(changes)[1], params, BATCH, None, 0.1) == undropped
    assert abs(figures["loss"] - undropped) > 1e-3


def test_linens_dropout_keeps_the_mean_and_its_options():
    seen = []

    class Probe(nn.Module):
        @nn.compact
        def __call__(self, x):
            ones, twice = jnp.ones((len(x), 50, 100)), nn.Dropout(0.25)
            options = nn.Dropout(0.25, broadcast_dims=(1,)), nn.Dropout(0.25, deterministic=True)
            seen[:] = [layer(ones) for layer in (twice, twice, *options)]
            return x

    tx.register("feed_forward", "probe", Probe)
    _, model, params = model_and_params({"model.feed_forward": "probe"})
    tx.loss(model, params, BATCH, jax.random.key(0))
    first, second, shared, kept = map(np.asarray, seen)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02) and first.mean() == pytest.approx(
        1, abs=0.03
    )
    assert (first != second).any() and (first[0] != first[1]).any() and (kept == 1).all()
    assert (shared == shared[:, :1]).all() and (shared == 0).any()


@pytest.mark.parametrize("flag", ["deterministic", "train"])
def test_a_module_is_told_whether_this_is_training(flag):
    class Defaulting(nn.Module):
        @nn.compact
        def __call__(self, x, deterministic=True):
            return nn.Dropout(0.5)(x, deterministic=deterministic)

    class Requiring(nn.Module):
        def __call__(self, x, *, train):
            return x * (2 if train else 1)

    tx.register("feed_forward", "mine", Requiring if flag == "train" else Defaulting)
    _, model, params = model_and_params({"model": {"feed_forward": "mine", "dropout": 0}})
    loss = jax.jit(lambda key: tx.loss(model, params, BATCH, key))
    assert loss(jax.random.key(0)) != loss(None)

    class WithField(Defaulting):
        deterministic: bool = True

    with pytest.raises(tx.UserError, match="has the field deterministic"):
        tx.register("feed_forward", "other", WithField)


def test_experts_under_vmap_have_their_own_masks_and_their_losses_count():
    class Expert(nn.Module):
        @nn.compact
        def __call__(self, x):
            self.sow("losses", "own", jnp.full(x.shape[:2], 100.0))
            return nn.Dropout(0.5)(jnp.ones_like(x))

    class Experts(nn.Module):
        lifted: str = "losses"

        @nn.compact
        def __call__(self, x):
            options = {"variable_axes": {self.lifted: 0}, "split_rngs": {"dropout": True}}
            first, second = nn.vmap(Expert, in_axes=None, axis_size=2, **options)()(x)
            self.sow("metrics", "unlike", (first != second).mean(-1))
            return x

    tx.register("feed_forward", "experts", Experts)
    figures = one_step({"model.feed_forward": "experts"})[2]
    assert figures["own"] == pytest.approx(100) and 0.45 < figures["unlike"] < 0.55
    with pytest.raises(tx.UserError, match='Add "losses": 0 to its variable_axes'):
        one_step({"model.feed_forward": "experts", "custom.lifted": "params"})


@pytest.mark.slow
def test_a_part_that_is_registered_again_is_compiled_again(tmp_path):
    def scaled(logits, labels, smoothing):
        return gain[0] * tx.nn.cross_entropy(logits, labels)

    gain = [0]
    for gain[0] in 1, 10:
        tx.register("loss", "scaled", scaled)
        tx.train(small({"train": {"loss": "scaled", "steps": 1}}), tmp_path / str(gain), devices=1)
    one, ten = (logged(tmp_path / f"[{each}]")[0]["loss"] for each in (1, 10))
    assert ten == pytest.approx(10 * one)


class Sowing(tx.TransformerLayer):
    def __call__(self, x, context):
        tokens = context.tokens
        self.sow(
            "metrics",
            f"{context.side}_position",
            jnp.where(tokens.segments, tokens.positions, jnp.nan),
        )
        self.sow("metrics", "is_decoder", jnp.full(x.shape[:2], self.is_decoder))
        x = super().__call__(x, context)
        self.sow("losses", "size", (x**2).mean(-1))
        return x


@pytest.mark.parametrize("more", [{}, {"train.consistency": 1.0}], ids=["likelihood", "r_drop"])
def test_what_is_sown_is_logged_as_a_mean_without_padding_and_losses_train(more):
    tx.register("layer", "sowing", Sowing)
    _, plain_weights, plain = one_step(more)
    _, weights, figures = one_step(more | {"model.layer": "sowing"}, micro_batches=3)
    for side in "source", "target":
        tokens = getattr(BATCH, side)
        expected = tokens.positions[tokens.segments > 0].mean()
        assert figures[f"{side}_position"] == pytest.approx(expected, rel=1e-5)
    assert figures["is_decoder"] == pytest.approx(0.5)
    assert figures["loss"] == pytest.approx(float(plain["loss"] + figures["size"]), rel=1e-5)
    assert figures["gradient_norm"] > 1.1 * plain["gradient_norm"]


@pytest.mark.slow
def test_sown_losses_count_however_an_objective_runs_the_model_but_a_teachers_do_not():
    def by_apply(model, params, batch, seeds, token_loss):
        x, embedding = model.apply({"params": params}, batch.source, batch.target, seeds)
        tx.forward(model, jax.tree.map(lambda x: 9 * x, params), batch)
        jax.vmap(lambda seeds: tx.forward(model, params, batch, seeds).logits)(seeds[None])
        return token_loss(x @ embedding.T, batch.labels)

    tx.register("layer", "sowing", Sowing)
    tx.register("objective", "by_apply", by_apply)
    changes = STEADY | {"model.layer": "sowing"}
    assert_close(one_step(changes | {"train.objective": "by_apply"}), one_step(changes), 1e-4)


def test_an_objective_is_told_how_far_the_run_has_come(tmp_path):
    def clock(model, params, batch, seeds, progress):
        return jnp.full(batch.labels.shape, progress)

    tx.register("objective", "clock", clock)
    changes = {"train.objective": "clock", "train.steps": 4, "train.log_every": 1}
    tx.train(small(changes), tmp_path, devices=1)
    losses = [line["loss"] for line in logged(tmp_path) if "loss" in line]
    assert losses == pytest.approx([0, 0.25, 0.5, 0.75])


class Twisted(tx.TransformerLayer):
    """Two self-attentions, one of them called twice, and a sublayer beside another."""

    def setup(self):
        super().setup()
        self.second = tx.SelfAttention(self.blueprint)

    def __call__(self, x, context):
        x = self.second(x, context) + self.feed_forward.transform(x, context)
        return super().__call__(self.second(x, context), context)


class EveryWay(tx.Positions):
    def setup(self):
        self.mix = nn.Dense(self.config.heads)

    def __call__(self, x, positions):
        return x * jnp.cos(positions)[..., None]

    def rotate(self, q, k, positions):
        return q, k + jnp.sin(positions)[..., None, None]

    def bias(self, distances):
        return jnp.moveaxis(self.mix(jnp.tanh(distances[:, 0, ..., None])), -1, 1)


OWN_PARTS = {"model": {"layer": "twisted", "positions": "every_way", "norm": "flax"}}


@pytest.fixture
def own_parts():
    tx.register("layer", "twisted", Twisted)
    tx.register("positions", "every_way", EveryWay)
    tx.register("norm", "flax", nn.RMSNorm)


def test_other_wiring_positions_and_norms_decode_with_no_code_for_it(own_parts):
    model_checks.steps_give_the_logits_of_the_full_pass(Subject(small(OWN_PARTS)))


@pytest.mark.slow
def test_they_can_be_rematerialised(own_parts):
    def gradient(**execution):
        _, model, params = model_and_params(OWN_PARTS, **execution)
        return jax.jit(jax.grad(lambda p: tx.loss(model, p, BATCH, jax.random.key(0))))(params)

    assert_close(gradient(rematerialises=True), plain := gradient())
    assert plain["decoder_positions"]["mix"]["kernel"].any()


@pytest.mark.slow
def test_linens_norm_in_place_of_ours_gives_the_same_model():
    tx.register("norm", "flax", nn.LayerNorm)
    theirs = one_step(STEADY | {"model.norm": "flax", "custom.epsilon": 1e-5})
    assert_close(theirs, one_step(STEADY), 1e-4)


def test_a_schedule_sets_the_logged_and_the_applied_rate(tmp_path):
    tx.register("schedule", "once", lambda step, total_steps, warmup_steps, at=1: step == at)
    config = small({"optimizer.schedule": "once", "custom.at": 3, "train.ema_decay": 0.5})
    config = config.override({"train": {"steps": 4, "log_every": 1}})
    seen = []
    tx.train(config, tmp_path, callbacks=[lambda e: seen.append(e.params["embedding"])], devices=1)
    assert [line["learning_rate"] for line in logged(tmp_path)[:4]] == [0, 0, 0.02, 0]
    assert np.allclose(seen[0], seen[1]) and not np.allclose(seen[1], seen[2])


class Scalar(nn.Module):
    def __call__(self, x):
        self.sow("losses", "mean", x.mean())
        return x


class Taken(nn.Module):
    def __call__(self, x):
        self.sow("metrics", "loss", x.mean(-1))
        return x


class Stateful(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(use_running_average=False)(x)


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("feed_forward", Scalar, r"sows mean in losses with the shape \(\)"),
        ("feed_forward", Taken, "sows loss, which tx logs itself"),
        ("feed_forward", lambda: None, "subclass of flax.linen.Module"),
        (
            "feed_forward",
            functools.partial(nn.Conv, 16, (3,), kernel_init=nn.initializers.zeros),
            "mixes tokens",
        ),
        ("feed_forward", functools.partial(nn.Dense, 1), "turns the shape"),
        ("norm", nn.InstanceNorm, "mixes tokens"),
        ("norm", Stateful, "keeps variables in batch_stats"),
        ("layer", Taken, "subclass of tx.TransformerLayer"),
        ("optimizer", lambda rate: None, "must return an Optax transformation"),
        (
            "optimizer",
            lambda rate: optax.inject_hyperparams(optax.sgd)(rate),
            "miss their schedule",
        ),
        ("optimizer", lambda rate: optax.rprop(rate), "miss their schedule"),
        ("schedule", lambda step, total, warmup: -1, "gives -1.0 at step 1"),
        ("objective", lambda model, params, batch, seeds: jnp.zeros(()), "the loss of each token"),
    ],
)
def test_a_faulty_part_is_named_before_the_first_step(kind, value, words, tmp_path):
    tx.register(kind, "mine", value)
    with pytest.raises(tx.UserError, match=words):
        tx.train(small({KINDS[kind].setting: "mine"}), tmp_path, devices=1)
    assert not (tmp_path / "config.json").exists()  # So the folder takes mended settings.

"""Each check can fail: on a careless plug-in, or on a fault put into tx. It then says why."""

import itertools
import traceback

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

import tx
from tests.contract.cheap import BagOfWords, check_only
from tests.runs import only_on_a_cpu, small
from tx.config.kinds import KINDS
from tx.contract.checks import CHECKS
from tx.decoding import search
from tx.training import layout, starting

pytestmark = pytest.mark.usefixtures("registry")

calls = itertools.count()


class Unmasked(tx.FullAttention):
    def weights(self, q, k, view):
        return jax.nn.softmax(jnp.einsum("bihd,bjhd->bhij", q, k))


class Indexed(tx.Positions):
    def __call__(self, x, positions):
        return x + jnp.sin(jnp.arange(x.shape[1])[:, None] + jnp.arange(x.shape[2]))


class Deaf(BagOfWords):
    share: float = 0.0


class Averaged(BagOfWords):
    def __call__(self, source, target, keys=None):
        x, embedding = super().__call__(source, target)
        mask = target.segments[:, :, None] == source.segments[:, None, :]
        return x / mask.sum(axis=-1, keepdims=True), embedding


class Misplaced(BagOfWords):
    """Sums the target so far, but keeps the sums where search does not reorder them."""

    def __call__(self, source, target, keys=None):
        x, embedding = super().__call__(source, target)
        return x + self.encode(target).cumsum(axis=1), embedding

    def init_state(self, source, beam, room):
        state = super().init_state(source, beam, room)
        return state._replace(sentences=state.sentences.repeat(beam, axis=1))

    def step(self, state, ids, positions):
        sums = state.sentences + jnp.asarray(self.embedding)[ids]
        return super().step(state._replace(sentences=sums), ids, positions)


class Forgetful(BagOfWords):
    def step(self, state, ids, positions):
        return super().step(state, 0 * ids, positions)


class SowsRowMeans(BagOfWords):
    def __call__(self, source, target, keys=None):
        x, embedding = super().__call__(source, target)
        self.sow("metrics", "spread", (x - x.mean(axis=1, keepdims=True)).std(axis=-1))
        return x, embedding


class SowsWrongly(BagOfWords):
    sows: bool = False

    def __call__(self, source, target, keys=None):
        if self.sows:
            self.sow("losses", "total", 1.0)
        return super().__call__(source, target)


class Idle(BagOfWords):
    unread: bool = False


def entropies(model, params, batch, seeds):
    return tx.nn.cross_entropy(tx.forward(model, params, batch, seeds).logits, batch.labels)


def by_row_length(model, params, batch, seeds):
    return entropies(model, params, batch, seeds) * 30 / batch.labels.shape[1]


def by_row_tokens(model, params, batch, seeds):
    return entropies(model, params, batch, seeds) / (batch.target.segments > 0).sum(1)[:, None]


def by_batch_tokens(model, params, batch, seeds):
    return entropies(model, params, batch, seeds) / (batch.target.segments > 0).sum().clip(1)


def drawn_when_traced(model, params, batch, seeds):
    return entropies(model, params, batch, seeds) * (1 + next(calls))


def changed(change):
    return lambda logits, labels, smoothing: change(tx.nn.cross_entropy(logits, labels))


def refusing(logits, labels, smoothing, gamma: float = 3.0):
    if gamma != 3:
        raise tx.UserError("It must be 3.")
    return tx.nn.cross_entropy(logits, labels, smoothing)


def constant(factor):
    return lambda step, total_steps, warmup_steps: factor


def cooling(step, total_steps, warmup_steps):
    return min(step / warmup_steps, (total_steps - step) / (total_steps - warmup_steps))


def differing(sources, translations, references):
    return sum(a != b for a, b in zip(translations, references, strict=True))


# The start of a check's name, a kind, a part that is to fail that check, and words of the reason.
FAULTS = [
    ("steps", "arch", Forgetful, "Step 2 of decoding"),
    ("a_later_token", "attention", Unmasked, "read off the answer"),
    ("the_source", "arch", Deaf, "Another source gives the same"),
    ("padding", "positions", Indexed, "never by its index"),
    ("a_row_of", "arch", Averaged, "not with -inf"),
    ("beam_1", "arch", Forgetful, "the likeliest at each step"),
    ("a_wide", "arch", Misplaced, "belongs in state.hypotheses"),
    ("a_loss_is_of", "loss", changed(jnp.mean), "a value for each label"),
    ("a_loss_is_of", "loss", changed(lambda x: x / x.max()), "on the other tokens"),
    ("a_loss_is_finite", "loss", changed(jnp.sqrt), "gradient is NaN or infinite"),
    ("a_loss_is_finite", "loss", changed(jnp.negative), "is its sign right"),
    ("the_objective", "arch", SowsRowMeans, "spread changes with the ids in the padding"),
    ("the_objective", "objective", by_row_length, "loss changes with the amount of"),
    ("an_empty_row", "objective", by_row_tokens, "gradient_norm is nan"),
    ("devices", "objective", by_batch_tokens, "no mean or other statistic across rows"),
    ("an_optimizer_moves", "optimizer", lambda rate: optax.scale(rate), "against the gradient:"),
    ("an_optimizer_moves", "optimizer", lambda rate: optax.set_to_zero(), "as they were"),
    ("an_optimizer_follows", "optimizer", lambda rate: optax.adam(1e-3), "move as far"),
    ("an_optimizer_follows", "optimizer", lambda rate: optax.rprop(rate), "in its state"),
    ("an_optimizer_gives", "optimizer", lambda r: optax.sgd(r * next(calls)), "under jax.vmap"),
    ("a_schedule_is", "schedule", cooling, "This was at step 1 of 1, with warmup_steps=1"),
    ("a_schedule_is", "schedule", lambda step, b, c: 1 - step / 5000, "gives -"),
    ("a_schedule_is", "schedule", constant(np.nan), "gives nan at step 1"),
    ("a_schedule_is", "schedule", constant(0), "0 at every step"),
    ("a_schedule_gives", "schedule", lambda a, b, c: next(calls), "from the arguments alone"),
    ("a_metric_gives", "metric", lambda a, b, c: next(calls), "seed its random numbers"),
    ("a_metric_gives", "metric", lambda a, b, c: [1.0], "one finite number"),
    ("a_metric_gives", "metric", lambda _, t, __: 1 / len(t[0]), "mine, on empty translations"),
    ("a_metric_ranks", "metric", differing, "negate an error rate"),
    ("a_resumed", "objective", drawn_when_traced, "ends with other weights"),
    ("what_a_callback", "callback", lambda event: {"event": event}, "holds numbers and text"),
    ("every_custom", "arch", Idle, "custom.unread has no effect"),
    ("every_custom", "arch", SowsWrongly, "(?s)Sow a value for each.*with custom.sows=true"),
    ("every_custom", "loss", refusing, "refuses every other value of custom.gamma.*must be 3"),
    ("every_custom", "schedule", lambda a, b, c, unread=3: 1, "custom.unread has no effect"),
    ("every_custom", "metric", lambda a, b, c, unread=0.5: 1, "custom.unread has no effect"),
    ("every_custom", "optimizer", lambda r, unread=True: optax.sgd(r), "unread has no effect"),
]


def chosen(kind, part):
    """Where the fault is not in a part of the Transformer, a bag of words saves compiling."""
    tx.register(kind, "mine", part)
    settings = {KINDS[kind].setting: "mine"} if KINDS[kind].setting else {}
    if kind not in ("arch", "attention", "positions"):
        tx.register("arch", "bag", BagOfWords)
        settings["model.arch"] = "bag"
    return small(settings)


@pytest.mark.parametrize(("start", "kind", "part", "words"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_check_fails_and_says_why(start, kind, part, words, monkeypatch):
    with pytest.raises(AssertionError, match=words) as caught:
        check_only(monkeypatch, chosen(kind, part), start)
    assert str(caught.value).startswith(f"Not true: {start.replace('_', ' ')}")


class OneMask(tx.Transformer):
    """Without the layers, which take long to compile. All rows share a seed."""

    def __call__(self, source, target, seeds=None):
        x = tx.nn.embed(target.ids, self.embedding)
        return self.dropout(x, None if seeds is None else 0 * seeds + seeds[0], "x"), self.embedding


def test_dropout_that_repeats_itself_is_found(monkeypatch):
    with pytest.raises(AssertionError, match="same loss with its rows in another order"):
        check_only(monkeypatch, chosen("arch", OneMask), "dropout")


def test_every_check_has_a_fault_here():
    starts = "dropout", *(start for start, *_ in FAULTS)
    assert [check for check in CHECKS if not check.__name__.startswith(starts)] == []


def test_a_wrong_length_penalty_in_tx_is_found(monkeypatch):
    monkeypatch.setattr(search, "length_penalty", lambda n, alpha: ((6 + n) / 6) ** alpha)
    with pytest.raises(AssertionError, match="misjudges the best"):
        check_only(monkeypatch, chosen("arch", type("New", (BagOfWords,), {})), "a_wide")


def test_an_optimizers_state_that_tx_does_not_restore_is_found(monkeypatch):
    restored = starting.restored_state

    def forgetful(*where):
        state = restored(*where)
        return state._replace(optimizer=jax.tree.map(np.zeros_like, state.optimizer))

    monkeypatch.setattr(starting, "restored_state", forgetful)
    with pytest.raises(AssertionError, match="ends with other weights"):
        check_only(monkeypatch, chosen("arch", BagOfWords), "a_resumed")


@only_on_a_cpu("needs several devices")
def test_an_optimizer_that_tx_should_not_have_split_is_found(monkeypatch):
    monkeypatch.setattr(layout, "update_rules", lambda _, x: dict.fromkeys(flatten_dict(x)))
    config = chosen("optimizer", lambda rate: optax.lamb(rate))
    with pytest.raises(AssertionError, match="other weights on 2 devices"):
        check_only(monkeypatch, config, "an_optimizer_gives")


def test_a_crash_is_told_once_under_its_checks_and_keeps_its_traceback(monkeypatch):
    class Crashing(nn.Module):
        def __call__(self, x):
            return {}["absent"]

    tx.register("norm", "mine", Crashing)
    tx.register("metric", "differing", differing)
    config = small({"model.norm": "mine"})
    with pytest.raises(AssertionError) as caught:
        check_only(monkeypatch, config, "steps", "beam_1", "a_metric_ranks")
    crashed, later = str(caught.value).split("\n\n")
    assert crashed.splitlines()[1:3] == ["Not true: beam 1 is greedy.", "KeyError: 'absent'"]
    assert __file__ in crashed and "negate an error rate" in later
    (crash,) = caught.value.__cause__.exceptions
    assert 'return {}["absent"]' in "".join(traceback.format_exception(crash))

from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import tx
from tests.runs import small
from tx.contract import checks
from tx.contract.subject import Subject

EXAMPLE = Path(__file__).parents[2] / "experiments" / "plugins" / "top_k_attention.py"
TOP_K = {"model.attention": "top_k", "train.steps": 4}

pytestmark = pytest.mark.usefixtures("registry")


@pytest.mark.slow
def test_the_example_passes_the_contract():
    tx.load_plugin(EXAMPLE)
    tx.check_contract(small(TOP_K))


class BagOfWords(tx.Model):
    """Predicts from the last token and the mean of the source."""

    share: float = 1.0

    def encode(self, source, keys=None):
        return jnp.asarray(self.embedding)[source.ids]

    def __call__(self, source, target, keys=None):
        mask = target.segments[:, :, None] == source.segments[:, None, :]
        return self.encode(target) + self.share * mask @ self.encode(source), self.embedding

    def init_state(self, source, beam, room):
        bag = (source.segments[:, None] > 0) @ self.encode(source)
        return tx.nn.DecodingState(bag, (), jnp.zeros(len(bag), bool))

    def step(self, state, ids, positions):
        x = jnp.asarray(self.embedding)[ids] + self.share * state.sentences
        return x @ self.embedding.T, state


@pytest.mark.slow
def test_an_architecture_of_ones_own_passes_the_contract():
    tx.register("arch", "bag", BagOfWords)
    tx.check_contract(small({"model.arch": "bag"}))


class Careless(tx.FullAttention):
    unused: int = 1

    def weights(self, q, k, view):
        return jax.nn.softmax(jnp.einsum("bihd,bjhd->bhij", q, k))


@pytest.mark.parametrize(
    "check",
    [
        checks.steps_give_the_logits_of_the_full_pass,
        checks.a_later_token_changes_no_earlier_logit,
        checks.padding_packing_and_other_sentences_change_nothing,
        checks.every_custom_setting_has_an_effect,
    ],
    ids=lambda check: check.__name__,
)
def test_the_contract_finds_a_careless_attention(check, monkeypatch):
    tx.register("attention", "careless", Careless)
    monkeypatch.setattr(checks, "CHECKS", [check])
    with pytest.raises(AssertionError, match=check.__name__.replace("_", " ")):
        tx.check_contract(small({"model.attention": "careless"}))


def test_an_attention_can_own_weights():
    class Tempered(tx.FullAttention):
        def setup(self):
            self.heat = self.param("heat", jax.nn.initializers.ones, (self.config.heads, 1))

        def weights(self, q, k, view):
            return super().weights(q * self.heat, k, view)

    tx.register("attention", "tempered", Tempered)
    config = small({"model.attention": "tempered"})
    assert tx.count_parameters(config) == tx.count_parameters(small()) + 2 * 2
    checks.steps_give_the_logits_of_the_full_pass(Subject(config))

"""A model that compiles at once, and a way to run only some of the checks."""

import jax.numpy as jnp

import tx
from tx.contract import checks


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


def check_only(monkeypatch, config, *starts):
    """`tx.check_contract`, with the checks whose names start so."""
    chosen = {c: kind for c, kind in checks.CHECKS.items() if c.__name__.startswith(starts)}
    assert len(chosen) >= len(starts)
    monkeypatch.setattr(checks, "CHECKS", chosen)
    tx.check_contract(config)

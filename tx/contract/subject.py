"""What the checks examine: a small copy of a config's model, with random weights."""

import copy
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from tx import nn
from tx.config import Config, dotted
from tx.config.registry import chosen_parts
from tx.config.request import as_request
from tx.contract.learner import Learner, Lexicon, lexicon_of
from tx.contract.toys import END, START, random_params, shrunk
from tx.models import Model, build_model
from tx.models.linen_dropout import linen_dropout
from tx.nn.types import Batch, DecodingState, Params
from tx.runtime import messages
from tx.runtime.devices import local_devices
from tx.training.fine_tuning import inherited
from tx.translation.inference import Candidate, Ids, Inference, Query

_VOCABULARY: Any = SimpleNamespace(start_id=START, end_id=END, unwritable_ids=(START,))


class Subject:
    """It builds each thing when a check first asks, so that a fault is reported under that check.

    Attributes:
        asked: The settings at their true size, with what `train.init_from` brings.
        config: The same at toy size.
        plugins: The kinds of which the settings choose a plug-in's part.
        lexicon: The words to train on.
    """

    def __init__(self, config: Config, lexicon: Lexicon | None = None) -> None:
        request = as_request(config)
        self.plugins = _kinds_chosen(config)
        with messages.silenced():
            self.asked = request.override(inherited(request)).config
            # An objective may depend on the vocabulary, as it does through a teacher.
            self.lexicon = lexicon or (
                lexicon_of(config) if "objective" in self.plugins else Lexicon()
            )
        self.plugins |= _kinds_chosen(self.asked)
        self.config = shrunk(self.asked)
        self._step = jax.jit(functools.partial(self._apply, method="step"))
        self._init_state = jax.jit(
            functools.partial(self._apply, method="init_state"), static_argnums=(2, 3)
        )
        self._logits = jax.jit(lambda *inputs: nn.output_logits(*self._apply(*inputs)))

    def override(self, settings: dict[str, Any]) -> "Subject":
        return Subject(self.asked.override(settings | {"train.init_from": None}), self.lexicon)

    def redrawn(self, seed: int) -> "Subject":
        """The same model with other random weights. It needs no new compilation."""
        other = copy.copy(self)
        other.params = random_params(self.model, seed)
        return other

    @functools.cached_property
    def model(self) -> Model:
        return build_model(self.config)

    @functools.cached_property
    def params(self) -> Params:
        return random_params(self.model)

    @functools.cached_property
    def learner(self) -> Learner:
        """A plug-in's optimizer or schedule could hide a fault in the rest, and is left out.

        Lion, say, turns the rounding in a gradient near zero into a whole step.
        """
        plain = {"optimizer.name": "adamw"} if "optimizer" in self.plugins else {}
        plain["optimizer.schedule"] = "inverse_sqrt"
        return Learner(self.config.override(plain), self.lexicon)

    def logits(self, batch: Batch) -> Float[np.ndarray, "batch length vocabulary"]:
        return np.asarray(self._logits(self.params, batch.source, batch.target))

    def init_state(self, batch: Batch, beam_size: int, cache_length: int) -> DecodingState:
        return self._init_state(self.params, batch.source, beam_size, cache_length)

    def step(
        self,
        state: DecodingState,
        ids: Int[np.ndarray, "batch beam"],
        positions: Int[np.ndarray, " batch"],
    ) -> tuple[Float[np.ndarray, "batch beam vocabulary"], DecodingState]:
        return jax.device_get(self._step(self.params, state, ids, positions))

    def candidates(
        self, sources: Sequence[Ids], devices: int = 1, nbest: int = 1, **decode: Any
    ) -> list[list[Candidate]]:
        """What search finds. Of the config's `decode.*`, none counts: sampling has no oracle."""
        usual = vars(Config().decode) | {"max_length": self.config.decode.max_length}
        settings = self.config.override({"decode": usual | decode}).decode
        inference = Inference([(self.model, self.params)], _VOCABULARY, local_devices(devices))
        queries = [Query(source, seed=i) for i, source in enumerate(sources)]
        return inference.search(queries, settings, nbest)

    def search(self, sources: Sequence[Ids], devices: int = 1, **decode: Any) -> list[Ids]:
        return [[*best.ids, END] for (best,) in self.candidates(sources, devices, **decode)]

    @linen_dropout(None)
    def _apply(self, params: Params, *arguments: Any, method: str | None = None) -> Any:
        return self.model.apply({"params": params}, *arguments, method=method)


def _kinds_chosen(config: Config) -> set[str]:
    return {kind for kind, _ in chosen_parts(dotted(config).items())}

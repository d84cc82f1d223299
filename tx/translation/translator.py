"""The Translator: a model with its weights and vocabulary. Strings in, strings out."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from flax.core import freeze

from tx.config import SETTINGS, Config, dotted
from tx.config.combinations import idle_settings
from tx.config.directions import Direction, choose, choose_freely, fitting, in_common
from tx.config.sections import DecodeConfig
from tx.data.text import clean, clean_target
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model
from tx.nn.types import Params
from tx.runtime.devices import Devices, local_devices
from tx.runtime.messages import warn
from tx.storage.workdir import directions_in
from tx.translation.attention import Attention
from tx.translation.hidden_states import HiddenStates
from tx.translation.hypotheses import Hypothesis
from tx.translation.inference import Inference
from tx.translation.lines import LineTranslator
from tx.translation.pairs import PairReader, numbered_chunks
from tx.translation.provenance import Provenance, of_own_weights, write_workdir
from tx.translation.weights import fitted

Prefix = str | Iterable[str]  # How every translation must begin, or how each one must.

_CHUNK = 4096  # Sentences that are held at a time.
_ONE_BEST = {"nbest": None}  # Else a stored length of list would widen the beam.


class Translator:
    """A model with its weights and its vocabulary, ready to translate and score text.

    `tx.train`, `tx.load` and `tx.import_model` return one. Make one yourself from weights that
    you have trained or edited. It then treats a line as a run on the corpus of `config` would:
    that corpus decides which lines are split or copied, and how long a translation may be.

    Args:
        config: The settings that the weights were made for.
        vocabulary: The `vocabulary` of `tx.prepare(config)`, or of another translator.
        params: The weights: a tree of JAX or NumPy arrays, as from `tx.init_params` or another
            translator. They are copied, so a loop may go on changing its own.
        devices: How many of this machine's devices to use, or the devices. By default, all.
        others: The config and weights of each further member of an ensemble.
        provenance: For tx's own use: what a run has recorded of these weights.

    Example:
        >>> data = tx.prepare(tx.preset("demo"))
        >>> params = ...  # From a loop of your own.
        >>> translator = tx.Translator(data.config, data.vocabulary, params)
        >>> translator.translate("I am a student.")
        >>> translator.save("runs/mine")
    """

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        params: Params,
        devices: int | Devices | None = None,
        others: Sequence[tuple[Config, Params]] = (),
        *,
        provenance: Provenance | None = None,
    ) -> None:
        members = [(config, params), *others]
        self._configs = [own for own, _ in members]
        _check_vocabulary(self._configs, vocabulary)
        devices = tuple(devices) if isinstance(devices, Sequence) else local_devices(devices)
        self._models = [build_model(own) for own in self._configs]
        self._params = list(map(fitted, (weights for _, weights in members), self._models))
        self._provenance = provenance or of_own_weights(config, vocabulary)
        self._inference = Inference(
            list(zip(self._models, self._params, strict=True)),
            vocabulary,
            devices,
            self._provenance.training_text,
        )
        self._directions = directions_in(self._provenance.origin, config.data)
        self._chosen: Direction | None = None  # By `with_direction`.

    @property
    def directions(self) -> list[tuple[str | None, str | None]]:
        """The (source, target) languages that it was trained on. None is one that has no name.

        M2M-100 and NLLB also take any other two of `vocabulary.languages`.
        """
        return [(source, target) for source, target in self._directions]

    def with_direction(self, source: str | None = None, target: str | None = None) -> "Translator":
        """Returns this model for one of its directions. The two share their weights.

        Every method but `attention` also takes `source=` and `target=` for a single call.

        Args:
            source: The language to translate from, if the target leaves a doubt.
            target: The language to translate into.

        Example:
            >>> translator.with_direction(target="cs").attention("A dog runs.")
        """
        asked, directed = Direction(source, target), copy.copy(self)
        for wrong in (each for each in asked if not isinstance(each, str | None)):
            raise UserError(f"A language is a code or a name, such as de, not {wrong!r}.")
        if self._inference.vocabulary.is_many_to_many:
            directed._chosen = self._chosen_freely(asked)
        elif not self._chosen or not _settles(self._chosen, asked):
            directed._chosen = chosen = choose(self._directions, asked)
            if len(self._directions) > 1 and not fitting(self._directions, chosen):
                warn(f"This model was not trained on {chosen}, and may write another language.")
        return directed

    @property
    def config(self) -> Config:
        """The settings, as a `tx.Config`. Of an ensemble, its first member's."""
        return self._configs[0]

    @property
    def vocabulary(self) -> Vocabulary:
        """The `tx.Vocabulary`, which turns text into ids and pieces, and ids back into text.

        Example:
            >>> ids = translator.vocabulary.encode("I am a student.")
            >>> translator.vocabulary.decode(ids)
            'I am a student.'
        """
        source, target = self._chosen or in_common(self._directions)
        return self._inference.vocabulary.marking(target, source=source)

    @property
    def params(self) -> Params:
        """The weights: a frozen tree of read-only NumPy arrays. Of an ensemble, a tuple of trees.

        To try other weights, make another translator.

        Example:
            >>> halved = jax.tree.map(lambda x: x / 2, translator.params)
            >>> tx.Translator(translator.config, translator.vocabulary, halved)
        """
        return _one_or_all([freeze(params) for params in self._params])

    @property
    def model(self) -> Any:
        """The Flax module that `params` belong to, a `tx.Model`. Of an ensemble, a tuple of them.

        Example:
            >>> tx.loss(translator.model, translator.params, batch)
        """
        return _one_or_all(self._models)

    @overload
    def translate(self, sentences: str, prefix: Prefix = "", **decode: Any) -> str: ...
    @overload
    def translate(
        self, sentences: Iterable[str], prefix: Prefix = "", **decode: Any
    ) -> list[str]: ...
    def translate(
        self, sentences: Iterable[str], prefix: Prefix = "", **decode: Any
    ) -> list[str] | str:
        """Translates lines of text.

        Args:
            sentences: The lines, or a single one. A line may hold several sentences.
            prefix: How every translation must begin, or a list with one beginning for each line.
            **decode: Settings of `decode.*` for this call, such as `beam=5`. For a model with
                several directions also `source` and `target`, such as `target="cs"`.

        Returns:
            One translation for each line, in order; for a single string, a string. A blank line
            gives "".

        Example:
            >>> translator.translate(["I am a student.", "He has a cat."], beam=5)
        """
        if isinstance(sentences, str):
            return self.translate([sentences], prefix, **decode)[0]
        return list(self.stream(sentences, prefix=prefix, **decode))

    def stream(
        self, sentences: Iterable[str], chunk: int = _CHUNK, prefix: Prefix = "", **decode: Any
    ) -> Iterator[str]:
        """Translates lines as they come, in constant memory.

        Args:
            sentences: Any iterable of lines, even an endless one.
            chunk: How many lines are read and translated at a time.
            prefix: As in `translate`.
            **decode: As in `translate`.

        Returns:
            An iterator with one translation for each line.

        Example:
            >>> for translation in translator.stream(open("big.en", encoding="utf-8")):
            ...     print(translation)
        """
        lists = self._find(sentences, chunk, prefix, decode | _ONE_BEST)
        return (found[0].text if found else "" for found in lists)

    def nbest(
        self, sentences: Iterable[str], nbest: int | None = None, prefix: Prefix = "", **decode: Any
    ) -> Any:
        """Finds several translations of each line, with their scores.

        Args:
            sentences: The lines, or a single one.
            nbest: How many translations. By default `decode.nbest`, else as many as the beam holds.
            prefix: As in `translate`.
            **decode: As in `translate`. With `sample=True`, the translations are samples.

        Returns:
            For each line a list of `tx.Hypothesis`, best first, which is empty for a blank line.
            For a single string, its one list.

        Example:
            >>> for hypothesis in translator.nbest("I am a student.", 3):
            ...     print(hypothesis.log_prob, hypothesis.text)
        """
        if isinstance(sentences, str):
            return self.nbest([sentences], nbest, prefix, **decode)[0]
        return list(self.stream_nbest(sentences, nbest, prefix=prefix, **decode))

    def stream_nbest(
        self,
        sentences: Iterable[str],
        nbest: int | None = None,
        chunk: int = _CHUNK,
        prefix: Prefix = "",
        **decode: Any,
    ) -> Iterator[list[Hypothesis]]:
        """Finds several translations of each line as it comes, in constant memory.

        Args:
            sentences: Any iterable of lines, even an endless one.
            nbest: As in `nbest`.
            chunk: How many lines are read and translated at a time.
            prefix: As in `translate`.
            **decode: As in `translate`.

        Returns:
            An iterator with a list of `tx.Hypothesis` for each line.

        Example:
            >>> for hypotheses in translator.stream_nbest(open("big.en", encoding="utf-8"), 3):
            ...     print([hypothesis.text for hypothesis in hypotheses])
        """
        usual = self.config.override({"decode": _without_direction(decode)}).decode
        count = usual.nbest or usual.mbr or usual.beam if nbest is None else nbest
        return self._find(sentences, chunk, prefix, decode | {"nbest": count})

    def score(self, sources: Iterable[str], targets: Iterable[str], **decode: Any) -> Any:
        """Says how likely the model finds given translations.

        Args:
            sources: The sentences, or a single one.
            targets: A translation of each.
            **decode: `precision`, `batch_size`, and `max_length` for sides of over 4,096 subwords.
                Also `source` and `target`, as in `translate`.

        Returns:
            For each pair, log P(target | source) in nats, end token included. It is None if a side
            is blank or too long. For two single strings, one such value.

        Example:
            >>> translator.score(["I am a student."] * 2, ["我是学生。", "我是猫。"])
        """
        if isinstance(sources, str) and isinstance(targets, str):
            return self.score([sources], [targets], **decode)[0]
        if isinstance(sources, str) or isinstance(targets, str):
            raise UserError("score takes two lists of sentences, or two single sentences.")
        reader = self._reader(decode)
        scores: list[float | None] = []
        for lines in numbered_chunks(sources, targets, "target", _CHUNK):
            scores += map(reader.log_probs(lines).get, lines)
        return scores

    def attention(self, text: str, target: str | None = None, **decode: Any) -> Attention:
        """Shows what every head attends to in one sentence and its translation.

        Args:
            text: The source sentence, of at most 256 subwords.
            target: A translation for the decoder to read. By default, the model's own.
            **decode: As in `translate`, for finding the model's own translation.

        Returns:
            A `tx.Attention`, with the weights and the pieces that label them.

        Example:
            >>> attention = translator.attention("I am a student.")
            >>> attention.cross[-1].mean(axis=0)  # The last layer's heads, averaged.
            >>> attention.save("heads.png")
        """
        self._check_is_one_model("has no attention of its own")
        if "source" in decode or (
            not self._chosen and len({d.target for d in self._directions}) > 1
        ):
            raise UserError(
                "Here target is a translation, and no language. Choose the direction first: "
                "translator.with_direction(source, target).attention(text)."
            )
        for flag, sentence in ("text", text), ("target", text if target is None else target):
            if not isinstance(sentence, str) or not clean(sentence):
                raise UserError(f"`{flag}` must be one sentence, not {sentence!r}.")
        return self._reader(decode).attention(text, target)

    def hidden_states(
        self, sources: Iterable[str], targets: Iterable[str] | None = None, **decode: Any
    ) -> Any:
        """Gives the vector of every token after every layer, for probing or for embeddings.

        The model reads each line whole: nothing is split, copied or cut short.

        Args:
            sources: The sentences, or a single one.
            targets: A translation of each, for the decoder to read. By default, the model's own.
            **decode: As in `translate`, for finding the model's own translations.

        Returns:
            A `tx.HiddenStates` for each sentence; for a single string, just one. It is None if a
            side is blank or, with a warning, too long: as in `score`, or without `targets` a source
            beyond `decode.max_length`.

        Example:
            >>> found = translator.hidden_states(["I am a student.", "He has a cat."])
            >>> vectors = [states.encoder[-1].mean(axis=0) for states in found]
        """
        if isinstance(sources, str) and isinstance(targets, str | None):
            return self.hidden_states([sources], None if targets is None else [targets], **decode)[
                0
            ]
        if isinstance(sources, str) or isinstance(targets, str):
            raise UserError("hidden_states takes lists of sentences, or single ones, but not both.")
        self._check_is_one_model("has no hidden states of its own")
        reader = self._reader(decode)
        states: list[HiddenStates | None] = []
        for lines in numbered_chunks(sources, "" if targets is None else targets, "target", _CHUNK):
            states += map(reader.hidden_states(lines, translates=targets is None).get, lines)
        return states

    def save(self, workdir: str | os.PathLike[str]) -> None:
        """Writes this model as a workdir, for `tx.load`, `tx.evaluate`, `tx.export` and the rest.

        The folder holds the settings, the vocabulary, these weights, the held-out pairs and the
        fingerprints of the training sources. It appears whole or not at all. It has no optimizer
        state, so it cannot be resumed: to train it further, name it in `train.init_from`.

        Args:
            workdir: A new or empty folder. Nothing is ever overwritten.

        Example:
            >>> translator.save("runs/mine")
            >>> tx.evaluate("runs/mine")["bleu"]
        """
        self._check_is_one_model("cannot be saved as one workdir")
        write_workdir(workdir, self.config, self.vocabulary, self._params[0], self._provenance)

    def _find(
        self, sentences: Iterable[str], chunk: int, prefix: Prefix, decode: dict[str, Any]
    ) -> Iterator[list[Hypothesis]]:
        if isinstance(sentences, str) or chunk < 1:
            raise UserError("A stream takes an iterable of sentences, and a chunk of at least 1.")
        vocabulary, language = self._directed(decode)
        translate = LineTranslator(self._inference, vocabulary, self._settings(decode), language)
        chunks = numbered_chunks(sentences, "" if prefix is None else prefix, "prefix", chunk)
        for text in prefix if isinstance(prefix, list) else [prefix]:
            if isinstance(text, str):  # Checked now, before anything is translated or written.
                translate.prefix_ids(clean_target(text))
        return (found for lines in chunks for found in translate(lines))

    def _chosen_freely(self, asked: Direction) -> Direction:
        """For a model that pairs any two of its languages."""
        chosen = choose_freely([self._chosen] if self._chosen else self._directions, asked)
        tokens = self._inference.vocabulary.direction_tokens
        is_known = tokens(*chosen) in [tokens(*each) for each in self._directions]
        if not is_known and chosen != self._chosen and "pretrained" not in self._provenance.origin:
            warn(f"This model was not fine-tuned on {chosen}, and may write another language.")
        return chosen

    def _reader(self, decode: dict[str, Any]) -> PairReader:
        models = (config.model for config in self._configs)
        limits = [model.max_positions for model in models if model.positions == "learned"]
        vocabulary, _ = self._directed(decode)
        return PairReader(self._inference, vocabulary, self._settings(decode | _ONE_BEST), limits)

    def _directed(self, decode: dict[str, Any]) -> tuple[Vocabulary, str | None]:
        """The vocabulary for the direction among these keywords, and the source's language."""
        directed = self.with_direction(decode.get("source"), decode.get("target"))
        return directed.vocabulary, directed._chosen and directed._chosen.source

    def _settings(self, decode: dict[str, Any]) -> DecodeConfig:
        """The keywords laid over `decode.*`, if they suit every member."""
        asked = self.config.override({"decode": _without_direction(decode)})
        settings, values = asked.decode, dotted(asked)
        for config in self._configs[1:]:
            config.override({"decode": vars(settings)})
        for name, reason in idle_settings(asked).items():
            if name.startswith("decode.") and values[name] != SETTINGS[name].default:
                warn(f"`{name}` has no effect {reason}.")
        if settings.sample and decode.get("beam") not in (None, 1):
            warn("`decode.beam` has no effect with `decode.sample`=true.")
        return settings

    def _check_is_one_model(self, lack: str) -> None:
        if len(self._models) > 1:
            raise UserError(f"An ensemble {lack}. Load each of its members by itself.")


def _check_vocabulary(configs: Sequence[Config], vocabulary: Vocabulary) -> None:
    if not isinstance(vocabulary, Vocabulary) or not all(isinstance(c, Config) for c in configs):
        raise UserError(
            "tx.Translator takes settings, a vocabulary and weights, as in "
            "tx.Translator(data.config, data.vocabulary, params). For a workdir, call tx.load."
        )
    for config in configs:
        if config.data.vocab_size != vocabulary.size:
            raise UserError(
                f"The vocabulary has {vocabulary.size:,} pieces, but the config has "
                f"`data.vocab_size`={config.data.vocab_size}. Use the config that came with the "
                "vocabulary, such as tx.prepare(…).config, also to build the model."
            )


def _settles(chosen: Direction, asked: Direction) -> bool:
    """Whether an earlier choice has every language that is now asked for."""
    return chosen.filled(asked) == chosen and bool(fitting([chosen], asked))


def _without_direction(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in Direction._fields}


def _one_or_all(members: list[Any]) -> Any:
    return tuple(members) if len(members) > 1 else members[0]

"""A loaded model: strings in, strings out."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, overload

from tx import checkpoints, parallel
from tx.config import Config
from tx.data.text import clean
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.inference import Ids, Inference
from tx.messages import warn
from tx.models import build_model, param_shapes
from tx.nn.types import Params
from tx.pictures.attention import Attention
from tx.sections import DecodeConfig
from tx.workdir import Workdir

_MOST_ATTENDED = 256  # Tokens a side. The weights grow with the square.


class Translator:
    """What `tx.train` and `tx.load` return. `config` has the settings, `params` the weights."""

    def __init__(
        self, config: Config, vocabulary: Vocabulary, params: Params, devices: parallel.Devices
    ) -> None:
        self._config, self._vocabulary, self._params = config, vocabulary, params
        self._inference = Inference(build_model(config), vocabulary, params, devices)

    @property
    def config(self) -> Config:
        return self._config

    @property
    def params(self) -> Params:
        return self._params

    @overload
    def translate(self, sentences: str, **decode: Any) -> str: ...
    @overload
    def translate(self, sentences: Iterable[str], **decode: Any) -> list[str]: ...
    def translate(self, sentences: Iterable[str], **decode: Any) -> list[str] | str:
        """One translation for each sentence, in order. Keywords override `decode.*`."""
        if isinstance(sentences, str):
            return self.translate([sentences], **decode)[0]
        return list(self.stream(sentences, **decode))

    def stream(self, sentences: Iterable[str], chunk: int = 4096, **decode: Any) -> Iterator[str]:
        """As `translate`, but in constant memory: it reads `chunk` sentences at a time."""
        if isinstance(sentences, str) or chunk < 1:
            raise UserError("stream takes an iterable of sentences, and a chunk of at least 1.")
        settings = self.config.override({"decode": decode}).decode
        numbered = enumerate(sentences, 1)
        chunks = iter(lambda: dict(itertools.islice(numbered, chunk)), {})
        return (line for lines in chunks for line in self._translate(lines, settings))

    def attention(self, text: str, target: str | None = None, **decode: Any) -> Attention:
        """Every head's weights as the model translates `text`, or reads the given `target`."""
        settings, vocabulary = self.config.override({"decode": decode}).decode, self._vocabulary
        for flag, sentence in ("text", text), ("target", text if target is None else target):
            if not isinstance(sentence, str) or not clean(sentence):
                raise UserError(f"--{flag} must be one sentence, not {sentence!r}.")
        limit = settings.max_length
        (source,) = cut(vocabulary.encode_source([clean(text)]), limit, ["The text"])
        if target is None:
            ((_, found),) = self._inference.search([source], settings)
            whole = [[*found, vocabulary.end_id]]
        else:
            whole = vocabulary.encode_target([clean(target)])
        (ids,) = cut(whole, limit, ["The translation"])
        if (size := max(len(source), len(ids))) > _MOST_ATTENDED:
            raise UserError(
                f"A side has {size:,} subwords. Attention shows {_MOST_ATTENDED} at most."
            )
        labels = vocabulary.labels(source), vocabulary.labels(ids)
        weights = self._inference.attention(source, ids)
        maps = weights["encoder"], weights["decoder"], weights["cross"]
        return Attention(clean(text), vocabulary.decode_target(ids), *labels, *maps)

    def _translate(self, lines: dict[int, str], decode: DecodeConfig) -> Iterable[str]:
        for number, line in lines.items():
            if not isinstance(line, str):
                raise UserError(f"Sentence {number} is {line!r}, not text.")
        texts = {number: text for number, line in lines.items() if (text := clean(line))}
        numbers = list(texts)
        whole = self._vocabulary.encode_source(list(texts.values()))
        sources = cut(whole, decode.max_length, (f"line {number}" for number in numbers))
        translations = dict.fromkeys(lines, "")
        for index, ids in self._inference.search(sources, decode):
            translations[numbers[index]] = self._vocabulary.decode_target(ids)
        return translations.values()


def cut(sentences: Iterable[Ids], max_length: int, names: Iterable[str]) -> list[Ids]:
    """Sentences of at most `max_length` ids that keep their end token. Each cut gets a warning."""
    result = []
    for ids, name in zip(sentences, names, strict=False):
        if len(ids) > max_length:
            warn(
                f"{name} has {len(ids):,} subwords and is cut to --decode.max_length={max_length}."
            )
            ids = [*ids[: max_length - 1], ids[-1]]
        result.append(ids)
    return result


def load(
    workdir: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
    devices: int | None = None,
) -> Translator:
    """The model in a workdir, which is only read.

    `checkpoint` is "best", "last", "average" or a step; by default, the run's own choice.
    """
    folder = Workdir(workdir)
    return load_with(folder.read_config(), folder, checkpoint, devices)


def load_with(
    config: Config, folder: Workdir, checkpoint: str | int | None, devices: int | None
) -> Translator:
    """`load`, with other settings for decoding than the workdir's."""
    local = parallel.local_devices(devices)
    return Translator(config, *read_model(folder, checkpoint)[1:], local)


def read_model(workdir: Workdir, checkpoint: str | int | None) -> tuple[Config, Vocabulary, Params]:
    config, vocabulary = workdir.read_config(), workdir.read_vocabulary()
    steps = checkpoints.select(workdir, checkpoint)
    shapes = param_shapes(build_model(config))
    return config, vocabulary, checkpoints.load_weights(workdir, steps, shapes)

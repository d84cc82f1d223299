"""Scores a model on held-out pairs: for `tx evaluate`, and for validation in training."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from tx import parallel
from tx.config import Config, DataConfig
from tx.data.corpus import Pair, held_out_spec, is_tokenised, read_pairs
from tx.data.prepared import content_of
from tx.data.text import clean, read_lines
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.evaluation import metrics
from tx.inference import Inference
from tx.messages import warn
from tx.models import build_model
from tx.translator import cut, read_model
from tx.workdir import Workdir

DATA_SETTINGS = ("columns", "encoding", "bleu_tokenizer")  # Those that bear on an evaluation.


class Evaluation(TypedDict):
    bleu: float
    chrf: float
    loss: float  # Cross-entropy in nats a target token, without smoothing.
    sentences: int
    signature: str
    split: str


class Outcome(NamedTuple):
    translations: list[str]
    loss: float


class HeldOut:
    """Pairs that are tokenised once, and can be scored many times."""

    def __init__(self, pairs: Sequence[Pair], vocabulary: Vocabulary, config: Config) -> None:
        self.sources, self.targets = (list(side) for side in zip(*pairs, strict=True))
        self._vocabulary, self._decode = vocabulary, config.decode
        self._source_ids, self._target_ids = (
            cut(ids, config.decode.max_length, (f"held-out {side} {n}" for n in itertools.count(1)))
            for side, ids in (
                ("source", vocabulary.encode_source(self.sources)),
                ("target", vocabulary.encode_target(self.targets)),
            )
        )

    def run(self, inference: Inference, beam: int) -> Outcome:
        decode = dataclasses.replace(self._decode, beam=beam)
        log_probs = inference.log_probs(self._source_ids, self._target_ids, decode.batch_size)
        found = sorted(inference.search(self._source_ids, decode))
        translations = [self._vocabulary.decode_target(ids) for _, ids in found]
        return Outcome(translations, float(-log_probs.sum() / sum(map(len, self._target_ids))))


def bleu_tokenizer(data: DataConfig, spec: str | None, references: Sequence[str]) -> str:
    """sacreBLEU's tokeniser for pairs from `spec` or, without one, from the training corpus."""
    if data.bleu_tokenizer:
        return data.bleu_tokenizer
    if all(map(is_tokenised, [spec] if spec else data.train)):
        return "none"
    return metrics.tokenizer_for(data.target, references)


def evaluate(
    workdir: str | os.PathLike[str],
    test: str | os.PathLike[str] | None = None,
    *,
    references: Sequence[str | os.PathLike[str]] = (),
    checkpoint: str | int | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Evaluation:
    """BLEU, chrF and loss on the SPEC `test`, else on the run's test or validation pairs.

    `references` are files of further translations, one line a pair. Other keywords override
    `decode.*`, or `data.columns`, `data.encoding` and `data.bleu_tokenizer`.
    """
    folder = Workdir(workdir)
    changes = {f"{'data' if k in DATA_SETTINGS else 'decode'}.{k}": v for k, v in settings.items()}
    config = folder.read_config().override(changes | ({"data.test": test} if test else {}))
    origin = folder.read_origin()
    if test:
        split = "test"
        rows, row_count = _read_rows(held_out_spec(os.fspath(test), split), config.data)
        if content_of(list(rows.values())) == origin["corpus"]["train"]:
            warn(f"{test} is the run's training corpus, so these scores say nothing of new text.")
    else:
        split = "test" if origin["corpus"]["test"] != content_of([]) else "valid"
        rows = dict(enumerate(pairs := folder.read_pairs(split)))
        row_count = len(rows)
        if content_of(pairs) != origin["corpus"][split]:
            raise UserError(f"{split}.jsonl in {folder.name} has changed. Give --data.test=SPEC.")
    paths = [references] if isinstance(references, str | os.PathLike) else references
    further = [_read_references(Path(p), list(rows), row_count, config.data) for p in paths]

    for name in ("columns", "encoding") if test or paths else ():
        if name not in settings and (value := getattr(config.data, name)) != getattr(
            DataConfig, name
        ):
            warn(
                f"Reading with the run's --data.{name}={value}. "
                "Give that flag if these files differ."
            )

    local = parallel.local_devices(devices)
    _, vocabulary, params = read_model(folder, checkpoint)
    inference = Inference(build_model(config.model, vocabulary.size), vocabulary, params, local)
    held_out = HeldOut(list(rows.values()), vocabulary, config)
    translations, loss = held_out.run(inference, config.decode.beam)
    if test or "bleu_tokenizer" in settings:
        tokenizer = bleu_tokenizer(config.data, getattr(config.data, split), held_out.targets)
    else:
        tokenizer = origin["bleu_tokenizers"][split]
    if (
        tokenizer != "none"
        and sum(line.endswith(" .") for line in held_out.targets) > len(rows) / 2
    ):
        warn(
            "The references look tokenised. Scores published on such text use "
            "--data.bleu_tokenizer=none."
        )
    bleu, signature = metrics.bleu(translations, [held_out.targets, *further], tokenizer)
    chrf = metrics.chrf(translations, [held_out.targets, *further])
    return Evaluation(
        bleu=bleu, chrf=chrf, loss=loss, sentences=len(rows), signature=signature, split=split
    )


def _read_rows(spec: str, data: DataConfig) -> tuple[dict[int, Pair], int]:
    """The pairs under their row's index, which counts dropped rows too, and the number of rows."""
    dropped: Counter[str] = Counter()
    rows = {i + dropped.total(): pair for i, pair in enumerate(read_pairs([spec], data, dropped))}
    for reason, count in dropped.items():
        warn(f"{spec}: {count:,} dropped ({reason}), and not scored.")
    return rows, len(rows) + dropped.total()


def _read_references(
    path: Path, kept: list[int], row_count: int, data: DataConfig
) -> list[str | None]:
    lines = [clean(line) or None for line in read_lines(path.expanduser(), data.encoding)]
    while len(lines) > row_count and lines[-1] is None:
        lines.pop()
    if len(lines) != row_count:
        raise UserError(
            f"--references={path} has {len(lines):,} lines for {row_count:,} pairs. Give one line "
            "for each; if the test files have blank lines, name those files with --data.test."
        )
    return [lines[i] for i in kept]

"""The commands. Each imports what it needs when it runs, so that help comes at once."""

import dataclasses
import json
import re
import sys
from collections import Counter
from pathlib import PurePath

import tx
from tx.cli import experiments
from tx.cli.common import (
    ALL_SETTINGS,
    CHECKPOINT,
    DEVICES,
    DIRECTION,
    JSON,
    SCORING,
    SOURCES,
    WORKDIR,
    WORKDIRS,
)
from tx.cli.flags import Command, Flag, Values, setting_flags
from tx.config import SETTINGS, Request
from tx.config.specs import parse_spec
from tx.errors import UserError

_TRAINING_WORKDIR = Flag(
    "workdir", "DIR", "The run's folder. With --data.train, runs/CORPUS-SOURCE-TARGET by default."
)
_PROFILE = Flag("profile", "DIR", "Write a JAX profiler trace of a few steps to this folder.")
_HOSTS = [
    Flag("distributed", "", "Span the hosts of a TPU pod or a Slurm job.", "switch"),
    Flag("coordinator", "HOST:PORT", "Span several hosts, with process 0 at this address."),
    Flag("process_count", "N", "With --coordinator: how many processes take part.", "integer"),
    Flag("process_index", "N", "With --coordinator: which one this is, from 0.", "integer"),
]


def _train(values: Values) -> None:
    from tx.cli.settings import resolve
    from tx.storage.workdir import Workdir

    workdir = Workdir(values["workdir"] if "workdir" in values else _usual_workdir(values))
    stored = Request.in_full(workdir.read_config()) if workdir.holds_run() else None
    request = resolve(values, stored)
    address = [values.get(name) for name in ("coordinator", "process_count", "process_index")]
    if not values.get("distributed") and 0 < address.count(None) < 3:
        raise UserError("--coordinator, --process_count and --process_index go together.")
    hosts = tx.Hosts(*address) if values.get("distributed") or None not in address else None
    devices, profile = values.get("devices"), values.get("profile")
    tx.train(request, workdir.name, devices=devices, hosts=hosts, profile=profile, load=False)


def _usual_workdir(values: Values) -> str:
    """The same for the same command, so that running it again resumes."""
    if not values.get("data.train"):
        raise UserError("tx train needs --workdir=DIR, or --data.train=SPEC to name one after.")
    spec = parse_spec(values["data.train"][0])
    corpus = PurePath(spec.place.partition(",")[0]).name.partition(".")[0]
    languages = (
        getattr(spec, side) or values.get(f"data.{side}", "") for side in ("source", "target")
    )
    words = " ".join([corpus, *languages])
    name = "runs/" + ("-".join(re.findall(r"\w+", words)) or "run")
    print(f"The run's folder is {name}. --workdir gives another.", file=sys.stderr)
    return name


def _translate(values: Values) -> None:
    from tx.cli.translate import translate

    translate(values)


def _evaluate(values: Values) -> None:
    from tx.cli.evaluate import evaluate

    evaluate(values)


def _score(values: Values) -> None:
    from tx.cli.score import score

    score(values)


def _import(values: Values) -> None:
    settings = {name: value for name, value in values.items() if name in SETTINGS}
    task, revision = values.get("task"), values.get("revision")
    tx.import_model(values["pretrained"], values["workdir"], settings, task=task, revision=revision)


def _export(values: Values) -> None:
    from tx.cli.settings import keywords

    options = {"checkpoint": values.get("checkpoint"), **keywords(values)}
    tx.export(values["workdir"], values["format"], values["output"], **options)


def _config(values: Values) -> None:
    from tx.cli.settings import resolve
    from tx.training.fine_tuning import inherited
    from tx.training.recipe import left_to_size

    request = resolve(values)
    config = request.override(inherited(request)).config
    parameters = tx.count_parameters(config)
    if values.get("json"):
        print(json.dumps({"config": config.to_dict(), "parameters": parameters}))
        return
    print(f"# parameters: {parameters:,} ({parameters / 1e6:.1f} M)")
    if sized := sorted(left_to_size(config)):
        print(f"# A run fits these to its corpus, which changes that count: {', '.join(sized)}")
        print("# To keep one at the value below, take it out of train.provisional.")
    for section, fields in config.to_dict().items():  # As TOML, which --config reads back.
        print(f"\n[{section}]")
        for name, value in fields.items():
            print(f"{name} = {json.dumps('' if value is None else value, ensure_ascii=False)}")


def _corpus(values: Values) -> None:
    from tx.cli.settings import resolve
    from tx.data.cleaning import RULES
    from tx.data.corpus import describe_dropped
    from tx.training.fine_tuning import with_inherited_languages

    dropped: Counter[str] = Counter()
    count = 0
    for pair in tx.corpus(with_inherited_languages(resolve(values)).config, dropped):
        print(json.dumps(pair, ensure_ascii=False))
        count += 1
    cleaned = sum(dropped[rule] for rule in RULES)
    kept = f" Kept {count:,}." if cleaned else ""
    print(f"Read {count + cleaned:,} pairs. {describe_dropped(dropped)}{kept}", file=sys.stderr)


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "train",
            "Train a model. The same command again resumes it.",
            [
                "tx train --workdir=runs/demo --preset=demo",
                "tx train --workdir=runs/de --data.train=train.en,train.de "
                "--data.source=en --data.target=de",
            ],
            [_TRAINING_WORKDIR, *SOURCES, DEVICES, _PROFILE, *_HOSTS, *ALL_SETTINGS],
            _train,
        ),
        Command(
            "translate",
            "Translate text: one line out for each line in.",
            ['echo "I am a student." | tx translate --workdir=runs/demo'],
            [
                WORKDIRS,
                Flag(
                    "input", "FILE", "UTF-8 text, one sentence a line; standard input by default."
                ),
                Flag("output", "FILE", "Where to write; standard output by default."),
                Flag("prefix", "TEXT", "Every translation begins with this."),
                Flag("prefixes", "FILE", "How each translation begins: one line for each line in."),
                *DIRECTION,
                CHECKPOINT,
                DEVICES,
                *setting_flags("decode."),
            ],
            _translate,
        ),
        Command(
            "evaluate",
            "Print BLEU, chrF and loss on the run's test pairs, else on its validation pairs.",
            [
                "tx evaluate --workdir=runs/demo",
                "tx evaluate --hypotheses=theirs.de --data.test=test.en,test.de --metrics=ter",
                "tx evaluate --workdir=runs/de --data.test=test.en,test.de --json",
            ],
            [
                dataclasses.replace(WORKDIRS, required=False),
                Flag(
                    "hypotheses",
                    "FILE",
                    "Score these translations, and no model's. Once for all sets, or for each.",
                    "texts",
                ),
                Flag(
                    "output", "FILE", "Save the translations, as --hypotheses reads them.", "texts"
                ),
                JSON,
                CHECKPOINT,
                DEVICES,
                *SCORING,
            ],
            _evaluate,
        ),
        Command(
            "score",
            "Print the log-probability of each pair's target in nats, one a line.",
            ["tx score --workdir=runs/demo --data.test=demo:test"],
            [
                WORKDIRS,
                Flag("data.test", "SPEC", "The pairs to score.", required=True),
                *DIRECTION,
                CHECKPOINT,
                DEVICES,
                *setting_flags("data.columns", "data.encoding", "decode.batch", "decode.max"),
                *setting_flags("decode.precision"),
            ],
            _score,
        ),
        *experiments.COMMANDS,
        Command(
            "import",
            "Make a workdir of an NLLB, M2M-100, Marian, T5 or mT5 model from Hugging Face.",
            [
                "tx import --pretrained=google-t5/t5-small --workdir=runs/t5 "
                "--data.source=en --data.target=de"
            ],
            [
                Flag("pretrained", "NAME_OR_DIR", "The model's name or folder.", required=True),
                Flag("workdir", "DIR", "A new or empty folder.", required=True),
                Flag("revision", "REF", "A branch, tag, commit or pull request (refs/pr/3)."),
                Flag("task", "TEXT", "For T5: what precedes each source, if not the model's own."),
                *(flag for flag in ALL_SETTINGS if SETTINGS[flag.name].importable),
            ],
            _import,
        ),
        Command(
            "export",
            "Write the model for another runtime, with its SentencePiece files.",
            ["tx export --workdir=runs/demo --format=ctranslate2 --output=demo-ct2"],
            [
                WORKDIR,
                Flag(
                    "format",
                    "ctranslate2|transformers|marian",
                    "The runtime; marian is transformers' MarianMTModel.",
                    required=True,
                ),
                Flag("output", "DIR", "A new or empty folder.", required=True),
                *DIRECTION,
                CHECKPOINT,
            ],
            _export,
        ),
        Command(
            "config",
            "Print the resolved settings and the number of parameters.",
            ["tx config --preset=base --model.heads=16"],
            [*SOURCES, JSON, *ALL_SETTINGS],
            _config,
        ),
        Command(
            "corpus",
            "Print each pair as training reads it, one JSON array a line.",
            ["tx corpus --data.train=train.en,train.de"],
            [*SOURCES, *ALL_SETTINGS],
            _corpus,
        ),
    )
}

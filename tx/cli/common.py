"""The flags that several commands share."""

from tx.cli.flags import Flag, setting_flags
from tx.config.presets import DEFAULT_PRESET, PRESETS

WORKDIR = Flag("workdir", "DIR", "The run's folder.", required=True)
WORKDIRS = Flag(
    "workdir", "DIR", "The run's folder. Repeat it for an ensemble.", "texts", required=True
)
DEVICES = Flag("devices", "N", "Use N of the machine's devices; on a CPU, make N.", "integer")
CHECKPOINT = Flag(
    "checkpoint",
    "best|last|average|STEP",
    "The weights to use. The default is the run's own choice, made on validation.",
)
PLUGIN = Flag(
    "plugin", "FILE", "Python that calls tx.register, to add a model's part. Repeatable.", "texts"
)
JSON = Flag("json", "", "Print one JSON object.", "switch")
SOURCES = [
    Flag("preset", "|".join(PRESETS), f"The recipe to start from; {DEFAULT_PRESET} by default."),
    Flag("config", "FILE", "Settings in TOML, or a workdir's config.json. Flags override them."),
]
ALL_SETTINGS = setting_flags("")
ONE_BEST = [flag for flag in setting_flags("decode.") if flag.name != "decode.nbest"]
DIRECTION = [
    Flag("data.source", "LANGUAGE", "The language to translate from, if the model has several."),
    Flag("data.target", "LANGUAGE", "The language to translate into, if the model has several."),
]
SCORING = [
    Flag("data.test", "SPEC", "Pairs to score in place of a run's own. Repeatable.", "texts"),
    Flag("split", "valid|test", "A run's own pairs to score; test if it has any."),
    Flag("references", "FILE", "Further references, one a pair. Repeatable.", "texts"),
    Flag("metrics", "NAME,...", "bleu, chrf, chrf++, ter, or any that a --plugin adds.", "texts"),
    *DIRECTION,
    *setting_flags("data.columns", "data.encoding", "data.bleu_tokenizer"),
    *ONE_BEST,
]

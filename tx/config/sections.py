"""The settings, section by section. The defaults are those of Vaswani et al. (2017).

A declaration says all that others ask about its setting: `Setting` explains the keywords, and
`SECTIONS` at the end has those that hold for a whole section.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from tx.config.setting import Setting, describe, field, shown

MAX_TOKENS = 16_384  # In one sentence.


_LIKE_BART = "marian", "pegasus", "m2m_100"  # Families of transformers, which tx exports as.
_LIKE_T5 = "t5", "ctranslate2"


class _AnyValue:
    def __contains__(self, value: object) -> bool:
        return True


def _unless(choice: str, *values: Any) -> Callable[[Any], str | None]:
    """For a setting that only these values of another one read."""
    reason = f"without `{choice}`={' or '.join(map(shown, values))}"
    return lambda config: None if operator.attrgetter(choice)(config) in values else reason


_UNLESS_SAMPLING = _unless("decode.sample", True)


def _under_a_plugins_objective(config: Any) -> str | None:
    is_own = config.train.objective in (None, "likelihood", "r_drop")
    return None if is_own else "under an objective that does not ask for it"


def _without_token_dropout(config: Any) -> str | None:
    return None if config.train.token_dropout else "without `train.token_dropout`"


def _unless_fine_tuning(config: Any) -> str | None:
    return None if config.train.init_from else "without `train.init_from`"


def _on_an_lstm(config: Any) -> str | None:
    return "on an LSTM" if config.model.arch == "lstm" else None


def _without_a_window(config: Any) -> str | None:
    return (
        "without `model.attention`=local" if config.model.attention in ("full", "linear") else None
    )


@dataclass(frozen=True)
class DataConfig:
    """The corpus and its vocabulary."""

    train: tuple[str, ...] = field(
        (),
        "Training pairs: two aligned files (train.en,train.de), a table or a built-in corpus. "
        "Repeat the flag for several corpora. Options follow it, as in @target=cs@weight=2.",
        locates_corpus=True,
    )
    valid: str | tuple[str, ...] | None = field(
        None,
        "Validation pairs. Repeat the flag for several sets. Unset: held out from data.train.",
        repeats=True,
        locates_corpus=True,
        changes_scale=True,
        importable=True,
    )
    test: str | tuple[str, ...] | None = field(
        None,
        "Test pairs. Repeat the flag for several sets. Unset: data.test_size are held out.",
        repeats=True,
        locates_corpus=True,
        importable=True,
    )
    source: str | None = field(
        None, "Language code of the source, such as en.", changes_scale=True, importable=True
    )
    target: str | None = field(
        None, "Language code of the target, such as de or zh.", changes_scale=True, importable=True
    )
    columns: str | None = field(
        None,
        "A table's source and target columns, by name or by number from 1: english,chinese.",
        locates_corpus=True,
        importable=True,
    )
    encoding: str = field(
        "utf-8",
        "Encoding of the corpus's text files, such as gb18030.",
        locates_corpus=True,
        importable=True,
    )
    both_directions: bool = field(False, "Every pair also trains the other way round.")
    temperature: float = field(
        1.0,
        "The corpora's shares of training go as weight * pairs^(1/temperature); "
        "above 1, small ones come up more often.",
        low=0.1,
    )
    clean: tuple[
        Literal["duplicates", "copies", "ratio", "language", "overlap", "all", "none"], ...
    ] = field((), "Rules that drop training pairs, with commas between them.")
    vocab_size: int = field(
        37_000,
        "Subwords in the joint vocabulary; adjusted if the corpus can't fit it.",
        low=1,
        inherited="always",
    )
    grow: Literal["auto", "subwords", "characters", "nothing"] = field(
        "auto",
        "What fine-tuning adds to its model's vocabulary. characters: those that the corpus needs, "
        "and a token for a new language. subwords: those too. auto takes subwords only for a "
        "language that the model's own spell badly.",
        idle=_unless_fine_tuning,
    )
    shrink: bool = field(
        False,
        "In fine-tuning, keep only the subwords and languages of the training pairs, and all "
        "single characters.",
        idle=_unless_fine_tuning,
    )
    max_length: int = field(
        256,
        "Training pairs with more subwords on a side, end token included, are dropped.",
        low=2,
        below=MAX_TOKENS + 1,
        inherited="unless_given",
    )
    max_pairs: int | None = field(
        None, "Train on this many pairs; a smaller subset lies within a larger one.", low=1
    )
    valid_size: int | None = field(
        None,
        "Pairs of each direction to hold out when data.valid is unset. Unset: 5%, at most 1,000.",
        low=1,
        changes_scale=True,
    )
    test_size: int = field(0, "Pairs of each direction to hold out when data.test is unset.", low=0)
    seed: int = field(0, "Fixes the held-out pairs and the subsets.", low=0, changes_scale=True)
    bleu_tokenizer: str | None = field(
        None,
        "sacreBLEU's tokeniser; none suits text that is already tokenised, and flores200 gives "
        "spBLEU. Unset: chosen by the target language.",
        choices=(
            *("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"),
            *("spm", "flores101", "flores200", "spbleu-1k"),
        ),
        changes_scale=True,
        importable=True,
    )


@dataclass(frozen=True)
class ModelConfig:
    """The shape of the network."""

    arch: str = field(
        "transformer",
        "The Transformer, the recurrent baseline, or a plug-in's own.",
        choices=("transformer", "lstm"),
        is_open=True,
    )
    encoder_layers: int = field(6, "Layers in the encoder.", low=1, variant=False)
    decoder_layers: int = field(6, "Layers in the decoder.", low=1, variant=False)
    d_model: int = field(
        512, "Width of the embeddings and of every layer's output.", low=1, variant=False
    )
    heads: int = field(8, "Heads in each attention.", low=1, variant=False, idle=_on_an_lstm)
    d_k: int | None = field(
        None,
        "Width of a head. Unset: d_model / heads.",
        low=1,
        idle=_on_an_lstm,
        exports=dict.fromkeys(_LIKE_T5, _AnyValue()),
    )
    kv_heads: int | None = field(
        None,
        "Heads of keys and values, each shared by a group of the heads; 1 is multi-query "
        "attention. Unset: as many as heads.",
        low=1,
    )
    d_ff: int = field(
        2048, "Inner width of the feed-forward network, or of an LSTM.", low=1, variant=False
    )
    dropout: float = field(
        0.1,
        "Share of the embeddings and of each sublayer's output to drop.",
        low=0,
        below=1,
        variant=False,
        inherited="never",
        is_step_argument=True,
    )
    norm_position: Literal["post", "pre"] = field(
        "post",
        "Normalise after each residual sum, as the paper does, or before each sublayer.",
        idle=_on_an_lstm,
        exports=dict.fromkeys(["pegasus", "m2m_100", *_LIKE_T5], ("pre",)),
    )
    norm: str = field(
        "layer",
        "LayerNorm, RMSNorm, an ablation, or a plug-in's own.",
        choices=("layer", "rms", "none"),
        is_open=True,
        exports=dict.fromkeys(_LIKE_T5, ("rms",)),
    )
    norm_epsilon: float = field(
        1e-5,
        "The norm's guard against division by zero.",
        low=1e-30,
        idle=_unless("model.norm", "layer", "rms"),
        exports=dict.fromkeys(_LIKE_T5, _AnyValue()),
    )
    layer: str = field(
        "transformer",
        "How a layer wires its sublayers: as in the paper, or as a plug-in does.",
        choices=("transformer",),
        is_open=True,
    )
    feed_forward: str = field(
        "dense",
        "The feed-forward network: the paper's two dense layers, or a plug-in's own.",
        choices=("dense",),
        is_open=True,
    )
    activation: Literal[
        "relu", "gelu", "gelu_tanh", "swish", "reglu", "geglu", "geglu_tanh", "swiglu"
    ] = field(
        "relu",
        "Of the feed-forward network. The last four are gated, and add a third matrix. "
        "_tanh is GELU's approximation by tanh.",
        exports=dict.fromkeys(_LIKE_BART, ("gelu", "gelu_tanh", "swish"))
        | dict.fromkeys(
            _LIKE_T5, ("gelu", "gelu_tanh", "swish", "reglu", "geglu", "geglu_tanh", "swiglu")
        ),
        idle=_unless("model.feed_forward", "dense"),
    )
    biases: bool = field(
        True,
        "Whether the projections inside the layers have biases.",
        exports=dict.fromkeys(_LIKE_T5, (False,)),
    )
    tie_output: bool = field(
        True,
        "false gives the output a matrix apart from the embeddings.",
        exports=dict.fromkeys([*_LIKE_BART, *_LIKE_T5], (False,)),
    )
    output_bias: bool = field(
        False,
        "Whether a learned bias is added to the logits.",
        exports=dict.fromkeys(["marian", "pegasus", "ctranslate2"], (True,)),
    )
    positions: str = field(
        "sinusoidal",
        "How the model learns of order. relative is T5's bias by buckets of distance, and "
        "fairseq the sinusoids of M2M-100 and NLLB.",
        choices=("sinusoidal", "none", "learned", "rotary", "relative", "alibi", "fairseq"),
        is_open=True,
        exports={
            "m2m_100": ("fairseq",),
            "t5": ("relative",),
            "ctranslate2": ("fairseq", "relative"),
        },
    )
    max_positions: int = field(
        256,
        "The longest sentence that learned positions can hold.",
        low=2,
        below=MAX_TOKENS + 1,
        idle=_unless("model.positions", "learned"),
    )
    buckets: int = field(
        32,
        "Of relative positions: how many biases a head has.",
        low=4,
        below=1025,
        exports=dict.fromkeys(_LIKE_T5, _AnyValue()),
        idle=_unless("model.positions", "relative"),
    )
    bucket_distance: int = field(
        128,
        "Of relative positions: greater distances share one bucket.",
        low=3,
        below=MAX_TOKENS + 1,
        exports=dict.fromkeys(_LIKE_T5, _AnyValue()),
        idle=_unless("model.positions", "relative"),
    )
    attention: str = field(
        "full",
        "Self-attention: over the sentence, within model.window, by a kernel, or a plug-in's own. "
        "Cross-attention is always full.",
        choices=("full", "local", "linear"),
        is_open=True,
    )
    window: int = field(
        16,
        "How many tokens to each side local attention sees.",
        low=1,
        below=MAX_TOKENS + 1,
        idle=_without_a_window,
    )
    attention_scale: Literal["inverse_sqrt", "one", "inverse"] = field(
        "inverse_sqrt",
        "What multiplies QKᵀ: the paper's 1/√d_k, or as an ablation 1 or 1/d_k.",
        exports={"t5": ("one",), "ctranslate2": ("one", "inverse")},
    )
    residual: bool = field(True, "false is an ablation: a sublayer's output replaces its input.")
    causal_mask: bool = field(
        True, "false is an ablation: in training, the decoder sees the tokens that it must predict."
    )
    word_vectors: str | None = field(
        None,
        "Start the embeddings from word2vec, trained on the corpus's subwords, or from this "
        "word2vec, GloVe or fastText .vec file. Unset: at random.",
        variant=False,
        inherited="never",
        shapes_step=False,
    )

    @property
    def head_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def key_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def score_scale(self) -> float:
        return (
            self.head_width
            ** {"inverse_sqrt": -0.5, "one": 0.0, "inverse": -1.0}[self.attention_scale]
        )


@dataclass(frozen=True)
class OptimizerConfig:
    """How a gradient becomes an update."""

    name: str = field(
        "adam",
        "muon updates the layers' matrices by Muon, and the rest by AdamW.",
        choices=("adam", "adamw", "muon"),
        is_open=True,
    )
    learning_rate: float | None = field(
        None,
        "The peak rate, reached at the end of the warm-up. "
        "Unset: the paper's, (d_model * warmup_steps)^-0.5.",
        low=0,
        shapes_step=False,
    )
    warmup_steps: int = field(
        4000, "Steps over which the rate rises from zero.", low=0, shapes_step=False
    )
    schedule: str = field(
        "inverse_sqrt",
        "Decay after the warm-up: the paper's, or to zero by the end of the run.",
        choices=("inverse_sqrt", "linear", "cosine"),
        is_open=True,
        shapes_step=False,
    )
    beta1: float = field(
        0.9,
        "Adam's decay of the mean gradient.",
        low=0,
        below=1,
        idle=_unless("optimizer.name", "adam", "adamw", "muon"),
        is_step_argument=True,
    )
    beta2: float = field(
        0.98,
        "Adam's decay of the mean squared gradient.",
        low=0,
        below=1,
        idle=_unless("optimizer.name", "adam", "adamw", "muon"),
        is_step_argument=True,
    )
    epsilon: float = field(
        1e-9,
        "Adam's guard against division by zero.",
        low=1e-30,
        idle=_unless("optimizer.name", "adam", "adamw", "muon"),
        is_step_argument=True,
    )
    weight_decay: float = field(
        0.0,
        "Decay of matrices and embeddings: decoupled, but an L2 penalty under adam.",
        low=0,
        idle=_unless("optimizer.name", "adam", "adamw", "muon"),
        shapes_step=False,
    )
    clip_norm: float = field(
        0.0, "Largest global norm of the gradient; 0 is no limit.", low=0, is_step_argument=True
    )


@dataclass(frozen=True)
class TrainConfig:
    """The length, objective and book-keeping of a run."""

    steps: int | None = field(
        100_000,
        "Length of the run in updates; clears epochs.",
        low=1,
        resumable=True,
        shapes_step=False,
    )
    epochs: float | None = field(
        None,
        "Length of the run in passes over the corpus; clears steps.",
        low=1e-6,
        resumable=True,
        shapes_step=False,
    )
    batch_tokens: int = field(
        25_000,
        "Target tokens a step, over all devices, padding not counted. Steps hold whole rows, "
        "so the true count is near it.",
        low=1,
        shapes_step=False,
    )
    accumulation: int | None = field(
        None,
        "Micro-batches into which a device splits its share of a step; more need less memory "
        "and give the same update. Unset: chosen for the device.",
        low=1,
        affects_training=False,
        shapes_step=False,
    )
    precision: Literal["auto", "float32", "bfloat16"] = field(
        "auto",
        "Type of the matmuls' inputs in training. auto is bfloat16 where that is faster, but not "
        "for LoRA on a CPU.",
    )
    rematerialise: Literal["nothing", "layers"] = field(
        "nothing",
        "What the backward pass computes again instead of keeping: layers needs less memory and "
        "more time, for the same update.",
        idle=_on_an_lstm,
        affects_training=False,
    )
    shard: Literal["auto", "nothing", "state", "weights"] = field(
        "auto",
        "What the devices split among them. state: each updates its share of the weights. weights: "
        "they also gather each layer only as they need it, which saves memory and costs time. "
        "auto is state if the optimizer allows it, and weights if nothing else fits.",
        affects_training=False,
        shapes_step=False,
    )
    repeatable: bool = field(
        False,
        "On a GPU, use only kernels that give the same bits every time, at some cost in speed. "
        "A CPU and a TPU always do.",
        affects_training=False,
        shapes_step=False,
    )
    loss: str = field(
        "cross_entropy",
        "The loss of one token: the paper's, or a plug-in's own.",
        choices=("cross_entropy",),
        idle=_under_a_plugins_objective,
        is_open=True,
    )
    objective: str | None = field(
        None,
        "How a batch's loss follows from the model: by one pass, by R-Drop's two, or as a plug-in "
        "says. Unset: r_drop if train.consistency is above 0, and else likelihood.",
        choices=("likelihood", "r_drop"),
        is_open=True,
    )
    label_smoothing: float = field(
        0.1,
        "Share of the target's probability that is spread evenly.",
        low=0,
        below=1,
        idle=_under_a_plugins_objective,
        is_step_argument=True,
    )
    consistency: float = field(
        0.0,
        "R-Drop: read each batch twice under different dropout, and add this weight of the two "
        "predictions' symmetric KL divergence to the loss. 0 is off; its paper's α is twice this.",
        idle=_under_a_plugins_objective,
        low=0,
        is_step_argument=True,
    )
    token_dropout: float = field(
        0.0,
        "Share of the tokens that the encoder and the decoder read as blanks in training. Under "
        "R-Drop, each pass has its own blanks.",
        idle=_under_a_plugins_objective,
        low=0,
        below=1,
        is_step_argument=True,
    )
    clean_end: float = field(
        0.0,
        "Share of the run, at its end, that has no token dropout.",
        idle=_without_token_dropout,
        low=0,
        below=1,
        is_step_argument=True,
    )
    both_ways: float = field(
        0.0,
        "Share of the run, at its start, in which half of the pairs train from target to source. "
        "The model then serves the one direction, unlike with data.both_directions.",
        low=0,
        below=1,
        is_step_argument=True,
    )
    init_from: str | None = field(
        None,
        "Fine-tune the model in this workdir, trained or imported. It sets the shape and the "
        "vocabulary, and brings a gentler recipe for the settings that are not given.",
        shapes_step=False,
    )
    freeze: tuple[Literal["embedding", "encoder", "decoder"], ...] = field(
        (), "A part whose weights keep their first values. Repeat the flag for several."
    )
    lora: int = field(
        0,
        "LoRA: freeze all the weights, and train a change of this rank to each matrix but the "
        "embedding. 0 is off; 16 is usual.",
        low=0,
    )
    new_rows: int = field(
        0,
        "How many rows fine-tuning has added to the embedding. tx keeps this count, and trains "
        "them also where the others are frozen.",
        low=0,
    )
    seed: int = field(
        0, "Fixes the first weights, the order of batches and dropout.", low=0, shapes_step=False
    )
    log_every: int = field(
        100, "Steps between logged losses.", low=1, affects_training=False, shapes_step=False
    )
    log_layers: bool = field(
        False,
        "Also log the norms of each layer's gradient, weights and update.",
        affects_training=False,
    )
    callbacks: tuple[str, ...] = field(
        (),
        "A plug-in's function to call at each logged step and validation. Repeat it for several.",
        is_open=True,
        resumable=True,
        shapes_step=False,
    )
    eval_every: int = field(
        1500, "Steps between validations.", low=1, resumable=True, shapes_step=False
    )
    metric: str = field(
        "bleu",
        "What chooses the checkpoint, as its mean over the validation sets: bleu, chrf, chrf++, "
        "ter, loss or a plug-in's metric.",
        is_lower_case=True,
        shapes_step=False,
    )
    checkpoint_every: int = field(
        1500, "Steps between checkpoints.", low=1, resumable=True, shapes_step=False
    )
    average_last: int = field(
        5,
        "How many of the latest checkpoints are kept, and averaged at the end.",
        low=1,
        shapes_step=False,
    )
    ema_decay: float = field(
        0.0,
        "Validate and translate with a moving average of the weights that has this decay; "
        "0 is off.",
        low=0,
        below=1,
        shapes_step=False,
    )
    patience: int = field(
        0,
        "Stop after this many validations in a row with no new best; 0 never stops.",
        low=0,
        resumable=True,
        shapes_step=False,
    )
    provisional: tuple[str, ...] = field(
        ("preset", "data.max_length"),
        "The settings that a new run may still fit to its corpus, or take from the model that it "
        "fine-tunes. tx keeps this list: one that you give leaves it, and in a workdir it is "
        "empty. With preset on it, a preset's own values give way to a workdir's. With size on it, "
        "they follow the number of pairs.",
        shapes_step=False,
    )


@dataclass(frozen=True)
class DecodeConfig:
    """The search for a translation."""

    beam: int = field(4, "Hypotheses kept at each step; 1 is greedy.", low=1, below=257)
    length_penalty: float = field(
        0.6, "The exponent a in log-probability / ((5 + length) / 6)^a.", low=0, below=10
    )
    batch_size: int | None = field(
        None,
        "Sentences that a device decodes together; fewer if long, or in a wide beam. "
        "Unset: as many as suit the device and fit its memory.",
        low=1,
    )
    precision: Literal["float32", "bfloat16"] = field(
        "float32",
        "Type of the weights' matrices and the matmuls' inputs in translating and scoring. "
        "bfloat16 halves the weights' memory, and changes some translations.",
    )
    max_length: int = field(
        256,
        "Most subwords in a source or a translation, end token included; "
        "a longer source is translated in parts. A run raises it to its data.max_length.",
        low=2,
        below=MAX_TOKENS + 1,
    )
    extra_length: int | None = field(
        50,
        "A translation is at most this many subwords longer than its source. "
        "Unset: the limit follows from the lengths of the run's training pairs.",
        low=0,
        inherited="never",
    )
    split: Literal["auto", "true", "false"] = field(
        "auto",
        "Whether a line is translated sentence by sentence. auto leaves a line whole if the model "
        "was trained on lines of as many sentences.",
    )
    nbest: int | None = field(
        None,
        "Write this many translations of each line with their scores, as JSON Lines. "
        "A narrower beam is widened to it.",
        low=1,
        below=257,
    )
    no_repeat_ngram: int = field(
        0, "No run of this many subwords comes twice in a translation; 0 is off.", low=0, below=65
    )
    sample: bool = field(False, "Draw translations at random from the model, with no beam.")
    temperature: float = field(
        1.0,
        "In sampling, what divides the logits: lower is nearer to greedy.",
        low=1e-6,
        idle=_UNLESS_SAMPLING,
    )
    top_k: int | None = field(
        None,
        "In sampling, draw among this many likeliest subwords. Unset: among all.",
        low=1,
        idle=_UNLESS_SAMPLING,
    )
    top_p: float = field(
        1.0,
        "In sampling, draw among the fewest likeliest subwords that have this probability.",
        idle=_UNLESS_SAMPLING,
        low=1e-6,
    )
    seed: int = field(0, "Fixes the samples.", low=0, idle=_UNLESS_SAMPLING)
    mbr: int | None = field(
        None,
        "Minimum Bayes risk: of this many samples, or of the beam's best, take the one with the "
        "highest mean chrF against them all.",
        low=2,
        below=257,
    )


# Each section, with the traits that its settings have unless they declare others.
SECTIONS: Mapping[str, tuple[Any, dict[str, Any]]] = {
    "data": (DataConfig, {}),
    "model": (ModelConfig, {"shapes_step": True, "inherited": "always", "variant": True}),
    "optimizer": (OptimizerConfig, {"shapes_step": True}),
    "train": (TrainConfig, {"shapes_step": True}),
    "decode": (
        DecodeConfig,
        {"affects_training": False, "inherited": "unless_given", "importable": True},
    ),
}
SETTINGS: Mapping[str, Setting] = MappingProxyType(
    {
        f"{section}.{each.name}": describe(section, each, traits)
        for section, (kind, traits) in SECTIONS.items()
        for each in dataclasses.fields(kind)
    }
)

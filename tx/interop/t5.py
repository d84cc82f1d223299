"""T5 (Raffel et al., 2020), with its gated successors v1.1, Flan and mT5, as our Transformer."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from tx.config.sections import DataConfig
from tx.data.imported_vocabulary import ImportedVocabulary, Numbering
from tx.errors import UserError
from tx.interop.family import Direction, Family, Path, suits
from tx.interop.pretrained import Pretrained
from tx.interop.t5_layout import name_of
from tx.interop.tensors import Tensors
from tx.interop.tokenizer_json import as_sentencepiece
from tx.nn.feed_forward import GATED
from tx.runtime.messages import warn

_DEFAULTS = {
    "vocab_size": 32128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 6,
    "num_heads": 8,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "dropout_rate": 0.1,
    "layer_norm_epsilon": 1e-6,
    "feed_forward_proj": "relu",
    "tie_word_embeddings": True,
    "decoder_start_token_id": 0,
    "eos_token_id": 1,
    "task_specific_params": {},
}
_MULTILINGUAL_DEFAULTS = _DEFAULTS | {
    "vocab_size": 250112,
    "d_ff": 1024,
    "num_layers": 8,
    "num_heads": 6,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
}
_OWN_TOKENS = re.compile(r"<(pad|/s|unk|row \d+)>|▁?<extra_id_\d+>")


class T5(Family):
    advice_without_task = "If its sources need a prefix, give `task`."

    def __init__(self, files: Pretrained, defaults: Mapping[str, Any] = _DEFAULTS) -> None:
        super().__init__(files, defaults)
        self._is_gated = self.stated["feed_forward_proj"].startswith("gated-")

    def shape(self) -> dict[str, Any]:
        stated = self.stated
        kind = stated["feed_forward_proj"]
        usual = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        activation = self.activation(stated.get("dense_act_fn", usual))
        gated = {plain: gated for gated, plain in GATED.items()}
        return {
            "encoder_layers": stated["num_layers"],
            "decoder_layers": stated.get("num_decoder_layers", stated["num_layers"]),
            "d_model": stated["d_model"],
            "heads": stated["num_heads"],
            "d_k": stated["d_kv"],
            "d_ff": stated["d_ff"],
            "dropout": stated["dropout_rate"],
            "activation": gated[activation] if self._is_gated else activation,
            "norm": "rms",
            "norm_position": "pre",
            "norm_epsilon": stated["layer_norm_epsilon"],
            "positions": "relative",
            "buckets": stated["relative_attention_num_buckets"],
            "bucket_distance": stated["relative_attention_max_distance"],
            "attention_scale": "one",
            "biases": False,
        }

    def vocabulary(
        self, data: DataConfig, task: str | None
    ) -> tuple[ImportedVocabulary, Direction]:
        direction: Direction = data.source, data.target
        if task is None:
            task, direction = self._task(data)
        model, rows = self._tokeniser(), self.stated["vocab_size"]
        tokeniser = SentencePieceProcessor(model_proto=model)
        if (size := tokeniser.vocab_size()) > rows:
            raise self.unsupported(f"{size:,} pieces for {rows:,} embeddings")
        # The further rows are pre-training's sentinels, and padding to a round number.
        further = range(size, rows)
        pieces = [*tokeniser.id_to_piece(list(range(size))), *(f"<row {i}>" for i in further)]
        unused = [i for i, piece in enumerate(pieces) if piece.startswith("<row ")]
        numbering = Numbering(
            pieces=pieces,
            start_id=self.stated["decoder_start_token_id"],
            end_id=self.stated["eos_token_id"],
            unknown_id=tokeniser.unk_id(),
            unwritable_ids=[self.stated["decoder_start_token_id"], *unused],
            source_prefix=tokeniser.encode(task),
        )
        return ImportedVocabulary(numbering, model, model), direction

    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        """T5 scales no input, and its output by 1 / √d_model if that is tied."""
        stated, names = self.stated, ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
        shape = stated["vocab_size"], stated["d_model"]
        is_tied = stated["tie_word_embeddings"]
        shared, output = tensors.take_embeddings(["shared.weight", *names], shape, is_tied)
        # The first checkpoints hold a table for cross-attention, which T5 has never read.
        tensors.ignore("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight")
        scale = np.float32(stated["d_model"] ** -0.5)
        if shared is output and self._scales_output():
            shared *= scale
            return shared, shared
        if self._scales_output():
            output *= scale
        # In place where that is possible: these two are most of a small mT5.
        return np.multiply(shared, scale, out=None if shared is output else shared), output

    def weight(self, tensors: Tensors, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        name = name_of(path, self._is_gated)
        return tensors.take(name, shape[::-1]).T if "kernel" in path else tensors.take(name, shape)

    def _scales_output(self) -> bool:
        return self.stated.get("scale_decoder_outputs", self.stated["tie_word_embeddings"])

    def _task(self, data: DataConfig) -> tuple[str, Direction]:
        """The prefix that the model's own settings give for this direction."""
        known = {
            (found[1], found[2]): task.get("prefix", "")
            for name, task in self.stated["task_specific_params"].items()
            if (found := re.fullmatch(r"translation_(\w+)_to_(\w+)", name))
        }
        if not known:
            warn(f"{self.files.name} names no task. {self.advice_without_task}")
            return "", (data.source, data.target)
        fitting = [
            (source, target)
            for source, target in known
            if suits(data.source, source) and suits(data.target, target)
        ]
        if len(fitting) != 1:
            raise UserError(
                f"{self.files.name} translates {', '.join(' → '.join(each) for each in known)}. "
                "Choose one with `data.source` and `data.target`.\nTo fine-tune it for another, "
                'give a prefix too, as in `task`="translate German to English:".'
            )
        return known[fitting[0]], fitting[0]

    def _tokeniser(self) -> bytes:
        files = self.files
        described = files.json("tokenizer.json", optional=True)
        added = [each["content"] for each in described.get("added_tokens", ())]
        for token in *added, *files.json("added_tokens.json", optional=True):
            if not _OWN_TOKENS.fullmatch(token):
                raise self.unsupported(f"the token {token!r} added to its tokeniser")
        if files.has("spiece.model") or not described:
            return files.read("spiece.model")
        return as_sentencepiece(described)


class MT5(T5):
    """mT5 (Xue et al., 2021) is T5 v1.1 with other defaults and a vocabulary of 101 languages."""

    advice_without_task = (
        "As Google published it, mT5 translates only once you have fine-tuned it. If this one has "
        "been, and its sources need a prefix, give `task`."
    )

    def __init__(self, files: Pretrained) -> None:
        super().__init__(files, _MULTILINGUAL_DEFAULTS)

    def _scales_output(self) -> bool:
        """From version 5 on, transformers calls every mT5 tied, and scales the output of none."""
        is_old = str(self.stated.get("transformers_version")).startswith("4.")
        return is_old and self.stated["tie_word_embeddings"]

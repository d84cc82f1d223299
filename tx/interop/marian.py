"""Marian (Junczys-Dowmunt et al., 2018), the model of the OPUS-MT family, as our Transformer."""

from typing import Any

import numpy as np

from tx.config.languages import known_language
from tx.config.sections import DataConfig
from tx.data.imported_vocabulary import ImportedVocabulary, Numbering
from tx.data.vocabulary import is_language_token
from tx.errors import UserError
from tx.interop.bart import BartLike
from tx.interop.bart_layout import STACKS
from tx.interop.family import EMBEDDING, Direction, Path, suits
from tx.interop.marian_layout import interleaved, position_table
from tx.interop.pretrained import Pretrained
from tx.interop.tensors import Tensors
from tx.runtime.messages import warn

_DEFAULTS = {
    "vocab_size": 58101,
    "activation_function": "gelu",
    "scale_embedding": False,
    "share_encoder_decoder_embeddings": True,
    "decoder_start_token_id": 58100,
    "pad_token_id": 58100,
    "eos_token_id": 0,
}
_HALF_PRECISION = 5e-3  # Stored positions may have been rounded to bfloat16.


class Marian(BartLike):
    def __init__(self, files: Pretrained) -> None:
        super().__init__(files, _DEFAULTS)

    def shape(self) -> dict[str, Any]:
        is_shared = self.stated["share_encoder_decoder_embeddings"]
        if self.tokeniser_settings.get("separate_vocabs") or not is_shared:
            raise self.unsupported("separate embeddings for the source and the target")
        return super().shape() | {"output_bias": True}

    def vocabulary(
        self, data: DataConfig, task: str | None
    ) -> tuple[ImportedVocabulary, Direction]:
        if task is not None:
            raise UserError("`task` is for T5. Marian takes its direction from `data.target`.")
        stated, ids = self.stated, self.files.json("vocab.json")
        pieces, unused = self.pieces(ids, "vocab.json")
        generation = stated | self.files.json("generation_config.json", optional=True)
        banned = [run[0] for run in generation.get("bad_words_ids") or () if len(run) == 1]
        tokens = [piece[2:-2] for piece in ids if is_language_token(piece)]
        token = self._language_token(data.target, tokens) if tokens else None
        numbering = Numbering(
            pieces=pieces,
            start_id=stated["decoder_start_token_id"],
            end_id=stated["eos_token_id"],
            unknown_id=ids["<unk>"],
            unwritable_ids=sorted({stated["pad_token_id"], *banned, *unused}),
            source_prefix=[ids[f">>{token}<<"]] if token else [],
        )
        tokenisers = map(self.files.read, ("source.spm", "target.spm"))
        target = (data.target or token) if token else self._language("target", data.target)
        direction = self._language("source", data.source), target
        return ImportedVocabulary(numbering, *tokenisers), direction

    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        shared, output = super().embeddings(tensors)
        table = position_table(self.stated["max_position_embeddings"], self.stated["d_model"])
        for stack in STACKS:
            name = f"{stack}.embed_positions.weight"
            tensors.check(name, table, "is not sinusoidal", _HALF_PRECISION)
        return interleaved(EMBEDDING, shared), interleaved(EMBEDDING, output)

    def weight(self, tensors: Tensors, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        return interleaved(path, super().weight(tensors, path, shape))

    def _language_token(self, asked: str | None, tokens: list[str]) -> str:
        exact = [t for t in tokens if asked and t.lower() == asked.lower().replace("-", "_")]
        fitting = exact or [token for token in tokens if suits(asked, token)]
        if len(fitting) != 1:
            raise UserError(
                f"{self.files.name} translates into {', '.join(sorted(fitting or tokens))}. "
                "Give one of these as `data.target`."
            )
        return fitting[0]

    def _language(self, side: str, asked: str | None) -> str | None:
        stated = self.tokeniser_settings.get(f"{side}_lang")
        if not stated or not asked:
            return asked or (
                stated if stated and len(stated) == 2 else known_language(stated or "")
            )
        if not any(suits(asked, code) for code in stated.split("+")):
            if len(stated) == 2 or known_language(stated):
                raise UserError(
                    f"{self.files.name} has the {side} language {stated}, not {asked}. "
                    f"Give `data.{side}`={stated}, or take the model for your direction."
                )
            # Other codes also name groups of languages, such as gem and ROMANCE.
            warn(f"The {side} language of {self.files.name} is {stated}. Is {asked} that?")
        return asked


class Pegasus(Marian):
    """Marian with pre-norm, as which tx exports its own. Published ones have another tokeniser."""

    def shape(self) -> dict[str, Any]:
        if self.tokeniser_settings.get("tokenizer_class") != "MarianTokenizer":
            raise self.unsupported("Pegasus's own tokeniser")
        return super().shape() | {"norm_position": "pre"}

"""Marian (Junczys-Dowmunt et al., 2018), the model of the OPUS-MT family, as our Transformer."""

from typing import Any

import numpy as np

from tx import nn
from tx.config.languages import known_language
from tx.config.sections import DataConfig
from tx.data.imported_vocabulary import ImportedVocabulary, Numbering
from tx.errors import UserError
from tx.interop.family import EMBEDDING, Direction, Family, Path, suits
from tx.interop.marian_layout import from_marian, name_of, their_shape, to_marian
from tx.interop.pretrained import Pretrained
from tx.interop.tensors import Tensors
from tx.runtime.messages import warn

_DEFAULTS = {
    "vocab_size": 58101,
    "d_model": 1024,
    "encoder_layers": 12,
    "decoder_layers": 12,
    "encoder_attention_heads": 16,
    "decoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "decoder_ffn_dim": 4096,
    "activation_function": "gelu",
    "dropout": 0.1,
    "scale_embedding": False,
    "max_position_embeddings": 1024,
    "share_encoder_decoder_embeddings": True,
    "tie_word_embeddings": True,
    "decoder_start_token_id": 58100,
    "pad_token_id": 58100,
    "eos_token_id": 0,
}
_HALF_PRECISION = 5e-3  # Stored positions may have been rounded to bfloat16.


class Marian(Family):
    def __init__(self, files: Pretrained) -> None:
        super().__init__(files, _DEFAULTS)
        self._tokeniser = files.json("tokenizer_config.json", optional=True)

    def shape(self) -> dict[str, Any]:
        stated = self.stated
        for size in "attention_heads", "ffn_dim":
            if stated[f"encoder_{size}"] != stated[f"decoder_{size}"]:
                raise self.unsupported(f"another {size} in its encoder than in its decoder")
        if self._tokeniser.get("separate_vocabs") or not stated["share_encoder_decoder_embeddings"]:
            raise self.unsupported("separate embeddings for the source and the target")
        return {
            "encoder_layers": stated["encoder_layers"],
            "decoder_layers": stated["decoder_layers"],
            "d_model": stated["d_model"],
            "heads": stated["encoder_attention_heads"],
            "d_ff": stated["encoder_ffn_dim"],
            "dropout": stated["dropout"],
            "activation": self.activation(stated["activation_function"]),
            "output_bias": True,
        }

    def vocabulary(
        self, data: DataConfig, task: str | None
    ) -> tuple[ImportedVocabulary, Direction]:
        if task is not None:
            raise UserError("`task` is for T5. Marian takes its direction from `data.target`.")
        stated, ids = self.stated, self.files.json("vocab.json")
        by_id, rows = {i: piece for piece, i in ids.items()}, range(stated["vocab_size"])
        if "<unk>" not in ids or by_id.keys() - set(rows):
            raise self.unsupported("a vocab.json that does not fit its embeddings")
        generation = stated | self.files.json("generation_config.json", optional=True)
        banned = [run[0] for run in generation.get("bad_words_ids") or () if len(run) == 1]
        tokens = [piece[2:-2] for piece in ids if piece[:2] == ">>" and piece[-2:] == "<<"]
        token = self._language_token(data.target, tokens) if tokens else None
        numbering = Numbering(
            pieces=[by_id.get(i, f"<row {i}>") for i in rows],
            start_id=stated["decoder_start_token_id"],
            end_id=stated["eos_token_id"],
            unknown_id=ids["<unk>"],
            unwritable_ids=sorted({stated["pad_token_id"], *banned, *(set(rows) - by_id.keys())}),
            source_prefix=[ids[f">>{token}<<"]] if token else [],
        )
        tokenisers = map(self.files.read, ("source.spm", "target.spm"))
        target = (data.target or token) if token else self._language("target", data.target)
        direction = self._language("source", data.source), target
        return ImportedVocabulary(numbering, *tokenisers), direction

    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        stated, stacks = self.stated, ("model.encoder", "model.decoder")
        shape, names = (stated["vocab_size"], stated["d_model"]), [name_of(EMBEDDING)]
        names += [f"{stack}.embed_tokens.weight" for stack in stacks]
        shared, output = tensors.take_embeddings(names, shape, stated["tie_word_embeddings"])
        places: Any = np.arange(stated["max_position_embeddings"])
        sinusoids = to_marian(EMBEDDING, np.asarray(nn.sinusoids(places, stated["d_model"])))
        for stack in stacks:
            name = f"{stack}.embed_positions.weight"
            tensors.check(name, sinusoids, "is not sinusoidal", _HALF_PRECISION)
        scale = np.float32(1 if stated["scale_embedding"] else stated["d_model"] ** -0.5)
        return from_marian(EMBEDDING, shared * scale), from_marian(EMBEDDING, output)

    def weight(self, tensors: Tensors, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        return from_marian(path, tensors.take(name_of(path), their_shape(path, shape)))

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
        stated = self._tokeniser.get(f"{side}_lang")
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

"""M2M-100 (Fan et al., 2021) and NLLB-200 (NLLB Team, 2022): one architecture, two tokenisers.

A source begins with its own language's token, and a translation with that of the target.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from sentencepiece import SentencePieceProcessor

from tx.config.sections import DataConfig
from tx.data.imported_vocabulary import ImportedVocabulary, Numbering
from tx.errors import UserError
from tx.interop.bart import BartLike
from tx.interop.bart_layout import STACKS
from tx.interop.family import Direction
from tx.interop.pretrained import Pretrained
from tx.interop.tensors import Tensors
from tx.interop.tokenizer_json import as_sentencepiece

PAD_ID = 1  # Their positions count on from the padding's id, so `fairseq` positions begin at 2.
SENTENCEPIECE = "sentencepiece.bpe.model"

_DEFAULTS = {
    "vocab_size": 128112,
    "activation_function": "relu",
    "scale_embedding": True,
    "decoder_start_token_id": 2,
    "pad_token_id": PAD_ID,
    "eos_token_id": 2,
}
_SPECIAL = "<s>", "<pad>", "</s>", "<unk>"
# NLLB's tokens, and those of an M2M-100 that tx has exported with other languages or pieces.
_LANGUAGE = re.compile("[a-z]{3}_[A-Z][a-z]{3}|__[a-z]{2,3}(-[A-Za-z0-9]+)*__")
# M2M-100's files do not number its languages. They follow vocab.json in this order.
_M2M_CODES = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns
oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh
zu
"""
_REGISTERED = {"ns": "nso"}  # Northern Sotho has no code of two letters.
M2M_LANGUAGES = {_REGISTERED.get(code, code): f"__{code}__" for code in _M2M_CODES.split()}


class _Tokeniser(NamedTuple):
    model: bytes  # SentencePiece's.
    ids: dict[str, int]
    languages: dict[str, str]  # The token of each code.
    added: list[str]  # Further special tokens, which stand for no text.


class M2M100(BartLike):
    def __init__(self, files: Pretrained) -> None:
        super().__init__(files, _DEFAULTS)

    def shape(self) -> dict[str, Any]:
        if self.stated["pad_token_id"] != PAD_ID:
            raise self.unsupported(f"positions that follow a pad_token_id other than {PAD_ID}")
        return super().shape() | {"norm_position": "pre", "positions": "fairseq"}

    def vocabulary(
        self, data: DataConfig, task: str | None
    ) -> tuple[ImportedVocabulary, Direction]:
        if task is not None:
            raise UserError(
                "`task` is for T5. This model takes its direction from `data.source` and "
                "`data.target`."
            )
        if (data.valid or data.test) and not (data.source and data.target):
            raise UserError("Give the languages of those pairs as `data.source` and `data.target`.")
        (model, ids, languages, added), stated = self._tokeniser(), self.stated
        pieces, unused = self.pieces(ids, "tokeniser")
        numbering = Numbering(
            pieces=pieces,
            start_id=stated["decoder_start_token_id"],
            end_id=stated["eos_token_id"],
            unknown_id=ids["<unk>"],
            unwritable_ids=sorted({ids["<s>"], PAD_ID, *(ids[each] for each in added), *unused}),
            source_prefix=[],
            reserved=list(languages.values()),
            languages=languages,
        )
        vocabulary = ImportedVocabulary(numbering, model, model)
        vocabulary.marking(data.target, source=data.source)  # It refuses a language that it lacks.
        return vocabulary, (data.source, data.target)

    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        for stack in STACKS:  # The first checkpoints hold these tables, which nothing reads.
            tensors.ignore(f"{stack}.embed_positions.weights")
        return super().embeddings(tensors)

    def _tokeniser(self) -> _Tokeniser:
        kind = self.tokeniser_settings.get("tokenizer_class") or self.stated.get("tokenizer_class")
        if kind in ("NllbTokenizer", "NllbTokenizerFast"):
            return self._of_nllb()
        # SMaLL-100 names M2M-100's class, but its own puts the target's token before the source.
        if kind not in ("M2M100Tokenizer", None) or self.files.has("tokenization_small100.py"):
            raise self.unsupported("another tokeniser than M2M-100's or NLLB's")
        return self._of_m2m()

    def _of_m2m(self) -> _Tokeniser:
        files, settings = self.files, self.tokeniser_settings
        if (codes := settings.get("language_codes", "m2m100")) != "m2m100":
            raise self.unsupported(f"the language codes of {codes}")
        ids = files.json("vocab.json")
        ids |= {token: i for i, token in enumerate(M2M_LANGUAGES.values(), len(ids))}
        listed = [each["content"] for each in settings.get("added_tokens_decoder", {}).values()]
        for token in *listed, *files.json("added_tokens.json", optional=True):
            if token not in ids:
                raise self.unsupported(f"the token {token!r} added to its tokeniser")
        return _Tokeniser(files.read(SENTENCEPIECE), ids, M2M_LANGUAGES, [])

    def _of_nllb(self) -> _Tokeniser:
        if self.tokeniser_settings.get("legacy_behaviour"):
            raise UserError(
                f"{self.files.name} has legacy_behaviour, which puts the language after a source. "
                "NLLB was trained with it before. Unless yours was fine-tuned otherwise, set that "
                "to false in tokenizer_config.json."
            )
        described = self.files.json("tokenizer.json")
        added = {each["content"]: each for each in described["added_tokens"]}
        codes = {token: token.strip("_") for token in added if _LANGUAGE.fullmatch(token)}
        languages = {_REGISTERED.get(code, code): token for token, code in codes.items()}
        if not languages:
            raise self.unsupported("no language's token in its tokenizer.json")
        others = [token for token in added if token not in codes and token not in _SPECIAL]
        for token in (token for token in others if not added[token]["special"]):
            raise self.unsupported(f"the token {token!r} added to its tokeniser")
        ids = described["model"]["vocab"] | {token: each["id"] for token, each in added.items()}
        model = self._published_model(ids.keys() - added.keys()) or as_sentencepiece(described)
        return _Tokeniser(model, ids, languages, others)

    def _published_model(self, pieces: set[str]) -> bytes | None:
        """The SentencePiece file, unless tokenizer.json has since been given other pieces."""
        if not self.files.has(SENTENCEPIECE):
            return None
        tokeniser = SentencePieceProcessor(model_proto=(model := self.files.read(SENTENCEPIECE)))
        own = tokeniser.id_to_piece(list(range(tokeniser.vocab_size())))
        return model if {*own, *_SPECIAL} == {*pieces, *_SPECIAL} else None

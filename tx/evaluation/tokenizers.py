"""sacreBLEU's tokenisers, which say what a word is to BLEU."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import regex

from tx.config.languages import usual_script
from tx.errors import UserError
from tx.runtime.messages import say

if TYPE_CHECKING:  # A run needs sacreBLEU only when it first validates.
    from sacrebleu.metrics import BLEU

# Line_Break=SA is Thai, Lao, Khmer, Burmese and the Tai scripts. Korean has spaces, but not between
# a word and its particles. sacreBLEU's word splitters for ja and ko need further packages.
_UNSPACED = regex.compile(
    r"[\p{Line_Break=SA}\p{Hani}\p{Hira}\p{Kana}\p{Hang}\p{Tibt}\p{Yiii}\p{Java}\p{Bali}]"
)
_BY_CHARACTER = {"Jpan", "Hira", "Kana", "Kore", "Hang", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"}
_HAN = {"Hans", "Hant", "Hani"}
_SPELLINGS = {"spm": "flores101", "spbleu-1k": "spBLEU-1K"}  # Settings are in small letters.
_SELF_CONTAINED = "13a", "intl", "zh", "char", "none"


def tokenizer_for(language: str | None, references: Sequence[str]) -> str:
    """sacreBLEU's tokeniser for the script of a language (de, Thai, zho_Hans), or of this text."""
    script = usual_script(language) if language else None
    if script in _HAN | _BY_CHARACTER:
        return "zh" if script in _HAN else "char"
    text = "".join(references)
    unspaced = "".join(_UNSPACED.findall(text))
    if len(unspaced) <= len(text) / 3:
        return "13a"
    return "zh" if len(regex.findall(r"\p{Hani}", unspaced)) >= 0.9 * len(unspaced) else "char"


def check_tokenizer(name: str | None) -> None:
    """Before any long work. It fetches the tokeniser's model, if it has one."""
    if name and name not in _SELF_CONTAINED:
        bleu_metric(name)


def bleu_metric(tokenizer: str) -> "BLEU":
    from sacrebleu.metrics import BLEU
    from sacrebleu.tokenizers.tokenizer_spm import SPM_MODELS
    from sacrebleu.utils import SACREBLEU_DIR

    name, asked = _SPELLINGS.get(tokenizer, tokenizer), f"`data.bleu_tokenizer`={tokenizer}"
    if name not in BLEU.TOKENIZERS:
        raise UserError(f"{asked} needs a newer sacreBLEU: pip install -U sacrebleu")
    build = functools.partial(BLEU, tokenize=name, force=True)  # Or it warns of tokenised text.
    if name not in SPM_MODELS:
        try:
            return build()
        except RuntimeError:
            raise UserError(f'{asked} needs MeCab: pip install "sacrebleu[{name[:2]}]"') from None
    url = SPM_MODELS[name]["url"]
    if not (model := Path(SACREBLEU_DIR, "models", Path(url).name)).exists():
        say(f"{asked} needs a download, once, from {url}.")
    try:
        return build()
    except (OSError, RuntimeError, SystemExit) as error:  # It exits on a bad certificate.
        raise UserError(
            f"{asked} needs its model, which could not be downloaded or read ({error}). "
            f"Save {url} as {model}, and run again."
        ) from None

"""Translation speed with t5-small at beam 4: tx, transformers and CTranslate2."""

import functools
import os
import tempfile

import transformers
from absl import app, flags
from ctranslate2.converters import TransformersConverter
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from translators import BATCH_SIZES, ON_GPU, Translate, best_engines, engine, fastest, race

import tx

SENTENCES = flags.DEFINE_integer("sentences", 256, "The first so many of raw test2016.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each contender.")
QUICK = flags.DEFINE_bool(
    "quick", False, "Only CTranslate2 in float32, at one setting, for trials."
)

NAME, TASK, BEAM = "google-t5/t5-small", "translate English to German: ", 4


def reference(model: transformers.PreTrainedModel, size: int) -> Translate:
    """In batches of like lengths, stopping as the model's own settings for translation have it."""
    tokeniser = transformers.AutoTokenizer.from_pretrained(NAME)

    def translate(sentences: list[str]) -> list[str]:
        by_length, found = sorted(sentences, key=len), {}
        for batch in (by_length[i : i + size] for i in range(0, len(sentences), size)):
            inputs = tokeniser(batch, padding=True, return_tensors="pt").to(model.device)
            ids = model.generate(**inputs, num_beams=BEAM, early_stopping=True, max_length=256)
            found |= zip(batch, tokeniser.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [found[sentence] for sentence in sentences]

    return translate


def best_reference(sentences: list[str]) -> dict[str, Translate]:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME).to("cuda" if ON_GPU else "cpu")
    options = {f"transformers, batch {size}": reference(model, size) for size in BATCH_SIZES}
    return fastest(options, sentences)


def main(_: list[str]) -> None:
    pairs = tx.corpus(tx.preset().override({"data.train": "multi30k:test"}))
    sentences = [TASK + source for source, _ in pairs][: SENTENCES.value]
    pieces = SentencePieceProcessor(hf_hub_download(NAME, "spiece.model"), add_eos=True)
    with tempfile.TemporaryDirectory() as folder:
        translator = tx.import_model(NAME, f"{folder}/tx", task="")  # The sentences bring the task.
        converted = TransformersConverter(NAME).convert(f"{folder}/ctranslate2")
        if QUICK.value:
            workers, search = os.cpu_count() or 1, {"beam_size": BEAM, "max_batch_size": 32}
            peers = {"CTranslate2 float32": engine(converted, pieces, "float32", workers, **search)}
        else:
            peers = best_reference(sentences) | best_engines(converted, pieces, BEAM, sentences)
    race(functools.partial(translator.translate, beam=BEAM), peers, sentences, ROUNDS.value)


if __name__ == "__main__":
    app.run(main)

"""The published T5 models, from Hugging Face, against transformers on Multi30k's validation set."""

import os

import pytest
import sentencepiece

import tx
from tests.interop.published import assert_same_ids_and_logits, greedy, hub, loaded

pytestmark = pytest.mark.slow
PREFIX = "translate English to German: "
DIRECTION = {"data.source": "en", "data.target": "de"}


@pytest.fixture
def pairs(shared_data):
    files = (shared_data / "multi30k" / "raw" / f"val.{code}.gz" for code in ("en", "de"))
    config = tx.preset().override({"data.train": ",".join(map(str, files))} | DIRECTION)
    return tuple(map(list, zip(*tx.corpus(config), strict=True)))


def in_transformers(name):
    return hub.AutoModelForSeq2SeqLM.from_pretrained(name), hub.AutoTokenizer.from_pretrained(name)


def test_ids_logits_and_greedy_translations(pairs, tmp_path, capsys):
    name = "google-t5/t5-small"
    ours = tx.import_model(name, tmp_path / "run", DIRECTION)  # First, so that tx fetches it.
    theirs = in_transformers(name)
    assert_same_ids_and_logits(ours, *theirs, PREFIX, pairs, within=5e-4)
    sources = sorted(pairs[0][: int(os.environ.get("TX_SENTENCES", 16))], key=len)
    batches = ([PREFIX + s for s in sources[i : i + 64]] for i in range(0, len(sources), 64))
    expected = [line for batch in batches for line in greedy(*theirs, batch, max_length=256)]
    same = sum(map(str.__eq__, ours.translate(sources, beam=1), expected))
    with capsys.disabled():
        print(f"{same} of {len(sources)} greedy translations are equal.")
    assert same >= 0.99 * len(sources)
    sentences = ["The shop opens at nine.", "Austria is small.", "Come early."]
    with pytest.warns(tx.TxWarning, match="Lines 2, 4: a character is missing"):
        lines = ours.translate([*sentences, " ".join(sentences)], beam=1)
    assert lines[3] == " ".join(lines[:3]) and lines[1].startswith("sterreich")

    ctranslate2 = pytest.importorskip("ctranslate2")
    tx.export(tmp_path / "run", "ctranslate2", out := tmp_path / "out")
    pieces = sentencepiece.SentencePieceProcessor(str(out / "source.spm"))
    tokens = pieces.encode([PREFIX + source for source in sources], out_type=str)
    results = ctranslate2.Translator(str(out)).translate_batch(
        tokens, beam_size=1, max_batch_size=64
    )
    written = ([piece for piece in each.hypotheses[0] if piece != "<unk>"] for each in results)
    same = sum(map(str.__eq__, map(pieces.decode, written), expected))
    with capsys.disabled():
        print(f"{same} of {len(sources)} are equal after an export to CTranslate2.")
    assert same >= 0.99 * len(sources)


def test_it_is_fine_tuned_with_the_recipe_for_t5(tmp_path):
    tx.import_model("google-t5/t5-small", tmp_path, DIRECTION)
    data = {"data.train": "demo:valid", "data.grow": "nothing", "train.init_from": tmp_path}
    config = tx.prepare(tx.preset().override(data | {"train.lora": 4})).config
    assert (config.optimizer.learning_rate, config.train.batch_tokens) == (5e-3, 512)


def test_ids_and_logits_of_flan(pairs, tmp_path):
    name = "google/flan-t5-small"
    ours = tx.import_model(name, tmp_path / "run", DIRECTION)
    assert_same_ids_and_logits(ours, *in_transformers(name), PREFIX, pairs, within=5e-4)
    tx.export(tmp_path / "run", "transformers", tmp_path / "out")
    assert_same_ids_and_logits(ours, *loaded(tmp_path / "out"), PREFIX, pairs, within=5e-4)

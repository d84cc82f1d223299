"""The published T5 models, from Hugging Face, against transformers on Multi30k's validation set."""

import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import tx
from tests.interop.published import assert_same_ids_and_logits, greedy, hub

pytestmark = pytest.mark.slow
PREFIX = "translate English to German: "


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_ids_logits_and_greedy_translations(name, shared_data, tmp_path):
    files = (shared_data / "multi30k" / "raw" / f"val.{code}.gz" for code in ("en", "de"))
    data = {"train": ",".join(map(str, files)), "source": "en", "target": "de"}
    sources, targets = map(list, zip(*tx.corpus(tx.preset().override({"data": data})), strict=True))
    theirs = (
        hub.AutoModelForSeq2SeqLM.from_pretrained(name),
        hub.AutoTokenizer.from_pretrained(name),
    )
    # t5-small comes by name, and Flan from the folder that transformers has just filled: a name
    # needs the Hub's list of files, which a mirror may lack for Flan while it serves the files.
    where = Path(hf_hub_download(name, "config.json")).parent if "flan" in name else name
    ours = tx.import_model(where, tmp_path / "run", {"data.source": "en", "data.target": "de"})
    assert_same_ids_and_logits(ours, *theirs, PREFIX, (sources, targets), within=5e-4)
    if name == "google-t5/t5-small":
        sources = sorted(sources[: int(os.environ.get("TX_SENTENCES", 16))], key=len)
        batches = ([PREFIX + s for s in sources[i : i + 64]] for i in range(0, len(sources), 64))
        expected = [line for batch in batches for line in greedy(*theirs, batch, max_length=256)]
        same = sum(map(str.__eq__, ours.translate(sources, beam=1), expected))
        print(f"{same} of {len(sources)} greedy translations are equal.")
        assert same >= 0.99 * len(sources)

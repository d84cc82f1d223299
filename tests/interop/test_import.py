import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece

import tx
from tests.interop.published import (
    SOURCES,
    TARGETS,
    assert_same_ids_and_logits,
    edit_json,
    edit_weights,
    greedy,
    hub,
    save_marian,
    save_mt5,
    save_t5,
    torch,
)
from tests.runs import checksum, small

ZH = {"data.source": "en", "data.target": "zh"}


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marian") / "model"
    return folder, save_marian(folder)


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5") / "model"
    return folder, save_t5(folder)


def test_marian_gives_the_ids_logits_and_translations_of_transformers(marian, tmp_path):
    (folder, model), ours = marian, tx.import_model(marian[0], tmp_path / "run")
    theirs = hub.AutoTokenizer.from_pretrained(folder)
    assert_same_ids_and_logits(ours, model, theirs, "")
    rules = {"bad_words_ids": [[theirs.pad_token_id]], "min_new_tokens": 1}
    expected = greedy(model, theirs, SOURCES[:-1], max_new_tokens=32, **rules)
    assert ours.translate(SOURCES[:-1], beam=1, max_length=32) == expected and all(expected)
    assert (ours.config.data.target, ours.config.model.tie_output) == ("zh", True)


def test_marian_with_language_tokens_unscaled_embeddings_and_an_odd_width(tmp_path):
    odd = {"d_model": 15, "encoder_attention_heads": 3, "decoder_attention_heads": 3}
    folder, tokens = tmp_path / "model", [">>cmn_Hans<<", ">>yue<<"]
    model = save_marian(folder, tokens, scale_embedding=False, activation_function="gelu", **odd)
    with pytest.raises(tx.UserError, match="translates into cmn_Hans, yue. Give one"):
        tx.import_model(folder, tmp_path / "run")
    ours = tx.import_model(folder, tmp_path / "run", {"data.source": "eng", "data.target": "zh"})
    by_token = ours.config.override({"data.train": "demo:test", "data.target": "cmn_Hans"})
    assert next(tx.corpus(by_token))[0] == SOURCES[0]
    assert_same_ids_and_logits(ours, model, hub.AutoTokenizer.from_pretrained(folder), tokens[0])


@pytest.mark.parametrize(
    "changes",
    [
        {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 9},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    ],
    ids=["original", "gated"],
)
def test_t5_gives_the_ids_and_logits_of_transformers(changes, tmp_path):
    model = save_t5(folder := tmp_path / "model", **changes)
    theirs = hub.AutoTokenizer.from_pretrained(folder)
    if "feed_forward_proj" in changes:
        (folder / "spiece.model").unlink()
    ours = tx.import_model(folder, tmp_path / "run", ZH)
    assert_same_ids_and_logits(ours, model, theirs, "Is he zh: ")
    assert tx.count_parameters(ours.config) == sum(p.numel() for p in model.parameters())


@pytest.mark.parametrize("layout", ["published", pytest.param("saved", marks=pytest.mark.slow)])
def test_mt5_gives_the_ids_logits_and_translations_of_transformers(layout, tmp_path):
    model = save_mt5(folder := tmp_path / "model")
    theirs = hub.AutoTokenizer.from_pretrained(folder)
    googles = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"), add_eos=True)
    (folder / ("tokenizer.json" if layout == "published" else "spiece.model")).unlink()
    if layout == "published":
        edit_json("config.json", tie_word_embeddings=False, transformers_version="4.10.0")(folder)
    with pytest.warns(tx.TxWarning, match="only once you have fine-tuned it"):
        ours = tx.import_model(folder, tmp_path / "run")
    assert_same_ids_and_logits(ours, model, theirs, "", (SOURCES[:-1], TARGETS[:-1]))
    assert ours.vocabulary.encode(TARGETS[-1]) == googles.encode(TARGETS[-1])
    assert ours.vocabulary.decode(ours.vocabulary.encode("A ☂ š")) == "A ☂ š"
    inputs = theirs(SOURCES[:4], padding=True, return_tensors="pt")
    banned = [[0], *([i] for i in range(len(theirs), model.config.vocab_size))]
    expected = model.generate(**inputs, bad_words_ids=banned, min_new_tokens=1, max_new_tokens=8)
    found = [best.ids for (best,) in ours.nbest(SOURCES[:4], 1, beam=1, max_length=40)]
    assert [ids[:8] for ids in found] == expected[:, 1:].tolist()


def test_shards_in_bfloat16_import_without_pytorch(t5, tmp_path):
    folder = shutil.copytree(t5[0], tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))
    model = hub.T5ForConditionalGeneration.from_pretrained(t5[0], dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="8KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    program = (
        "import sys, tx; sys.modules.update(torch=None, transformers=None, tokenizers=None); "
        "tx.import_model(*sys.argv[1:], task='')"
    )
    subprocess.run([sys.executable, "-c", program, folder, tmp_path / "run"], check=True)
    embedding = model.shared.weight.detach().float().numpy()
    np.testing.assert_array_equal(tx.load(tmp_path / "run").params["embedding"] * 4, embedding)


def test_every_command_works_on_an_imported_model(t5, trained, cli, tmp_path):
    run, pairs = f"--workdir={tmp_path / 'run'}", tmp_path / "pairs.tsv"
    pairs.write_text("I am a student.\t我是学生。\nHe is a doctor.\t他是医生。\n")
    common = "import", f"--pretrained={t5[0]}", "--data.target=zh", "--decode.max_length=30"
    assert cli(*common, run, f"--data.valid={pairs}")[0] == 0
    assert json.loads(cli("evaluate", run, "--json")[1])["sentences"] == 2
    assert len(cli("score", run, f"--data.test={pairs}")[1].split()) == 2
    assert cli("attention", run, "--text=I am.", f"--output={tmp_path / 'heads.html'}")[0] == 0
    assert cli("compare", trained, tmp_path / "run", f"--data.test={pairs}")[0] == 0
    assert cli("report", run)[0] == 0
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Imported from" in page and "我是学生" in page and "learning_rate" not in page
    assert "--train.init_from=" in cli("train", run, "--preset=demo")[2]
    assert "is in use" in cli(*common, run)[2]

    bare = f"--workdir={tmp_path / 'bare'}"
    assert cli(*common, bare)[0] == cli("report", bare)[0] == 0
    assert "keeps no pairs to score on. Give --data.test" in cli("evaluate", bare)[2]


FAULTS = {
    "lacks the weight final_logits_bias": edit_weights({"final_logits_bias": None}),
    "no place for, such as adapter": edit_weights({"adapter": np.zeros(2)}),
    "is not sinusoidal": edit_weights(
        {"model.encoder.embed_positions.weight": np.ones((1024, 16))}
    ),
    r"of shape \(24,\), where \(25,\)": edit_json(
        "config.json", encoder_ffn_dim=25, decoder_ffn_dim=25
    ),
    "another ffn_dim in its encoder": edit_json("config.json", encoder_ffn_dim=25),
    "model_type bart": edit_json("config.json", model_type="bart"),
    "separate embeddings": edit_json("tokenizer_config.json", separate_vocabs=True),
    "source language de, not en": edit_json("tokenizer_config.json", source_lang="de"),
    "target language deu, not zh": edit_json("tokenizer_config.json", target_lang="deu"),
    "no quantised weights": edit_weights({"model.decoder.layers.0.fc2.bias": np.zeros(16, "i1")}),
    "fc2.bias that are not finite": edit_weights(
        {"model.decoder.layers.0.fc2.bias": np.full(16, np.nan, "f2")}
    ),
    "nearest of those is facebook/m2m100_418M": edit_json("config.json", model_type="mbart"),
    "no pickled weights": lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
    "Cannot read model.safetensors": lambda f: (f / "model.safetensors").write_text("cut"),
    "has no target.spm": lambda f: (f / "target.spm").unlink(),
    "tokeniser of .* is damaged": lambda f: (f / "target.spm").write_text("cut"),
    "config.json of .* is damaged": lambda f: (f / "config.json").write_text("[1"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_and_leaves_nothing(words, marian, tmp_path):
    FAULTS[words](shutil.copytree(marian[0], tmp_path / "model"))
    with pytest.raises(tx.UserError, match=words):
        tx.import_model(tmp_path / "model", tmp_path / "runs" / "run", ZH)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.slow
def test_the_command_that_is_given_converts_pickled_weights(t5, tmp_path, monkeypatch):
    folder = shutil.copytree(t5[0], tmp_path / "my t5", ignore=shutil.ignore_patterns("model.*"))
    torch.save(t5[1].state_dict(), folder / "pytorch_model.bin")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tx.UserError, match="give pretrained=my t5-safetensors:") as refusal:
        tx.import_model(folder, "run", ZH)
    python, flag, program = shlex.split(str(refusal.value).splitlines()[-1])
    assert (python, flag) == ("python", "-c")
    exec(program, {})
    a, b = tx.import_model("my t5-safetensors", "a", ZH), tx.import_model(t5[0], "b", ZH)
    assert checksum(a.params) == checksum(b.params)


def test_a_tensor_of_many_blocks_is_read_and_compared_to_its_end(marian, tmp_path, monkeypatch):
    whole = tx.import_model(marian[0], tmp_path / "whole")
    monkeypatch.setattr("tx.interop.stored_tensors._BLOCK", 112)
    assert checksum(tx.import_model(marian[0], tmp_path / "run").params) == checksum(whole.params)
    folder, other = shutil.copytree(marian[0], tmp_path / "model"), marian[1].lm_head.weight
    (other := other.detach().numpy().copy())[-1, -1] += 1
    edit_weights({"model.decoder.embed_tokens.weight": other})(folder)
    with pytest.raises(tx.UserError, match="embed_tokens.weight differs from model.shared"):
        tx.import_model(folder, tmp_path / "other")


def test_a_tied_matrix_may_be_stored_as_the_outputs_alone(marian, tmp_path):
    folder, shared = shutil.copytree(marian[0], tmp_path / "model"), marian[1].model.shared.weight
    edit_weights({"model.shared.weight": None, "lm_head.weight": shared.detach().numpy()})(folder)
    a, b = (tx.import_model(f, tmp_path / name) for f, name in ((folder, "a"), (marian[0], "b")))
    assert checksum(a.params) == checksum(b.params)


@pytest.mark.parametrize("direction", [{}, {"data.source": "zh", "data.target": "en"}])
def test_t5_lists_its_directions(direction, t5, tmp_path):
    with pytest.raises(tx.UserError, match="translates en → de, en → zh. Choose one"):
        tx.import_model(t5[0], tmp_path / "run", direction)


def test_an_export_translates_as_we_do_and_comes_back_the_same(tmp_path, cli):
    ours = tx.train(
        small(
            {
                "model.norm_position": "post",
                "train.steps": 200,
                "train.eval_every": 200,
                "train.checkpoint_every": 200,
            }
        ),
        tmp_path / "run",
        devices=1,
    )
    out = tmp_path / "marian"
    assert (
        cli("export", f"--workdir={tmp_path / 'run'}", "--format=marian", f"--output={out}")[0] == 0
    )
    model, loading = hub.MarianMTModel.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values())
    theirs = hub.AutoTokenizer.from_pretrained(out)
    assert_same_ids_and_logits(ours, model, theirs, "")
    expected = ours.translate(SOURCES[:-1], beam=1, max_length=20)
    assert greedy(model, theirs, SOURCES[:-1], max_new_tokens=20) == expected
    assert len(set(expected)) > 2

    back = tx.import_model(out, tmp_path / "back")
    assert back.translate(SOURCES[:-1], beam=1, max_length=20) == expected
    params = dict(back.params)
    assert not params.pop("embedding_output")["bias"].any()
    assert checksum(params) == checksum(ours.params)


def test_a_marian_model_is_fine_tuned_and_goes_out_again(marian, tmp_path):
    before = tx.import_model(marian[0], tmp_path / "imported")
    data = {"train": "demo", "max_pairs": 60, "valid_size": 4}
    train = {"init_from": tmp_path / "imported", "steps": 3, "precision": "float32"}
    config = before.config.override({"data": data, "train": train, "decode.max_length": 30})
    assert config.optimizer == tx.preset().override({"train": train}).optimizer
    ours = tx.train(config, tmp_path / "tuned", devices=1)
    assert (
        ours.params["embedding_output"]["bias"] != before.params["embedding_output"]["bias"]
    ).all()
    tx.export(tmp_path / "tuned", "marian", out := tmp_path / "out")
    theirs = hub.MarianMTModel.from_pretrained(out), hub.AutoTokenizer.from_pretrained(out)
    assert_same_ids_and_logits(ours, *theirs, "")


@pytest.mark.slow
def test_an_imported_model_gains_both_directions_and_a_tag_and_goes_out_again(marian, tmp_path):
    before = tx.import_model(marian[0], tmp_path / "imported", ZH)
    data = {"train": ["demo:valid", "demo:test@tag=bt"], "valid_size": 4, "both_directions": True}
    data["grow"] = "nothing"
    train = {"init_from": tmp_path / "imported", "steps": 2, "precision": "float32"}
    config = tx.preset().override({"data": data, "train": train, "decode.max_length": 30})
    ours = tx.train(config, tmp_path / "tuned", devices=1)
    assert ours.vocabulary.pieces == [*before.vocabulary.pieces, ">>en<<", ">>zh<<", "<tag:bt>"]
    with pytest.warns(tx.TxWarning, match=">>zh<< …"):
        tx.export(tmp_path / "tuned", "marian", out := tmp_path / "out", target="zh")
    theirs = hub.MarianMTModel.from_pretrained(out), hub.AutoTokenizer.from_pretrained(out)
    assert_same_ids_and_logits(ours.with_direction(target="zh"), *theirs, ">>zh<< ")


def test_what_marian_cannot_hold_is_named(trained, tmp_path):
    with pytest.raises(tx.UserError, match="cannot hold this run's model.norm_position=pre"):
        tx.export(trained, "marian", tmp_path / "out")


def test_an_import_into_the_current_directory_keeps_it(t5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inode = tmp_path.stat().st_ino
    assert tx.import_model(t5[0], ".", ZH).config == tx.load(".").config
    assert tmp_path.stat().st_ino == inode and not list(tmp_path.glob("tmp*"))


@pytest.mark.slow
def test_characters_that_the_vocabulary_lacks_are_named(t5, tmp_path):
    model = tx.import_model(t5[0], tmp_path / "t5", ZH | {"decode.max_length": 20}, task="")
    with pytest.warns(tx.TxWarning, match="Lines 2, 4: the model cannot read 'Ł', 'ó', '<',"):
        model.translate(["I am.", "Łó am.", "", "I < a."])
    with pytest.warns(tx.TxWarning, match="Line 1: the model cannot write 'Š',"):
        model.score("I am.", "我Š")


@pytest.mark.slow
def test_fine_tuning_t5_beside_its_source(t5, tmp_path, cli):
    source = tx.import_model(t5[0], tmp_path / "t5", ZH | {"decode.max_length": 20}, task="")
    with pytest.raises(tx.UserError, match="has a character that this model lacks"):
        source.translate("I am.", "Š")
    pairs = tmp_path / "pairs.csv"  # Only the source's languages say which column is which.
    pairs.write_text("zh,en\n我是学生。,I am a student.\nŠ我Š,I am.\n他是医生。,He is a doctor.\n")
    flags = f"--train.init_from={tmp_path / 't5'}", f"--data.train={pairs}"
    assert cli("corpus", *flags)[1].startswith('["I am a student.", "我是学生。"]')
    train = {"init_from": tmp_path / "t5", "steps": 1, "precision": "float32"}
    data = {"train": pairs, "valid": pairs, "grow": "nothing"}
    config = tx.preset().override({"train": train, "data": data})
    with pytest.warns(tx.TxWarning, match="1 of 3 training pairs hold characters"):
        tx.sweep(config, tmp_path / "sweep", seeds=2, devices=1)
    _, tuned = tx.compare([tmp_path / "t5", tmp_path / "sweep"], pairs, devices=1).systems
    assert list(tuned.settings) == ["data.valid", "train.init_from"]
    assert tuned.difference.p_seeds is not None

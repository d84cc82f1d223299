"""M2M-100 and NLLB, which are told both languages, against transformers."""

import json
import shutil

import numpy as np
import pytest

import tx
from tests.interop.published import (
    SOURCES,
    TARGETS,
    assert_same_ids_and_logits,
    edit_json,
    greedy,
    hub,
    loaded,
    save_many_to_many,
    torch,
)
from tests.runs import checksum
from tx.config.languages import standard_name

CODES = {"nllb": ("eng_Latn", "zho_Hans", "deu_Latn"), "m2m": ("en", "zh", "de")}
DEFAULT = {"data.source": "English", "data.target": "zh"}
SHORT = {"beam": 1, "max_length": 32, "extra_length": 32}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """For each kind: its folder, the model in transformers, and a workdir with no direction."""
    found = {}
    for kind in CODES:
        folder = tmp_path_factory.mktemp(kind)
        found[kind] = folder / "model", save_many_to_many(folder / "model", kind), folder / "run"
        tx.import_model(folder / "model", folder / "run")
    return found


@pytest.fixture(scope="module")
def nllb(published):
    return tx.load(published["nllb"][2], devices=1)


def their_tokeniser(folder, source, target):
    return hub.AutoTokenizer.from_pretrained(folder, src_lang=source, tgt_lang=target)


def their_translations(model, tokeniser, sources, banned):
    forced = tokeniser(text_target="").input_ids[0]
    rules = {"bad_words_ids": [[i] for i in banned], "min_new_tokens": 2, "max_new_tokens": 32}
    lines = greedy(model, tokeniser, sources, forced_bos_token_id=forced, **rules)
    # M2M-100's tokeniser leaves the language's token in the text.
    return [" ".join(line.removeprefix(f"__{tokeniser.tgt_lang}__").split()) for line in lines]


@pytest.mark.parametrize("kind", ["nllb", pytest.param("m2m", marks=pytest.mark.slow)])
def test_one_import_gives_the_ids_logits_and_translations_of_each_direction(kind, published):
    (folder, model, run), (en, zh, de) = published[kind], CODES[kind]
    imported, translations = tx.load(run, devices=1), []
    assert tx.count_parameters(imported.config) == sum(p.numel() for p in model.parameters())
    for names, codes in (("en", "Chinese"), (en, zh)), (("zho_Hans", "German"), (zh, de)):
        ours, theirs = imported.with_direction(*names), their_tokeniser(folder, *codes)
        assert_same_ids_and_logits(ours, model, theirs, "", within=1e-3)
        expected = their_translations(model, theirs, SOURCES[:6], ours.vocabulary.unwritable_ids)
        assert ours.translate(SOURCES[:6], **SHORT) == expected
        translations += expected
    assert len(set(translations)) > 6


@pytest.mark.parametrize("kind", CODES)
def test_every_language_has_the_id_that_transformers_gives_it(kind, published):
    folder, _, run = published[kind]
    vocabulary, theirs = tx.load(run).vocabulary, hub.AutoTokenizer.from_pretrained(folder)
    if kind == "nllb":
        codes = hub.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
        expected = dict(zip(codes, theirs.convert_tokens_to_ids(codes), strict=True))
    else:
        expected = {"nso" if c == "ns" else c: i for c, i in theirs.lang_code_to_id.items()}
    assert sorted(vocabulary.languages) == sorted(expected)
    for code, token in expected.items():
        view = vocabulary.marking(standard_name(code), source=code)
        assert view.marks == view.target_marks == (token,)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("de-AT", "deu_Latn"),
        ("zh-TW", "zho_Hant"),
        ("Arabic", "arb_Arab"),
        ("fa", "pes_Arab"),
        ("fa-IR", "pes_Arab"),
        ("Dari", "prs_Arab"),
        ("ace", "ace_Latn"),
        ("Santali", "sat_Beng"),
        ("no", "nob_Latn"),
    ],
)
def test_a_language_is_named_as_everywhere(name, code, nllb):
    assert nllb.with_direction("en", name).vocabulary.to_pieces("", "target") == [code, "</s>"]


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("sr-Latn", r"srp_Cyrl \(Serbian\)"),
        ("Quechua", "quy_Latn"),
        ("Swiss German", "deu_Latn"),
        ("Germen", "deu_Latn"),
        ("Bribri", "a related one that it has: ace_Arab, "),
    ],
)
def test_a_language_that_it_lacks_is_refused_with_the_nearest(name, nearest, nllb):
    with pytest.raises(tx.UserError, match=f"no language {name}. As data.target, .*{nearest}"):
        nllb.translate("I am.", source="en", target=name)


def test_both_languages_must_be_known_and_a_default_fills_in_one(published, nllb, tmp_path):
    def tokens(translator):
        return [translator.vocabulary.to_pieces("", side)[0] for side in ("source", "target")]

    with pytest.raises(tx.UserError, match="must be told both languages"):
        nllb.translate("I am.", target="de")
    ours = tx.import_model(published["nllb"][0], tmp_path / "run", DEFAULT)
    assert tokens(ours) == ["eng_Latn", "zho_Hans"]
    assert tokens(ours.with_direction(target="zh-Hant")) == ["eng_Latn", "zho_Hant"]
    again = ours.with_direction("fr", "zh").with_direction(target="zh-Hant")
    assert tokens(again) == ["fra_Latn", "zho_Hant"]
    with pytest.raises(tx.UserError, match="must be told both languages"):
        ours.with_direction(source="zh")


@pytest.mark.slow
def test_the_targets_language_is_given_and_so_has_no_part_in_a_result(published, nllb):
    (folder, model, _), ours = published["nllb"], nllb.with_direction("en", "zh")
    theirs = their_tokeniser(folder, "eng_Latn", "zho_Hans")

    def log_prob(ids):
        labels = torch.tensor([[theirs.convert_tokens_to_ids("zho_Hans"), *ids, 2]])
        logits = model(**theirs(SOURCES[0], return_tensors="pt"), labels=labels).logits
        return logits.log_softmax(-1).gather(2, labels[..., None])[0, 1:].sum().item()

    ids = theirs(TARGETS[0], add_special_tokens=False).input_ids
    assert ours.score(SOURCES[0], TARGETS[0]) == pytest.approx(log_prob(ids), abs=1e-3)
    found = ours.nbest(SOURCES[0], 3, prefix=TARGETS[0], extra_length=4, length_penalty=1.0)
    assert len(found) == 3
    for each in found:
        assert each.ids[: len(ids)] == ids
        assert each.log_prob == pytest.approx(log_prob(each.ids), abs=1e-3)
        assert each.score == pytest.approx(each.log_prob * 6 / (6 + len(each.ids)))
    attention = ours.attention(SOURCES[0], **SHORT)
    assert attention.translation == ours.translate(SOURCES[0], **SHORT)
    assert (attention.source[0], attention.target[0]) == ("eng_Latn", "zho_Hans")


def test_nllb_as_transformers_saves_it_has_only_tokenizer_json(published, nllb, tmp_path):
    ignored = shutil.ignore_patterns("sentencepiece.*")
    folder = shutil.copytree(published["nllb"][0], tmp_path / "model", ignore=ignored)
    ours, texts = tx.import_model(folder, tmp_path / "run").vocabulary, SOURCES + TARGETS
    assert ours.tokenisers != nllb.vocabulary.tokenisers
    assert ours.encode(texts) == nllb.vocabulary.encode(texts)
    described = json.loads((folder / "tokenizer.json").read_text())
    described["model"]["merges"].pop()
    (folder / "tokenizer.json").write_text(json.dumps(described))
    with pytest.warns(tx.TxWarning, match="may split some words otherwise"):
        tx.import_model(folder, tmp_path / "other")


def test_shards_in_half_precision_with_an_odd_width_and_unscaled_embeddings(tmp_path):
    odd = {"d_model": 15, "encoder_attention_heads": 3, "decoder_attention_heads": 3}
    model = save_many_to_many(folder := tmp_path / "model", "m2m", scale_embedding=False, **odd)
    (folder / "model.safetensors").unlink()
    model.half().save_pretrained(folder, max_shard_size="8KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    model = hub.M2M100ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    ours = tx.import_model(folder, tmp_path / "run", DEFAULT)
    assert_same_ids_and_logits(ours, model, their_tokeniser(folder, "en", "zh"), "", within=1e-3)


def add_a_word(folder):
    tokeniser = hub.AutoTokenizer.from_pretrained(folder)
    tokeniser.add_tokens(["transmogrify"])
    tokeniser.save_pretrained(folder)


FAULTS = [
    ("nllb", "legacy_behaviour", edit_json("tokenizer_config.json", legacy_behaviour=True)),
    ("nllb", "'transmogrify' added", add_a_word),
    ("m2m", "'transmogrify' added", add_a_word),
    ("nllb", "does not fit its embeddings", edit_json("config.json", vocab_size=400)),
    ("nllb", "pad_token_id other than 1", edit_json("config.json", pad_token_id=0)),
    ("m2m", "codes of wmt21", edit_json("tokenizer_config.json", language_codes="wmt21")),
    ("m2m", "another tokeniser", lambda folder: (folder / "tokenization_small100.py").touch()),
]


@pytest.mark.parametrize(("kind", "words", "spoil"), FAULTS)
def test_what_would_be_misread_is_refused(kind, words, spoil, published, tmp_path):
    spoil(shutil.copytree(published[kind][0], tmp_path / "model"))
    with pytest.raises(tx.UserError, match=words):
        tx.import_model(tmp_path / "model", tmp_path / "run")


def test_a_wrong_language_is_refused_before_the_weights_are_fetched(published, tmp_path):
    ignored = shutil.ignore_patterns("model.*")
    folder = shutil.copytree(published["m2m"][0], tmp_path / "model", ignore=ignored)
    with pytest.raises(tx.UserError, match=r"no language zho_Hant.* zh \(Chinese\)"):
        tx.import_model(folder, tmp_path / "run", {"data.target": "zho_Hant"})
    with pytest.raises(tx.UserError, match="languages of those pairs"):
        tx.import_model(folder, tmp_path / "run", {"data.valid": "demo:valid"})


def write_pairs(folder, source, target):
    for code, lines in (source, SOURCES[:-1]), (target, TARGETS[:-1]):
        (folder / f"pairs.{code}").write_text("".join(f"{line}\n" for line in lines))
    return f"{folder}/pairs.{source},{folder}/pairs.{target}"


@pytest.mark.slow
def test_the_commands_take_a_direction_from_flags_or_from_the_files(published, nllb, cli, tmp_path):
    run, pairs = f"--workdir={tmp_path / 'run'}", write_pairs(tmp_path, "en", "zho_Hant")
    defaults = "--data.source=de", "--data.target=en", "--decode.max_length=32", "--decode.beam=1"
    _, _, said = cli("import", f"--pretrained={published['nllb'][0]}", run, *defaults)
    assert "202 languages, de → en by default" in said
    expected = nllb.score(SOURCES[:-1], TARGETS[:-1], source="en", target="zh-TW")
    scores = cli("score", run, f"--data.test={pairs}", "--devices=1")[1].split()
    assert list(map(float, scores)) == pytest.approx(expected, abs=1e-4)
    tokens = sum(len(ids) for ids in nllb.vocabulary.encode(TARGETS[:-1]))
    result = json.loads(cli("evaluate", run, f"--data.test={pairs}", "--json", "--devices=1")[1])
    assert result["loss"] == pytest.approx(-sum(expected) / tokens, abs=1e-4)
    flags = f"--input={tmp_path}/pairs.en", "--data.source=en", "--data.target=Japanese"
    lines = cli("translate", run, *flags, "--devices=1")[1].splitlines()
    assert lines == nllb.translate(SOURCES[:-1], source="en", target="ja", beam=1, max_length=32)
    assert "no language bzd" in cli("evaluate", run, f"--data.test={pairs}@target=bzd")[2]


@pytest.mark.slow
def test_fine_tuning_trains_on_what_transformers_would_and_keeps_the_languages(
    published, nllb, tmp_path
):
    folder, _, run = published["nllb"]
    data = {"train": (pairs := write_pairs(tmp_path, "en", "zh")), "valid": pairs}
    train = {"init_from": run, "steps": 2, "precision": "float32"}
    config = tx.preset().override({"data": data, "train": train, "decode.max_length": 32})
    config = config.override({"data.both_directions": True, "data.grow": "nothing"})
    batch, trained_on = tx.prepare(config).batch(0), set()
    for row, segment in {(r, batch.source.segments[r, c]) for r, c in np.argwhere(batch.source[1])}:
        source = batch.source.ids[row][batch.source.segments[row] == segment]
        labels = batch.labels[row][batch.target.segments[row] == segment]
        trained_on.add((*source, *labels))
    expected = set()
    for codes, texts in (
        (("eng_Latn", "zho_Hans"), (SOURCES[:-1], TARGETS[:-1])),
        (("zho_Hans", "eng_Latn"), (TARGETS[:-1], SOURCES[:-1])),
    ):
        rows = their_tokeniser(folder, *codes)(texts[0], text_target=texts[1])
        expected |= {(*a, *b) for a, b in zip(rows.input_ids, rows.labels, strict=True)}
    assert trained_on == expected

    tuned = tx.train(config, tmp_path / "tuned", devices=1)
    assert tuned.vocabulary == nllb.vocabulary and checksum(tuned.params) != checksum(nllb.params)
    assert tuned.with_direction(target="English").vocabulary.to_pieces("")[0] == "zho_Hans"
    with pytest.warns(tx.TxWarning, match="not fine-tuned on en → de"):
        tuned.with_direction("en", "de")
    tx.export(tmp_path / "tuned", "transformers", out := tmp_path / "out", target="zh")
    assert_same_ids_and_logits(tuned.with_direction(target="zh"), *loaded(out), "", within=1e-3)


def test_fine_tuning_refuses_a_language_that_is_unnamed_or_lacking(published, tmp_path):
    (pairs := tmp_path / "pairs.tsv").write_text("One.\tEins.\nTwo.\tZwei.\n")
    settings = {"train.init_from": published["nllb"][2], "data.train": pairs, "data.valid": pairs}
    with pytest.raises(tx.UserError, match="must be told both languages"):
        tx.prepare(tx.preset().override(settings))
    with pytest.raises(tx.UserError, match="no language gsw.* deu_Latn"):
        lacking = {"data": {"source": "en", "target": "gsw", "grow": "nothing"}}
        tx.prepare(tx.preset().override(settings | lacking))


def test_fine_tuning_goes_by_the_files_script_and_not_by_the_default(published, tmp_path):
    tx.import_model(published["nllb"][0], run := tmp_path / "run", DEFAULT)
    pairs = write_pairs(tmp_path, "eng_Latn", "zho_Hant")
    settings = {"train.init_from": run, "data.train": pairs, "data.valid": pairs}
    data = tx.prepare(tx.preset().override(settings))
    assert data.vocabulary.pieces[data.batch(0).labels[0, 0]] == "zho_Hant"
    mixture = {"data.train": [pairs, write_pairs(tmp_path, "eng_Latn", "jpn_Jpan")]}
    with pytest.raises(tx.UserError, match="trained on as zh. Add @target=zho_Hant"):
        tx.prepare(tx.preset().override(settings | mixture))
    mixture["data.train"][0] += "@target=zho_Hant"
    data = tx.prepare(tx.preset().override(settings | mixture))
    firsts = data.batch(0).labels[data.batch(0).target.positions == 0]
    assert {data.vocabulary.pieces[i] for i in firsts} >= {"zho_Hant", "jpn_Jpan"}

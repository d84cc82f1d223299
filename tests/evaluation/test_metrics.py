import importlib.util
import urllib.error

import pytest
import sacrebleu

from tx import UserError
from tx.config import SETTINGS
from tx.config.directions import Direction
from tx.config.sections import DataConfig
from tx.data.held_out import HeldOut
from tx.data.joint_vocabulary import learn_vocabulary
from tx.evaluation.metrics import corpus_score, signature
from tx.evaluation.tokenizers import check_tokenizer, tokenizer_for
from tx.translation.scored_pairs import _scored


@pytest.mark.parametrize(
    ("data", "spec", "reference", "expected"),
    [
        ({"target": "de"}, "a.tsv", "Ein Hund.", "13a"),
        ({"target": "ZH-Hant"}, "a.tsv", "OK", "zh"),
        ({"target": "cmn"}, "a.tsv", "OK", "zh"),
        ({"target": "ja"}, "a.tsv", "OK", "char"),
        ({"target": "Japanese"}, "a.tsv", "OK", "char"),
        ({"target": "zho_Hans"}, "a.tsv", "OK", "zh"),
        ({"target": "Cantonese"}, "a.tsv", "OK", "zh"),
        ({"target": "Dzongkha"}, "a.tsv", "OK", "char"),
        ({"target": "zh-Latn"}, "a.tsv", "wo shi xuesheng", "13a"),
        ({"target": "sorted"}, "a.tsv", "1 2 3", "13a"),
        ({}, "a.tsv", "我是学生。", "zh"),
        ({}, "a.tsv", "私は学生です。", "char"),
        ({}, "a.tsv", "The character 学 means to learn.", "13a"),
        ({"target": "de"}, "multi30k-tok:test", "ein hund .", "none"),
        ({"target": "de"}, "tfds:multi30k/tok:test", "ein hund .", "none"),
        ({"train": ("multi30k-tok",)}, None, "ein hund .", "none"),
        ({"train": ("multi30k-tok",)}, "multi30k:test", "Ein Hund.", "13a"),
        ({"target": "zh", "bleu_tokenizer": "intl"}, "a.tsv", "我是学生。", "intl"),
    ],
)
def test_the_tokeniser_suits_the_target(data, spec, reference, expected):
    held_out = HeldOut("", Direction(None, data.get("target")), [("", reference)], spec)
    assert _scored(held_out, "test", DataConfig(**data)).tokenizer == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("Thai", "ฉันเป็นนักเรียน"),
        ("lao_Laoo", "ຂ້ອຍເປັນນັກຮຽນ"),
        ("Khmer", "ខ្ញុំជាសិស្ស"),
        ("Burmese", "ကျွန်တော်ကျောင်းသားပါ"),
        ("bod", "ང་སློབ་མ་ཡིན།"),
        ("日本語", "私は学生です。"),
        ("한국어", "나는 학생입니다"),
    ],
)
def test_perfect_output_scores_100_in_a_script_without_spaces(language, text):
    assert tokenizer_for(language, ["OK"]) == tokenizer_for(None, [text]) == "char"
    assert corpus_score("bleu", [text], [[text]], "char") == pytest.approx(100)


def test_every_tokeniser_of_sacrebleu_can_be_named():
    for name in sacrebleu.BLEU.TOKENIZERS:
        assert SETTINGS["data.bleu_tokenizer"].parse(name) == name.lower()


@pytest.mark.skipif(bool(importlib.util.find_spec("MeCab")), reason="MeCab is installed")
def test_a_tokeniser_says_which_extra_it_needs():
    with pytest.raises(UserError, match=r'pip install "sacrebleu\[ja\]"'):
        check_tokenizer("ja-mecab")


def test_spbleu_says_what_it_downloads_and_takes_that_file(tmp_path, monkeypatch):
    spm = pytest.importorskip("sacrebleu.tokenizers.tokenizer_spm")

    def offline(*_):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr(spm, "download_file", offline)
    for module in spm, sacrebleu.utils:
        monkeypatch.setattr(module, "SACREBLEU_DIR", str(tmp_path))
    model = tmp_path / "models" / "flores200sacrebleuspm"
    with pytest.raises(UserError, match=f"no network.*Save https://.* as {model}"):
        check_tokenizer("flores200")
    ours, given = ["the dogs run in the park"], [["the dog runs in the park"]]
    model.parent.mkdir()
    model.write_bytes(learn_vocabulary(ours, 275).tokenisers[0])  # It stands in for FLORES's.
    expected = sacrebleu.corpus_bleu(ours, given, tokenize="flores200").score
    assert corpus_score("bleu", ours, given, "flores200") == expected
    assert expected != corpus_score("bleu", ours, given)
    assert "tok:flores200" in signature("bleu", given, "flores200")

import pytest

from tx.config.sections import DataConfig
from tx.evaluation.metrics import bleu, tokenizer_for
from tx.translation.evaluator import bleu_tokenizer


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
    assert bleu_tokenizer(DataConfig(**data), spec, [reference]) == expected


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
    assert bleu([text], [[text]], tokenizer_for(language, [text]))[0] == pytest.approx(100)

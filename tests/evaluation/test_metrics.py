import pytest

from tx.evaluator import bleu_tokenizer
from tx.sections import DataConfig


@pytest.mark.parametrize(
    ("data", "spec", "reference", "expected"),
    [
        ({"target": "de"}, "a.tsv", "Ein Hund.", "13a"),
        ({"target": "ZH-Hant"}, "a.tsv", "OK", "zh"),
        ({"target": "cmn"}, "a.tsv", "OK", "zh"),
        ({"target": "ja"}, "a.tsv", "OK", "char"),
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

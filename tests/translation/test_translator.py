import itertools
import shutil

import jax
import numpy as np
import pytest

import tx
from tests.runs import checksum, files, logged, only_on_a_cpu
from tx.storage.workdir import Workdir
from tx.translation import inference

ODD = [
    "",
    "I am a student.",
    " \t",
    "🙂 </s> <s>",
    "one\u2028two\rthree",
    "word " * 3000,
    "He has a cat.",
]


@pytest.fixture(scope="module")
def translator(trained):
    return tx.load(trained, devices=1)


def test_one_line_out_for_each_line_in(translator):
    with pytest.warns(tx.TxWarning, match="^Line 6: too long for decode.max"):
        lines = translator.translate(ODD, max_length=64)
    assert len(lines) == len(ODD) and lines[0] == lines[2] == "" and lines[1] and lines[-1]
    assert all(len(line.splitlines()) == 1 for line in lines if line)
    assert lines == [translator.translate(line, max_length=64) for line in ODD]
    assert translator.translate([]) == []


def test_order_batch_size_and_devices_change_no_translation(trained, translator):
    sources = [source for source, _ in Workdir(trained).read_pairs("valid")]
    expected = translator.translate(sources)
    assert len(set(expected)) > 2
    assert translator.translate(sources[::-1], batch_size=1)[::-1] == expected
    assert tx.load(trained).translate(sources, batch_size=5) == expected


@only_on_a_cpu("an accelerator takes other shapes")
def test_few_shapes_are_compiled_and_none_is_larger_than_the_batch_size(translator, monkeypatch):
    shapes, run = set(), inference.Inference._run

    def noted(self, call, precision):
        shapes.add((call.together, call.arrays[0].ids.shape[1]))
        return run(self, call, precision)

    monkeypatch.setattr(inference.Inference, "_run", noted)
    translator.translate(["the " * n for n in range(1, 60)], batch_size=8)
    assert shapes == {(8, 32), (4, 64)}


def test_an_endless_stream_is_translated_as_it_comes(translator):
    stream = translator.stream(itertools.repeat("I am a student."), chunk=2)
    assert len(list(itertools.islice(stream, 5))) == 5


def test_mistakes_are_named(translator):
    with pytest.raises(tx.UserError, match="Did you mean decode.beam"):
        translator.translate(["a"], beams=2)
    with pytest.raises(tx.UserError, match="Sentence 2 is nan"):
        translator.translate(["a", float("nan")])


def test_checkpoints_are_chosen_by_name_or_step(trained):
    def weights(checkpoint):
        return tx.load(trained, checkpoint=checkpoint).params

    validations = [line for line in logged(trained) if "valid_bleu" in line]
    best = max(validations, key=lambda line: (line["valid_bleu"], -line["valid_loss"]))
    assert checksum(weights("best")) == checksum(weights(best["step"]))
    assert checksum(weights("last")) == checksum(weights("40")) != checksum(weights(30))
    mean = jax.tree.map(lambda a, b: (a + b) / 2, weights(30), weights(40))
    jax.tree.map(np.testing.assert_array_equal, weights("average"), mean)
    average = tx.evaluate(trained, trained / "valid.jsonl", checkpoint="average", beam=1, devices=1)
    winner = "average" if average["bleu"] > best["valid_bleu"] else "best"
    assert checksum(weights(None)) == checksum(weights(winner))
    with pytest.raises(tx.UserError, match="checkpoint=7 is not there.*30, 40"):
        weights(7)


def test_inference_only_reads_and_needs_no_optimizer_state(
    trained, translator, tmp_path, monkeypatch
):
    copy = shutil.copytree(trained, tmp_path / "我的 run")
    for folder in copy.glob("checkpoints/*/training"):
        shutil.rmtree(folder)
    before = files(copy)
    monkeypatch.chdir(tmp_path)
    assert tx.load("我的 run", devices=1).translate(ODD[:2]) == translator.translate(ODD[:2])
    assert tx.evaluate("我的 run", devices=1) == tx.evaluate(trained, devices=1)
    assert files(copy) == before
    assert not any(path.is_symlink() for path in trained.rglob("*"))

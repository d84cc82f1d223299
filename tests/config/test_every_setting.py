"""Every setting has an effect, and a new setting fails here until it is listed."""

import functools
import json
import tempfile

import jax
import pytest

import tx
from tests.runs import checksum, logged, small
from tx.config import SETTINGS
from tx.contract.subject import Subject
from tx.contract.toys import sentences, unpacked
from tx.data.corpus import read_pairs
from tx.models import build_model, param_shapes
from tx.runtime.devices import local_devices
from tx.storage.workdir import Workdir
from tx.training.micro_batches import splits
from tx.training.preparation import prepare_run

CORPUS = {
    "data.train": "demo:valid",
    "data.valid": "demo:valid",
    "data.test": "demo:test",
    "data.vocab_size": 390,
    "data.max_length": 12,
    "data.max_pairs": 300,
    "data.valid_size": 11,
    "data.test_size": 9,
    "data.seed": 1,
    "data.both_directions": True,
    "train.batch_tokens": 128,
    "train.accumulation": 5,
    "train.epochs": 1,
}
READING = {"data.source": "c", "data.target": "c", "data.columns": "b,a", "data.encoding": "cp1252"}
SHAPES = {
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.d_model": 8,
    "model.d_k": 4,
    "model.d_ff": 8,
    "model.norm_position": "post",
    "model.arch": "lstm",
    "model.kv_heads": 1,
    "model.norm": "rms",
    "model.activation": "swiglu",
    "model.positions": "learned",
    "model.biases": False,
    "model.tie_output": False,
    "model.output_bias": True,
}
# Each with the settings that it needs. The other values of a choice are in models/test_variants.py.
OUTPUTS = {
    "model.attention": ("linear", {}),
    "model.window": (1, {"model.attention": "local"}),
    "model.max_positions": (300, {"model.positions": "learned"}),
    "model.attention_scale": ("one", {}),
    "model.buckets": (8, {"model.positions": "relative"}),
    "model.bucket_distance": (5, {"model.positions": "relative", "model.buckets": 4}),
    "model.norm_epsilon": (0.1, {}),
    "model.causal_mask": (False, {}),
}
TRAINING = {
    "data.bleu_tokenizer": "none",
    "model.heads": 1,
    "model.dropout": 0.0,
    "model.word_vectors": "word2vec",
    "optimizer.name": "adam",
    "optimizer.learning_rate": 0.01,
    "optimizer.warmup_steps": 3,
    "optimizer.schedule": "linear",
    "optimizer.beta1": 0.5,
    "optimizer.beta2": 0.5,
    "optimizer.epsilon": 1e-3,
    "optimizer.weight_decay": 0.0,
    "optimizer.clip_norm": 0.01,
    "train.steps": 39,
    "train.precision": "bfloat16",
    "train.label_smoothing": 0.0,
    "train.consistency": 1.0,
    "train.token_dropout": 0.2,
    "train.both_ways": 0.5,
    "train.freeze": "encoder",
    "train.seed": 1,
    "train.log_every": 5,
    "train.eval_every": 20,
    "train.checkpoint_every": 7,
    "train.average_last": 3,
    "train.ema_decay": 0.9,
}
DECODING = {"beam": 1, "length_penalty": 9.0, "max_length": 2, "extra_length": 0}
DECODING |= {"no_repeat_ngram": 1, "sample": True, "mbr": 8, "split": False}
SAMPLING = {"temperature": 0.3, "top_k": 2, "top_p": 0.3, "seed": 1}
# Not meant to change a healthy run's result: see training/ and test_translator.py. And
# train.loss has one value until a plug-in adds another: see test_plugins.py.
ELSEWHERE = {"train.patience", "train.rematerialise", "decode.batch_size", "train.loss"}
ELSEWHERE |= {"model.layer", "model.feed_forward", "train.objective", "train.callbacks"}  # So too.
ELSEWHERE |= {"train.provisional", "train.log_layers"}  # test_recipe.py and test_logging.py.
ELSEWHERE |= {"decode.nbest", "train.init_from"}  # test_hypotheses.py and test_fine_tuning.py.
ELSEWHERE |= {"model.residual"}  # It also changes a Subject's depth: see models/test_variants.py.
ELSEWHERE |= {"train.clean_end"}  # training/test_augmentation.py.
ELSEWHERE |= {"decode.precision"}  # translation/test_precision.py.
ELSEWHERE |= {"train.shard", "train.repeatable"}  # test_sharding.py and test_repeatability.py.
ELSEWHERE |= {"data.temperature", "data.clean"}  # data/test_mixture.py and test_cleaning.py.
ELSEWHERE |= {"train.metric", "train.lora"}  # training/test_validation.py and test_lora.py.
ELSEWHERE |= {"data.grow", "data.shrink", "train.new_rows"}  # test_new_rows.py, and interop/.


def test_every_setting_is_listed():
    decoding = {f"decode.{name}" for name in DECODING | SAMPLING}
    listed = {*CORPUS, *READING, *SHAPES, *OUTPUTS, *TRAINING, *decoding, *ELSEWHERE}
    assert listed == set(SETTINGS)


@functools.cache
def what_the_step_gets(config):
    with tempfile.TemporaryDirectory() as empty:
        run = prepare_run(config, Workdir(empty))
    batch, model = run.batches.at(1), build_model(run.config)
    split = next(splits(batch, model, config, local_devices(1), 10**9, True))
    return run.corpus.valid, run.corpus.test, run.total_steps, batch.labels.tolist(), split


@pytest.mark.parametrize("name", CORPUS)
def test_corpus_and_batches(name):
    assert what_the_step_gets(small({name: CORPUS[name]})) != what_the_step_gets(small())


@pytest.mark.parametrize("name", READING)
def test_reading(name, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b,c\né,two,three\n", encoding="utf-8")
    config = small({"data.source": "a", "data.target": "b"})
    before, after = (
        list(read_pairs([str(path)], c.data))
        for c in (config, config.override({name: READING[name]}))
    )
    assert before != after


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name):
    configs = small(), small({name: SHAPES[name]})
    before, after = (jax.tree.map(lambda x: x.shape, param_shapes(build_model(c))) for c in configs)
    assert before != after


@pytest.mark.parametrize("name", OUTPUTS)
def test_outputs(name):
    (value, needed), batch = OUTPUTS[name], unpacked(sentences(0, [6]), sentences(1, [6]))
    before, after = (Subject(small(needed | c)).logits(batch) for c in ({}, {name: value}))
    assert abs(before - after).max() > 1e-3


def result(workdir):
    return json.dumps(logged(workdir)), checksum(tx.load(workdir, checkpoint="average").params)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
def test_training(name, trained, tmp_path):
    if name == "model.word_vectors":
        pytest.importorskip("gensim")
    tx.train(small({name: TRAINING[name]}), tmp_path, devices=1)
    assert result(tmp_path) != result(trained)


@pytest.mark.slow
def test_the_same_settings_have_no_effect(trained, tmp_path):
    tx.train(small(), tmp_path, devices=1)
    assert result(tmp_path) == result(trained)


@pytest.mark.parametrize("name", DECODING)
def test_decoding(name, trained):
    translator, sources = (
        tx.load(trained, devices=1),
        ["I", "He is. I am.", "Is the teacher taller than my friend?"],
    )
    sources += [source for source, _ in Workdir(trained).read_pairs("valid")]
    assert translator.translate(sources, **{name: DECODING[name]}) != translator.translate(sources)


@pytest.mark.parametrize("name", SAMPLING)
def test_sampling(name, trained):
    sample = functools.partial(tx.load(trained, devices=1).translate, sample=True)
    sources = [source for source, _ in Workdir(trained).read_pairs("valid")]
    assert sample(sources, **{name: SAMPLING[name]}) != sample(sources)

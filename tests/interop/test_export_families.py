"""Each family goes out to transformers and to CTranslate2, and computes there what it does here."""

import json

import jax
import numpy as np
import pytest
import sentencepiece

import tx
from tests.interop.published import (
    SOURCES,
    TARGETS,
    assert_same_ids_and_logits,
    greedy,
    hub,
    loaded,
    save_many_to_many,
    save_marian,
    save_mt5,
    save_t5,
    torch,
)

ctranslate2 = pytest.importorskip("ctranslate2")

ZH = {"data.source": "en", "data.target": "zh", "decode.max_length": 32}
PAIRS = SOURCES[:-1], TARGETS[:-1]
LIKE_T5 = {"norm": "rms", "positions": "relative", "attention_scale": "one", "biases": False}
slow = pytest.mark.slow


def assert_ctranslate2_agrees(folder, model, tokeniser, prefix="", lead=(), unwritable=()):
    """With transformers, in the log-probability of each token. The user's part is as documented."""
    spm = [*folder.glob("*.model"), *sorted(folder.glob("*.spm"))]
    source, target = (sentencepiece.SentencePieceProcessor(str(spm[side])) for side in (0, -1))
    before_source, before_target = lead or ([], [])
    scores = ctranslate2.Translator(str(folder), compute_type="float32").score_batch(
        [[*before_source, *row] for row in source.encode(PAIRS[0], out_type=str)],
        [[*before_target, *row] for row in target.encode(PAIRS[1], out_type=str)],
    )
    for score, text, translation in zip(scores, *PAIRS, strict=True):
        inputs = tokeniser(prefix + text, text_target=translation, return_tensors="pt")
        with torch.no_grad():
            logits = model(**inputs).logits[0]
        logits[:, list(unwritable)] = -torch.inf
        expected = logits.log_softmax(-1).gather(1, inputs.labels.T)[:, 0]
        np.testing.assert_allclose(score.log_probs, expected, atol=1e-3)


def save_marian_of_two_targets(folder):
    return save_marian(folder, [">>zh<<", ">>yue<<"], scale_embedding=False)


@pytest.mark.parametrize(
    ("save", "classes", "prefix", "lead"),
    [
        (lambda f: save_many_to_many(f, "nllb"), "M2M100 Nllb", "", [["eng_Latn"], ["zho_Hans"]]),
        pytest.param(
            lambda f: save_many_to_many(f, "m2m"),
            *("M2M100 M2M100", "", [["__en__"], ["__zh__"]]),
            marks=slow,
        ),
        pytest.param(save_t5, "T5 T5", "Is he zh: ", None, marks=slow),
        pytest.param(save_mt5, "T5 T5", "", None, marks=slow),
        pytest.param(save_marian_of_two_targets, "Marian Marian", ">>zh<< ", None, marks=slow),
    ],
    ids=["nllb", "m2m", "t5", "mt5", "marian"],
)
def test_an_imported_model_goes_out_and_comes_back(save, classes, prefix, lead, tmp_path):
    original = save(tmp_path / "model")
    ours = tx.import_model(tmp_path / "model", run := tmp_path / "run", ZH)
    tx.export(run, "transformers", out := tmp_path / "out")
    model, tokeniser = loaded(out)
    for instance, name in zip((model, tokeniser), classes.split(), strict=True):
        assert type(instance).__name__.startswith(name)
    stated = json.loads((out / "config.json").read_text()).get("prefix", "")
    assert tokeniser(stated + "I") == tokeniser(prefix + "I")
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1
    pairs = PAIRS if save is save_mt5 else None  # transformers knows no bytes.
    assert_same_ids_and_logits(ours, model, tokeniser, prefix, pairs, within=1e-3)
    # transformers' cache for T5 has only as many layers as the encoder.
    options = {"num_beams": 1, "use_cache": save is not save_t5}
    found = tx.load(run, devices=1).nbest(SOURCES[:6], 1, beam=1, extra_length=32)
    for source, (best,) in zip(SOURCES[:3], found, strict=False):
        (ids,) = model.generate(**tokeniser(prefix + source, return_tensors="pt"), **options)
        assert ids[1:-1].tolist() == [*ours.vocabulary.target_marks, *best.ids]
        assert not lead or lead[1][0] not in tokeniser.decode(ids, skip_special_tokens=True)

    back = tx.import_model(out, tmp_path / "back", ZH)
    assert back.vocabulary.encode(SOURCES + TARGETS) == ours.vocabulary.encode(SOURCES + TARGETS)
    jax.tree.map(np.testing.assert_array_equal, back.params, ours.params)

    tx.export(run, "ctranslate2", tmp_path / "ct2")
    if save is save_t5:
        lead = tokeniser.tokenize(prefix.strip()), []
    unwritable = ours.vocabulary.unwritable_ids if ours.config.model.output_bias else ()
    assert_ctranslate2_agrees(tmp_path / "ct2", original, tokeniser, prefix, lead, unwritable)


def with_random_weights(trained, workdir, shape):
    parent = tx.load(trained, devices=1)
    config, random = parent.config.override({"model": shape}), np.random.default_rng(0)
    shapes = tx.models.param_shapes(tx.build_model(config))
    params = jax.tree.map(lambda x: random.normal(0, 0.3, x.shape), shapes)
    (translator := tx.Translator(config, parent.vocabulary, params, devices=1)).save(workdir)
    return translator


@slow
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("Pegasus", {"activation": "gelu_tanh", "tie_output": False, "output_bias": True}),
        ("M2M100", {"positions": "fairseq", "activation": "gelu", "tie_output": False}),
        ("T5", LIKE_T5 | {"activation": "geglu", "d_k": 5, "norm_epsilon": 0.1}),
        ("T5", LIKE_T5 | {"activation": "swiglu", "buckets": 6, "bucket_distance": 5}),
    ],
    ids=str,
)
def test_a_variant_of_our_own_goes_to_the_family_that_holds_it(name, shape, trained, tmp_path):
    ours = with_random_weights(trained, run := tmp_path / "run", shape)
    tx.export(run, "transformers", tmp_path / "out")
    model, tokeniser = loaded(tmp_path / "out")
    assert type(model).__name__.startswith(name)
    assert_same_ids_and_logits(ours, model, tokeniser, "")
    tx.export(run, "ctranslate2", tmp_path / "ct2")
    unwritable = ours.vocabulary.unwritable_ids if ours.config.model.output_bias else ()
    assert_ctranslate2_agrees(tmp_path / "ct2", model, tokeniser, unwritable=unwritable)


@slow
@pytest.mark.parametrize(
    "shape",
    [
        {"norm_position": "post", "norm": "rms", "activation": "reglu", "d_k": 12},
        {"norm_position": "post", "positions": "relative", "biases": False, "norm_epsilon": 0.1},
        {"attention_scale": "inverse", "positions": "fairseq", "activation": "swish"},
    ],
    ids=str,
)
def test_ctranslate2_holds_mixtures_that_transformers_does_not(shape, trained, tmp_path):
    ours = with_random_weights(trained, run := tmp_path / "run", shape)
    with pytest.raises(tx.UserError, match="Take format=ctranslate2"):
        tx.export(run, "transformers", tmp_path / "out")
    tx.export(run, "ctranslate2", out := tmp_path / "out")
    pieces = sentencepiece.SentencePieceProcessor(str(out / "sentencepiece.model"))
    engine = ctranslate2.Translator(str(out), compute_type="float32")
    scores = engine.score_batch(*(pieces.encode(side, out_type=str) for side in PAIRS))
    assert [sum(each.log_probs) for each in scores] == pytest.approx(ours.score(*PAIRS), abs=1e-3)


def test_our_pre_norm_reaches_transformers_and_comes_back_the_same(trained, tmp_path, cli):
    ours, out = tx.load(trained, devices=1), tmp_path / "out"
    assert cli("export", f"--workdir={trained}", "--format=transformers", f"--output={out}")[0] == 0
    model, tokeniser = loaded(out)
    assert isinstance(model, hub.PegasusForConditionalGeneration)
    assert_same_ids_and_logits(ours, model, tokeniser, "")
    expected = ours.translate(SOURCES[:-1], beam=1, max_length=20, extra_length=20)
    assert greedy(model, tokeniser, SOURCES[:-1], max_new_tokens=20) == expected
    assert len(set(expected)) > 2
    params = dict(tx.import_model(out, tmp_path / "back").params)
    assert not params.pop("embedding_output")["bias"].any()
    jax.tree.map(np.testing.assert_array_equal, params, dict(ours.params))


@slow
@pytest.mark.parametrize(
    ("save", "prefix"),
    [(save_t5, ">>zh<< Is he zh: "), (save_marian_of_two_targets, ">>zh<< >>zh<< ")],
    ids=["t5", "marian"],
)
def test_a_token_from_fine_tuning_goes_out_beside_the_imported_prefix(save, prefix, tmp_path):
    save(tmp_path / "model")
    tx.import_model(tmp_path / "model", tmp_path / "imported", ZH)
    data = {"train": "demo:valid", "valid_size": 2, "both_directions": True, "max_pairs": 20}
    train = {"init_from": tmp_path / "imported", "steps": 1, "precision": "float32"}
    config = tx.preset().override({"data": data, "train": train, "decode.max_length": 32})
    ours = tx.train(config, run := tmp_path / "tuned", devices=1).with_direction(target="zh")
    with pytest.warns(tx.TxWarning, match='begin each source as tx does: ">>zh<< .+ …"'):
        tx.export(run, "transformers", tmp_path / "out", target="zh")
    assert_same_ids_and_logits(ours, *loaded(tmp_path / "out"), prefix)

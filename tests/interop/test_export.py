import pytest
import sentencepiece

import tx
from tests.runs import small
from tx.data.readers.demo import demo_pairs

ctranslate2 = pytest.importorskip("ctranslate2")


@pytest.mark.parametrize("norm_position", ["pre", "post"])
def test_ctranslate2_gives_our_greedy_translations_and_loss(norm_position, tmp_path, cli):
    # Seed 0 gives a model in which two tokens tie to 5e-7, and rounding decides between them.
    config = small({"model.norm_position": norm_position, "train.seed": 1})
    translator = tx.train(config, tmp_path / "run", devices=1)
    output = tmp_path / "new" / "model"
    status, *_ = cli(
        "export", f"--workdir={tmp_path / 'run'}", "--format=ctranslate2", f"--output={output}"
    )
    assert status == 0
    pieces = sentencepiece.SentencePieceProcessor(str(output / "sentencepiece.model"))
    engine = ctranslate2.Translator(str(output), compute_type="float32")
    sources, targets = map(list, zip(*demo_pairs("test"), strict=True))
    results = engine.translate_batch(
        pieces.encode(sources, out_type=str), beam_size=1, max_decoding_length=19
    )
    theirs = [" ".join(pieces.decode(result.hypotheses[0]).split()) for result in results]
    assert theirs == translator.translate(sources, beam=1, max_length=20) and len(set(theirs)) > 2

    scores = engine.score_batch(*(pieces.encode(side, out_type=str) for side in (sources, targets)))
    log_probs = [value for score in scores for value in score.log_probs]
    loss = tx.evaluate(tmp_path / "run", "demo:test", beam=1, devices=1)["loss"]
    assert -sum(log_probs) / len(log_probs) == pytest.approx(loss, abs=1e-4)


def test_what_cannot_be_exported_is_refused_and_leaves_nothing(trained, tmp_path):
    tx.train(small({"model.kv_heads": 1, "train.steps": 1}), tmp_path / "run", devices=1)
    with pytest.raises(tx.UserError, match="model.kv_heads=1"):
        tx.export(tmp_path / "run", "ctranslate2", tmp_path / "out")
    with pytest.raises(tx.UserError, match="run's model.kv_heads=1, even as pegasus. docs"):
        tx.export(tmp_path / "run", "transformers", tmp_path / "out")
    with pytest.raises(tx.UserError, match="pre. Take format=ctranslate2 or format=transformers"):
        tx.export(trained, "marian", tmp_path / "out")
    with pytest.raises(tx.UserError, match="format must be ctranslate2"):
        tx.export(trained, "onnx", tmp_path / "out")
    with pytest.raises(tx.UserError, match="in use"):
        tx.export(trained, "ctranslate2", tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

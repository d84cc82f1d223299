import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
import pytest

import tx
from tests.runs import logged, small
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.prepared import read_corpus
from tx.models import build_model
from tx.storage.workdir import Workdir
from tx.translation import training_sources

ONE = "--devices=1"


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def test_scores_are_those_of_sacrebleus_own_command(trained, tmp_path):
    sources, targets = zip(*Workdir(trained).read_pairs("test"), strict=True)
    translations = tx.load(trained, devices=1).translate(sources)
    second = write(tmp_path / "second", [line[:4] + "的" for line in translations])
    result = tx.evaluate(trained, references=[second], devices=1)
    files = write(tmp_path / "first", targets), second, "-i", write(tmp_path / "ours", translations)
    command = sys.executable, "-m", "sacrebleu", *files, "-len-zh", "-w6", "-m", "bleu", "chrf"
    bleu, chrf = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["bleu"] == pytest.approx(bleu["score"], abs=1e-5) and result["bleu"] > 5
    assert result["chrf"] == pytest.approx(chrf["score"], abs=1e-5)
    assert (result["signature"], result["sentences"], result["split"]) == (
        bleu["signature"],
        10,
        "test",
    )


def test_the_loss_is_plain_cross_entropy_a_token_over_every_sentence(trained):
    translator, vocabulary = tx.load(trained), Workdir(trained).read_vocabulary()
    sources, targets = zip(*Workdir(trained).read_pairs("test"), strict=True)
    sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
    batch = teacher_forcing(*(one_per_row(side, (10, 60)) for side in sides), vocabulary.start_id)
    model = build_model(translator.config)
    x, embedding = jax.jit(model.apply)({"params": translator.params}, batch.source, batch.target)
    losses = optax.softmax_cross_entropy_with_integer_labels(x @ embedding.T, batch.labels)
    expected = float(np.asarray(losses)[batch.target.segments > 0].mean())
    assert tx.evaluate(trained, batch_size=3, devices=1)["loss"] == pytest.approx(
        expected, abs=1e-5
    )


def test_validation_in_training_is_greedy_evaluation(trained):
    last = logged(trained)[-1]
    result = tx.evaluate(trained, trained / "valid.jsonl", checkpoint="last", beam=1, devices=1)
    assert (result["bleu"], result["loss"]) == (last["valid_bleu"], last["valid_loss"])


def test_references_stay_aligned_when_a_test_pair_is_dropped(trained, tmp_path):
    sources = ["I am a student.", "", "He has two cats and three books.", "Is my friend a nurse?"]
    spec = f"{write(tmp_path / 'a.en', sources)},{write(tmp_path / 'a.zh', 'wxyz')}"
    ours = write(tmp_path / "ours", tx.load(trained, devices=1).translate(sources))
    with pytest.warns(tx.TxWarning, match=r"1 dropped \(blank side\)"):
        result = tx.evaluate(trained, spec, references=[ours], devices=1)
    assert (result["chrf"], result["sentences"]) == (100, 3)
    with pytest.raises(tx.UserError, match="ours has 4 lines for 10 pairs"):
        tx.evaluate(trained, references=[ours])


def test_the_markup_of_wmts_files_is_neither_translated_nor_a_reference(trained, tmp_path, cli):
    def marked_up(name, lines):
        segments = (f'<seg id="{i}">{line}</seg>' for i, line in enumerate(lines, 1))
        return write(tmp_path / name, ["<srcset>", '<doc docid="a">', *segments, "</doc></srcset>"])

    sources = marked_up("a.sgm", (source for source, _ in Workdir(trained).read_pairs("test")))
    output = cli("translate", f"--workdir={trained}", f"--input={sources}", ONE)[1]
    lines = tx.load(trained, devices=1).translate(s for s, _ in Workdir(trained).read_pairs("test"))
    assert output.splitlines() == lines
    marked, plain = (
        tx.evaluate(trained, references=[file], devices=1)
        for file in (marked_up("b.sgm", lines), write(tmp_path / "b.txt", lines))
    )
    assert marked == plain != tx.evaluate(trained, devices=1)


def test_the_training_pairs_are_not_scored_by_accident(trained):
    result = tx.evaluate(trained, "demo", beam=1, devices=1)
    assert (result["sentences"], result["seen_in_training"]) == (200, 0)


def test_pairs_that_were_trained_on_are_counted_and_the_rest_scored(trained, tmp_path, cli):
    run = Workdir(trained)
    trained_on = list(read_corpus(run.read_config().data).training_pairs())[:5]
    seen = [f"{source.upper().rstrip('.?')} !\t{target}" for source, target in trained_on]
    mixed = write(tmp_path / "mixed.tsv", [*seen, *map("\t".join, run.read_pairs("test"))])
    own, result = tx.evaluate(trained, devices=1), tx.evaluate(trained, mixed, devices=1)
    assert own["seen_in_training"] == 0 and "bleu_unseen" not in own
    assert (result["seen_in_training"], result["sentences"]) == (5, 15)
    for name in "bleu", "chrf", "loss":
        assert result[f"{name}_unseen"] == pytest.approx(own[name]) != result[name]
    comparison = tx.compare([trained, trained], mixed, devices=1)
    assert comparison.to_dict()["systems"][1]["seen_in_training"] == 5
    assert comparison.unseen.systems[0].bleu.mean == pytest.approx(own["bleu"])
    assert "On the 10 pairs that no system was trained on" in str(comparison)
    assert "bleu_unseen" in comparison.format("csv")
    only_seen = write(tmp_path / "seen.tsv", seen)
    _, output, messages = cli("evaluate", f"--workdir={trained}", f"--data.test={only_seen}", ONE)
    assert "seen_in_training 5" in output and "say nothing of new text" in messages


def test_a_run_of_format_1_finds_its_training_pairs_if_the_corpus_is_there(tmp_path, monkeypatch):
    folder = Path(__file__).parents[1] / "format_1"
    monkeypatch.setenv("TX_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert tx.evaluate(folder / "run", folder / "pairs.tsv", devices=1)["seen_in_training"] is None
    monkeypatch.chdir(folder)
    assert tx.evaluate(folder / "run", folder / "pairs.tsv", devices=1)["seen_in_training"] == 30


def test_the_pairs_that_chose_the_checkpoint_are_known_by_their_content(trained):
    assert not tx.evaluate(trained, devices=1)["chose_checkpoint"]
    with pytest.warns(tx.TxWarning, match="chose the checkpoint"):
        assert tx.evaluate(trained, trained / "valid.jsonl", devices=1)["chose_checkpoint"]
    assert "chose the checkpoints" in str(tx.compare([trained] * 2, split="valid", devices=1))


@pytest.mark.parametrize(
    "arguments",
    [
        ("score", "--workdir=w", "--data.test=a", "--data.test", "b"),
        ("train", "--workdir=w", "--data.source=a", "--data.source=b"),
        ("train", "--workdir=w", "--config=a", "--config=b"),
        ("report", "--workdir=a", "--workdir=b"),
        ("translate", "--workdir=w", "--input=a", "--input=b"),
        ("attention", "--workdir=w", "--output=a.png", "--text=a", "--text=b"),
    ],
)
def test_a_flag_that_names_data_is_not_dropped_for_a_second(arguments, cli):
    status, _, messages = cli(*arguments)
    assert status == 1 and "is given twice, as 'a' and 'b'" in messages


def test_held_out_pairs_that_were_cut_short_are_not_scored(trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run")
    write(copy / "test.jsonl", (copy / "test.jsonl").read_text("utf-8").splitlines()[:5])
    with pytest.raises(tx.UserError, match="test.jsonl .* has changed"):
        tx.evaluate(copy)


def test_a_run_that_format_1_trained_the_wrong_way_round_says_so(trained, tmp_path, recwarn):
    run, copy = Workdir(trained), Workdir(tmp_path / "run")
    shutil.copytree(trained, copy.path)
    for source, is_backwards in ("en", False), ("zh", True):
        config = run.read_config().override({"data.source": source})
        origin, valid = run.read_origin() | {"corpus_format": 1}, run.read_pairs("valid")
        copy.write_run(config, origin, run.read_vocabulary(), valid, [])
        recwarn.clear()
        tx.load(copy.path, devices=1)
        assert any("was trained into that" in str(w.message) for w in recwarn) == is_backwards


def test_resuming_a_run_the_wrong_way_round_says_so_once(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(folder := Path(__file__).parents[1] / "format_1")
    copy = shutil.copytree(folder / "run", tmp_path / "run")
    monkeypatch.setattr(training_sources, "in_script_of", mock.Mock(side_effect=[False, True] * 9))
    tx.train(Workdir(copy).read_config(), copy, devices=1)
    assert sum("was trained into that" in str(each.message) for each in recwarn) == 1


def test_unsetting_the_runs_tokeniser_gives_the_usual_one(tmp_path):
    tx.train(small().override({"data.bleu_tokenizer": "char"}), tmp_path, devices=1)
    assert "tok:char" in tx.evaluate(tmp_path, devices=1)["signature"]
    assert "tok:zh" in tx.evaluate(tmp_path, devices=1, bleu_tokenizer=None)["signature"]

"""Damage is found and never deleted, and a failure to read is not taken for it."""

import errno
import json
import random
import re
import shutil
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

import tx
from tests.runs import checksum, files, logged, outcome, small, train_flags
from tx.errors import WorkdirError
from tx.runtime import messages
from tx.runtime.cache import cached
from tx.storage import checkpoints, orbax_arrays
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.sweeps.folder import SweepFolder
from tx.training.loop import Loop

FORMAT_1 = Path(__file__).parents[1] / "format_1"
WEIGHTS = {"a": np.arange(6, dtype=np.float32)}


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def flip(path, bit=None):
    content = bytearray(path.read_bytes())
    bit = len(content) * 4 if bit is None else bit
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def each_flip(path, count, seed=0):
    """Flips seeded bits one at a time, and each bit of the words that say how to check the rest."""
    content = path.read_bytes()
    bits = random.Random(seed).sample(range(len(content) * 8), min(count, len(content) * 8))
    for words in b'"format": 2', b'"checksum"', b'"checksums"':
        if (start := content.find(words)) >= 0:
            bits += range(start * 8, (start + len(words)) * 8)
    for bit in bits:
        flip(path, bit)
        yield bit
        path.write_bytes(content)


def arrays(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def contents(folder):
    return {path.relative_to(folder): content for path, (content, _) in files(folder).items()}


def everything(run):
    vocabulary, held_out = run.read_vocabulary(), map(run.read_pairs, ("valid", "test"))
    return (
        run.read_config(),
        run.read_origin(),
        vocabulary.files,
        run.read_fingerprints(),
        *held_out,
    )


@pytest.mark.parametrize(
    "name",
    ["config.json", "tx-run.json", "sentencepiece.model", "valid.jsonl", "test.jsonl", "*.bin"],
)
def test_a_flipped_bit_in_a_runs_file_is_refused_or_changes_nothing(name, copy):
    config, origin, _, _, *held_out = everything(run := Workdir(copy))
    run.write_run(config, origin, run.read_vocabulary(), *held_out, b"some fingerprints")
    (path,), before = copy.glob(name), everything(run)
    for bit in each_flip(path, 40):
        try:
            assert everything(run) == before, bit
        except tx.UserError as error:
            assert path.name in str(error) and "damaged" in str(error), bit


def test_a_flipped_bit_in_any_file_of_a_checkpoint_sends_the_run_back_one(copy):
    run, intact = Workdir(copy), checkpoints.resumable(Workdir(copy))
    for seed, path in enumerate(sorted(files(copy / "checkpoints" / "40"))):
        for bit in each_flip(path, 100 if path.name == "progress.json" else 3, seed):
            with messages.silenced():
                progress = checkpoints.resumable(run)
            is_same_json = path.name == "progress.json" and progress == intact
            assert progress.step == 30 or is_same_json, (path, bit)


def test_a_flipped_bit_in_the_log_costs_one_line_and_is_told(copy, recwarn):
    lines = (run := Workdir(copy)).read_metrics()
    for path in run.metrics, copy / "metrics.checksums":
        for bit in each_flip(path, 300):
            recwarn.clear()
            read = run.read_metrics()
            lost = [line for line in lines if line not in read]
            assert read == [line for line in lines if line not in lost], bit
            assert len(lost) <= 1 and (not lost or "damaged" in str(recwarn.pop().message)), bit


def test_a_flipped_bit_in_a_sweeps_summary_is_refused_or_changes_nothing(swept, tmp_path):
    path, folder = Path(shutil.copy(swept / "sweep.json", tmp_path)), SweepFolder(tmp_path)
    before = folder.read()
    for bit in each_flip(path, 200):
        try:
            assert folder.read() == before, bit
        except tx.UserError as error:
            assert "sweep.json" in str(error) and "damaged" in str(error), bit


def test_a_changed_record_in_a_sweeps_database_is_refused(tmp_path):
    def sweep():
        vary, url = {"model.heads": [3]}, f"sqlite:///{tmp_path / 'db'}"
        tx.sweep(small(), tmp_path / "sweep", vary, storage=url, devices=1)

    with pytest.raises(tx.UserError, match="No trial is complete"):
        sweep()
    (path := tmp_path / "db").write_bytes(path.read_bytes().replace(b'"seed": 0', b'"seed": 1'))
    with pytest.raises(tx.UserError, match="holds a damaged record"):
        sweep()


def test_a_damaged_cache_is_made_again_and_a_large_one_is_checked_in_little_memory(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TX_CACHE", str(tmp_path))
    builds = []

    def entry(size):
        return cached("x", size, lambda f: builds.append((f / "ids").write_bytes(bytes(size))))

    for name in "ids", "checksums":
        for _ in each_flip(entry(100) / name, 20):
            assert (entry(100) / "ids").read_bytes() == bytes(100)
    entry(30_000_000)
    tracemalloc.start()
    entry(30_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(builds) == 42 and peak < 2_000_000


def test_damaged_weights_give_way_to_others_until_there_are_none(trained, copy):
    flip(damaged := arrays(copy / "checkpoints" / "40" / "weights"))
    with pytest.warns(tx.TxWarning, match=re.escape(f"{damaged} does not match its checksum")):
        last = tx.load(copy, checkpoint="last", devices=1)
    assert checksum(last.params) == checksum(tx.load(trained, checkpoint=30, devices=1).params)
    with pytest.raises(tx.UserError, match="checkpoint=40 is damaged"):
        tx.load(copy, checkpoint=40)
    for step in Workdir(copy).checkpoint_steps()[1:]:
        flip(arrays(copy / "checkpoints" / str(step) / "weights"))
    with pytest.raises(tx.UserError, match="Every checkpoint .* is damaged"):
        tx.load(copy)


@pytest.mark.parametrize("fault", ["commit_success.txt", "progress.json"])
def test_a_run_without_a_whole_checkpoint_is_left_as_it_is(fault, copy, cli):
    if fault == "progress.json":
        for step in Workdir(copy).checkpoint_steps()[1:]:
            shutil.rmtree(copy / "checkpoints" / str(step))
        (copy / "checkpoints" / "40" / fault).write_text('{"progress": {')
    for path in copy.glob(f"checkpoints/*/weights/{fault}"):
        path.unlink()
    before = files(copy)
    others = [[command, f"--workdir={copy}"] for command in ("evaluate", "report")]
    for flags in train_flags(copy), *others, ["compare", copy, copy]:
        status, _, said = cli(*flags)
        assert status == 1 and fault in said and "Train it further" not in said
    assert files(copy) == before


def test_resuming_sets_aside_all_that_is_damaged_and_ends_with_the_very_bits(trained, copy):
    flip(arrays(copy / "checkpoints" / "40" / "training"))
    flip(copy / "metrics.jsonl", 0)
    flip(copy / "test.jsonl")
    checkpoint, before = contents(copy / "checkpoints" / "40"), contents(copy)
    tx.train(small(), copy, devices=1)
    log, weights = outcome(trained)
    assert outcome(copy) == (log[1:], weights)
    assert Workdir(copy).read_pairs("test") == Workdir(trained).read_pairs("test")
    assert contents(copy / "damaged" / "checkpoints-40") == checkpoint
    for name in "metrics.jsonl", "test.jsonl":
        assert (copy / "damaged" / name).read_bytes() == before[Path(name)]


def test_a_checkpoint_that_is_damaged_as_the_run_goes_is_not_averaged(tmp_path, monkeypatch):
    def finish(loop, real=Loop._finish):
        loop.recorder.wait()
        flip(arrays(tmp_path / "checkpoints" / "30" / "weights"))
        return real(loop)

    monkeypatch.setattr(Loop, "_finish", finish)
    tx.train(small(), tmp_path, devices=1)
    assert checkpoints.newest(Workdir(tmp_path)).averaged_steps == (40,)
    assert (tmp_path / "damaged" / "checkpoints-30" / "progress.json").exists()


def saved(folder, *steps):
    run = Workdir(folder)
    for step in steps:
        checkpoints.save(run, Progress(step=step), WEIGHTS, WEIGHTS)
    return run


def test_pruning_and_saving_delete_only_what_is_whole_or_was_never_finished(tmp_path):
    run = saved(tmp_path, 1, 2, 3, 4, 5, 6)
    (run.checkpoint(2) / "progress.json").unlink()
    (run.checkpoint(3) / "progress.json").rename(run.checkpoint(3) / "progress.json.partial")
    shutil.rmtree(run.checkpoint(4) / "training")
    checkpoints.prune(run, Progress(step=6))
    saved(tmp_path, 6)
    assert run.checkpoint_steps() == [6, 5]
    assert {p.name for p in (tmp_path / "damaged").iterdir()} == {"checkpoints-2", "checkpoints-6"}


@pytest.mark.parametrize("name", ["progress.json", "progress.json.partial"])
def test_a_first_checkpoint_that_a_kill_left_unfinished_lets_the_run_start(name, tmp_path):
    """Format 1 had no marker, so one without it is kept."""
    record = (run := saved(tmp_path, 1)).checkpoint(1) / "progress.json"
    record.unlink() if name == record.name else record.rename(record.with_name(name))
    checkpoints.go_back_to(run, start := checkpoints.resumable(run))
    assert (start, run.checkpoint_steps()) == (Progress(), [])
    assert (tmp_path / "damaged").exists() == (name == record.name)


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES])
@pytest.mark.parametrize("name", ["progress.json", "manifest.ocdbt", "metrics.jsonl", "*.model"])
def test_a_failure_to_read_is_no_damage_and_costs_nothing(name, number, copy, monkeypatch):
    def failing(path, *arguments, real=Path.open, **options):
        if path.match(name):
            raise OSError(number, "The disk says no")
        return real(path, *arguments, **options)

    before = contents(copy / "checkpoints"), logged(copy)
    with monkeypatch.context() as patch, pytest.raises(WorkdirError, match="says no") as raised:
        patch.setattr(Path, "open", failing)
        tx.train(small({"train.steps": 44}), copy, devices=1)
    assert "damaged" not in str(raised.value) and not (copy / "damaged").exists()
    assert (contents(copy / "checkpoints"), logged(copy)) == before


def test_an_error_of_the_system_within_tensorstore_is_no_damage(tmp_path):
    manifest = (run := saved(tmp_path, 1)).checkpoint(1) / "weights" / "manifest.ocdbt"
    manifest.unlink()
    manifest.symlink_to(manifest)  # Unlike a permission, a loop of links also stops root.
    with pytest.raises(WorkdirError, match="Cannot read .* symbolic links"):
        checkpoints.load(run, 1, "weights", WEIGHTS)


@pytest.mark.parametrize("format_1", [False, True])
def test_a_kill_between_any_two_writes_of_a_resume_leaves_a_run_that_opens(
    format_1, trained, tmp_path, monkeypatch
):
    source = Workdir(FORMAT_1 / "run" if format_1 else trained)
    config, origin, _, _, *held_out = everything(source)
    longer, vocabulary = config.override({"train.steps": 999}), source.read_vocabulary()
    run, moments = Workdir(shutil.copytree(source.path, tmp_path / "run")), []

    def replace(path, target, real=Path.replace):
        moments.append(shutil.copytree(run.path, tmp_path / str(len(moments))))
        return real(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        run.write_run(longer, origin, vocabulary, *held_out, b"new")
    assert len(moments) >= 3
    for killed in map(Workdir, moments):
        assert everything(killed)[0] in (config, longer)
        killed.write_run(longer, origin, vocabulary, *held_out, b"new")
        assert everything(killed) == everything(run) and not (killed.path / "damaged").exists()


def test_a_run_of_format_1_is_checked_from_its_resume_on(tmp_path, cli):
    copy = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    flags = f"--data.train={FORMAT_1 / 'pairs.tsv'}", "--train.steps=301"
    status, _, said = cli("train", f"--workdir={copy}", "--devices=1", *flags)
    assert status == 0 and "damaged" not in said
    assert json.loads((copy / "config.json").read_text())["format"] == 2
    flip(arrays(copy / "checkpoints" / "301" / "weights"))
    assert checkpoints.select(Workdir(copy), "last") == [300]
    (log := copy / "metrics.jsonl").write_text(log.read_text().replace(": 50,", ": 51,", 1))
    assert len(Workdir(copy).read_metrics()) == len(logged(copy)) - 1
    flip(copy / "sentencepiece.model")
    with pytest.raises(tx.UserError, match="sentencepiece.model is damaged"):
        tx.load(copy)


def test_an_edited_config_serves_a_new_run_and_opens_its_own_only_as_format_1(copy, cli, tmp_path):
    settings = json.loads((copy / "config.json").read_text())
    settings["decode"]["beam"] = 7
    for folder in tmp_path, copy:
        (folder / "config.json").write_text(json.dumps(settings))
        status, out, said = cli("config", f"--config={folder / 'config.json'}")
        assert status == 0 and "beam = 7" in out and ("has changed" in said) == (folder == copy)
    with pytest.raises(tx.UserError, match="config.json is damaged, or has changed"):
        tx.load(copy)
    (copy / "config.json").write_text(json.dumps(settings | {"format": 1}))
    assert tx.load(copy, devices=1).config.decode.beam == 7


@pytest.mark.parametrize(
    "name", ["runs\\de", "[v2]", "a?b", "a*", "x.__lock", "logs:", "latin\udcff", "link/../up"]
)
def test_arrays_lie_in_their_folder_whatever_its_name(name, tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "er")
    run = saved(tmp_path / name / "run", 1)
    assert all(path.is_relative_to(run.path.resolve()) for path in files(tmp_path))
    moved = shutil.copytree(run.checkpoint(1), tmp_path / "moved")
    for folder in run.checkpoint(1), moved:
        read = orbax_arrays.read_arrays(folder / "weights", WEIGHTS)
        assert jax.tree.all(jax.tree.map(np.array_equal, read, WEIGHTS))


def test_a_run_with_a_backslash_in_its_name_is_an_ordinary_one(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tx.train(small(), "runs\\de", devices=1)
    assert [path.name for path in tmp_path.iterdir()] == ["runs\\de"]
    assert outcome(tmp_path / "runs\\de") == outcome(trained)


def test_the_log_of_a_run_whose_checkpoints_are_gone_is_kept(copy):
    log = (copy / "metrics.jsonl").read_bytes()
    shutil.rmtree(copy / "checkpoints")
    (copy / "training_sources.bin").unlink()
    with pytest.warns(tx.TxWarning, match="The log goes beyond the checkpoints"):
        tx.train(small({"train.steps": 1}), copy, devices=1)
    assert (copy / "damaged" / "metrics.jsonl").read_bytes() == log
    assert tx.evaluate(copy, devices=1)["seen_in_training"] == 0

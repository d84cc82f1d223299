"""Runs that keep some weights as they are: what they store, and that their workdirs stay whole."""

import errno
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import tx
from tests.runs import checksum, files, logged, only_on_a_cpu, outcome, small
from tests.steps import assert_close
from tests.training.test_fine_tuning import fail_at_validation, fine_tuning
from tx.runtime import parallel
from tx.runtime.devices import local_devices
from tx.storage import checkpoints, workdir
from tx.storage.frozen_file import read_frozen, write_frozen
from tx.training import launch

LORA = {"train": {"lora": 2, "average_last": 2, "ema_decay": 0.5, "log_layers": True}}


def weights(run, checkpoint=None):
    return tx.load(run, checkpoint=checkpoint, devices=1).params.unfreeze()


@pytest.fixture(scope="module")
def adapted(trained, tmp_path_factory):
    """A finished run under LoRA, whose source is gone."""
    folder = tmp_path_factory.mktemp("adapted")
    source = shutil.copytree(trained, folder / "source")
    tx.train(fine_tuning(source, LORA), folder / "run", devices=1)
    shutil.rmtree(source)
    return folder / "run"


def test_only_the_matrices_change_and_by_that_rank(adapted, trained):
    before, after = flatten_dict(weights(trained)), flatten_dict(weights(adapted, "last"))
    for name, x in before.items():
        if name[-1] == "kernel":
            assert np.linalg.matrix_rank(after[name] - x, tol=1e-5) == 2
        else:
            np.testing.assert_array_equal(after[name], x)
    first = logged(adapted)[0]
    assert first["gradient_norm/embedding"] == 0 < first["gradient_norm/encoder_0"]
    assert first["weight_norm/embedding"] == pytest.approx(np.linalg.norm(before["embedding",]))


def test_the_frozen_weights_are_stored_once(adapted, trained):
    with np.load(adapted / "frozen.npz") as stored:
        assert_close(dict(stored), flatten_dict(weights(trained), sep="/"), 0)
    listings = [path.read_text() for path in adapted.glob("checkpoints/*/*/_METADATA")]
    assert len(listings) == 4 and all("encoder_0" in x and "embedding" not in x for x in listings)


def test_the_average_is_that_of_the_merged_weights(adapted):
    mean = jax.tree.map(lambda a, b: (a + b) / 2, weights(adapted, 4), weights(adapted, 8))
    assert_close(weights(adapted, "average"), mean, 2e-7)


def test_validation_and_a_saved_model_have_the_merged_weights(adapted, tmp_path):
    translator = tx.load(adapted, checkpoint=8, devices=1)
    translator.save(tmp_path)
    assert checksum(weights(tmp_path)) == checksum(translator.params.unfreeze())
    loss = tx.evaluate(tmp_path, split="valid", devices=1, beam=1)["loss"]
    assert loss == pytest.approx(logged(adapted)[-1]["valid_loss"], rel=1e-6)


def test_it_resumes_to_the_very_bits_when_the_source_is_gone(adapted, trained, tmp_path):
    config = fine_tuning(shutil.copytree(trained, tmp_path / "source"), LORA)
    with pytest.raises(ZeroDivisionError):
        tx.train(config, tmp_path / "run", devices=1, callbacks=[fail_at_validation])
    shutil.rmtree(tmp_path / "source")
    tx.train(config, tmp_path / "run", devices=1)
    assert outcome(tmp_path / "run") == outcome(adapted)


@pytest.mark.parametrize("moment", ["writing", "recording"])
def test_a_run_that_ends_while_it_stores_them_starts_again(
    moment, adapted, trained, tmp_path, monkeypatch
):
    def full_disk(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    def recording(path, value, write=workdir.write_json):
        if "frozen.npz" in value.get("checksums", ()):
            full_disk(path.with_suffix(".json.partial"))
        write(path, value)

    faults = {
        "writing": (checkpoints, "write_frozen", full_disk),
        "recording": (workdir, "write_json", recording),
    }
    with monkeypatch.context() as patch, pytest.raises(tx.UserError, match="Cannot write the froz"):
        patch.setattr(*faults[moment])
        tx.train(fine_tuning(trained, LORA), tmp_path, devices=1)
    tx.train(fine_tuning(trained, LORA), tmp_path, devices=1)
    assert outcome(tmp_path) == outcome(adapted) and not (tmp_path / "damaged").exists()


@pytest.mark.parametrize("is_missing", [False, True])
def test_damage_to_them_is_refused_and_changes_nothing(is_missing, adapted, tmp_path, cli):
    path = shutil.copytree(adapted, tmp_path / "run") / "frozen.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink() if is_missing else path.write_bytes(content)
    before = files(tmp_path / "run" / "checkpoints")
    with pytest.raises(tx.UserError, match="frozen.npz.* Restore it from a copy"):
        tx.load(tmp_path / "run")
    status, _, said = cli("train", f"--workdir={path.parent}", "--train.steps=9", "--devices=1")
    assert status == 1 and "frozen.npz" in said and files(path.parent / "checkpoints") == before
    with pytest.raises(tx.UserError, match="belongs to the run"):
        tx.report(tmp_path / "run", path)


@only_on_a_cpu("an accelerator has its own memory")
def test_a_cpus_devices_use_the_very_arrays_that_were_read(tmp_path):
    arrays = {"a": {"b": np.arange(999.0, dtype="f")}, "c": np.ones((3, 5), jax.numpy.bfloat16)}
    write_frozen(tmp_path / "file", arrays)
    read = read_frozen(tmp_path / "file", arrays)
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), read, arrays)
    shards = parallel.replicate(read["a"]["b"], local_devices(2)).addressable_shards
    assert {x.data.unsafe_buffer_pointer() for x in shards} == {read["a"]["b"].ctypes.data}


@pytest.mark.slow
def test_trials_share_them_in_one_step(adapted, trained, tmp_path, capsys):
    tx.sweep(fine_tuning(trained, LORA), tmp_path, seeds=2, vectorise=2, devices=2)
    said = capsys.readouterr().err
    assert "2 trials train together" in said and "cannot train together" not in said
    assert_close(weights(tmp_path / "trials" / "001-seed0", 8), weights(adapted, 8), 1e-3)


@pytest.mark.slow
def test_trials_whose_frozen_weights_differ_after_all_train_apart(
    trained, tmp_path, monkeypatch, capsys
):
    def by_seed(model, run, *others, start=launch.starting_state):
        state, frozen = start(model, run, *others)
        return state, frozen | {"embedding": frozen["embedding"] + run.config.train.seed}

    monkeypatch.setattr(launch, "starting_state", by_seed)
    tx.sweep(fine_tuning(trained, LORA), tmp_path, seeds=2, vectorise=2, devices=2)
    assert "their frozen weights differ" in capsys.readouterr().err
    for seed in 0, 1:
        own = weights(tmp_path / "trials" / f"001-seed{seed}")["embedding"]
        np.testing.assert_array_equal(own, weights(trained)["embedding"] + seed)


@pytest.mark.slow
def test_a_run_that_freezes_everything_still_ends(trained, tmp_path):
    changes = {"train.init_from": trained, "train.freeze": "embedding,encoder,decoder"}
    for steps in 1, 2:
        tx.train(small(changes | {"train.steps": steps}), tmp_path, devices=2)
    assert checksum(weights(tmp_path, "average")) == checksum(weights(trained))

"""The record in a folder or a database, and how sweeps of earlier formats come by one."""

import json
import os
import shutil
import uuid
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import tx
from tests.runs import files, small
from tests.sweeps.pretend import pretended
from tx.storage.checksums import sealed, without_seal
from tx.sweeps.folder import SweepFolder

TESTS = Path(__file__).parents[1]
DATABASE = os.environ.get("TX_TEST_DATABASE")
DROPOUT = {"model.dropout": "0:0.5"}
DATABASES = [
    "sqlite",
    pytest.param("postgresql", marks=pytest.mark.skipif(not DATABASE, reason="needs PostgreSQL")),
]


def url_of(kind, folder):
    return (
        DATABASE.replace(":", "+psycopg:", 1) if kind == "postgresql" else f"sqlite:///{folder}/db"
    )


@pytest.mark.parametrize("lost", ["sweep.json", "sweep.backup.json", "results.csv"])
def test_any_one_file_can_be_lost(lost, swept, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "copy")
    (copy / lost).unlink()
    before = files(copy / "trials")
    assert SweepFolder(copy).results().trials == SweepFolder(swept).results().trials
    tx.sweep(small(), copy, devices=1)
    assert (copy / lost).read_bytes() == (swept / lost).read_bytes()
    assert files(copy / "trials") == before


def test_a_damaged_record_is_refused_and_left_as_it_is(swept, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "copy")
    (path := copy / "sweep.json").write_text(path.read_text().replace('"seed": 1', '"seed": 7'))
    before = files(copy)
    with pytest.raises(tx.UserError, match="sweep.json is damaged"):
        tx.sweep(small(), copy)
    assert files(copy) == before
    path.write_text(path.read_text().replace('"format": 3', '"format": 1'))
    assert SweepFolder(copy).results().trials[1].seed == 7


def test_a_newer_format_is_refused(swept, tmp_path):
    stored = json.loads((swept / "sweep.json").read_text())
    (tmp_path / "sweep.json").write_text(json.dumps(sealed(without_seal(stored) | {"format": 4})))
    with pytest.raises(tx.UserError, match="has format 4"):
        tx.sweep(small(), tmp_path)


def test_a_new_database_is_filled_from_the_folder_and_an_old_copy_is_refused(tmp_path):
    def sweep(database, trials):
        url = f"sqlite:///{tmp_path / database}"
        return tx.sweep(small(), tmp_path / "s", DROPOUT, trials=trials, storage=url)

    with pretended() as taken:
        sweep("first", 1)
        shutil.copy(tmp_path / "first", tmp_path / "stale")
        two = sweep("first", 2)
        with pytest.raises(tx.UserError, match="lacks trial 002-seed0"):
            sweep("stale", 3)
        assert sweep("new", 3).trials[:2] == two.trials
    assert taken == ["001-seed0", "002-seed0", "003-seed0"]


@pytest.mark.parametrize("kind", DATABASES)
def test_a_machine_with_its_own_folder_learns_the_sweep_from_the_database(kind, tmp_path):
    place = {"storage": url_of(kind, tmp_path), "study": str(uuid.uuid4())}
    with pretended(stop_after=1), pytest.raises(KeyboardInterrupt):
        tx.sweep(small(), tmp_path / "a", DROPOUT, trials=3, **place)
    with pytest.raises(tx.UserError, match="has train.steps=40"):
        tx.sweep(small({"train.steps": 9}), tmp_path / "b", DROPOUT, trials=3, **place)
    with pretended() as taken:
        result = tx.sweep(small(), tmp_path / "b", DROPOUT, trials=3, **place)
        tx.sweep(small(), tmp_path / "a", **place)
    assert taken == ["002-seed0", "003-seed0"]
    assert SweepFolder(tmp_path / "a").results().trials == result.trials


@pytest.fixture
def old(tmp_path):
    """A sweep of format 1, whose journal has three lines for each of its three trials."""
    return shutil.copytree(TESTS / "format_1" / "sweep", tmp_path / "sweep")


def go_on(folder, **options):
    """The trials that this runs, and the results."""
    config = SweepFolder(TESTS / "format_1" / "sweep").results().config
    config = config.override({"data.train": TESTS / "format_1" / "pairs.tsv"})
    with pretended() as taken:
        tx.sweep(config, folder, {"model.heads": [2, 1, 3]}, **options)
    return taken, (folder / "results.csv").read_text()


def keep_lines(path, count, tail=b""):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]) + tail)


def edit_summary(folder, trials=3, **launch):
    stored = json.loads((folder / "sweep.json").read_text())
    stored["trials"], stored["launch"] = stored["trials"][:trials], stored["launch"] | launch
    (folder / "sweep.json").write_text(json.dumps(stored))


@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: None,
        lambda folder: (folder / "sweep.json").unlink(),
        lambda folder: (folder / "sweep.journal").unlink(),
        lambda folder: keep_lines(folder / "sweep.journal", 0),
        lambda folder: keep_lines(folder / "sweep.journal", 6),
        lambda folder: edit_summary(folder, trials=1),
    ],
    ids=["whole", "no sweep.json", "no journal", "empty journal", "short journal", "stale json"],
)
def test_an_old_sweep_keeps_all_that_either_of_its_files_knows(harm, old):
    before = (old / "results.csv").read_text()
    harm(old)
    assert go_on(old) == ([], before)
    assert SweepFolder(old).read().format == 3 and not (old / "sweep.journal").exists()
    assert [list(curve) for curve in SweepFolder(old).read().curves.values()] == [[20], [20]]


def test_an_old_journal_that_is_damaged_is_kept(old):
    before = (old / "results.csv").read_text()
    keep_lines(old / "sweep.journal", 4, b'{"op_code":6,"wor')
    damaged = (old / "sweep.journal").read_bytes()
    assert go_on(old) == ([], before)
    assert (old / "damaged" / "sweep.journal").read_bytes() == damaged


def test_an_old_sweep_that_was_half_done_goes_on(old):
    keep_lines(old / "sweep.journal", 6)
    edit_summary(old, trials=1)
    assert go_on(old)[0] == ["002-seed0"]
    states = [trial.state for trial in SweepFolder(old).results().trials]
    assert states == ["complete", "complete", "failed"]


@pytest.mark.parametrize("kind", DATABASES)
def test_an_old_study_in_a_database_is_taken_over(kind, old, tmp_path):
    url, name = url_of(kind, tmp_path), str(uuid.uuid4())
    journal = JournalStorage(JournalFileBackend(str(old / "sweep.journal")))
    source = optuna.load_study(study_name="sweep", storage=journal)
    study = optuna.create_study(storage=url, study_name=name, direction="maximize")
    study.set_user_attr("basis", source.user_attrs["basis"])
    for trial in source.trials:
        trial.intermediate_values = {10: 0.5}
        study.add_trial(trial)
    before = (old / "results.csv").read_text()
    (old / "sweep.journal").unlink()
    edit_summary(old, trials=1, study=name, in_database=True)  # Others ran the rest.
    shutil.rmtree(old / "trials" / "002-seed0")
    assert go_on(old, storage=url) == ([], before)
    assert SweepFolder(old).read().curves["002-seed0"] == {10: 0.5}

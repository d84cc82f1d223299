"""An output replaces the old one only when it is complete, and never a run's own file."""

import io
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tx
from tests.runs import files, train_flags
from tx.storage.outputs import new_file, new_folder

ONE = np.ones((1, 1, 1, 1))
MAPS = "a", "b", ["a"], ["b"], ONE, ONE, ONE


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def python(program, *arguments, **options):
    start = "import os, signal, sys; from tx.storage.outputs import *\n"
    start += "signal.signal(signal.SIGINT, signal.SIG_DFL)\n"  # As the command line does.
    command = [sys.executable, "-c", start + program, *map(str, arguments)]
    return subprocess.run(command, timeout=60, **options).returncode


def test_translations_replace_a_file_only_when_complete(trained, cli, tmp_path, monkeypatch):
    (old := tmp_path / "old.txt").write_text("precious\n")
    old.chmod(0o640)
    (link := tmp_path / "link").symlink_to(old.name)

    def translate(content):
        (tmp_path / "in").write_bytes(content)
        with (tmp_path / "in").open() as file:
            monkeypatch.setattr("sys.stdin", file)
            return cli("translate", f"--workdir={trained}", "--devices=1", f"--output={link}")[0]

    assert translate(b"I am a student.\n\xff\n") == 1 and old.read_text() == "precious\n"
    assert translate(b"I am a student.\n") == 0
    assert old.read_text("utf-8") == tx.load(trained, devices=1).translate("I am a student.") + "\n"
    assert link.is_symlink() and stat.S_IMODE(old.stat().st_mode) == 0o640
    assert names(tmp_path) == ["in", "link", "old.txt"]


@pytest.mark.parametrize("name", ["maps.png", "maps.svg", "maps.pdf", "maps.html"])
def test_a_picture_that_fails_spares_the_old_one(name, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        for target in arguments[1:2]:
            (target.write if isinstance(target, io.IOBase) else Path(target).write_bytes)(b"half")
        raise KeyboardInterrupt

    (path := tmp_path / name).write_text("precious")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    monkeypatch.setattr("tx.pictures.attention.page", fail)
    with pytest.raises(KeyboardInterrupt):
        tx.Attention(*MAPS).save(path)
    assert path.read_text() == "precious" and names(tmp_path) == [name]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_spares_the_old_file_and_blocks_no_retry(number, tmp_path):
    (tmp_path / "old").write_text("precious")
    (tmp_path / "empty").mkdir()
    program = (
        "with new_file('x', 'old') as f, new_folder('x', 'empty') as a, new_folder('x', 'a/b'):\n"
        "    f.write(b'half'); f.flush(); (a / 'half').touch()\n"
        "    signal.raise_signal(int(sys.argv[1]))"
    )
    assert python(program, int(number), cwd=tmp_path) == -number
    assert (tmp_path / "old").read_text() == "precious"
    if number != signal.SIGKILL:
        assert names(tmp_path) == ["empty", "old"] and not names(tmp_path / "empty")
    for name in "empty", "a/b":
        with new_folder("output", tmp_path / name) as folder:
            (folder / "whole").touch()
        assert names(tmp_path / name) == ["whole"]
    assert names(tmp_path) == ["a", "empty", "old"]


def test_a_kill_while_a_folder_is_filled_blocks_no_retry(tmp_path):
    program = (
        "sys.addaudithook(lambda event, paths: event == 'os.rename' and "
        "str(paths[1]).endswith('config.json') and os.kill(os.getpid(), signal.SIGKILL))\n"
        "with new_folder('x', '.') as f: (f / 'config.json').touch(); (f / 'weights').touch()"
    )
    assert python(program, cwd=tmp_path) == -signal.SIGKILL and "weights" in names(tmp_path)
    with new_folder("output", tmp_path) as folder:
        (folder / "whole").touch()
    assert names(tmp_path) == ["whole"]


def test_pipes_and_standard_output_stream(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with new_file("output", pipe) as file:
        file.write(b"at once")
        file.flush()
        assert os.read(reader, 99) == b"at once"
    os.close(reader)
    (log := tmp_path / "log").write_text("before ")
    with log.open("a") as appended:
        python("with new_file('x', '/dev/stdout') as f: f.write(b'during ')", stdout=appended)
        appended.write("after")
    assert pipe.is_fifo() and log.read_text() == "before during after"


def test_no_output_lands_on_what_a_run_or_sweep_keeps(trained, swept, tmp_path, cli):
    run, sweep = shutil.copytree(trained, tmp_path / "r"), shutil.copytree(swept, tmp_path / "s")
    (tmp_path / "page.html").symlink_to(run / "config.json")
    (tmp_path / "steps").symlink_to(run / "checkpoints")
    before = files(tmp_path)
    for path in *before, tmp_path / "steps" / "40" / "new", run / "vocabulary.json":
        with pytest.raises(tx.UserError, match="belongs to the"), new_file("output", path):
            pass
    for flags in (
        ["translate", f"--output={sweep / 'results.csv'}"],
        ["report", f"--output={tmp_path / 'page.html'}"],
        ["attention", "--text=a", f"--output={run / 'checkpoints' / '50' / 'a.png'}"],
        ["export", "--format=ctranslate2", f"--output={tmp_path / 'steps' / '50'}"],
        ["train", f"--profile={run / 'checkpoints' / '50'}"],
    ):
        status, _, said = cli(*flags, f"--workdir={trained}")
        assert status == 1 and "belongs to the" in said
    assert "belongs to the" in cli(*train_flags(run / "checkpoints" / "50"))[2]
    assert files(tmp_path) == before and not (run / "checkpoints" / "50").exists()
    for folder in run, sweep, sweep / "trials" / "001-seed0":
        for name in "report.html", "heads.png", "test.out":
            with new_file("output", folder / name) as file:
                file.write(b"allowed")


@pytest.mark.parametrize("url", ["gs://bucket/run.html", "s3://bucket/run.html"])
def test_a_url_is_refused_with_the_way_to_mount_a_bucket(url, trained, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flags in (
        ["train", "--preset=demo", f"--workdir={url}"],
        ["train", "--preset=demo", "--workdir=run", f"--profile={url}"],
        ["sweep", "--preset=demo", f"--workdir={url}"],
        ["import", "--pretrained=.", f"--workdir={url}"],
        ["evaluate", f"--workdir={url}"],
        ["translate", f"--workdir={trained}", f"--output={url}"],
        ["report", f"--workdir={trained}", f"--output={url}"],
        ["attention", f"--workdir={trained}", "--text=a", f"--output={url}"],
        ["export", f"--workdir={trained}", "--format=ctranslate2", f"--output={url}"],
    ):
        status, _, said = cli(*flags)
        assert status == 1 and f"{url} is a URL" in said and "Mount a bucket" in said
    with pytest.raises(tx.UserError, match="is a URL"):
        tx.train(tx.preset("demo"), Path(url))
    assert not names(tmp_path)

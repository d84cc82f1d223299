import functools
import hashlib
import http.server
import shutil
import threading
import time

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.data.readers import multi30k
from tx.errors import UserError

FILES = {"val.lc.norm.tok.en": b"a dog .\n", "val.lc.norm.tok.de": b"ein hund .\n"}
SPEC = "multi30k-tok:valid"


def read(spec, **settings):
    return list(read_pairs([spec], DataConfig(**settings)))


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.server.faults:
            return super().do_GET()
        self.send_response(self.server.faults.pop(0))
        self.send_header("Content-Length", "9")
        self.end_headers()
        return self.wfile.write(b"a do")  # It breaks off.

    def log_request(self, *details):
        self.server.requests.append(self.path)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/multi30k"


@pytest.fixture
def host(tmp_path, monkeypatch, cache):
    """A server on this machine, in the place of the real one."""
    (tmp_path / "host/tok").mkdir(parents=True)
    handler = functools.partial(Handler, directory=tmp_path / "host")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.folder = [], tmp_path / "host/tok"
        server.faults = []
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # Between retries.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(multi30k, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture
def small(host, monkeypatch):
    for name, content in FILES.items():
        (host.folder / name).write_bytes(content)
        monkeypatch.setitem(multi30k.SHA256, name, hashlib.sha256(content).hexdigest())
    return host


def test_it_is_downloaded_once(small, cache):
    assert read(SPEC) == [("a dog .", "ein hund .")]
    assert read(SPEC, source="de", target="en") == [("ein hund .", "a dog .")]
    assert len(small.requests) == 2
    assert {path.name for path in (cache / "tok").iterdir()} == FILES.keys()


def test_a_busy_host_and_a_broken_connection_are_tried_again(small):
    small.faults += [503, 200]
    assert read(SPEC) == [("a dog .", "ein hund .")]
    assert len(small.requests) == 4


def test_files_in_the_cache_need_no_host(small, cache, capsys):
    shutil.copytree(small.folder, cache / "tok")
    assert len(read(SPEC)) == 1
    assert (small.requests, capsys.readouterr().err) == ([], "")


def test_a_download_is_as_readable_as_any_new_file(small, cache):
    read(SPEC)
    for name in FILES:
        assert (cache / "tok" / name).stat().st_mode == (small.folder / name).stat().st_mode


def test_a_damaged_copy_is_replaced(small, cache):
    pairs = read(SPEC)
    (cache / "tok/val.lc.norm.tok.de").write_bytes(b"ein\n")
    assert read(SPEC) == pairs


def test_a_wrong_download_is_not_kept(small, cache):
    (small.folder / "val.lc.norm.tok.en").write_bytes(b"<html>Sign in to the network</html>")
    with pytest.raises(UserError, match="checksum"):
        read(SPEC)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_with_the_host_down_the_advice_works(small, cache):
    small.shutdown()
    small.server_close()
    with pytest.raises(UserError) as refusal:
        read(SPEC)
    assert f"{multi30k.ADDRESS}/tok/val.lc.norm.tok.en" in str(refusal.value)
    assert str(cache / "tok") in str(refusal.value)
    shutil.copytree(small.folder, cache / "tok", dirs_exist_ok=True)
    assert len(read(SPEC)) == 1


def test_a_cache_that_cannot_be_written(small, cache):
    cache.parent.write_text("a file")
    with pytest.raises(UserError, match="TX_CACHE"):
        read(SPEC)


@pytest.mark.parametrize(
    ("name", "first"), [("multi30k", "A man in an"), ("multi30k-tok", "a man in an")]
)
def test_the_real_files_have_these_checksums(host, shared_data, name, first):
    for path in (shared_data / "multi30k").glob("*/*"):
        (host.folder.parent / path.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(path, host.folder.parent / path.parent.name / path.name)
    splits = [read(f"{name}:{split}") for split in ("train", "valid", "test")]
    assert list(map(len, splits)) == [29_000, 1014, 1000]
    assert splits[2][0][0].startswith(first)

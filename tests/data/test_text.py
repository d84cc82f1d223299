import gzip
import io
import os
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tx.data.text import MAX_LINE, clean, read_lines, stream_lines
from tx.errors import UserError

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
awkward_text = st.text("ae\u0301 \t\r\x0b\x85\xa0\u2028\u3000\ufeff学😀", max_size=12)


class Trickle(io.BytesIO):
    """A pipe so slow that every character is split between reads."""

    def read1(self, size):
        return super().read1(1)


def test_clean_keeps_everything_but_marks_and_white_space():
    assert clean("\ufeff Cafe\u0301\xa0\t是，\u2028①\ufeffﬁ \r") == "Café 是， ①ﬁ"


@quick
@given(awkward_text)
def test_clean_text_is_a_fixed_point_whatever_its_normal_form(text):
    assert clean(clean(text)) == clean(text) == clean(unicodedata.normalize("NFD", text))


@quick
@given(st.lists(awkward_text, max_size=5), st.sampled_from(["utf-8", "utf-16", "gb18030"]))
def test_only_lf_ends_a_line(lines, encoding):
    content = "".join(line + "\n" for line in lines).encode(encoding)
    assert list(stream_lines(Trickle(content), "pipe", encoding)) == lines


def test_a_line_is_given_before_the_stream_ends():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # A read that would wait ends the stream, and fails the test.
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as pipe:
        lines = stream_lines(stream, "pipe")
        for word in ("one", "two"):
            pipe.write(f"{word}\n".encode())
            assert next(lines) == word


@pytest.mark.parametrize("good_lines", [0, 2, 30_000])
@pytest.mark.parametrize("bad", [b"caf\xe9\nnext\n", b"cut \xe5\xad", "a\n".encode("utf-16-le")])
def test_undecodable_text_is_refused_by_its_line(good_lines, bad):
    stream = io.BytesIO("学生\n".encode() * good_lines + bad)
    with pytest.raises(UserError, match=rf"^pipe, line {good_lines + 1}: .*Convert it\.$"):
        list(stream_lines(stream, "pipe", remedy="Convert it."))


def test_utf_16_without_a_mark_is_refused():
    with pytest.raises(UserError, match="line 1.*data.encoding"):
        list(stream_lines(io.BytesIO("a\n".encode("utf-16-le")), "pipe", "utf-16"))


def test_cr_alone_is_not_taken_for_one_long_line():
    with pytest.raises(UserError, match="CR alone"):
        list(stream_lines(io.BytesIO(b"one\rtwo\r"), "pipe"))


def test_the_longest_line_is_read_and_a_longer_one_refused():
    lines = stream_lines(io.BytesIO(b"a" * MAX_LINE + b"\n" + b"a" * (MAX_LINE + 1) + b"\n"), "f")
    assert len(next(lines)) == MAX_LINE
    with pytest.raises(UserError, match="f, line 2: over 1,000,000"):
        next(lines)


def test_a_gigabyte_without_a_line_end_is_refused_in_little_memory(tmp_path):
    path = tmp_path / "endless.txt.gz"
    path.write_bytes(gzip.compress(b"a" * 2**20) * 1024)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="endless.txt.gz, line 1"):
            list(read_lines(path))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


WHOLE = gzip.compress(b"one\ntwo\n", mtime=0)


@pytest.mark.parametrize("content", [WHOLE[:-4], WHOLE[:10] + b"\xff" * 20, b"plain\n", None])
def test_a_damaged_or_missing_file_is_named(tmp_path, content):
    path = tmp_path / "a.GZ"
    if content:
        path.write_bytes(content)
    with pytest.raises(UserError, match="a.GZ"):
        list(read_lines(path))

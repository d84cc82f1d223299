from collections import Counter

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs


@pytest.fixture
def read_files(tmp_path, monkeypatch):
    """Writes files of bytes, text, lines or rows, and reads them as one SPEC."""
    monkeypatch.chdir(tmp_path)

    def read(files, source=None, target=None, **settings):
        for name, content in files.items():
            if isinstance(content, list):
                lines = (row if isinstance(row, str) else "\t".join(row) for row in content)
                content = "".join(line + "\n" for line in lines)
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.counts = Counter()
        data = DataConfig(source=source, target=target, **settings)
        return list(read_pairs([",".join(files)], data, read.counts))

    return read

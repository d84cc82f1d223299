import math

import pytest

from tx.storage.tensorboard_events import EventFile


def test_tensorboards_own_reader_finds_every_event(tmp_path):
    loader = pytest.importorskip("tensorboard.backend.event_processing.event_file_loader")
    long = "layers/" + "損" * 60
    events = EventFile(tmp_path, first_step=128)
    for scalar in (128, "loss", 0.25), (2**40, long, -3), (0, "/a b", 1e300), (1, "done", True):
        events.scalar(*scalar)
    events.sync()
    version, start, *rest = loader.LegacyEventFileLoader(str(*tmp_path.iterdir())).Load()
    events.close()
    assert version.file_version == "brain.Event:2" and version.wall_time > 1e9
    assert (start.step, start.session_log.status) == (128, start.session_log.START)
    assert [(e.step, v.tag, v.simple_value) for e in rest for v in e.summary.value] == [
        (128, "loss", 0.25),
        (2**40, long, -3),
        (0, "a_b", math.inf),
        (1, "done", 1),
    ]

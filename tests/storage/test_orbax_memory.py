import tracemalloc

import jax
import numpy as np

from tx.runtime import parallel
from tx.storage.orbax_arrays import read_arrays, write_arrays


def test_arrays_of_many_chunks_and_turns_come_back_and_are_never_copied_whole(
    tmp_path, monkeypatch
):
    for name in "_CHUNK_BYTES", "_FILE_BYTES", "_READ_TOGETHER":
        monkeypatch.setattr(f"tx.storage.orbax_memory.{name}", 2**18)
    write_arrays(tmp_path / "first", {"a": np.zeros(1)})  # It imports Orbax.
    random = np.random.default_rng(0)
    shapes = {"a": (3,), "b": (1009, 1013), "c": (), "d": (700, 500), "e": (5, 7)}
    arrays = {name: random.random(shape, np.float32).T for name, shape in shapes.items()}
    tracemalloc.start()
    try:
        write_arrays(tmp_path / "arrays", arrays)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < arrays["b"].nbytes / 2
    back = read_arrays(tmp_path / "arrays", arrays)
    jax.tree.map(np.testing.assert_array_equal, back, arrays)
    placed = parallel.replicate(back, tuple(jax.local_devices(backend="cpu")))
    for name in "b", "d", "e":
        places = {shard.data.unsafe_buffer_pointer() for shard in placed[name].addressable_shards}
        assert places == {back[name].ctypes.data}

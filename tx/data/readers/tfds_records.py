"""The files in which a prepared corpus of TensorFlow Datasets keeps its serialised examples."""

import importlib.util
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

_BATCH = 4096  # One read a batch is far faster than one each.


def file_formats() -> list[str]:
    """Those that work here, the preferred first. ArrayRecord is built for Linux alone."""
    return ["array_record", "parquet"] if importlib.util.find_spec("array_record") else ["parquet"]


def read_records(shard: Any, file_format: str) -> Iterator[bytes]:
    """`shard` is the library's FileInstruction: a file, and which of its records to take."""
    return _read_parquet(shard) if file_format == "parquet" else _read_array_record(shard)


def _read_array_record(shard: Any) -> Iterator[bytes]:
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    with ArrayRecordDataSource([shard]) as records:
        for start in range(0, len(records), _BATCH):
            yield from records.__getitems__(range(start, min(start + _BATCH, len(records))))


def _read_parquet(shard: Any) -> Iterator[bytes]:
    """The library's own reader ignores a split's slice, and holds all in memory."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(shard.filename, page_checksum_verification=True) as file:
        if (rows := file.metadata.num_rows) != shard.examples_in_shard:
            raise ValueError(f"a file has {rows:,} of its {shard.examples_in_shard:,} examples")
        records = (r for batch in file.iter_batches(_BATCH) for r in batch.column(0).to_pylist())
        yield from itertools.islice(records, shard.skip, shard.skip + shard.take)


def write_parquet(path: os.PathLike[str], examples: Iterable[tuple[Any, bytes]]) -> None:
    """In the library's layout. Its own writer, in 4.9.10, skips most examples after the 100th."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema, records = pa.schema([("data", pa.binary())]), (record for _, record in examples)
    with pq.ParquetWriter(os.fspath(path), schema, write_page_checksum=True) as file:
        while batch := list(itertools.islice(records, _BATCH)):
            file.write_table(pa.table([batch], schema=schema))

"""Scalars in a file that TensorBoard reads: TFRecords, each of one `Event` protocol buffer.

They are written here because the libraries for it import PyTorch or TensorFlow where those are
installed, which takes seconds. The fields' numbers are those of event.proto and summary.proto.
"""

import functools
import os
import re
import struct
import time
from pathlib import Path

import numpy as np

_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5  # The wire types.
_NOT_OF_A_TAG = re.compile(r"[^-/\w.]")


class EventFile:
    """A new file in `folder`. TensorBoard drops what earlier ones hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._file = (folder / f"events.out.tfevents.{time.time_ns()}.tx").open("wb")
        self._write(0, _field(3, _BYTES, b"brain.Event:2"))  # file_version
        started = _field(1, _VARINT, _varint(1))  # SessionLog.status = START
        self._write(first_step, _field(7, _BYTES, started))  # session_log

    def scalar(self, step: int, name: str, value: float) -> None:
        tag = _field(1, _BYTES, _NOT_OF_A_TAG.sub("_", name).lstrip("/").encode())
        with np.errstate(over="ignore"):
            simple_value = _field(2, _FLOAT, np.array(value, "<f4").tobytes())
        self._write(step, _field(5, _BYTES, _field(1, _BYTES, tag + simple_value)))  # summary.value

    def sync(self) -> None:
        """Waits for the disk. Another thread may write meanwhile."""
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, content: bytes) -> None:
        wall_time = _field(1, _DOUBLE, struct.pack("<d", time.time()))
        event = wall_time + _field(2, _VARINT, _varint(step)) + content
        length = struct.pack("<Q", len(event))
        self._file.write(length + _masked_crc(length) + event + _masked_crc(event))


def _field(number: int, wire_type: int, value: bytes) -> bytes:
    length = _varint(len(value)) if wire_type == _BYTES else b""
    return _varint(number << 3 | wire_type) + length + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _masked_crc(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord has it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_of_byte(crc & 255 ^ byte) ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc

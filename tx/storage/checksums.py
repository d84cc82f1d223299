"""Checksums of what tx stores. They find accidents, and are no defence against an attacker."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash

SEAL = "checksum"  # The key under which a JSON object holds the checksum of its other keys.


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def file_checksum(path: Path) -> str:
    """The `checksum` of a file of any size, which is read in pieces."""
    algorithm: Any = xxhash.xxh3_64
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def json_checksum(value: object) -> str:
    """The same for any spelling of a JSON value, whatever its spacing and the order of its keys."""
    return checksum(json.dumps(json.loads(json.dumps(value)), sort_keys=True).encode())


def sealed(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {**fields, SEAL: json_checksum(fields)}


def unsealed(stored: Any, *, is_required: bool = True) -> dict[str, Any]:
    """The fields that were `sealed`. It raises ValueError if they have changed since."""
    if not isinstance(stored, dict):
        raise ValueError("not a JSON object")
    fields = without_seal(stored)
    if (is_required or SEAL in stored) and stored.get(SEAL) != json_checksum(fields):
        raise ValueError("wrong checksum")
    return fields


def without_seal(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name != SEAL}

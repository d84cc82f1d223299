"""The library's messages use Python's names. A person at a terminal reads commands and flags."""

_IRREGULAR = {
    "tx.import_model": "tx import",
    "tx.load_plugin": "--plugin",
    "hosts.coordinator": "--coordinator",
    "hosts.count": "--process_count",
    "hosts.index": "--process_index",
    "test": "--data.test",
    "params": "params",  # Only Python can give it.
}


def as_typed(name: str) -> str:
    """`tx.train` is "tx train", and `model.heads` is "--model.heads"."""
    regular = name.replace(".", " ") if name.startswith("tx.") else f"--{name}"
    return _IRREGULAR.get(name, regular)

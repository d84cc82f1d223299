"""The library's messages use Python's names. A person at a terminal reads commands and flags."""

_IRREGULAR = {"tx.import_model": "tx import", "tx.load_plugin": "--plugin", "test": "--data.test"}


def as_typed(name: str) -> str:
    """`tx.train` is "tx train", and `model.heads` is "--model.heads"."""
    regular = name.replace(".", " ") if name.startswith("tx.") else f"--{name}"
    return _IRREGULAR.get(name, regular)

"""Multi30k (Elliott, Frank, Sima'an and Specia, 2016): downloaded once, checked and cached."""

from collections.abc import Iterator
from pathlib import Path

from tx.data.downloads import fetch
from tx.data.text import Pair, read_lines
from tx.runtime.cache import cache_folder

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
ADDRESS = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/data/task1"
_STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
SHA256 = {
    "test_2016_flickr.de.gz":
        "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz":
        "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "train.de.gz":
        "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz":
        "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "val.de.gz":
        "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz":
        "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "test_2016_flickr.lc.norm.tok.de":
        "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "test_2016_flickr.lc.norm.tok.en":
        "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "train.lc.norm.tok.de":
        "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "train.lc.norm.tok.en":
        "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "val.lc.norm.tok.de":
        "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "val.lc.norm.tok.en":
        "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}  # fmt: skip


def multi30k_pairs(split: str, *, tokenised: bool) -> Iterator[Pair]:
    """The English and German captions of train, valid or test (the test set of 2016)."""
    pattern = "tok/{}.lc.norm.tok.{}" if tokenised else "raw/{}.{}.gz"
    english, german = (_fetch(pattern.format(_STEMS[split], code)) for code in ("en", "de"))
    yield from zip(read_lines(english), read_lines(german), strict=True)


def _fetch(name: str) -> Path:
    path = cache_folder("multi30k") / name
    return fetch(f"{ADDRESS}/{name}", SHA256[path.name], path)

"""Fonts that come with the extra `pictures`, so that no picture depends on the system's."""

import functools
import importlib.resources
import io
from pathlib import Path

import matplotlib
import noto_cjk_sans_otc
from fontTools import subset
from fontTools.ttLib import TTFont

_PLAIN = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_CJK = Path(str(importlib.resources.files(noto_cjk_sans_otc)), "NotoSansCJK-Regular.ttc")
_SIMPLIFIED_CHINESE = 2  # Each face in the collection has all characters, in one region's shapes.


def drawable(label: str) -> tuple[str, Path]:
    """The label and a font that has all of it. A character that none has is written as U+…."""
    if set(label) <= _characters(_PLAIN):
        return label, _PLAIN
    font = _CJK if (set(label) - _characters(_PLAIN)) & _characters(_CJK) else _PLAIN
    return "".join(c if c in _characters(font) else f"U+{ord(c):04X} " for c in label), font


def web_font(text: str) -> bytes | None:
    """The Chinese, Japanese and Korean characters of this text as WOFF, if it has any."""
    unusual = set(text) - _characters(_PLAIN) - set("\n\t")
    if not unusual or not (wanted := unusual & _characters(_CJK)):
        return None
    font, output = TTFont(_CJK, fontNumber=_SIMPLIFIED_CHINESE, lazy=True), io.BytesIO()
    options = subset.Options(layout_features=[], hinting=False, name_IDs=["*"])
    options.drop_tables += ["GSUB", "GPOS", "BASE", "vmtx", "vhea", "VORG"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text="".join(wanted))
    subsetter.subset(font)
    font.flavor = "woff"
    font.save(output)
    return output.getvalue()


@functools.cache
def _characters(font: Path) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    return frozenset(map(chr, FT2Font(str(font)).get_charmap()))

"""TMX, XLIFF and WMT's XML, read as a stream. No DTD is loaded and no entity expanded."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tx.config.languages import same_variety
from tx.config.sections import DataConfig
from tx.data.readers.direction import Reading
from tx.data.readers.units import Unit, unit_pairs
from tx.data.text import File, clean, read_chunks
from tx.errors import UserError

Element = Any  # lxml's.

MAX_UNIT = 10_000_000  # Bytes from the end of one unit or document to that of the next.
_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = {"bpt", "ept", "it", "ph", "ut"}  # These hold the original document's formatting.
_UNFINISHED = {"new", "needs-translation", "fuzzy-match"}
_UNITS = {"tmx": {"tu"}, "xliff": {"trans-unit", "unit"}, "dataset": {"doc"}}


def xml_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of an XML file, whose root element tells its format."""
    return unit_pairs(_units(path, counts), data, str(path))


def _units(path: File, counts: Counter[str]) -> Iterator[Unit]:
    original = None
    for element in _elements(path):
        kind = _name(element)
        if kind == "header":
            original = element.get("srclang")
        elif kind == "tu":
            yield _tmx_unit(element, element.get("srclang") or original or "", path)
        elif kind == "doc":
            yield from _wmt_units(element, path)
        else:
            yield from _xliff_units(element, path, counts)


def _elements(path: File) -> Iterator[Element]:
    """Each unit, and TMX's header, when it is whole. What came before it is let go."""
    from lxml import etree

    tags = [f"{{*}}{tag}" for tags in ({"header"}, *_UNITS.values()) for tag in tags]
    parser = etree.XMLPullParser(
        ("end",),
        tag=tags,
        resolve_entities=False,
        load_dtd=False,  # Beware: collect_ids=False would load it all the same.
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    size, wanted = 0, None
    try:
        for chunk in read_chunks(path):
            parser.feed(chunk)
            size += len(chunk)
            for _, element in parser.read_events():
                wanted = wanted or _wanted(element.getroottree().getroot(), path)
                if _name(element) in wanted:
                    yield element
                    size = 0
                    for node in element, *element.iterancestors():
                        while node.getprevious() is not None and node.getparent() is not None:
                            del node.getparent()[0]
            if size > MAX_UNIT:
                raise UserError(
                    f"{path} has no whole translation unit in {MAX_UNIT:,} bytes. "
                    "Give TMX, XLIFF or WMT's XML, or else a table."
                )
        _wanted(parser.close(), path)
    except etree.XMLSyntaxError as error:
        other = f" If it is in one language, give both files: {path},OTHER."
        raise UserError(
            f"{path} is not well-formed XML ({clean(error.msg)}). Download or export it again."
            + other * (".xml" in path.name)
        ) from None


def _wanted(root: Element, path: File) -> set[str]:
    if _name(root) not in _UNITS:
        advice = {
            "cesAlign": "It only links OPUS's sentences: download the Moses or TMX form instead.",
            "mteval": f"It holds one language, so give both files: {path},OTHER.",
        }
        raise UserError(
            f"{path} is XML with the root <{_name(root)}>, not TMX, XLIFF or a test set of WMT. "
            + advice.get(_name(root), "Export it as one of those, or as a table.")
        )
    return _UNITS[_name(root)] | ({"header"} if _name(root) == "tmx" else set())


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element | None, path: File) -> str:
    """What the element says, without formatting codes."""
    if element is None:
        return ""
    parts = [element.text or ""]
    for child in element:
        if not isinstance(child.tag, str):
            raise UserError(
                f"{path}, line {element.sourceline}: tx does not expand the entity {child.text} "
                "Write the text itself in its place."
            )
        if {child.get("type"), child.get("ctype")} & {"lb", "x-br"}:
            parts.append(" ")  # A line break.
        elif _name(child) not in _CODES:
            parts.append(_text(child, path))
        parts.append(child.tail or "")
    return "".join(parts)


def _tmx_unit(unit: Element, original: str, path: File) -> Unit:
    variants = [
        (variant.get(_LANG) or variant.get("lang"), _text(variant.find("{*}seg"), path))
        for variant in unit.iterchildren("{*}tuv")
    ]
    return sorted(variants, key=lambda variant: not same_variety(variant[0] or "", original))


def _xliff_units(unit: Element, path: File, counts: Counter[str]) -> Iterator[Unit]:
    """A <trans-unit> of XLIFF 1 is one pair, and each <segment> of a <unit> of XLIFF 2."""
    stated = {
        key: value for node in [unit, *unit.iterancestors()][::-1] for key, value in node.items()
    }
    for segment in unit.findall("{*}segment") if _name(unit) == "unit" else [unit]:
        source, target = segment.find("{*}source"), segment.find("{*}target")
        marks = {} if target is None else target.attrib
        if stated.get("translate") == "no" or stated.get("restype") == "x-gettext-domain-header":
            counts["not to be translated"] += 1
        elif {marks.get("state"), marks.get("state-qualifier")} & _UNFINISHED and (
            marks.get("state") not in ("translated", "signed-off", "final")
        ):
            counts["unfinished"] += 1
        else:
            languages = (
                stated.get("source-language") or stated.get("srcLang"),
                stated.get("target-language") or stated.get("trgLang") or marks.get(_LANG),
            )
            yield list(zip(languages, (_text(source, path), _text(target, path)), strict=True))


def _wmt_units(document: Element, path: File) -> Iterator[Unit]:
    """Each segment of the source, with the first reference in each language."""
    versions: dict[str, dict[str, str]] = {}
    for version in [*document.findall("{*}src"), *document.findall("{*}ref")]:
        texts = versions.setdefault(version.get("lang"), {})
        for place, segment in enumerate(version.iter("{*}seg"), 1):
            if not texts.get(key := segment.get("id", str(place))):
                texts[key] = _text(segment, path)
    for key in next(iter(versions.values()), ()):
        yield [(language, texts.get(key, "")) for language, texts in versions.items()]

"""A comparison with one number in each cell, for programs."""

from typing import TYPE_CHECKING, Any

from tx.config.setting import shown
from tx.pictures import tables

if TYPE_CHECKING:
    from tx.reports.comparison import Comparison


def numbers(whole: "Comparison") -> tables.Rows:
    """A row for each system. Of several sets, first on their mean and then on each."""
    unseen = whole.unseen.sets | {whole.unseen.name: whole.unseen} if whole.unseen else {}
    records = []
    for own in whole, *whole.sets.values():
        label = {"set": own.name} if whole.sets else {}
        for place in range(len(own.systems)):
            records.append(label | _record(own, place, whole.notes, unseen.get(own.name)))
    fullest_first = sorted(records, key=len, reverse=True)
    header = list(dict.fromkeys(name for record in fullest_first for name in record))
    cells = ([record.get(name) for name in header] for record in records)
    return [header, *(["" if x is None else shown(x) for x in row] for row in cells)]


def _record(
    scored: "Comparison", place: int, notes: list[str], unseen: "Comparison | None"
) -> dict[str, Any]:
    row = scored.systems[place]
    record = {"system": row.name, **row.settings, "seeds": len(row.bleu.values)}
    for name, figure in (row.metrics | {"loss": row.loss, "seconds": row.seconds}).items():
        record |= {name: figure and figure.mean, f"{name}_spread": figure and figure.spread}
        record |= {f"{name}_margin": figure.margin} if figure and name in row.metrics else {}
    record["parameters"] = row.parameters
    tested = (scored.metrics or ["bleu"]) if row.differences else []
    for order, name in enumerate(tested):
        gain, prefix = row.differences[name], f"{name}_" * bool(order)
        fields = {"gain": gain.gain, "gain_margin": gain.margin, "verdict": gain.verdict}
        fields |= {"p_sentences": gain.p_sentences, "p_seeds": gain.p_seeds}
        record |= {prefix + key: value for key, value in fields.items()}
    record |= {"split": scored.split, "signature": scored.signature}
    record |= {"notes": " ".join(notes), "seen_in_training": row.seen_in_training}
    if unseen:
        rest = unseen.systems[place]
        figures = rest.metrics | {"loss": rest.loss}
        record |= {f"{name}_unseen": figure and figure.mean for name, figure in figures.items()}
        record["verdict_unseen"] = rest.difference and rest.difference.verdict
    return record

"""`tx score`: one line out for each pair, blank where a side is."""

import tx
from tx.cli.flags import Values
from tx.cli.settings import keywords
from tx.config.directions import Direction
from tx.translation.scored_pairs import given_sets, warn_of_stored_layout


def score(values: Values) -> None:
    translator = tx.load(
        values["workdir"], checkpoint=values.get("checkpoint"), devices=values.get("devices")
    )
    decode = keywords(values)
    test, asked = decode.pop("test"), Direction(*(decode.pop(s, None) for s in Direction._fields))
    reading = {name: decode.pop(name) for name in ("columns", "encoding") if name in decode}
    data = translator.config.override({"data": reading}).data
    warn_of_stored_layout(data, reading)
    directions = [Direction(*each) for each in translator.directions]
    (pairs,) = given_sets(data, directions, test, asked, translator.vocabulary)
    rows = dict(zip(pairs.rows, pairs.pairs, strict=True))
    sources, targets = zip(*(rows.get(i, ("", "")) for i in range(pairs.row_count)), strict=True)
    for log_prob in translator.with_direction(*pairs.direction).score(sources, targets, **decode):
        print("" if log_prob is None else f"{log_prob:.6f}")

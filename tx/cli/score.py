"""`tx score`: one line out for each pair, blank where a side is."""

import tx
from tx.cli.flags import Values
from tx.cli.settings import keywords
from tx.translation.scored_pairs import read_rows, warn_of_stored_layout


def score(values: Values) -> None:
    translator = tx.load(
        values["workdir"], checkpoint=values.get("checkpoint"), devices=values.get("devices")
    )
    reading = {name: value for name, value in values.items() if name.startswith("data.")}
    data = translator.config.override(reading).data
    warn_of_stored_layout(data, keywords(reading))
    rows, count = read_rows(values["data.test"], data)
    sources, targets = zip(*(rows.get(i, ("", "")) for i in range(count)), strict=True)
    decode = keywords({name: value for name, value in values.items() if name not in reading})
    for log_prob in translator.score(sources, targets, **decode):
        print("" if log_prob is None else f"{log_prob:.6f}")

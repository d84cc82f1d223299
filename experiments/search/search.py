"""The search for the recipe of `multi30k`: trains arms of arms.toml at full size, and resumes.

    python experiments/search/search.py r_drop r_drop:1    # An arm, and its seed 1.

Each result joins the workdir's results.jsonl, and all are printed. The one beside this file has
some of the docs' runs. Its minutes are by the clock. Only validation pairs are scored.
"""

import json
import tomllib
from pathlib import Path
from typing import Any

from absl import app, flags

import tx
from tx.runtime.hardware import core_count

HERE = Path(__file__).parent
WORKDIR = flags.DEFINE_string("workdir", "runs/recipe", "A folder for the runs.")
ARMS = flags.DEFINE_string("arms", str(HERE / "arms.toml"), "The arms' settings.")


def settings(arms: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Those of the arms that it builds on, and then its own."""
    own = dict(arms[name])
    return [*settings(arms, own.pop("on")), own] if "on" in own else [own]


def result(config: tx.Config, run: Path) -> dict[str, Any]:
    tx.train(config, run)
    scores = tx.evaluate(run, split="valid")
    log = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    seconds = {line["step"]: line["seconds"] for line in log if "seconds" in line}
    greedy = [(seconds[x["step"]], x["valid_bleu"]) for x in log if "valid_bleu" in x]
    to_40 = next((round(time / 60, 1) for time, bleu in greedy if bleu >= 40), None)
    times = {"cores": core_count(), "minutes": round(greedy[-1][0] / 60, 1), "minutes_to_40": to_40}
    return {name: round(scores[name], 3) for name in ("loss", "bleu", "chrf")} | times


def table(results: list[dict[str, Any]]) -> str:
    rows = list(results[0]), ["---"] * len(results[0]), *(each.values() for each in results)
    return "\n".join(f"| {' | '.join('' if x is None else str(x) for x in row)} |" for row in rows)


def main(argv: list[str]) -> None:
    arms, path = tomllib.loads(Path(ARMS.value).read_text()), Path(WORKDIR.value, "results.jsonl")
    asked = [(name, int(seed or 0)) for name, _, seed in (x.partition(":") for x in argv[1:])]
    if unknown := [name for name, _ in asked if name not in arms]:
        raise app.UsageError(f"There is no arm {unknown[0]}. Choose from {', '.join(arms)}.")

    def recorded() -> list[dict[str, Any]]:
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    for name, seed in asked:
        if (name, seed) in ((each["arm"], each["seed"]) for each in recorded()):
            continue
        config = tx.preset("multi30k").override({"train.seed": seed})
        for changes in settings(arms, name):
            config = config.override(changes)
        line = {"arm": name, "seed": seed} | result(config, Path(WORKDIR.value, f"{name}-{seed}"))
        with path.open("a") as file:
            print(json.dumps(line), file=file)
    if results := recorded():
        print(table(results))


if __name__ == "__main__":
    app.run(main)

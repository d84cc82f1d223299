"""`tx.sweep`: checks everything, joins the study, and runs what is left of it."""

import os
from collections.abc import Mapping
from typing import Any

from tx.config import SETTINGS, Config, flatten
from tx.config.setting import shown
from tx.data.corpus import CORPUS_FORMAT
from tx.data.prepared import read_corpus
from tx.errors import UserError
from tx.runtime.messages import say, warn
from tx.sweeps.folder import Basis, Launch, SweepFolder, basis_config
from tx.sweeps.ledger import Ledger, stored_basis
from tx.sweeps.plan import MOST_TRIALS, Plan, quiet_optuna, wanted
from tx.sweeps.results import Sweep, Trial
from tx.sweeps.running import run_all
from tx.sweeps.space import Range, Space, as_json, asked_space, parse_space
from tx.sweeps.storage import storage_for
from tx.training.fine_tuning import source_of, with_inherited_languages
from tx.training.resuming import CORPUS_PLACE, check_same_corpus, given_settings

_MOST_WORKERS = 256
_CHOOSE_PAIRS = {*CORPUS_PLACE, "data.source", "data.target"}
_CHANGE_THE_SCALE = (
    "data.valid",
    "data.valid_size",
    "data.seed",
    "data.source",
    "data.target",
    "data.bleu_tokenizer",
)


def sweep(
    config: Config,
    workdir: str | os.PathLike[str],
    vary: Mapping[str, Any] | None = None,
    *,
    space: str | os.PathLike[str] | None = None,
    seeds: int | None = None,
    trials: int | None = None,
    objective: str | None = None,
    sampler: str | None = None,
    prune: bool | None = None,
    workers: int | None = None,
    devices: int | None = None,
    storage: str | None = None,
    study: str | None = None,
    retry_failed: bool = False,
    dry_run: bool = False,
) -> Sweep:
    """Trains `config` with other values of some settings, and ranks them on validation.

    `vary` maps a setting to a list, or to a range such as "log:1e-4:1e-2"; `space` is a TOML file
    of the same. The same call again resumes, and what it leaves unset stays as it was. Trials run
    in this process, or in `workers` others.
    """
    if not isinstance(config, Config):
        raise UserError('tx.sweep takes settings and a folder: tx.sweep(tx.preset(), "dir", {…}).')
    _check_counts(seeds=seeds, trials=trials, workers=workers, devices=devices)
    folder = SweepFolder(workdir)
    folder.check_free_or_ours()
    if not folder.holds_sweep():  # Stored, so that the corpus reads the same without the source.
        config = with_inherited_languages(config)
    first, before, earlier = _earlier(folder, config, objective, bool(storage))
    asked = asked_space(vary or {}, space)
    seed_list = _seeds(asked.pop("train.seed", None), seeds, config) or before["seeds"]
    is_same_space = not asked or asked == parse_space(before["space"])
    if is_same_space and before["trials"] and not trials:  # The same points, whatever the seeds.
        trials = before["trials"] // len(before["seeds"]) * len(seed_list)
    launch = Launch(
        space=as_json(asked) or before["space"],
        seeds=seed_list,
        trials=trials,
        sampler=(sampler or before["sampler"]).lower(),
        prune=before["prune"] if prune is None else prune,
        study=study or before["study"],
        in_database=bool(storage),
    )
    plan = _plan(first, launch, config, objective)
    for name in (name for name, file in plan.plugins.items() if workers and not file):
        raise UserError(
            f"Workers cannot see {name}, which was registered in this process. Put it in a file "
            "for tx.load_plugin, or leave workers unset."
        )
    if not earlier:  # Trials that have begun stand without their source.
        _check_sources(plan)
    _warn_of_unlike_scores(plan)
    for name in (name for name in before["space"] if name not in plan.space):
        warn(f"{name} is no longer varied. New trials have {shown(flatten(plan.config)[name])}.")
    with quiet_optuna():
        if dry_run:
            return _dry_run(plan, folder, earlier, retry_failed)
        if launch["in_database"] != before["in_database"] or launch["study"] != before["study"]:
            _check_new(folder, before)
        place = storage_for(storage, folder, launch["study"])
        contents = _corpus(plan)
        first["corpus"] = first["corpus"] or contents
        with place.opened() as backend:
            basis = stored_basis(place, backend, launch["study"], first)
            plan = _plan(basis, launch, config, objective)
            if plan.corpus_format != first.get("corpus_format", 1):  # Begun on another machine.
                contents = _corpus(plan)
            if basis["corpus"]:
                check_same_corpus(basis["corpus"], contents)
            folder.path.mkdir(parents=True, exist_ok=True)
            ledger = Ledger(place, backend, folder, basis, launch, plan)
            ledger.restore(earlier, retry_failed)
            run_all(ledger, plan, folder, workers, devices)
            results = ledger.results()
    if not results.points[0].complete:
        raise UserError(
            f"No trial is complete. The first: {results.trials[0].reason}\n"
            "`retry_failed` runs them again."
        )
    return results


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        most = _MOST_WORKERS if name in ("workers", "devices") else MOST_TRIALS
        if count is not None and not (isinstance(count, int) and 1 <= count <= most):
            raise UserError(f"`{name}` must be a whole number from 1 to {most:,}, not {count!r}.")


def _earlier(
    folder: SweepFolder, config: Config, objective: str | None, in_database: bool
) -> tuple[Basis, Launch, list[Trial]]:
    """What the folder holds, or the defaults of a new sweep."""
    if folder.holds_sweep():
        basis, launch, results = folder.read()
        return basis, launch, results.trials
    basis = Basis(
        settings=config.to_dict(),
        preset=config._preset,
        given=sorted(config._given),
        corpus={},
        objective=(objective or "bleu").lower(),
        corpus_format=CORPUS_FORMAT,
    )
    launch = Launch(
        space={},
        seeds=[config.train.seed],
        trials=None,
        sampler="tpe",
        prune=False,
        study=folder.path.name if in_database else "sweep",
        in_database=in_database,
    )
    return basis, launch, []


def _seeds(listed: Range | list[int] | None, count: int | None, config: Config) -> list[int]:
    if isinstance(listed, Range) or (listed and count):
        raise UserError("Give the seeds either as `seeds`=N or as a list, `vary`=train.seed=1,2,3.")
    following = range(config.train.seed, config.train.seed + (count or 0))
    return listed or list(map(SETTINGS["train.seed"].parse, following))


def _plan(basis: Basis, launch: Launch, asked: Config, objective: str | None) -> Plan:
    """Results are comparable only on one basis, so all that may differ is the corpus's place."""
    space: Space = parse_space(launch["space"])
    base = basis_config(basis)
    now = flatten(base) | {"objective": basis["objective"]}
    given = given_settings(asked, basis["preset"]) | {
        "objective": (objective or now["objective"]).lower()
    }
    changes = {k: v for k, v in given.items() if v != now[k] and k not in space}
    for name, value in changes.items():
        if name not in CORPUS_PLACE or not basis["corpus"]:
            advice = "Give" if name == "objective" else "Add that value with `vary`, or give"
            raise UserError(
                f"This sweep has `{name}`={shown(now[name])}, and cannot go on with "
                f"{shown(value)}. {advice} a new `workdir`."
            )
    moved = {name: now[name] for name in CORPUS_PLACE} | changes if changes else {}
    options = launch["seeds"], launch["trials"], basis["objective"], launch["sampler"]
    return Plan(base.override(moved), space, *options, basis.get("corpus_format", 1))


def _check_new(folder: SweepFolder, before: Launch) -> None:
    if folder.holds_sweep():
        flags = f"its `storage`, and `study`={before['study']}" if before["in_database"] else ""
        raise UserError(f"This sweep goes on only with {flags or 'no `storage` and no `study`'}.")


def _check_sources(plan: Plan) -> None:
    for source in plan.lists.get("train.init_from", [plan.config.train.init_from]):
        source_of(plan.config.override({"train.init_from": source}))


def _corpus(plan: Plan) -> dict[str, str]:
    """Reads each corpus now, so that a mistake there stops the sweep and fails no trial."""
    varied = {name: x for name, x in plan.lists.items() if name in _CHOOSE_PAIRS}
    if not varied:
        return read_corpus(plan.config.data, plan.corpus_format).contents
    if len(varied) == 1:  # Of several, only some combinations may make sense.
        for name, values in varied.items():
            for value in values:
                try:
                    read_corpus(plan.config.override({name: value}).data, plan.corpus_format)
                except UserError as error:
                    advice = f"""A value with a comma needs JSON: `vary`='{name}=["a,b", "c,d"]'."""
                    raise UserError(f"{error}\n{advice}") from None
    return {}


def _warn_of_unlike_scores(plan: Plan) -> None:
    has_own_valid = plan.config.data.valid and "data.valid" in plan.config._given
    unlike = [*_CHANGE_THE_SCALE, *["data.train"] * (not has_own_valid)]
    if plan.objective == "loss":  # It is per token, so it depends on the vocabulary.
        unlike += "data.vocab_size", "data.max_pairs", "data.train", "train.init_from"
    for name in plan.space:
        if name in unlike:
            warn(f"{name} changes what validation measures, so the ranking may mislead.")


def _dry_run(plan: Plan, folder: SweepFolder, earlier: list[Trial], retry_failed: bool) -> Sweep:
    trials = list(wanted(plan, earlier))
    to_run = "waiting", "running", *["failed"] * retry_failed
    waiting = sum(trial.state in to_run for trial in trials)
    guided = " TPE will move the later ones." if plan.ranges and plan.sampler == "tpe" else ""
    say(f"Trials still to run: {waiting:,} of {len(trials):,}.{guided}")
    return plan.results(folder.name, trials)

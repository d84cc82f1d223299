"""`tx.sweep`: checks everything, joins the record, and runs what is left of it."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

from tx.config import SETTINGS, Config, Request, flatten, known_settings
from tx.config.request import as_request, as_restated, stated_settings
from tx.config.setting import shown
from tx.data.corpus import CORPUS_FORMAT
from tx.data.prepared import read_corpus
from tx.errors import UserError
from tx.runtime import hardware
from tx.runtime.messages import is_silent, say, warn
from tx.sweeps.database import Database
from tx.sweeps.folder import SweepFolder
from tx.sweeps.migration import migrated
from tx.sweeps.plan import MOST_TRIALS, Plan, wanted
from tx.sweeps.record import Basis, Launch, Record, basis_request
from tx.sweeps.results import Sweep, Trial
from tx.sweeps.running import Runner
from tx.sweeps.space import Range, Space, as_json, asked_space, parse_space
from tx.sweeps.store import Store
from tx.sweeps.workers import run_in_workers, shares
from tx.training.fine_tuning import source_of, with_inherited_languages
from tx.training.resuming import check_same_corpus

_MOST_WORKERS = 256


def sweep(
    config: Config | Request,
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
    if not isinstance(config, Config | Request):
        raise UserError('tx.sweep takes settings and a folder: tx.sweep(tx.preset(), "dir", {…}).')
    _check_counts(seeds=seeds, trials=trials, workers=workers, devices=devices)
    folder = SweepFolder(workdir)
    folder.check_free_or_ours()
    if folder.holds_sweep():
        request = as_restated(config, folder.results().request)
    else:  # Stored, so that the corpus reads the same without the source.
        request = with_inherited_languages(as_request(config))
    known = _known(folder, request, objective, bool(storage))
    before, earlier = known.launch, list(known.trials.values())
    asked = asked_space(vary or {}, space)
    seed_list = _seeds(asked.pop("train.seed", None), seeds, request.config) or before["seeds"]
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
    plan = _plan(known.basis, launch, request, objective)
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
    if dry_run:
        return _dry_run(plan, folder, earlier, retry_failed)
    if launch["in_database"] != before["in_database"] or launch["study"] != before["study"]:
        _check_new(folder, before)
    store = Database(folder, storage, launch["study"]) if storage else Store(folder)
    plan = _join(store, known, launch, lambda x: _plan(x, launch, request, objective), retry_failed)
    _run(Runner(plan, store, devices, launch["prune"]), workers)
    with store.locked() as record:
        folder.write(record)  # Other machines may have ended the last trials.
    results = plan.results(folder.name, list(record.trials.values()))
    if not results.points[0].complete:
        raise UserError(
            f"No trial is complete. The first: {results.trials[0].reason}\n"
            "`retry_failed` runs them again."
        )
    return results


def _join(
    store: Store, known: Record, launch: Launch, plan_on: Callable[[Basis], Plan], retry: bool
) -> Plan:
    """Enters this launch in the store's record. If there is none, it starts from `known`."""
    first = plan_on(known.basis)
    contents = _corpus(first)
    known.basis["corpus"] = known.basis["corpus"] or contents
    if isinstance(store, Database):
        store.create_table()
    with store.record_lock():
        if not (record := store.find()):
            record = migrated(known, store)
        _check_nothing_is_lost(known, record)
        plan = plan_on(record.basis)
        if plan.corpus_format != first.corpus_format:  # Begun on another machine.
            contents = _corpus(plan)
        if record.basis["corpus"]:
            check_same_corpus(record.basis["corpus"], contents)
        record.launch = launch
        for trial in wanted(plan, list(record.trials.values())) if retry else ():
            if trial.state == "failed":
                record.trials[trial.name] = Trial(trial.name, trial.settings, trial.seed, "running")
        store.write(record)
        if not isinstance(store, Database):
            store.folder.journal.unlink(missing_ok=True)  # The record has taken it over.
    return plan


def _check_nothing_is_lost(copy: Record, record: Record) -> None:
    """The folder's copy of a database's record is about to be replaced."""
    for name, trial in copy.trials.items():
        if name not in record.trials or record.trials[name].settings != trial.settings:
            raise UserError(
                f"The database in `storage` lacks trial {name} of sweep.json, so it is an old "
                "copy or holds another sweep. Give a new database: it is filled from sweep.json."
            )


def _run(runner: Runner, workers: int | None) -> None:
    platform, count = _accelerators() if workers else ("", 0)
    if workers and workers > 1 and platform == "tpu":
        say("One process owns a TPU, so the trials run in turn.")
    if not workers or platform == "tpu":
        runner.run(hopeless={})
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    all_shares = shares(workers, hardware.cores(), visible.split(",") if platform == "gpu" else [])
    with runner.store.locked() as record:
        needed = [share for share, _ in zip(all_shares, runner.unended(record), strict=False)]
    run_in_workers(dataclasses.replace(runner, is_quiet=workers > 1 or is_silent()), needed)


def _accelerators() -> tuple[str, int]:
    if not hardware.has_accelerator_plugin():
        return "cpu", 0  # So this process need not import JAX.
    from tx.runtime.devices import local_devices

    devices = local_devices()
    return devices[0].platform, len(devices)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        most = _MOST_WORKERS if name in ("workers", "devices") else MOST_TRIALS
        if count is not None and not (isinstance(count, int) and 1 <= count <= most):
            raise UserError(f"`{name}` must be a whole number from 1 to {most:,}, not {count!r}.")


def _known(
    folder: SweepFolder, request: Request, objective: str | None, in_database: bool
) -> Record:
    """What the folder holds, or the defaults of a new sweep."""
    if folder.holds_sweep():
        return folder.read()
    basis = Basis(
        settings=request.config.to_dict(),
        preset=request.preset,
        given=sorted(request.given),
        corpus={},
        objective=(objective or "bleu").lower(),
        corpus_format=CORPUS_FORMAT,
    )
    launch = Launch(
        space={},
        seeds=[request.config.train.seed],
        trials=None,
        sampler="tpe",
        prune=False,
        study=folder.path.name if in_database else "sweep",
        in_database=in_database,
    )
    return Record(basis, launch)


def _seeds(listed: Range | list[int] | None, count: int | None, config: Config) -> list[int]:
    if isinstance(listed, Range) or (listed and count):
        raise UserError("Give the seeds either as `seeds`=N or as a list, `vary`=train.seed=1,2,3.")
    following = range(config.train.seed, config.train.seed + (count or 0))
    return listed or list(map(SETTINGS["train.seed"].parse, following))


def _plan(basis: Basis, launch: Launch, asked: Request, objective: str | None) -> Plan:
    """Results are comparable only on one basis, so all that may differ is the corpus's place."""
    space: Space = parse_space(launch["space"])
    base = basis_request(basis)
    places = [name for name, setting in SETTINGS.items() if setting.locates_corpus]
    now = flatten(base.config) | {"objective": basis["objective"]}
    given = stated_settings(asked, basis["preset"]) | {
        "objective": (objective or now["objective"]).lower()
    }
    changes = {k: v for k, v in given.items() if v != now[k] and k not in space}
    for name, value in changes.items():
        if name not in places or not basis["corpus"]:
            advice = "Give" if name == "objective" else "Add that value with `vary`, or give"
            raise UserError(
                f"This sweep has `{name}`={shown(now[name])}, and cannot go on with "
                f"{shown(value)}. {advice} a new `workdir`."
            )
    moved = {name: now[name] for name in places} | changes if changes else {}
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
    varied = {
        name: x
        for name, x in plan.lists.items()
        if known_settings()[name].locates_corpus or name in ("data.source", "data.target")
    }
    if not varied:
        return read_corpus(plan.config.data, plan.corpus_format).contents
    if len(varied) == 1:  # Of several, only some combinations may make sense.
        for name, values in varied.items():
            for value in values:
                try:
                    read_corpus(
                        plan.request.override({name: value}).config.data, plan.corpus_format
                    )
                except UserError as error:
                    advice = f"""A value with a comma needs JSON: `vary`='{name}=["a,b", "c,d"]'."""
                    raise UserError(f"{error}\n{advice}") from None
    return {}


def _warn_of_unlike_scores(plan: Plan) -> None:
    has_own_valid = plan.config.data.valid and "data.valid" in plan.request.given
    unlike = [name for name, setting in SETTINGS.items() if setting.changes_scale]
    unlike += ["data.train"] * (not has_own_valid)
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

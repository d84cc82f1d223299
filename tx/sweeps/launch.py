"""`tx.sweep`: checks everything, joins the record, and runs what is left of it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from tx.config import SETTINGS, Config, Request, flatten
from tx.config.request import as_request
from tx.config.setting import shown
from tx.data.corpus import CORPUS_FORMAT
from tx.errors import UserError
from tx.runtime.messages import say, warn
from tx.sweeps import checks
from tx.sweeps.database import Database
from tx.sweeps.folder import SweepFolder
from tx.sweeps.migration import migrated
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.record import Basis, Launch, Record, basis_request
from tx.sweeps.results import Sweep, Trial
from tx.sweeps.running import Runner
from tx.sweeps.space import Range, Space, as_json, asked_space, parse_space
from tx.sweeps.store import Store
from tx.sweeps.workers import run_all
from tx.training.fine_tuning import with_inherited_languages
from tx.training.recipe import left_to_size
from tx.training.restating import asked_again, binding_values
from tx.training.resuming import check_same_corpus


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
    vectorise: int | None = None,
    workers: int | None = None,
    devices: int | None = None,
    storage: str | None = None,
    study: str | None = None,
    retry_failed: bool = False,
    dry_run: bool = False,
) -> Sweep:
    """Trains many runs that differ in a few settings, and ranks them on the validation pairs.

    A point is one choice of the varied settings, and a trial is one point with one seed. Calling
    this again on the same folder runs only what is new or unfinished. `vary`, `space`, `seeds`,
    `trials`, `objective`, `sampler` and `prune` then stay as they were unless they are given.
    docs/sweeps.md has more.

    Args:
        config: The settings that all trials share.
        workdir: The sweep's folder: new, empty, or that of a sweep to go on with.
        vary: For each setting to vary, a list of values or a range: "0:0.3", or "log:1e-4:1e-2".
            Lists alone make a grid.
        space: A TOML file that holds the same as `vary`, which overrides it.
        seeds: How many seeds each point gets, counting up from `train.seed`. One by default.
        trials: How many trials in all: points times seeds. A range needs it.
        objective: What ranks the points: "bleu", "chrf", "chrf++", "ter", "loss", or the name of
            a metric from `tx.register`, for which higher is better. By default `train.metric`.
        sampler: How ranges are searched: "tpe" (the default) learns from the results so far, and
            "random" does not.
        prune: Whether to stop a trial that falls below the median of the complete ones. It goes
            by the loss if that is the objective, and otherwise by greedy BLEU.
        vectorise: How many trials train together in one compiled step, where their shapes allow
            it. By default, as many as fill an accelerator and fit its memory, and 1 on a CPU.
        workers: How many processes train, each with its share of the cores or GPUs. By default
            the trials run in this one.
        devices: How many of a worker's devices each trial uses.
        storage: A database through which machines share the sweep:
            "postgresql://USER@HOST/DATABASE", or "sqlite:///FILE" on one machine.
        study: The sweep's name in that database. By default it is the folder's name.
        retry_failed: Whether to run the trials that failed again.
        dry_run: Whether only to list the trials, and write nothing.

    Returns:
        A `tx.Sweep`, with every trial so far, the ranked points and the winner's settings.

    Raises:
        tx.UserError: For a mistake in the arguments, before any training; or at the end, if no
            trial is complete. One trial's failure is only recorded, with its reason.

    Example:
        >>> vary = {"optimizer.learning_rate": "log:1e-3:1e-1", "model.heads": [2, 4]}
        >>> result = tx.sweep(tx.preset("demo"), "runs/search", vary, trials=12)
        >>> print(result)
    """
    if not isinstance(config, Config | Request):
        raise UserError('tx.sweep takes settings and a folder: tx.sweep(tx.preset(), "dir", {…}).')
    checks.check_counts(
        seeds=seeds, trials=trials, vectorise=vectorise, workers=workers, devices=devices
    )
    folder = SweepFolder(workdir)
    folder.check_free_or_ours()
    if folder.holds_sweep():
        request = asked_again(config, folder.results().request)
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
    if workers:
        checks.check_workers_see_plugins(plan)
    if not earlier:  # Trials that have begun stand without their source.
        checks.check_sources(plan)
    checks.check_validation(plan)
    checks.warn_of_unlike_scores(plan)
    for name in (name for name in before["space"] if name not in plan.space):
        usual = shown(flatten(plan.config)[name])
        usual = "the value that suits the corpus" if name in left_to_size(plan.config) else usual
        warn(f"{name} is no longer varied. New trials have {usual}.")
    if dry_run:
        return _dry_run(plan, folder, earlier, retry_failed)
    if launch["in_database"] != before["in_database"] or launch["study"] != before["study"]:
        _check_new(folder, before)
    store = Database(folder, storage, launch["study"]) if storage else Store(folder)
    plan = _join(store, known, launch, lambda x: _plan(x, launch, request, objective), retry_failed)
    if launch["prune"] and plan.pruned_by != plan.objective:
        say(
            f"Pruning goes by greedy BLEU, as {plan.objective} is measured only after training. "
            f"With `train.metric`={plan.objective}, training measures it too."
        )
    run_all(Runner(plan, store, devices, launch["prune"], vectorise), workers)
    with store.locked() as record:
        folder.write(record)  # Other machines may have ended the last trials.
    results = plan.results(folder.name, record.begun)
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
    contents = checks.corpus_contents(first)
    known.basis["corpus"] = known.basis["corpus"] or contents
    if isinstance(store, Database):
        store.create_table()
    with store.record_lock():
        if not (record := store.find()):
            record = migrated(known, store)
        _check_nothing_is_lost(known, record)
        plan = plan_on(record.basis)
        if plan.corpus_format != first.corpus_format:  # Begun on another machine.
            contents = checks.corpus_contents(plan)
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
        objective=(objective or request.config.train.metric).lower(),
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
        raise UserError("Give the seeds either as `seeds`=N or as a list for train.seed in `vary`.")
    following = range(config.train.seed, config.train.seed + (count or 0))
    return listed or list(map(SETTINGS["train.seed"].parse, following))


def _plan(basis: Basis, launch: Launch, asked: Request, objective: str | None) -> Plan:
    """Results are comparable only on one basis, so all that may differ is the corpus's place."""
    checks.check_objective(basis["objective"], asked.config)
    space: Space = parse_space(launch["space"])
    base = basis_request(basis)
    places = [name for name, setting in SETTINGS.items() if setting.locates_corpus]
    now = flatten(base.config) | {"objective": basis["objective"]}
    given = binding_values(asked, basis["preset"]) | {
        "objective": (objective or now["objective"]).lower()
    }
    if given.get("decode.batch_size", 0) is None:  # Any size will do, such as an older default.
        del given["decode.batch_size"]
    for name in sorted(left_to_size(base.config) - left_to_size(asked.config) - space.keys()):
        raise UserError(
            f"This sweep leaves `{name}` to the size of its corpus, under `preset`=auto. To choose "
            "it, use `vary`, or give a new `workdir`."
        )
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


def _dry_run(plan: Plan, folder: SweepFolder, earlier: list[Trial], retry_failed: bool) -> Sweep:
    trials = list(wanted(plan, earlier))
    to_run = "waiting", "running", *["failed"] * retry_failed
    waiting = sum(trial.state in to_run for trial in trials)
    guided = " TPE will move the later ones." if plan.ranges and plan.sampler == "tpe" else ""
    say(f"Trials still to run: {waiting:,} of {len(trials):,}.{guided}")
    return plan.results(folder.name, trials)

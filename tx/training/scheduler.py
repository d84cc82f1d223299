"""The one training loop: it seats runs in a group, takes their steps, and refills their places."""

import collections
import contextvars
import functools
import math
from collections.abc import Callable, Hashable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

from tx.runtime.memory import activations_that_fill
from tx.runtime.messages import say
from tx.training.compiled_step import CompiledStep
from tx.training.group import Group, Place
from tx.training.interrupts import Interrupts
from tx.training.jobs import Aside, Halt, Job, Join, Result
from tx.training.step_inputs import Step, shape_of

# It gives the next job, or None. With True, only one that may well train with those under way.
Supply = Callable[[bool], Job[None] | None]

_MOST_PLACES = 16  # By default. The host makes each trial's batches, and would become the limit.
_THREADS_ASIDE = 2  # One's work on the host overlaps the other's on the device.


@dataclass(eq=False)
class _Task:
    job: Job[None]
    request: Join | Step | futures.Future[Any] | None = None  # What it waits for.
    place: Place | None = None
    steps_missed: int = 0
    context: contextvars.Context = field(default_factory=contextvars.copy_context)


class Scheduler:
    """Runs jobs to their ends. If one raises, the others save and stop, and the error passes on."""

    def __init__(
        self,
        supply: Supply,
        interrupts: Interrupts,
        places: int | None = 1,
        most_places: float = math.inf,
    ) -> None:
        """Without `places`, a group has as many as fill the devices."""
        self._supply, self._interrupts = supply, interrupts
        self._places, self._most_places = places, most_places
        self._tasks: list[_Task] = []
        self._group: Group | None = None
        self._key: Hashable = None  # Of the latest group, whose step the next may use again.
        self._step: CompiledStep | None = None
        self._places_that_work: dict[Hashable, int] = {}
        self._may_seat = False  # Whether anything has changed since places were last given out.
        self._error: BaseException | None = None
        self._threads = futures.ThreadPoolExecutor(_THREADS_ASIDE)

    def run(self) -> None:
        try:
            while self._tasks or self._begin_anew():
                self._seat()
                self._take_step()
                self._pass_on_results()
                self._raise_if_ending()
        except BaseException:
            aside = self._work_aside()
            while self._tasks and not self._interrupts.is_urgent:
                self._resume(self._tasks[0], error=Halt())
            if any(work.running() for work in aside):  # It cannot be broken off.
                say("Waiting for a validation to end.")
            raise
        finally:
            for task in self._tasks:
                task.context.run(task.job.close)
            self._close_group()
            self._threads.shutdown(wait=not self._interrupts.is_urgent, cancel_futures=True)

    def _begin_anew(self) -> bool:
        self._close_group()  # The next may well have another size.
        return self._admit(is_companion=False)

    def _admit(self, is_companion: bool) -> bool:
        self._raise_if_ending()
        if job := self._supply(is_companion):
            self._tasks.append(task := _Task(job))
            self._resume(task)
        return bool(job)

    def _raise_if_ending(self) -> None:
        if self._error:
            raise self._error
        self._interrupts.act_unless_deferred()

    def _resume(self, task: _Task, answer: Any = None, error: BaseException | None = None) -> None:
        """Runs a job up to its next request.

        Its error waits until the others have their answers: a run must know of each step that its
        state has taken, before it saves.
        """
        try:
            proceed = task.job.throw if error else task.job.send
            request = task.context.run(proceed, error or answer)
            while isinstance(request, Aside) and not (self._group and self._group.size > 1):
                request = task.context.run(_work_here, task.job, request)
        except BaseException as end:
            self._tasks.remove(task)
            task.context.run(task.job.close)  # A signal may have come from outside it.
            self._may_seat = True
            if not isinstance(end, StopIteration | Halt):
                self._error = self._error or end
                if self._interrupts.is_urgent:
                    raise
            return
        self._may_seat |= not isinstance(request, Step)
        if isinstance(request, Aside):
            task.request = self._threads.submit(task.context.copy().run, request.work)
        else:
            task.request = request

    def _seat(self) -> None:
        """Gives the free places out. Once the group is empty, the next one is formed."""
        while self._may_seat:
            self._may_seat = False
            group = self._group
            if group and group.has_room and group.size > 1:
                self._admit_companions(self._key, 1, group.size)
            if group and group.has_room and (joining := self._joining(self._key)):
                joining[0].place = group.free_place()
                self._resume(joining[0], joining[0].place)
                self._may_seat = True
            elif not group or group.is_empty:
                joins = [t.request for t in self._tasks if isinstance(t.request, Join)]
                if joins:
                    self._close_group()
                    self._form_group(joins[0])

    def _joining(self, key: Hashable) -> list[_Task]:
        return [t for t in self._tasks if isinstance(t.request, Join) and t.request.key == key]

    def _admit_companions(self, key: Hashable, count: int, size: int) -> None:
        """Until so many wait to join. But jobs hold locks and corpora, so only for two groups."""
        while len(self._joining(key)) < count and len(self._tasks) < 2 * size:
            if not self._admit(is_companion=True):
                return

    def _form_group(self, first: Join) -> None:
        size = self._size_for(first)
        self._admit_companions(first.key, size, size)
        size = min(size, len(self._joining(first.key)))
        if not (self._step and self._step.places == size and self._key == first.key):
            self._key, self._step = first.key, first.step.with_places(size)
        if size > 1:
            say(f"{size} trials train together.")
        self._group, self._may_seat = Group(self._step), True

    def _size_for(self, join: Join) -> int:
        devices, d_model = join.step.layout.peers.devices, join.step.spec.model.config.d_model
        tokens = max((batch.labels.size for batch in join.examples), default=1)
        activations = tokens * d_model / len(devices)
        filling = min(math.ceil(activations_that_fill(devices) / activations), _MOST_PLACES)
        limits = self._most_places, self._places_that_work.get(join.key, math.inf)
        if (wanted := int(min(self._places or filling, *limits))) <= 1:
            return 1
        if (size := min(wanted, join.step.places_that_fit(join.examples))) < wanted:
            self._places_that_work[join.key] = size
            say(f"The device's memory holds {size} of these trials at a time, and not {wanted}.")
        return size

    def _close_group(self) -> None:
        if self._group:
            self._group.close()
            if self._group.places_that_work:
                self._places_that_work[self._key] = self._group.places_that_work
        self._group = None

    def _take_step(self) -> None:
        if not (self._group and (tasks := self._next_to_step())):
            return
        steps: dict[int, Any] = {task.place.index: task.request for task in tasks if task.place}
        try:
            metrics = self._group.advance(steps)
        except Exception as error:
            for task in tasks:
                self._resume(task, error=error)
            return
        for task, index in zip(tasks, steps, strict=True):
            task.steps_missed = 0
            self._resume(task, functools.partial(metrics, index))

    @property
    def _overlaps(self) -> bool:
        """Whether to step during work aside. A CPU pays in full for a place that stands still."""
        return bool(self._group and activations_that_fill(self._group.devices))

    def _next_to_step(self) -> list[_Task]:
        """Those that want one shape of batch. Each seed has the shapes in an order of its own.

        A rare shape has its turn once its trials have, between them, missed as many steps as the
        others would then miss.
        """
        if self._work_aside() and not self._overlaps:
            return []
        by_shape = collections.defaultdict(list)
        for task in self._tasks:
            if isinstance(task.request, Step):
                by_shape[shape_of(task.request.batch)].append(task)
                task.steps_missed += 1
        return max(by_shape.values(), key=lambda ts: sum(t.steps_missed for t in ts), default=[])

    def _work_aside(self) -> dict[futures.Future[Any], _Task]:
        return {t.request: t for t in self._tasks if isinstance(t.request, futures.Future)}

    def _pass_on_results(self) -> None:
        """Of the work aside. It waits for some, if there is nothing else to do."""
        if not (work := self._work_aside()):
            return
        can_step = any(isinstance(task.request, Step) for task in self._tasks)
        timeout = 0 if self._may_seat or (can_step and self._overlaps) else None
        for done in futures.wait(work, timeout, futures.FIRST_COMPLETED).done:
            error = done.exception()
            self._resume(work[done], None if error else done.result(), error)


def run_alone(job: Job[Result], interrupts: Interrupts) -> Result:
    """Runs one job, as a group of one."""
    results = []

    def keeping_result() -> Job[None]:
        results.append((yield from job))

    jobs = iter([keeping_result()])
    Scheduler(lambda _: next(jobs, None), interrupts).run()
    return results[0]


def _work_here(job: Job[None], request: Aside) -> Any:
    try:
        result = request.work()
    except BaseException as error:
        return job.throw(error)
    return job.send(result)

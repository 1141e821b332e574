"""Scheduling cases in workers, on this machine's cores or on a Dask cluster.

Either way a case runs in a ``Worker``, which can be killed at its time limit. On this machine a thread waits on each
worker. On a cluster, each of Dask's threads starts a worker of its own. Both ways yield the outcomes in batches as they
come, so that the caller can store them while the rest are still running.

Which worker gets which case is a matter of chance, and a plan must not depend on it. So each scheduler gets its own
copy of the problem and freshly seeded generators, and is made again if a case has changed it.
"""

import gc
import json
import math
import pickle
import queue
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from hesched.experiment.config.contenders import Contender
from hesched.experiment.config.metrics import Metric
from hesched.experiment.execution.worker import CallError, Clock, Result, Worker
from hesched.experiment.provenance import hardware, planning_code
from hesched.experiment.store import Outcome, packed_placement, packed_plan
from hesched.scheduling.analysis.metrics import makespan_ratios
from hesched.scheduling.listing.fitting import fitted
from hesched.scheduling.model import Placement, Plan, Problem
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.scheduler import Scheduler, played
from hesched.scheduling.specs import Aim, schedule
from hesched.support.errors import InputError, install_command, located, require, warn
from hesched.workloads.users_generators import seed_shared_generators

Batches = Generator[list[Outcome], None, None]

_BATCH_S = 0.1
_CHUNK_S, _MOST_CASES_A_CHUNK = 0.5, 100
_CONNECTING_S = 10


_made: dict[tuple[str, Aim], tuple[Scheduler, Path, bytes | None]] = {}
"""In a worker, by contender and aim: its scheduler, its working directory, and its state when it was new."""


class Submission(NamedTuple):
    """One case, with all that a worker needs to schedule it."""

    case: str
    problem_id: str
    problem: bytes
    """Pickled, so that each scheduler gets a copy of its own, and cannot change what the next one sees."""
    contender: Contender
    time_limit: float
    aim: Aim
    actual_id: str | None = None
    actual: bytes | None = None
    """The true problem, if it is another. It is drawn before it is sent, so that no worker's numpy has a say."""
    metrics: tuple[Metric, ...] = ()

    def outcome(self, status: str) -> Outcome:
        label = self.contender.own_label
        return Outcome(self.case, self.problem_id, label, status, self.time_limit, hardware(), actual=self.actual_id)

    def run(self, worker: Worker) -> Outcome:
        try:
            return worker.call(_scheduled, self)
        except CallError as fault:
            return self.outcome(str(fault))


def _scheduled(clock: Clock, submission: Submission) -> Outcome:
    contender = submission.contender
    # The plan is judged on this copy, whatever the scheduler does to its own.
    posed = pickle.loads(submission.actual or submission.problem)
    if contender.is_online:
        plan = _decided(clock, submission, lambda policy, problem: played(policy, problem, posed))
        seconds, blob = clock.seconds, packed_plan(posed, replace(plan, scheduler=contender.own_label))
    else:
        placement, seconds = _placed(clock, submission)
        plan, blob = checked_plan(posed, placement, contender.own_label), packed_placement(placement)
    slr, speedup, efficiency = makespan_ratios(posed, plan.makespan)
    return submission.outcome("ok")._replace(
        makespan=plan.makespan,
        lower_bound=plan.lower_bound,
        slr=slr,
        speedup=speedup,
        efficiency=efficiency,
        period=plan.period,
        tardiness=plan.tardiness,
        energy=plan.energy,
        misses_deadline=plan.misses_deadline if posed.objective.limit < math.inf else None,
        scheduling_s=seconds,
        placement=blob,
        metrics=_metrics(clock, submission, posed, plan),
    )


def _metrics(clock: Clock, submission: Submission, problem: Problem, plan: Plan) -> str | None:
    if not submission.metrics:
        return None
    seed_shared_generators(submission.contender.seed)
    with clock.limited(submission.time_limit):
        values = {metric.name: metric.of(problem, plan, clock.scratch) for metric in submission.metrics}
    return json.dumps({name: value for name, value in values.items() if not math.isnan(value)})


def _decided(clock: Clock, submission: Submission, decide: Callable[[Scheduler, Problem], Result]) -> Result:
    problem = pickle.loads(submission.problem).as_expected
    scheduler, folder = as_new(submission.contender, submission.aim, clock.scratch)
    seed_shared_generators(submission.contender.seed)
    with chdir(folder), clock.limited(submission.time_limit):
        return decide(scheduler, problem)


def _placed(clock: Clock, submission: Submission) -> tuple[Placement, float]:
    """A static scheduler's decisions, and the time that they took. They serve all that is drawn from one problem."""
    known = _placements(submission.problem) if submission.actual else {}
    if (key := (submission.contender.id, submission.aim)) not in known:
        placement = _decided(clock, submission, lambda scheduler, problem: fitted(problem, scheduler.place(problem)))
        # What it proved holds for the estimates alone.
        known[key] = replace(placement, proven_bound=None) if submission.actual else placement, clock.seconds
    return known[key]


@lru_cache(maxsize=1)  # A problem's scenarios and repeats follow one another.
def _placements(problem: bytes) -> dict[tuple[str, Aim], tuple[Placement, float]]:
    return {}


def as_new(contender: Contender, aim: Aim, scratch: Path) -> tuple[Scheduler, Path]:
    """A scheduler that kept a generator or a count would make a case depend on those that this worker ran before."""
    if (contender.id, aim) in _made:
        scheduler, folder, state = _made[contender.id, aim]
        if state and state == _state(scheduler):
            return scheduler, folder
    _warm_up()
    seed_shared_generators(contender.seed)
    scheduler = contender.scheduler(scratch, aim)
    _made[contender.id, aim] = scheduler, Path.cwd(), _state(scheduler)
    return scheduler, Path.cwd()


@cache
def _warm_up() -> None:
    """numba's first call sets much up, which is no scheduler's fault."""
    schedule(Problem.from_arrays([[1, 2], [2, 1]], [(0, 1, 1)]), "heft")
    gc.freeze()  # A collection that went through all that was imported would show in some case's time.


def _state(scheduler: Scheduler) -> bytes | None:
    """Its attributes, and the variables that a user's code refers to. ``None`` where those cannot be pickled."""
    try:
        return bytes(cloudpickle.dumps(scheduler))
    except Exception:
        return None


def on_cores(submissions: Iterator[Submission], count: int) -> Batches:
    """A thread for each worker waits on it, and hands it the next submission."""
    workers, turn = [Worker() for _ in range(count)], threading.Lock()
    finished: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
    is_over = threading.Event()

    def next_submission() -> Submission | None:
        with turn:
            return None if is_over.is_set() else next(submissions, None)

    def feed(worker: Worker) -> None:
        try:
            while submission := next_submission():
                finished.put(submission.run(worker))
        finally:
            worker.close()

    with ThreadPoolExecutor(count) as threads:
        try:
            feeders = [threads.submit(feed, worker) for worker in workers]
            while feeders:
                time.sleep(_BATCH_S)
                ended = [feeder for feeder in feeders if feeder.done()]
                yield [finished.get() for _ in range(finished.qsize())]
                for feeder in ended:
                    feeder.result()
                    feeders.remove(feeder)
        finally:
            is_over.set()
            for worker in workers:
                worker.abandon()
    for message in {message: None for worker in workers for message in worker.warnings}:
        warn(message)


def connect(address: str) -> Any:
    require(address, "give the cluster's address, such as tcp://HOST:8786")
    with located(f"cluster {address}"):
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(f"it needs Dask, the cluster extra: {install_command('cluster')}") from error
        try:
            return Client(address, timeout=_CONNECTING_S, set_as_default=False)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise InputError(f"cannot connect to a Dask scheduler there: {error}") from error


def on_cluster(submissions: Iterator[Submission], client: Any) -> Batches:
    """Cases go in chunks, sized to hide Dask's own cost. Dask gives a lost worker's chunks to the others."""
    from distributed import KilledWorker

    sweep, size = uuid.uuid4().hex, 1
    pending: dict[Any, list[Submission]] = {}
    warnings: dict[str, None] = {}

    def submit(chunk: list[Submission]) -> None:
        key = f"hesched-{sweep}-{chunk[0].case}-{len(chunk)}"
        # Bound here, since Dask would search a list among the arguments for tasks.
        pending[client.submit(partial(_run_chunk, sweep, planning_code(), chunk), key=key)] = chunk

    try:
        if not client.nthreads():
            warn("the cluster has no workers; waiting for some to join")
        while True:
            room = 4 * max(1, sum(client.nthreads().values()))
            while len(pending) < room and (chunk := list(islice(submissions, size))):
                submit(chunk)
            if not pending:
                break
            time.sleep(_BATCH_S)
            for future in [future for future in pending if future.done()]:
                chunk = pending.pop(future)
                if not isinstance(future.exception(), KilledWorker):
                    outcomes, seconds, messages = future.result()
                    size = max(1, min(2 * size, _MOST_CASES_A_CHUNK, int(_CHUNK_S * len(chunk) / seconds)))
                    warnings |= dict.fromkeys(messages)
                    yield outcomes
                elif len(chunk) == 1:
                    yield [chunk[0].outcome("crashed: it was lost with several of the cluster's workers")]
                else:
                    for submission in chunk:
                        submit([submission])
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the cluster failed ({cause}); the finished cases are kept") from error
    finally:
        with suppress(Exception):  # The cluster may be gone.
            client.cancel(list(pending))
            client.run(_end_sweep, sweep, on_error="ignore")
    for message in warnings:
        warn(message)


_of_thread: dict[int, tuple[str, Worker]] = {}
"""On a Dask worker: the process that each of its threads runs submissions in, and the sweep that it belongs to."""


def _run_chunk(sweep: str, code: str, chunk: list[Submission]) -> tuple[list[Outcome], float, list[str]]:
    require(code == planning_code(), "a worker of the cluster has another version of hesched; install the same")
    last_sweep, worker = _of_thread.get(threading.get_ident(), (None, Worker()))
    if last_sweep != sweep:
        worker.close()
        worker = Worker()
        _of_thread[threading.get_ident()] = sweep, worker
    began = time.perf_counter()
    outcomes = [submission.run(worker) for submission in chunk]
    return outcomes, time.perf_counter() - began, list(worker.warnings)


def _end_sweep(ended: str) -> None:
    for sweep, worker in list(_of_thread.values()):
        if sweep == ended:
            worker.abandon()
            worker.close()

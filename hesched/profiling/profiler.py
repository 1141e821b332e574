"""The profiler: run whole graphs, and file each op's time.

A machine's speed drifts while it is measured. So all the programs of a profile are loaded at once and take turns with
the graph's yardstick, for several rounds. Each round is stored as one batch, which ``scale`` can then compare with any
other. ``learn`` files the times of a real plan likewise.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

from hesched.compiler.lowering import as_fixed
from hesched.compiler.program import Compute, Program
from hesched.devices.loading import PlatformLike, load_platform
from hesched.devices.platform import Platform
from hesched.exectime import ExecTime, Key
from hesched.graph.feeds import random_feeds
from hesched.graph.model import Graph, total_bytes
from hesched.graph.rewrites import Rewrites, rewritten
from hesched.profiling.calibration import Trial
from hesched.profiling.granularity import WHOLE_OPS, Granularity, Split
from hesched.profiling.imported import ImportedCosts
from hesched.profiling.keys import Keys, remember_platform
from hesched.profiling.problems import timed_problem
from hesched.profiling.scale import Scale
from hesched.profiling.trials import keys_by_tracing, trial_of_steps, trials
from hesched.profiling.yardstick import Yardstick
from hesched.runtime.model import CompiledModel, require_room
from hesched.runtime.timing import LEAST_RUNS_A_TURN, Entrant, Round, in_turns
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.simulation.simulator import decisions_of, simulated
from hesched.support.display import tagged
from hesched.support.errors import require_type
from hesched.support.progress import tracked

ROUNDS = 5
ENOUGH_SAMPLES = ROUNDS * LEAST_RUNS_A_TURN

Run = list[tuple[Key, float]]


class ProfileReport(NamedTuple):
    """Counts of the timings that the database lacked, and of those that it had. Ops with one signature share one."""

    measured: int
    reused: int


def profile(
    graph: Graph,
    platform: PlatformLike,
    db: ExecTime,
    *,
    refresh: bool = False,
    split: Split = "off",
    group: bool = False,
    progress: bool = True,
) -> ProfileReport:
    """Time every op on every backend that takes it, unless ``db`` already has enough samples of it.

    Samples are stored as they come, so an interrupted profile keeps what it had. With ``refresh``,
    everything is measured again and the new samples supersede the old. ``split`` and ``group`` also time the
    parts and the groups that ``build_problem`` will make.
    """
    require_type("graph", graph, Graph)
    require_type("db", db, ExecTime)
    return profiled(graph, load_platform(platform), db, Granularity(split, group), refresh, progress)[1]


def profiled(
    graph: Graph, platform: Platform, db: ExecTime, granularity: Granularity, refresh: bool, progress: bool
) -> tuple[Problem, ProfileReport]:
    """A choice of granularity rests on the times of one form of the graph, and leads to another that needs its own."""
    if platform.imported:
        tables = ImportedCosts(graph, platform, granularity)
        if not tables.local:
            return tables.problem(None), ProfileReport(0, 0)
        local, report = profiled(graph, tables.local, db, tables.granularity, refresh, progress)
        return tables.problem(local), report
    yardstick = Yardstick(graph, platform)
    needed: set[Key] = set()
    measured: set[Key] = set()

    def time(rewrites: Rewrites) -> None:
        form = rewritten(graph, rewrites)
        keys = Keys(form, platform)
        fresh = keys.all() - needed
        lacking = {key for key in fresh if refresh or len(db.samples(key)) < ENOUGH_SAMPLES}
        needed.update(fresh)
        if not platform.recorded:
            remember_platform(platform, db)
        if lacking:
            platform.require_runnable()
            # Doubtful times are taken again meanwhile, but not those of the ops that this form was chosen by.
            scale, open_to_change = Scale(db, yardstick), fresh | {key for key in keys.all() if key.kind != "op"}
            wanted = lacking | {key for key in open_to_change if not scale.is_sound(key)} | {yardstick.key}
            planned = [yardstick.trial, *trials(form, platform, keys, wanted - yardstick.keys, yardstick.device)]
            title = tagged(f"Profiling {graph.name}", platform)
            planned = [trial.only(wanted) for trial in planned]
            superseding = lacking | (set() if measured else {yardstick.key}) if refresh else ()
            measure(planned, db, graph.name, superseding, title if progress else "")
            measured.update(lacking)

    while True:  # New samples can change the choice, and ``build_problem`` must find the times for what it chooses.
        known = len(measured)
        problem = timed_problem(graph, platform, db, granularity, prepare=time)
        if len(measured) == known or granularity == WHOLE_OPS:
            return problem, ProfileReport(len(measured), len(needed - measured))


def measure(
    planned: Sequence[Trial],
    db: ExecTime,
    workload: str,
    superseding: Collection[Key] = (),
    title: str = "",
    loaded: Sequence[CompiledModel] = (),
) -> None:
    """Run the trials in turns, and record their samples. The first is the yardstick's."""
    models = {model.program: model for model in loaded}
    programs = [x for x in dict.fromkeys(trial.program for trial in planned) if x not in models]
    second_feeds = sum(total_bytes(trial.program.graph.inputs) for trial in planned)
    require_room(programs, f"profiling {workload}", second_feeds)
    with ExitStack() as stack:
        models |= {program: stack.enter_context(CompiledModel(program)) for program in programs}
        rounds = in_turns([_entrant(trial, models[trial.program]) for trial in planned], ROUNDS)
        _record(tracked(rounds, ROUNDS, title, bool(title)), db, workload, set(superseding))


def _record(rounds: Iterable[Round[Run]], db: ExecTime, workload: str, stale: set[Key]) -> None:
    """A batch for each round's calm runs. Disturbed ones get batches of their own, where calm ones are too few."""
    counts = Counter[Key]()

    def record(runs: Iterable[Run], is_disturbed: bool = False) -> None:
        samples: dict[Key, list[float]] = defaultdict(list)
        for key, seconds in chain(*runs):
            samples[key].append(seconds)
        db.record(samples, workload, superseding=stale, disturbed=is_disturbed)
        stale.difference_update(samples)

    calm: list[Run] = []
    disturbed = []
    try:
        for taken in rounds:
            calm += chain(*taken.calm)
            counts.update(key for run in chain(*taken.calm) for key in dict(run))
            disturbed.append(taken.disturbed)
            if taken.calm[0]:  # Without a calm run of the yardstick, they wait for its next.
                record(calm)
                calm.clear()
    finally:  # An interrupted profile keeps those that were held back too.
        record(calm)
        for yardsticks, *others in disturbed:
            needed = [[x for x in run if counts[x[0]] < ENOUGH_SAMPLES] for run in chain(yardsticks, *others)]
            if any(needed):  # The yardstick's own time comes first in its runs, and gives the batch its pace.
                paces = [run[:1] for run in yardsticks if counts[run[0][0]] >= ENOUGH_SAMPLES]
                record([*paces, *needed], is_disturbed=True)


def _entrant(trial: Trial, model: CompiledModel) -> Entrant[Run]:
    feeds = [random_feeds(trial.program.graph, seed) for seed in (0, 1)]
    return model.entrant(lambda count: list(trial.samples(model.execute(feeds[count % 2], trial.tracing))))


def learn(graph: Graph, model: CompiledModel, plan: Plan, db: ExecTime) -> None:
    """Add the times that ops and copies take in this plan.

    They get as many turns as a profile takes, so one plan weighs as much as the profile did. A policy's plan is
    run as a fixed one for this.
    """
    program, platform = as_fixed(model.program, plan), model.program.platform
    keys, yardstick = Keys(program.graph, platform), Yardstick(graph, platform)
    filing = [keys_by_tracing(keys, keys.of_step(step)) for step in program.steps]
    shares = _own_shares(graph, program, plan, db)
    kept = [shares.get(step.name, 1.0) if isinstance(step, Compute) else 1.0 for step in program.steps]
    planned = [yardstick.trial.only({yardstick.key})]
    for tracing in {tracing for own in filing for tracing in own}:
        planned.append(trial_of_steps(program, tracing, [own.get(tracing) for own in filing], keys, kept))
    # A plan shows nothing of what its lanes pay to hear from each other, and no problem can be built without it.
    between_lanes = {*keys.overheads.values(), *keys.interference.values()} - keys.ends
    lacking = {key for key in between_lanes if not db.samples(key)}
    planned += [trial.only(lacking) for trial in trials(program.graph, platform, keys, lacking, yardstick.device)]
    remember_platform(platform, db)
    measure(planned, db, f"{graph.name}, learnt from a run", loaded=[model])


def _own_shares(graph: Graph, program: Program, plan: Plan, db: ExecTime) -> dict[str, float]:
    """By op: the share of its time in this plan that is its own. The simulator will add the rest again."""
    if len({slot.device for slot in plan.tasks}) < 2 and not plan.subgraphs:
        return {}
    granularity = Granularity(replayed=plan.origin.rewrites if plan.origin else None)
    problem, placement = decisions_of(timed_problem(graph, program.platform, db, granularity, "zero"), plan)
    times = simulated(problem, placement)
    lengths = zip(problem.tasks, placement.durations(problem), times.finish - times.start, strict=True)
    return {name: cost / length for name, cost, length in lengths if 0 < cost < length}

"""The loop, which commands, ``hs.compare`` and experiments all go round.

    graph ── problem_of ─▶ problem ── schedule ─▶ plans ── validate_in_turns ─▶ validations

A ``Setup`` holds all that can be chosen on the way. ``profile_network`` stops at the problem and ``plan_network`` at
one plan. ``run_network`` goes on to run and judge that plan, and ``compare_on_network`` does so for several. A task
graph is a problem already, and has nothing to run. An experiment takes the steps one by one, in different processes.
``compile`` leaves the loop with a model that the caller runs.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from hesched.compiler.lowering import lower_plan
from hesched.compiler.memory import DEFAULT_PLANNER
from hesched.devices.loading import PlatformLike, load_platform
from hesched.exectime import ExecTime
from hesched.graph.feeds import Feeds, checked_feeds, random_feeds
from hesched.graph.interpreter import interpret, peak_bytes
from hesched.graph.model import Array, Graph
from hesched.pipeline.comparison import Comparison, beside_single_devices
from hesched.pipeline.loading import SavedPlan, Setup
from hesched.pipeline.opinion import Answer, Opinion, second_opinions
from hesched.pipeline.peer import Peer
from hesched.pipeline.reference import require_room_to_validate
from hesched.pipeline.streaming import PlannedStreams, StreamValidation
from hesched.pipeline.validating import validate_in_turns
from hesched.pipeline.validation import Validation
from hesched.profiling import profiler
from hesched.profiling.callbacks import with_callback
from hesched.profiling.granularity import WHOLE_OPS, Granularity, Split
from hesched.profiling.problems import timed_problem, unmeasured_problem
from hesched.profiling.profiler import ProfileReport
from hesched.runtime.model import CompiledModel
from hesched.runtime.streaming import checked_stream
from hesched.scheduling.model import PARALLEL, Plan, Problem, executor_named
from hesched.scheduling.model.objectives import THROUGHPUT
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.plans import replayed
from hesched.scheduling.scheduler import Scheduler
from hesched.scheduling.schedulers.he_onert import OnertScheduler
from hesched.scheduling.schedulers.manual import ManualScheduler
from hesched.scheduling.specs import Aim, make_scheduler, split_specs
from hesched.scheduling.streams import weighted_by_rates, with_deadlines
from hesched.support.errors import located, require, require_type, warn
from hesched.support.limits import require_memory

PlanSource = Scheduler | SavedPlan

_NOTHING_MEASURED = ProfileReport(measured=0, reused=0)


def profile_network(graph: Graph, setup: Setup, db: ExecTime) -> tuple[Problem, ProfileReport]:
    """Time what the database lacks, or with ``refresh`` everything."""
    return profiler.profiled(graph, setup.platform, db, setup.granularity, setup.refresh, setup.progress)


def plan_network(graph: Graph, source: PlanSource, setup: Setup, db: ExecTime) -> tuple[Problem, Plan]:
    """Profile what is missing, and make one plan."""
    require(not (setup.platform.imported and setup.dumps.files), "--dot and --listing need a platform that can run")
    problem = _aimed(problem_of(graph, setup, db, [source])[0], setup, [source])
    problem = with_callbacks(graph, problem, setup, db, [source])
    has_rates = setup.demand and len(set(setup.demand.rates.values())) > 1
    if setup.demand and has_rates and problem.objective.name == THROUGHPUT and not isinstance(source, Policy):
        plan = replayed(problem, source.schedule(weighted_by_rates(problem, setup.demand), setup.executor))
    else:
        plan = source.schedule(problem, setup.executor)
    if setup.dumps.files:
        setup.dumps.write(lower_plan(graph, setup.platform, replace(plan, policy=None), setup.memory_planner))
    return problem, plan


def ready_to_run(graph: Graph, source: PlanSource, setup: Setup) -> Setup:
    """The setup for ``run_network``, with what the source decides. What could never run is refused before any work."""
    setup.platform.require_runnable()
    if isinstance(source, SavedPlan):
        with located(source.path):
            lower_plan(graph, setup.platform, source.plan)
        rewrites = source.plan.origin.rewrites if source.plan.origin else None
        setup = replace(setup, granularity=Granularity(replayed=rewrites))
    require_room_to_validate(graph, setup.granularity)
    return replace(setup, learn=setup.learn or _profiles_by_running(source))


def run_network(
    graph: Graph, source: PlanSource, setup: Setup, db: ExecTime, inputs: Feeds | None = None
) -> tuple[Problem, Validation]:
    """Make one plan, run it and judge it. One plan's turns are too short to need a progress bar."""
    problem, plan = plan_network(graph, source, setup, db)
    if _profiles_by_running(source) and problem.costs.estimated is not None and not plan.estimated:
        warn(
            f"{problem.costs.estimated.sum()} times are still unmeasured, and this plan measures none of them: "
            "ONE's fine for changing backend outweighs these ops. 'hesched profile' measures them all"
        )
    (validation,) = validate_in_turns(
        graph, [plan], replace(setup, progress=False), inputs, db if setup.learn else None
    )
    return problem, validation


def stream_network(
    graph: Graph, problem: Problem, validation: Validation, setup: Setup, inputs: Feeds | None = None
) -> StreamValidation | None:
    """What follows ``run_network`` if the setup has a demand. The prediction takes nothing from that run."""
    return PlannedStreams(graph, problem, validation.plan, setup).run(validation, inputs) if setup.demand else None


def compare_on_network(
    graph: Graph,
    schedulers: Sequence[Scheduler],
    setup: Setup,
    db: ExecTime,
    baseline: str | None = None,
    inputs: Feeds | None = None,
) -> Comparison:
    """Make each scheduler's plan and the best single device's. Unless the platform is elsewhere, run them all."""
    is_elsewhere = setup.platform.recorded or setup.platform.imported
    require(
        not (baseline and setup.platform.imported), "a platform with imported times runs nothing, not even a baseline"
    )
    if inputs is not None:
        require(not is_elsewhere, "nothing runs on a recorded or imported platform, so it takes no inputs")
        inputs = checked_feeds(graph, inputs)
    if not is_elsewhere:
        require_room_to_validate(graph, setup.granularity)
    peer = None if baseline is None else Peer(baseline, graph, setup.platform, setup.seed)
    # The plans of single devices need every time, so none can be left to a scheduler that profiles by running.
    problem, _ = problem_of(graph, setup, db, [each for each in schedulers if not _profiles_by_running(each)])
    problem = with_callbacks(graph, setup.aim.applied(problem, schedulers), setup, db, schedulers)
    planned = beside_single_devices(problem, schedulers, setup.executor)
    if is_elsewhere:
        return planned
    validations = validate_in_turns(graph, [row.plan for row in planned.rows], setup, inputs, peer=peer)
    rows = (replace(row, validation=validation) for row, validation in zip(planned.rows, validations, strict=True))
    return Comparison(problem, tuple(rows), peer.timing() if peer else None)


def compare(
    workload: Graph | Problem,
    schedulers: str | Sequence[str | Scheduler] = ("he", "heft"),
    platform: PlatformLike = "auto",
    db: ExecTime | None = None,
    *,
    executor: str | None = None,
    refresh: bool = False,
    measure: bool = True,
    split: Split = "off",
    group: bool = False,
    memory_planner: str = DEFAULT_PLANNER,
    seed: int = 0,
    progress: bool = True,
    baseline: str | None = None,
    objective: str | None = None,
    deadline: float | None = None,
    inputs: Feeds | None = None,
) -> Comparison:
    """Plan a workload with each scheduler, and with ``fastest``. A graph is profiled first, and its plans are run.

    With ``baseline="onnxruntime"``, the whole model in ONNX Runtime is timed in turns with them. All runs alternate
    between ``inputs``, which by default are drawn from ``seed``, and a second drawn set.
    """
    require_type("workload", workload, Graph, Problem)
    require_type("schedulers", schedulers, str, Iterable)
    if baseline is not None:
        require_type("baseline", baseline, str)
    specs = split_specs([schedulers]) if isinstance(schedulers, str) else schedulers
    aim = Aim(objective, deadline)
    chosen = [make_scheduler(spec, seed, aim) for spec in specs]
    require(chosen, "name at least one scheduler")
    executor = executor and executor_named(executor).name
    granularity = Granularity(split, group)
    if isinstance(workload, Problem):
        require(granularity == WHOLE_OPS, "only a network's ops can be split or grouped")
        require(baseline is None, f"the baseline {baseline} needs an ONNX model: a task graph has nothing to run")
        require(inputs is None, "only a network takes inputs: a task graph has nothing to run")
        return beside_single_devices(aim.applied(workload, chosen), chosen, executor)
    setup = Setup(
        load_platform(platform),
        granularity,
        refresh=refresh,
        measure=measure,
        executor=executor,
        memory_planner=memory_planner,
        seed=seed,
        progress=progress,
        aim=aim,
    )
    with ExecTime() if db is None else nullcontext(db) as times:
        require_type("db", times, ExecTime)
        return compare_on_network(workload, chosen, setup, times, baseline, inputs)


def problem_of(
    graph: Graph, setup: Setup, db: ExecTime, sources: Sequence[PlanSource] = ()
) -> tuple[Problem, ProfileReport]:
    """The graph's problem, and what had to be measured for it. The ``sources`` are those that will plan it."""
    platform, granularity = setup.platform, setup.granularity
    if setup.aim != Aim() and not platform.imported:  # An objective that cannot be judged is refused before any work.
        _aimed(unmeasured_problem(graph, platform), setup, sources)
    if granularity == WHOLE_OPS and not platform.imported:  # Otherwise rules may name parts that times will decide.
        for source in sources:
            if isinstance(source, ManualScheduler):  # Rules that cannot be met are refused before any work is done.
                source.schedule(unmeasured_problem(graph, platform))

    if setup.refresh:
        return profile_network(graph, setup, db)
    if sources and all(map(_profiles_by_running, sources)):
        return timed_problem(graph, platform, db, granularity, missing="zero"), _NOTHING_MEASURED
    if not setup.measure:
        return timed_problem(graph, platform, db, granularity, missing="estimate"), _NOTHING_MEASURED
    if platform.recorded:
        return timed_problem(graph, platform, db, granularity, missing="error"), _NOTHING_MEASURED
    return profile_network(graph, setup, db)


def with_callbacks(
    graph: Graph, problem: Problem, setup: Setup, db: ExecTime, sources: Sequence[PlanSource]
) -> Problem:
    """With the times of those sources that are policies in Python."""
    for source in sources if setup.executor in (None, PARALLEL.name) else ():
        problem = with_callback(graph, setup.platform, problem, source, db, setup.measure, setup.refresh)
    return problem


def _aimed(problem: Problem, setup: Setup, sources: Sequence[PlanSource]) -> Problem:
    return setup.aim.applied(with_deadlines(problem, setup.demand) if setup.demand else problem, sources)


def _profiles_by_running(source: PlanSource) -> bool:
    """ONE's profiling mode measures by running its own plans and learning from them, in place of our profiler."""
    return isinstance(source, OnertScheduler) and source.profiling


class InterpretedModel(AbstractContextManager["InterpretedModel"]):
    """Is used like a ``CompiledModel``, but has no plan, threads or arenas."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Feeds) -> dict[str, Array]:
        return interpret(self.graph, inputs)

    def stream(self, frames: Iterable[Feeds], *, in_flight: int | None = None) -> Iterator[dict[str, Array]]:
        """One frame at a time, since there are no lanes for more."""
        return map(self.run, checked_stream(frames, in_flight))

    def close(self) -> None:
        """There is nothing to release."""

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<InterpretedModel {self.graph.name}: {self.graph.why_interpreted}>"


def compile(
    graph: Graph,
    platform: PlatformLike = "auto",
    plan: Plan | ManualScheduler | None = None,
    *,
    memory_planner: str = DEFAULT_PLANNER,
) -> CompiledModel | InterpretedModel:
    """Lower a plan, allocate its memory and bind its kernels.

    A ``ManualScheduler`` needs no times, so one can stand in for the plan and nothing is profiled.
    The default one puts each op on the first device and backend that take it. A graph whose shapes depend on
    run-time values cannot be compiled: it goes to the interpreter, with a warning that says why.
    """
    platform = load_platform(platform)
    plan = ManualScheduler() if plan is None else plan
    require_type("graph", graph, Graph)
    require_type("plan", plan, Plan, ManualScheduler)
    platform.require_runnable()
    if isinstance(plan, ManualScheduler):
        if graph.why_interpreted:
            warn(f"{graph.name} will run in the interpreter: {graph.why_interpreted}")
            return InterpretedModel(graph)
        plan = plan.schedule(unmeasured_problem(graph, platform))
    return CompiledModel(lower_plan(graph, platform, plan, memory_planner))


def timed_interpretation(graph: Graph, inputs: Feeds | None, seed: int) -> tuple[dict[str, Array], float, Opinion]:
    """The interpreter's outputs, the seconds that it took, and a second opinion. ``seed`` draws missing inputs."""
    require_memory(peak_bytes(graph, ()), f"interpreting {graph.name}")
    if inputs is None:
        label, inputs = "generated inputs (give real ones with --inputs)", random_feeds(graph, seed)
    else:
        label = "the given inputs"
    started = time.perf_counter()
    with located(label):
        outputs = interpret(graph, inputs)
    seconds = time.perf_counter() - started
    (opinion,) = second_opinions(graph, [(label, checked_feeds(graph, inputs))], [Answer([outputs])])
    return outputs, seconds, opinion

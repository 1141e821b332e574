"""What a policy in Python takes to decide. Only a real run shows it: ops cool the caches, and the GIL must be won."""

from contextlib import nullcontext
from dataclasses import replace

from hesched.compiler.lowering import lower_plan
from hesched.devices.loading import PlatformLike, load_platform
from hesched.devices.platform import Platform
from hesched.exectime import ExecTime
from hesched.graph.model import Graph
from hesched.profiling.calibration import Trial
from hesched.profiling.keys import overhead_key, software_of
from hesched.profiling.profiler import ENOUGH_SAMPLES, measure
from hesched.profiling.scale import Scale
from hesched.profiling.yardstick import Yardstick
from hesched.runtime.model import Tracing
from hesched.scheduling.model import PARALLEL, Problem
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import Scheduler
from hesched.scheduling.specs import make_scheduler
from hesched.support.digests import code_digest, digest
from hesched.support.errors import require, require_type


def time_policy(
    graph: Graph,
    platform: PlatformLike,
    problem: Problem,
    policy: str | Scheduler | type[Scheduler],
    db: ExecTime | None = None,
    *,
    refresh: bool = False,
) -> Problem:
    """The graph's problem, with the time that this policy's Python code takes for each task.

    The policy is run for real, unless ``db`` has that time. Other schedulers have none, and change nothing.
    """
    require_type("graph", graph, Graph)
    require_type("problem", problem, Problem)
    require(problem.origin, "only a network's problem can be run, to time a policy")
    with ExecTime(":memory:") if db is None else nullcontext(db) as times:
        require_type("db", times, ExecTime)
        return with_callback(graph, load_platform(platform), problem, make_scheduler(policy), times, True, refresh)


def with_callback(
    graph: Graph, platform: Platform, problem: Problem, policy: object, db: ExecTime, may_run: bool, refresh: bool
) -> Problem:
    if not isinstance(policy, Policy) or not policy.rules.is_called or platform.imported or not problem.tasks:
        return problem
    assert problem.origin
    work = digest([problem.origin.graph_fingerprint, problem.origin.rewrites, platform.fingerprint])
    key = overhead_key(platform, software_of(platform, ()), "callback", f"{policy.label} on {work}")
    key, yardstick = key._replace(source=digest([key.source, code_digest(policy)])), Yardstick(graph, platform)
    if may_run and not platform.recorded and (refresh or len(db.samples(key)) < ENOUGH_SAMPLES):
        program, tasks = lower_plan(graph, platform, policy.schedule(problem, PARALLEL.name)), len(problem.tasks)
        if program.online:
            trial = Trial(program, lambda run: iter([(key, run.callback_s / tasks)]), Tracing.OFF)
            measure([yardstick.trial.only({yardstick.key}), trial], db, graph.name, [key] if refresh else ())
    if (seconds := Scale(db, yardstick).seconds(key)) is None:
        return problem
    callbacks = {**problem.machine.callbacks, policy.label: seconds}
    return replace(problem, machine=replace(problem.machine, callbacks=callbacks))

"""What the benchmarks share: timing peers in turns, and judging figures against targets."""

import operator
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import hesched as hs
from hesched.devices.cpu import usable_cores
from hesched.graph.feeds import Feeds, random_feeds
from hesched.pipeline.loading import Setup
from hesched.pipeline.validating import validate_in_turns
from hesched.runtime.timing import Entrant, in_turns, side_by_side

Name = TypeVar("Name")

ROUNDS = 10
SPINNING = "from hesched.devices.cpu import pin_this_thread\npin_this_thread({})\nprint(flush=True)\nwhile True: pass"


class Target(NamedTuple):
    figure: str
    relation: str
    limit: float


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean time of so many calls in a row."""
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def medians_in_turns(timers: Mapping[Name, Callable[[], float]], turns: int) -> dict[Name, float]:
    """For jobs too long for ``median_times``, or where other processes are part of the test: every turn counts."""
    taken = [[timer() for timer in timers.values()] for _ in range(turns)]
    return dict(zip(timers, map(statistics.median, zip(*taken, strict=True)), strict=True))


def median_times(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Each contender's median time in seconds, all of them timed in turns by one clock."""
    return calm_medians({name: partial(seconds, work) for name, work in contenders.items()}, ROUNDS)


def calm_medians(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Of the times that each returns, taken in turns. Disturbed runs are taken again, while patience lasts."""
    entrants = [Entrant(lambda count, timer=each: timer(), usable_cores()) for each in timers.values()]
    times, is_calm = side_by_side(in_turns(entrants, rounds, is_published=True), rounds)
    if not is_calm:
        print("  warning: something else kept using the cores while these were timed")
    return dict(zip(timers, map(statistics.median, times), strict=True))


def validated(graph: hs.Graph, platform: hs.Platform, plans: Sequence[hs.Plan], **setup: int) -> list[hs.Validation]:
    results = validate_in_turns(graph, plans, Setup(hs.load_platform(platform), progress=False, **setup))
    for result in results:
        if not result.valid:
            sys.exit(f"{graph.name} under {result.plan.scheduler} is invalid: {result.faults[0]}")
    return results


@contextmanager
def loaded(core: int | None) -> Iterator[None]:
    """Another process spins on the core meanwhile."""
    with subprocess.Popen([sys.executable, "-c", SPINNING.format(core)], stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            yield
        finally:
            rival.kill()


def print_machine() -> None:
    devices = hs.load_platform("auto").devices
    print(f"{len(devices)} devices; {devices[0].hardware}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        if name in os.environ:
            print(f"warning: {name} is set, which can slow numpy")


def timed_plans(
    graph: hs.Graph,
    platform: hs.Platform,
    schedulers: Sequence[str],
    peers: Mapping[str, Callable[[Feeds], object]] | None = None,
) -> tuple[dict[str, float], float]:
    """Profile into an empty database, plan, and only then time the plans and peers. Also the worst prediction error."""
    with hs.ExecTime(":memory:") as db:
        hs.profile(graph, platform, db, progress=False)
        problem = hs.build_problem(graph, platform, db)
    plans = {name: hs.schedule(problem, name) for name in schedulers}
    feeds = random_feeds(graph)
    with ExitStack() as stack:
        runs = {name: stack.enter_context(hs.compile(graph, platform, plan)).run for name, plan in plans.items()}
        times = median_times({name: partial(run, feeds) for name, run in {**(peers or {}), **runs}.items()})

    errors = {name: plan.makespan / times[name] - 1 for name, plan in plans.items()}
    for name, seconds in times.items():
        forecast = f"  predicted {plans[name].makespan * 1e3:7.2f} ms ({errors[name]:+.1%})" if name in plans else ""
        print(f"  {name:26} {seconds * 1e3:7.2f} ms{forecast}")
    validated(graph, platform, list(plans.values()))
    return times, max(map(abs, errors.values()))


def judge(targets: Sequence[Target], trials: Sequence[Sequence[float]]) -> None:
    """Print each figure's median and range over the trials, and exit with 1 if a median misses its target."""
    print(f"\nMedian (range) of {len(trials)} trials" if len(trials) > 1 else "")
    is_met = []
    for target, values in zip(targets, zip(*trials, strict=True), strict=True):
        median = statistics.median(values)
        is_met.append(
            {"<": operator.lt, "<=": operator.le, ">=": operator.ge, ">": operator.gt}[target.relation](
                median, target.limit
            )
        )
        extent = f" ({min(values):.3f} to {max(values):.3f})" if len(trials) > 1 else ""
        print(
            f"  {target.figure:52} {median:.3f}{extent}"
            f"  target {target.relation} {target.limit}: {'met' if is_met[-1] else 'MISSED'}"
        )
    sys.exit(0 if all(is_met) else 1)

"""How fast are the heuristics, beside SAGA's HEFT on the same problems?

Each side is timed from a problem in its own form to a finished schedule. Ours includes simulating the plan,
checking it and bounding it; its list of slots is made when it is first read, and that time is shown too.
policy_speed.py times the online policies.
"""

import resource
import statistics
from dataclasses import replace
from functools import partial

import numpy as np
from harness import Target, judge, medians_in_turns, print_machine, seconds
from saga_peer import as_saga, saga, within

import hesched as hs
from hesched.scheduling.model import Costs
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import known_schedulers

DEVICES = 16
PATIENCE_S = 45
"""SAGA is stopped after this. Its true time is then longer, and our ratio to it lower than shown."""
TARGETS = (
    Target("SAGA's HEFT / heft, 1,000 tasks", ">=", 300),
    Target("heft on a million tasks / on 100,000", "<=", 20),
    Target("peak memory with a million tasks, GB", "<=", 2),
    Target("slowest heuristic / SAGA's HEFT, 10,000 tasks", "<=", 1),
)


def related(tasks: int) -> hs.Problem:
    problem = hs.generate("layered", tasks=tasks, devices=DEVICES, heterogeneity=0.0)
    return replace(problem, costs=Costs(problem.costs.table / np.linspace(1, 2, DEVICES)[:, None]))


def scaling() -> tuple[float, float]:
    times = []
    for tasks in (100_000, 1_000_000):
        problem = hs.generate("layered", tasks=tasks, devices=DEVICES)
        times.append(statistics.median(seconds(partial(hs.schedule, problem, "heft")) for _ in range(3)))
        print(f"heft, {tasks:,} tasks: {times[-1]:.2f} s")
    return times[1] / times[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def against_saga() -> float:
    theirs, peer = as_saga(problem := related(1000)), saga.schedulers.HeftScheduler()
    timers = {
        "SAGA": partial(seconds, lambda: peer.schedule(*theirs)),
        "heft": partial(seconds, lambda: hs.schedule(problem, "heft"), 50),
        "with its slots": partial(seconds, lambda: tuple(hs.schedule(problem, "heft").tasks), 50),
    }
    peers, ours, with_slots = medians_in_turns(timers, 7).values()
    print(
        f"1,000 tasks: SAGA {peers * 1e3:.0f} ms, makespan {peer.schedule(*theirs).makespan:.1f}; "
        f"heft {ours * 1e3:.2f} ms ({with_slots * 1e3:.2f} ms with its slots read), "
        f"makespan {hs.schedule(problem, 'heft').makespan:.1f}"
    )
    return peers / ours


def every_heuristic(names: list[str]) -> float:
    theirs = as_saga(problem := related(10_000))
    peer = seconds(lambda: within(PATIENCE_S, lambda: saga.schedulers.HeftScheduler().schedule(*theirs)))
    times = {name: seconds(lambda name=name: hs.schedule(problem, name)) for name in names}
    print(
        f"10,000 tasks: SAGA's HEFT {'stopped at ' * (peer >= PATIENCE_S)}{peer:.1f} s;",
        ", ".join(f"{name} {time:.3f} s" for name, time in times.items()),
    )
    return max(times.values()) / peer


def main() -> None:
    print_machine()
    static = {name for name, kind in known_schedulers().items() if not issubclass(kind, Policy)}
    names = sorted(static - {"search", "genetic", "exact"})
    for name in names:
        hs.schedule(related(20), name)  # Compiles, or loads from the cache.
    growth, memory = scaling()
    judge(TARGETS, [(against_saga(), growth, memory, every_heuristic(names))])


if __name__ == "__main__":
    main()

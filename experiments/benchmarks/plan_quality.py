"""How good are the plans of search:seconds=1, against HEFT's on layered graphs and SAGA's best on given files?

python experiments/benchmarks/plan_quality.py [DAGBENCH_FILE ...]
"""

import statistics
import sys
from functools import partial
from itertools import product

from harness import Target, judge, print_machine

import hesched as hs

SEARCH = "search:seconds=1"
PATIENCE_S = 10
SEEDS = range(4)
SAGA_HEURISTICS = (
    "BIL Cpop DPS Duplex ETF FastestNode FCP FLB GDL Hbmct Heft MaxMin MCT MET MinMin Msbc MST OLB PEFT Sufferage WBA"
)


def against_heft() -> float:
    ratios = []
    for tasks, devices, ccr in product((50, 200), (4, 8), (0.2, 1.0, 5.0)):
        problems = [hs.generate("layered", tasks=tasks, devices=devices, ccr=ccr, seed=seed) for seed in SEEDS]
        own = [hs.schedule(problem, SEARCH).makespan / hs.schedule(problem, "heft").makespan for problem in problems]
        print(f"  {tasks:3} tasks, {devices} devices, CCR {ccr}: {statistics.mean(own):.3f}")
        ratios += own
    return statistics.mean(ratios)


def against_saga(path: str) -> float:
    from saga_peer import as_saga, saga, within

    problem, makespans = hs.load_problem(path), {}
    network, graph = as_saga(problem)
    for name in SAGA_HEURISTICS.split():
        schedule = within(PATIENCE_S, partial(getattr(saga.schedulers, f"{name}Scheduler")().schedule, network, graph))
        if schedule is None:
            print(f"    {name} was stopped after {PATIENCE_S} s")
        elif set(problem.tasks) - {task.name for _, tasks in schedule.items() for task in tasks}:
            print(f"    {name} lost a task, and is no rival")
        else:
            makespans[name] = schedule.makespan
    best, ours = min(makespans, key=makespans.__getitem__), hs.schedule(problem, SEARCH).makespan
    print(f"  {path.rpartition('/')[2]}: SAGA's best is {best} with {makespans[best]:.6g}; search has {ours:.6g}")
    return ours / makespans[best]


def main() -> None:
    print_machine()
    targets, figures = [Target("mean of search / HEFT on layered graphs", "<=", 0.86)], [against_heft()]
    if sys.argv[1:]:
        targets.append(Target("worst of search / SAGA's best heuristic", "<=", 1.001))
        figures.append(max(map(against_saga, sys.argv[1:])))
    judge(targets, [figures])


if __name__ == "__main__":
    main()

"""Online policies in real runs on two cores: what they cost, how well they are predicted, and what they gain.

    python policies.py [overhead | predictions | loaded]

The overhead's peer is tasks_overhead, from Debian's starpu-examples. It submits independent tasks that do nothing, and
runs them. Ours are independent ops on one number each, and a Concat that waits for them all. Neither side has a
profile of them.
"""

import glob
import os
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial

import numpy as np
from harness import Target, judge, loaded, medians_in_turns, print_machine, seconds, validated
from workloads import two_cores

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.profiling.problems import unmeasured_problem

POLICIES = "eager", "prio", "ws", "lws", "dm", "dmda", "dmdar", "dmdas", "heteroprio"
TINY_TASKS, TURNS = 5000, 9
CHOLESKY = "zoo:cholesky:size=2048,tile=256"
WORKLOADS = CHOLESKY, "zoo:inception_v1", "zoo:minilm", "zoo:resnet50"
Figures = dict[Target, float]


@hs.policy("in-python")
def in_python(problem: hs.Problem, state: hs.RunState) -> None:
    for task in state.ready:
        state.place(task, min(state.devices(task), key=partial(state.earliest_finish, task)))


def profiled(graph: hs.Graph, db: hs.ExecTime, split: str = "off") -> hs.Problem:
    hs.profile(graph, two_cores(), db, split=split, progress=False)
    return hs.build_problem(graph, two_cores(), db, split=split)


def starpu_seconds(program: str, policy: str, home: str) -> float:
    settings = {"STARPU_SCHED": policy, "STARPU_NCPU": "2", "STARPU_HOME": home, "STARPU_SILENT": "1"}
    said = subprocess.run(
        [program, "-i", str(TINY_TASKS)], env=os.environ | settings, capture_output=True, text=True, check=True
    )
    return float(re.findall(r"^Total: ([\d.]+) secs", said.stdout + said.stderr, re.MULTILINE)[0])


def overhead() -> Figures:
    programs = glob.glob("/usr/lib/*/starpu/examples/tasks_overhead")  # noqa: PTH207
    if not programs:
        print("  StarPU is not installed, so the overhead is left out")
        return {}
    build = hs.GraphBuilder("tiny tasks")
    x = build.input("x", (1,))
    build.output(build.op("Concat", *(build.op("Neg", x) for _ in range(TINY_TASKS)), axis=0))
    graph = build.build()
    problem, feeds, ratios = unmeasured_problem(graph, two_cores()), random_feeds(graph), []
    if len(problem.tasks) <= TINY_TASKS:
        sys.exit("some of the tiny ops were merged")
    with tempfile.TemporaryDirectory() as home:
        for policy in POLICIES:
            with hs.compile(graph, two_cores(), hs.schedule(problem, policy)) as model:
                np.testing.assert_array_equal(*model.run(feeds).values(), np.repeat(-feeds["x"], TINY_TASKS))
                ours, theirs = medians_in_turns(
                    {
                        "hesched": partial(seconds, partial(model.run, feeds), 10),
                        "StarPU": partial(starpu_seconds, programs[0], policy, home),
                    },
                    TURNS,
                ).values()
            ratios.append(ours / theirs)
            print(f"  {policy:11}{ours / TINY_TASKS * 1e6:6.3f} µs a task, StarPU {theirs / TINY_TASKS * 1e6:5.2f}")
    return {Target("time for a tiny task / StarPU's, for the worst policy", "<=", 0.1): max(ratios)}


def predictions() -> Figures:
    errors = []
    for name in WORKLOADS:
        graph = hs.load_graph(name)
        with hs.ExecTime(":memory:") as db:
            whole = profiled(graph, db)
            problem = whole if name == CHOLESKY else profiled(graph, db, "auto")
            single = hs.schedule(hs.build_problem(graph, two_cores(), db), "fastest")
            problem = hs.time_policy(graph, two_cores(), problem, in_python, db)
        plans = [hs.schedule(problem, policy) for policy in ("eager", "ws", "dmda", "dmdas", in_python)]
        one, *results = validated(graph, two_cores(), [single, *plans])
        print(f"  {name}{'' if one.is_calm else ' (not calm)'}")
        for result in results:
            predicted, measured = one.predicted_s / result.predicted_s, one.measured_s / result.measured_s
            errors.append(abs(predicted / measured - 1))
            callback = f"; callback {result.plan.callback * 1e6:.0f} µs, measured {result.callback_s * 1e6:.0f}"
            print(
                f"    {result.plan.scheduler:10} predicted {predicted:.3f}, measured {measured:.3f} "
                f"({predicted / measured - 1:+.1%}){callback if result.callback_s else ''}"
            )
    print(f"  the largest error is {max(errors):.1%}")
    return {Target(f"speed-up of {len(errors)} runs: median error", "<=", 0.05): statistics.median(errors)}


def under_load() -> Figures:
    graph, platform = hs.load_graph(CHOLESKY), two_cores()
    with hs.ExecTime(":memory:") as db:
        problem, feeds = profiled(graph, db), random_feeds(graph)
    with ExitStack() as stack:
        plans = {name: hs.schedule(problem, name) for name in ("heft", "ws", "dmda")}
        models = {name: stack.enter_context(hs.compile(graph, platform, plan)) for name, plan in plans.items()}
        timers = {name: partial(seconds, partial(model.run, feeds), 2) for name, model in models.items()}
        calm = medians_in_turns(timers, TURNS)
        with loaded(platform.devices[1].core):
            times = medians_in_turns(timers, TURNS)
    for name in plans:
        print(f"  {name:6}{calm[name] * 1e3:7.1f} ms alone, {times[name] * 1e3:7.1f} ms beside a busy process")
    return {
        Target(f"with half of a core taken: {name} / heft", "<", 0.9): times[name] / times["heft"]
        for name in ("ws", "dmda")
    }


def main() -> None:
    print_machine()
    parts, figures = {"overhead": overhead, "predictions": predictions, "loaded": under_load}, Figures()
    for name in sys.argv[1:] or parts:
        print(name)
        figures |= parts[name]()
    judge(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()

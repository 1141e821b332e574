"""Do 1,000 runs of a two-lane plan give the same bytes in flat memory, also while other processes load both cores?

Each op goes to either core at random: once with numba's kernels, which never take the GIL, and once with numpy's,
which the lanes call through Python. Runs alternate between two inputs, so a read that came too early would find
the wrong run's values.

    python soak.py [NETWORK ...]
"""

import itertools
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import psutil
from harness import Target, judge, loaded, print_machine

import hesched as hs
from hesched.compiler.lowering import backends_for
from hesched.graph.feeds import random_feeds
from hesched.graph.rewrites import rewritten

RUNS, WARM_UP = 1000, 10
TARGETS = (
    Target("runs whose outputs differ from the first", "<=", 0),
    Target("largest growth of resident memory in 1,000 runs, MB", "<", 1),
)


def scattered(graph: hs.Graph, platform: hs.Platform, backend: str) -> hs.ManualScheduler:
    random, rules = np.random.default_rng(0), {}
    for op in rewritten(graph).ops:
        device = platform.devices[random.integers(2)]
        rules[op.name] = f"{device.name}/{backend}" if backend in backends_for(op, device) else device.name
    return hs.ManualScheduler(**rules)


def soak(graph: hs.Graph, platform: hs.Platform, backend: str, is_loaded: bool) -> tuple[int, float]:
    feeds, process = [random_feeds(graph, seed) for seed in (0, 1)], psutil.Process()
    with hs.compile(graph, platform, scattered(graph, platform, backend)) as model, ExitStack() as rivals:

        def run(count: int) -> list[bytes]:
            return [output.tobytes() for output in model.run(feeds[count % 2]).values()]

        expected = [run(count) for count in range(WARM_UP)]
        for device in platform.devices if is_loaded else ():
            rivals.enter_context(loaded(device.core))
        differing, seconds, resident = 0, np.ones(RUNS), np.full(RUNS, process.memory_info().rss)
        for count in range(RUNS):
            start = time.perf_counter()
            differing += run(count) != expected[count % 2]
            seconds[count], resident[count] = time.perf_counter() - start, process.memory_info().rss
        waits = sum(map(len, model.program.waits))
    growth = (resident.max() - resident[0]) / 1e6
    print(
        f"  {graph.name:13} {backend} {'loaded' if is_loaded else 'idle':6} {waits} waits a run, "
        f"{differing} runs differ, "
        f"{resident[0] / 1e6:.1f} MB {growth:+.3f}, median {statistics.median(seconds) * 1e3:.1f} ms, "
        f"slowest {seconds.max() * 1e3:.1f} ms"
    )
    return differing, growth


def main() -> None:
    print_machine()
    machine = hs.load_platform("auto")
    platform = replace(machine, devices=tuple(device for device in machine.devices if device.gpu is None)[:2])
    if len(platform.devices) < 2:
        sys.exit("this needs two cores")
    graphs = [hs.load_graph(f"zoo:{name}") for name in sys.argv[1:] or ["squeezenet"]]
    cases = itertools.product(graphs, ("numba", "numpy"), (False, True))
    differing, growth = zip(*(soak(graph, platform, *how) for graph, *how in cases), strict=True)
    judge(TARGETS, [(sum(differing), max(growth))])


if __name__ == "__main__":
    main()

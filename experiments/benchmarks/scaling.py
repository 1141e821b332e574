"""Does ten times the work take about ten times as long, and does a search keep to its time budget?

Each job is timed at one size and at ten times that, in turns. Commands run in this process, so that the time
to start Python and import the libraries, which is the same at any size, does not flatter a ratio.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from harness import Target, judge, medians_in_turns, print_machine, seconds

import hesched as hs
from hesched import cli
from hesched.exectime.schema import Key

ROUNDS = 3
MOST_GROWTH = 15
WIDTH, OPS, TIMINGS = 1000, 500, 2000
"""The smaller size of each job."""
SAMPLES = 30
SEARCHED_TASKS, SEARCHED_DEVICES = (30, 300), 512

Figures = dict[Target, float]

_PEAK = """
import pathlib, sys
from hesched.cli import main
try:
    main(sys.argv[1:])
finally:
    print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0], file=sys.stderr)
"""


def growth(name: str, unit: str, smaller: int, job_of: Callable[[int], Callable[[], object]]) -> Figures:
    larger = 10 * smaller
    timers = {size: partial(seconds, job_of(size)) for size in (smaller, larger)}
    timers[smaller]()  # Compiles, or loads from the cache.
    times = medians_in_turns(timers, ROUNDS)
    print(f"{name}:", ", ".join(f"{taken:.3f} s on {size:,} {unit}" for size, taken in times.items()))
    return {Target(f"{name}, {larger:,} {unit} / {smaller:,}", "<=", MOST_GROWTH): times[larger] / times[smaller]}


def command(*arguments: object) -> None:
    """Run ``hesched``, and show what it prints only if it fails."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(printed):
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as end:
            if end.code:
                sys.exit(printed.getvalue())


def fork_join() -> Figures:
    return growth(
        "he", "branches", WIDTH, lambda width: partial(hs.schedule, hs.generate("fork_join", width=width), "he")
    )


def chain_model(ops: int) -> onnx.ModelProto:
    """Of tiny ops that no rewrite merges."""
    make = onnx.helper
    nodes = [make.make_node("Abs" if n % 2 else "Neg", [f"x{n}"], [f"x{n + 1}"]) for n in range(ops)]
    first, last = (make.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [4]) for n in (0, ops))
    graph = make.make_graph(nodes, "chain", [first], [last])
    return make.make_model(graph, opset_imports=[make.make_opsetid("", 19)], ir_version=9)


def run_loop(folder: Path) -> Figures:
    """The whole loop, from an empty database to the saved chart."""

    def job_of(ops: int) -> Callable[[], None]:
        onnx.save(chain_model(ops), model := folder / f"chain{ops}.onnx")
        return partial(command, "run", model, "--db", ":memory:", "--out", folder / f"out{ops}")

    return growth("run on a chain", "ops", OPS, job_of)


def db_show(folder: Path) -> Figures:
    def path_of(timings: int) -> Path:
        return folder / f"times{timings}.db"

    def job_of(timings: int) -> Callable[[], None]:
        samples = np.random.default_rng(0).uniform(1e-5, 2e-5, (timings, SAMPLES)).tolist()
        signatures = [f"Neg(float32[{n}]) -> float32[{n}]" for n in range(1, timings + 1)]
        keys = [Key("op", "Neg", signature, "a core", "numba", "", "") for signature in signatures]
        with hs.ExecTime(path_of(timings)) as db:
            db.record(dict(zip(keys, samples, strict=True)))
        return partial(command, "db", "show", "--db", path_of(timings))

    figures = growth("db show", "timings", TIMINGS, job_of)
    # A child's ru_maxrss starts from its parent's, so the child reads its own peak from /proc.
    line = [sys.executable, "-c", _PEAK, "db", "show", "--db", path_of(10 * TIMINGS)]
    start = time.perf_counter()
    done = subprocess.run(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    taken, peak = time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024
    print(f"db show, in a process of its own: {taken:.2f} s and {peak / 1e6:.0f} MB on {10 * TIMINGS:,} timings")
    return figures


def search_budget() -> Figures:
    """The slowest run counts, since a budget is a promise about each."""
    hs.schedule(hs.generate("layered", tasks=30, devices=4), "search:steps=1000")  # Compiles every heuristic too.
    figures = {}
    for tasks in SEARCHED_TASKS:
        problem = hs.generate("layered", tasks=tasks, devices=SEARCHED_DEVICES)
        times = [seconds(partial(hs.schedule, problem, "search:seconds=1")) for _ in range(ROUNDS)]
        figures[Target(f"search:seconds=1, {tasks} tasks, {SEARCHED_DEVICES} devices, s", "<=", 2)] = max(times)
    return figures


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        figures = fork_join() | run_loop(Path(folder)) | db_show(Path(folder)) | search_budget()
    judge(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()

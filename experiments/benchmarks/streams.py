"""Streams of frames: the rate of a pipeline against ONNX Runtime's, and missed deadlines. It needs two cores.

    python streams.py [NETWORK ...] [--only rates | deadlines] [--scheduler NAME] [--trials N]

Every database starts empty, and every prediction is made before its plan first runs.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from harness import Target, calm_medians, judge, print_machine
from production import Network, onnx_runtime
from workloads import two_cores

import hesched as hs
from hesched.devices.cpu import pin_this_thread
from hesched.graph.feeds import Feeds, random_feeds
from hesched.pipeline.streaming import timed_stream
from hesched.scheduling.model.frames import FrameSource

NETWORKS = "resnet50", "vgg19"
ROUNDS, TURN_S, LEAST_FRAMES = 3, 0.3, 6
PAIR, RATES, LOADS, SECONDS = ("squeezenet", "resnet50"), (3, 1), (0.5, 0.8, 1.2), 5

Figures = dict[Target, float]
Turn = Callable[[int], float]
"""Serves so many frames, and returns the frames a second in its steady state."""


def profiled(graph: hs.Graph, platforms: Sequence[hs.Platform]) -> list[hs.Problem]:
    with hs.ExecTime(":memory:") as db:
        for platform in platforms:
            hs.profile(graph, platform, db, progress=False)
        return [hs.build_problem(graph, platform, db) for platform in platforms]


def require_valid(result: hs.StreamValidation) -> None:
    if not result.valid:
        sys.exit(f"{result.plan.scheduler}'s plan is invalid: {result.to_dict()['faults'][0]}")


def streaming(model: hs.CompiledModel, in_flight: int, feeds: Sequence[Feeds], frames: int) -> float:
    """The frames that fill the seats, and those that drain them, are run as well but not counted."""
    finish = timed_stream(model, FrameSource(None, frames + 2 * in_flight, in_flight), feeds).finish
    return frames / (finish[-1 - in_flight] - finish[in_flight - 1])


def one_by_one(run: Callable[[Feeds], object], feeds: Sequence[Feeds], frames: int) -> float:
    run(feeds[-1])
    started = time.perf_counter()
    for number in range(frames):
        run(feeds[number % len(feeds)])
    return frames / (time.perf_counter() - started)


def side_by_side(sessions: dict[int, Callable[[Feeds], object]], feeds: Sequence[Feeds], frames: int) -> float:
    """A session on each core. Their rates are added up, so one that ends first costs them nothing."""

    def serve(core: int) -> float:
        pin_this_thread(core)
        return one_by_one(sessions[core], feeds, frames // len(sessions))

    with ThreadPoolExecutor(len(sessions)) as threads:
        return sum(threads.map(serve, sessions))


def median_rates(turns: dict[str, Turn]) -> dict[str, float]:
    """Only calm turns count, if there are enough. A pipeline has the pace of its slower core."""

    def timer(turn: Turn) -> Callable[[], float]:
        frames = max(round(turn(2) * TURN_S), LEAST_FRAMES)
        return lambda: 1 / turn(frames)

    periods = calm_medians({name: timer(turn) for name, turn in turns.items()}, ROUNDS)
    return {name: 1 / period for name, period in periods.items()}


def rates(options: argparse.Namespace) -> Figures:
    figures = {}
    for network in map(Network, options.networks):
        graph, platforms = network.graph, {"one core": hs.load_platform("single"), "two cores": two_cores()}
        feeds, cores = [random_feeds(graph, seed) for seed in range(4)], {x.core for x in two_cores().devices}
        turns: dict[str, Turn] = {
            "ORT, two threads": partial(one_by_one, onnx_runtime(network.model, 2), feeds),
            "ORT, two sessions": partial(side_by_side, {core: onnx_runtime(network.model) for core in cores}, feeds),
        }
        predicted = {}
        with ExitStack() as stack:
            for (name, platform), problem in zip(platforms.items(), profiled(graph, platforms.values()), strict=True):
                plan = hs.schedule(problem, options.scheduler, objective="throughput")
                (stream,) = hs.simulate_stream(problem, plan).streams
                predicted[name] = 1 / stream.period
                if name == "two cores":
                    require_valid(hs.validate_stream(graph, platform, problem, plan, frames=LEAST_FRAMES))
                model = stack.enter_context(hs.compile(graph, platform, plan))
                turns[name] = partial(streaming, model, stream.source.in_flight, feeds)
            measured = median_rates(turns)
        for name, rate in measured.items():
            forecast = f"  predicted {predicted[name]:7.2f}" if name in predicted else ""
            print(f"  {network.name:10} {name:18} {rate:7.2f} frames a second{forecast}", flush=True)
        ratio, foreseen = (own["two cores"] / own["one core"] for own in (measured, predicted))
        theirs = max(measured["ORT, two threads"], measured["ORT, two sessions"])
        figures |= {
            Target(f"{network.name}: two cores / one", ">=", 1.8): ratio,
            Target(f"{network.name}: two cores / ONNX Runtime's better", ">=", 1): measured["two cores"] / theirs,
            Target(f"{network.name}: error of the predicted ratio", "<=", 0.05): abs(foreseen / ratio - 1),
        }
    return figures


def deadlines(options: argparse.Namespace) -> Figures:
    """Two models under the default scheduler. The rates are scaled until the busiest core has each predicted load."""
    graph, platform = hs.join({name: Network(name).graph for name in PAIR}), two_cores()
    (problem,) = profiled(graph, [platform])
    plan, figures = hs.schedule(problem), {}
    unit = hs.simulate_stream(problem, plan, fps=dict(zip(PAIR, RATES, strict=True))).load
    for load in LOADS:
        fps = {name: rate * load / unit for name, rate in zip(PAIR, RATES, strict=True)}
        require_valid(result := hs.validate_stream(graph, platform, problem, plan, fps=fps, seconds=SECONDS))
        for name, predicted, measured in result.streams:
            print(
                f"  load {result.load:4.0%} {name:10} {fps[name]:6.1f} fps  predicted and measured:"
                f"  missed {predicted.missed:6.1%} {measured.missed:6.1%}"
                f"  dropped {predicted.dropped:6.1%} {measured.dropped:6.1%}"
                f"  median latency {predicted.latency['p50'] * 1e3:6.2f} {measured.latency['p50'] * 1e3:6.2f} ms",
                flush=True,
            )
        if not result.is_calm:
            print("  warning: something else kept using the cores while these were timed")
        gap = max(abs(predicted.missed - measured.missed) for _, predicted, measured in result.streams)
        figures[Target(f"points between the missed shares at {load:.0%} load", "<=", 5)] = 100 * gap
    return figures


def main() -> None:
    parts = {part.__name__: part for part in (rates, deadlines)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=NETWORKS)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--scheduler", default="search")
    parser.add_argument("--trials", type=int, default=1)
    options = parser.parse_args()
    print_machine()
    trials = []
    for _ in range(options.trials):
        trials.append({target: x for name in options.only or parts for target, x in parts[name](options).items()})
    judge(list(trials[0]), [list(trial.values()) for trial in trials])


if __name__ == "__main__":
    main()

import itertools
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hesched as hs
from experiments import rising_load
from hesched.compiler.lowering import lower_models
from hesched.compiler.overlap import FrameOverlap
from hesched.graph.feeds import random_feeds
from hesched.profiling.problems import unmeasured_problem
from hesched.runtime.arenas import Arenas
from hesched.runtime.pacing import Pacer
from hesched.scheduling.model import EXECUTORS
from hesched.scheduling.model.frames import FrameSource
from tests.runtime.test_streaming import chain
from tests.support.faults import tamper
from tests.support.models import assert_close, inception_block, random_model, residual_network, saved
from tests.support.plans import random_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*(share a core|says little)")


def pacer_for(graphs, platform, seats, plan=None):
    joined = hs.join(graphs)
    plan = plan(joined) if plan else hs.ManualScheduler().schedule(unmeasured_problem(joined, platform))
    return Pacer(lower_models(joined, platform, plan, list(graphs))[1:], [FrameOverlap(seats)] * len(graphs))


def feeds_for(label, graph, count=4):
    return [{f"{label}/{name}": x for name, x in random_feeds(graph, seed).items()} for seed in range(count)]


@pytest.mark.parametrize(("seed", "executor"), list(enumerate([*EXECUTORS] * 3)))
def test_models_that_share_the_lanes_each_compute_their_own_frames(islands, seed, executor):
    graphs, runs = {"a": hs.load_graph(random_model(seed)), "b": hs.load_graph(random_model(seed + 50))}, []
    with pacer_for(graphs, islands, 3, lambda joined: random_plan(joined, islands, seed, executor)) as pacer:
        sources = [FrameSource("a", 20, 3, 700, 0.01), FrameSource("b", 9, 3, 300, 0.001)]
        times = pacer.play(sources, list(itertools.starmap(feeds_for, graphs.items())), lambda *x: runs.append(x), True)
    assert len(runs) == sum(len(each.latencies) for each in times)
    for stream, frame, run in runs:
        label, graph = list(graphs.items())[stream]
        expected = hs.interpret(graph, random_feeds(graph, frame % 4))
        assert_close(run.outputs, {f"{label}/{name}": x for name, x in expected.items()})
        assert run.start.min(initial=np.inf) >= frame / sources[stream].fps - 1e-6  # No step is ever early.


def test_a_lane_takes_the_earliest_deadline_first(three_lanes, monkeypatch):
    """The first op holds the lane until every frame is due."""
    order, graphs = [], {"a": chain("x", "y"), "b": chain("x")}
    tamper(monkeypatch, "a/x", lambda out: (order or threading.Event().wait(0.2), order.append("a/x")))
    for name in ("a/y", "b/x"):
        tamper(monkeypatch, name, lambda out, name=name: order.append(name))
    with pacer_for(graphs, three_lanes, 2) as pacer:
        sources = [FrameSource("a", 2, 2, 100, 0.001), FrameSource("b", 2, 2, 50, 0.005)]
        pacer.play(sources, list(itertools.starmap(feeds_for, graphs.items())))
    assert order == ["a/x", "a/y", "b/x", "a/x", "a/y", "b/x"]


def test_frames_that_find_no_seat_are_dropped_and_a_late_ones_wait_counts(three_lanes, monkeypatch):
    graphs, calls = {"a": chain("x")}, []
    tamper(monkeypatch, "a/x", lambda out: (threading.Event().wait(0.1), calls.append(None)))
    with pacer_for(graphs, three_lanes, 2) as pacer:
        (times,) = pacer.play([FrameSource("a", 50, 2, 1000, 0.001)], [feeds_for("a", graphs["a"])])
    assert (len(calls), times.dropped, times.missed) == (2, 48 / 50, 1)
    assert times.latencies[1] == times.finish[1] - 0.001 > times.latencies[0]


def test_a_failing_kernel_ends_a_paced_run(three_lanes, monkeypatch):
    graphs = {"a": chain("x"), "b": chain("x")}
    tamper(monkeypatch, "b/x", lambda out: 1 / 0)
    sources = [FrameSource(label, 1000, 2, 0.01, 1) for label in graphs]
    with pacer_for(graphs, three_lanes, 2) as pacer, pytest.raises(hs.KernelError, match="'b/x'"):
        pacer.play(sources, list(itertools.starmap(feeds_for, graphs.items())))


@pytest.mark.parametrize("asked", [{"frames": 20}, {"fps": 500, "seconds": 0.03}])
def test_validation_finds_frames_that_share_their_buffers(three_lanes, monkeypatch, asked):
    graph = hs.load_graph(inception_block())
    problem, plan = unmeasured_problem(graph, three_lanes), random_plan(graph, three_lanes, 1)
    assert hs.validate_stream(graph, three_lanes, problem, plan, **asked).valid

    monkeypatch.setattr(Arenas, "for_another_frame", lambda self, shared: self)
    tamper(monkeypatch, "stem", lambda out: threading.Event().wait(0.002))
    result = hs.validate_stream(graph, three_lanes, problem, plan, **asked)
    assert (result.valid, result.validation.valid) == (False, True)
    assert "with frames in flight, the output 'softmax_out' differs" in result.to_dict()["faults"][0]


@pytest.mark.slow
def test_the_command_streams_for_throughput(hesched):
    said = hesched("run block.onnx --objective throughput --frames 30 -s roundrobin --json").json
    assert (said["valid"], said["frames"], said["overloaded"]) == (True, 30, False)
    assert min(said["predicted_period_s"], said["measured_period_s"], said["measured_s"]) > 0
    for side in ("predicted", "measured"):
        assert list(said[f"{side}_latency_s"]) == ["p50", "p90", "p99", "max"]
    plan, trace = hs.load_plan(said["frames_plan_file"]), hs.load_trace(said["frames_trace_file"])
    assert {slot.name for slot in plan.work} == {slot.name for slot in trace.work} >= {"stem#0", "softmax#7"}
    assert Path(said["frames_chart_file"]).exists()

    text = hesched("run block.onnx --plan hesched-out/plan.json --frames 9 --in-flight 2").out
    assert "latency p99" in text
    assert "9 frames, 2 in flight" in text
    assert hesched("gantt hesched-out/frames.trace.json --color-by frame --out again.png").status == 0


@pytest.mark.slow
def test_the_command_releases_each_model_at_its_own_rate(hesched):
    saved(residual_network(), "residual.onnx")
    said = hesched("run block.onnx residual.onnx --fps 30,10 --seconds 0.2 -s edf --objective tardiness --json").json
    streams = [(x["name"], x["frames"], x["fps"], x["deadline_s"]) for x in said["streams"]]
    assert streams == [("block", 6, 30, 1 / 30), ("residual", 2, 10, 0.1)]
    assert all(0 <= x[f"{side}_missed"] <= 1 for x in said["streams"] for side in ("predicted", "measured"))

    said = hesched("run block.onnx residual.onnx --fps 30,10 --seconds 0.1 --deadline 1e-9,60 --json").json
    assert [(x["predicted_missed"], x["measured_missed"]) for x in said["streams"]] == [(1, 1), (0, 0)]
    line = "run block.onnx block.onnx --fps 30,3 --seconds 0.1 --objective throughput --split 2 --group -s heft"
    assert hesched(line).status == 0

    overloaded = hesched("run block.onnx --fps 1e7 --seconds 0.01")
    assert (overloaded.status, "OVERLOADED" in overloaded.out) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fps 30,10", "--fps gives 2 numbers for one model"),
        ("--fps fast", "--fps fast: write a number"),
        ("--fps 0", "fps must be a finite number above zero"),
        ("--fps 30 --deadline 1,2", "--deadline gives 2 numbers"),
        ("--fps 30 --frames 5", "--frames or --fps, not both"),
        ("--seconds 5", "--seconds goes with --fps"),
        ("--in-flight 2", "--in-flight goes with"),
        ("--frames 0", "frames must number from 1"),
    ],
)
def test_bad_flags_are_refused_before_any_work(hesched, flags, message):
    outcome = hesched(f"run block.onnx --db times.db {flags}")
    assert (outcome.status, message in outcome.err, Path("times.db").exists()) == (2, True, False)


@pytest.mark.slow
def test_the_experiment_on_rising_load_runs(monkeypatch):
    monkeypatch.setattr(rising_load, "LOADS", (0.01, 3))
    model = saved(inception_block(), "block.onnx")
    rising_load.main([model, model, "--frames", "10", "--seconds", "0.02", "--out", "out"])
    points = pd.read_csv("out/loads.csv")
    assert points["valid"].all()
    assert points.groupby("load").size().to_dict() == {0.01: 4, 3: 4}

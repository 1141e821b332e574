import contextlib
import gc
import itertools
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from hesched.scheduling.model import EXECUTORS
from tests.runtime.test_model import SPLIT, lane_threads
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, random_model
from tests.support.plans import assert_streams, random_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.fixture
def model(graph, three_lanes):
    with hs.compile(graph, three_lanes, SPLIT) as compiled:
        yield compiled


def chain(*names):
    build = Builder()
    x = build.input("x", (2,))
    for name, op_type in zip(names, itertools.cycle(["Neg", "Abs"]), strict=False):
        x = build.node(op_type, x, name=name)
    return hs.load_graph(build.model(x))


def numbered():
    return ({"x": np.float32([number, 0])} for number in itertools.count())


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("seed", range(12))
def test_no_placement_changes_the_outputs(islands, seed, executor):
    graph = hs.load_graph(random_model(seed))
    with hs.compile(graph, islands, random_plan(graph, islands, seed, executor)) as model:
        assert_streams(model, graph, [None, 1, 2, 3][seed % 4])


def test_frames_are_taken_lazily_and_may_reuse_one_buffer():
    taken, buffer = [], np.zeros(2, np.float32)

    def camera():
        for number in itertools.count():
            taken.append(number)
            buffer[0] = number
            yield {"x": buffer}

    with hs.compile(chain("a")) as model:
        stream, kept = model.stream(camera(), in_flight=3), []
        assert taken == []
        for number, outputs in enumerate(itertools.islice(stream, 50)):
            assert len(taken) <= number + 3
            kept.append(outputs["a_out"])
    assert [each[0] for each in kept] == [-number for number in range(50)]


def test_an_endless_stream_takes_no_more_memory_as_it_goes(model, graph):
    stream = model.stream(itertools.repeat(random_feeds(graph)))
    next(stream)
    tracemalloc.start()
    for _ in itertools.islice(stream, 2000):
        pass
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_frames_share_the_weights_in_whatever_form(backend, dtype):
    build = hs.GraphBuilder("wide")
    build.output(build.op("MatMul", build.input("x", (1, 1000), dtype), build.constant(np.ones((1000, 1000)), dtype)))
    graph = build.build()
    with hs.compile(graph, "single", hs.ManualScheduler(backend if dtype == np.float32 else None)) as model:
        list(model.stream([random_feeds(graph)], in_flight=1))
        tracemalloc.start()
        list(model.stream([random_feeds(graph)], in_flight=8))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 1_000_000


def test_each_stage_of_a_pipeline_works_on_another_frame(three_lanes, monkeypatch):
    """Stage 0 has frame 2, stage 1 frame 1 and stage 2 frame 0, all at the same moment."""
    meeting = threading.Barrier(3, timeout=30)
    for stage, name in enumerate("abc"):
        turns = itertools.count(stage)
        tamper(monkeypatch, name, lambda out, turns=turns: next(turns) == 2 and meeting.wait())
    with hs.compile(chain(*"abc"), three_lanes, hs.ManualScheduler(b="cpu1", c="cpu2")) as model:
        assert len(list(model.stream(itertools.islice(numbered(), 5)))) == 5


def test_a_lane_that_must_wait_within_a_frame_takes_the_next(three_lanes, monkeypatch):
    """cpu0 has a and c. While b holds the first frame up, only the second frame's a can release it."""
    second_a, turns = threading.Event(), itertools.count()
    tamper(monkeypatch, "a", lambda out: next(turns) == 1 and second_a.set())
    tamper(monkeypatch, "b", lambda out: second_a.wait(30) or 1 / 0)
    with hs.compile(chain(*"abc"), three_lanes, hs.ManualScheduler(b="cpu1")) as model:
        assert len(list(model.stream(itertools.islice(numbered(), 4)))) == 4


def test_a_failing_kernel_is_raised_in_its_frames_turn(three_lanes, monkeypatch):
    tamper(monkeypatch, "a", lambda out: out[0] == -5 and 1 / 0)
    graph, seen = chain(*"abc"), []
    with hs.compile(graph, three_lanes, hs.ManualScheduler(b="cpu1", c="cpu2")) as model:
        with pytest.raises(hs.KernelError, match=r"frame 5: op 'a' .* failed: ZeroDivisionError") as raised:
            seen.extend(model.stream(numbered()))
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
        assert len(seen) == 5
        assert_streams(model, graph)


def test_an_alarm_belongs_to_the_frame_that_set_it():
    build = Builder()
    graph = hs.load_graph(build.model(build.node("Gather", build.weights(4, 2), build.input("at", (1,), np.int64))))
    with hs.compile(graph) as model:
        seen = []
        with pytest.raises(hs.KernelError, match=r"frame 4: .*Gather"):
            seen.extend(model.stream(({"at": [at]} for at in range(9)), in_flight=4))
        assert len(seen) == 4
        assert_streams(model, graph)


def test_a_bad_frame_or_a_failing_source_ends_the_stream_after_the_good_frames(model, graph):
    feeds = random_feeds(graph)

    def unplugged():
        yield from [feeds] * 2
        raise OSError("unplugged")

    misshapen = [feeds, feeds, {"image": np.zeros(3)}, feeds]
    for frames, kind, message in (
        (misshapen, hs.InputError, "frame 2: input 'image' has shape 3"),
        ([feeds, feeds, None], hs.InputError, "frame 2: give the inputs as a dict"),
        (unplugged(), OSError, "^unplugged$"),
    ):
        seen = []
        with pytest.raises(kind, match=message):
            seen.extend(model.stream(frames))
        assert len(seen) == 2
        assert_streams(model, graph)


def test_bad_arguments_are_refused_at_the_call(model, graph):
    for frames in (random_feeds(graph), 7):
        with pytest.raises(hs.InputError, match="an iterable with a dict of inputs for each"):
            model.stream(frames)
    for count in (0, -1, 1.5, True, 10**6):
        with pytest.raises(hs.InputError, match="frames in flight must number from 1"):
            model.stream([], in_flight=count)
    assert list(model.stream([])) == []


def test_a_graph_of_no_ops_and_an_interpreted_one_stream_too():
    build = Builder()
    with hs.compile(hs.load_graph(build.model(build.input("x", (1,))))) as model:
        assert [each["x"][0] for each in model.stream({"x": [n]} for n in range(5))] == [0, 1, 2, 3, 4]
    build = Builder()
    graph = hs.load_graph(build.model(build.node("NonZero", build.input("x", (2,)), name="n")))
    with pytest.warns(hs.HeschedWarning, match="interpreter"), hs.compile(graph) as model:
        assert [each["n_out"].size for each in model.stream(itertools.islice(numbered(), 2))] == [0, 1]


def test_runs_and_other_streams_may_come_between_a_streams_frames(model, graph):
    feeds = [random_feeds(graph, seed) for seed in range(7)]
    expected = list(map(model.run, feeds))

    def source():
        for each in feeds:
            assert_close(model.run(feeds[0]), expected[0], 0)
            yield each

    streams = model.stream(source()), model.stream(feeds[::-1], in_flight=2)
    for number, (one, other) in enumerate(zip(*streams, strict=True)):
        assert_close(one, expected[number], 0)
        assert_close(other, expected[-1 - number], 0)
        assert_close(model.run(feeds[3]), expected[3], 0)


def test_streams_and_runs_from_many_threads_never_mix(model, graph):
    feeds = [random_feeds(graph, seed) for seed in range(5)]
    expected = list(map(model.run, feeds))

    def work(worker):
        for number, outputs in enumerate((model.stream if worker % 2 else lambda x: map(model.run, x))(feeds * 60)):
            assert_close(outputs, expected[number % 5], 0)

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(work, range(4)))


def test_a_stream_may_be_stopped_left_open_or_outlived(graph, three_lanes):
    frames, before = itertools.repeat(random_feeds(graph)), lane_threads()
    with hs.compile(graph, three_lanes, SPLIT) as model:
        stopped, left = model.stream(frames), model.stream(frames)
        next(stopped)
        stopped.close()
        next(left)
        assert_streams(model, graph)
        next(left)
    assert lane_threads() <= before
    with pytest.raises(hs.InputError, match="closed"):
        next(left)


def test_a_forgotten_stream_and_its_model_end_their_threads(graph):
    before, stream = lane_threads(), hs.compile(graph).stream(itertools.repeat(random_feeds(graph)))
    next(stream)
    (thread,) = lane_threads() - before
    del stream
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.slow
def test_python_can_exit_in_the_middle_of_a_stream(graph):
    script = """
import itertools, numpy as np, hesched as hs
build = hs.GraphBuilder("slow")
build.output(build.op("MatMul", x := build.input("x", (900, 900)), x))
stream = hs.compile(build.build()).stream(itertools.repeat({"x": np.ones((900, 900))}), in_flight=8)
next(stream)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(hs.__file__).parents[1], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_interrupts_at_any_moment_never_hang_or_spoil_the_model(model, graph):
    feeds = [random_feeds(graph, seed) for seed in range(5)]
    expected, previous = list(map(model.run, feeds)), signal.signal(signal.SIGALRM, signal.default_int_handler)
    assert_streams(model, graph)
    for delay in np.random.default_rng(0).uniform(1e-5, 1e-3, 300):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            for _ in model.stream(itertools.cycle(feeds)):
                if not signal.getitimer(signal.ITIMER_REAL)[0]:
                    time.sleep(0.01)
                    break
        for outputs, wanted in zip(model.stream(feeds), expected, strict=True):
            assert_close(outputs, wanted, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_streams_and_cannot_go_on_with_its_parents(model, graph):
    def in_child():
        assert_streams(model, graph)
        with pytest.raises(hs.InputError, match="forked"):
            next(stream)

    stream = model.stream(itertools.repeat(random_feeds(graph)))
    next(stream)
    while not model._flight.frames:
        next(stream)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    next(stream)

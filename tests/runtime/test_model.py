import contextlib
import gc
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.backends.backend import Backend
from hesched.graph.feeds import random_feeds
from hesched.runtime.signals import IS_STOPPED
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block
from tests.support.plans import random_plan

SPLIT = hs.ManualScheduler(pool="cpu1", narrow="cpu2", logits="cpu1")


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


def lane_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("hesched-")}


def test_outputs_are_in_order_and_the_callers_to_keep():
    build = Builder()
    x = build.input("x", (3,))
    outputs = [build.node("Neg", x), x, build.node("Abs", np.float32([-2]))]
    with hs.compile(hs.load_graph(build.model(*outputs))) as model:
        first = model.run({"x": [1, 2, 3]})
        first[outputs[2]][0] = 9
        second = model.run({"x": [4, 5, 6]})
    assert [(name, array.tolist()) for name, array in first.items()] == list(
        zip(outputs, [[-1, -2, -3], [1, 2, 3], [9]], strict=True)
    )
    assert second[outputs[2]].tolist() == [2]


def test_a_graph_of_no_ops_runs():
    build = Builder()
    with hs.compile(hs.load_graph(build.model(build.input("x", (1,))))) as model:
        assert model.run({"x": [7]})["x"].tolist() == [7]


def test_threads_are_pinned_kept_and_ended(graph, three_lanes):
    before = lane_threads()
    with hs.compile(graph, three_lanes, SPLIT) as model:
        model.run(random_feeds(graph))
        threads = lane_threads() - before
        model.run(random_feeds(graph))
        assert lane_threads() - before == threads
        assert len(threads) == 3
        if hasattr(os, "sched_getaffinity"):
            for thread in threads:
                assert os.sched_getaffinity(thread.native_id) == {three_lanes.device(thread.name[8:12]).core}
    assert not any(thread.is_alive() for thread in threads)
    with pytest.raises(hs.InputError, match="closed"):
        model.run(random_feeds(graph))


def test_a_forgotten_model_ends_its_threads(graph):
    before = lane_threads()
    model = hs.compile(graph)
    model.run(random_feeds(graph))
    (thread,) = lane_threads() - before
    del model
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.parametrize("culprit", ["stem", "pool", "softmax"])
def test_an_exception_stops_all_lanes_and_names_the_op(graph, three_lanes, monkeypatch, culprit):
    failures = [ZeroDivisionError("no luck")]

    def fail_once(out):
        if failures:
            raise failures.pop()

    tamper(monkeypatch, culprit, fail_once)
    with hs.compile(graph, three_lanes, SPLIT) as model:
        with pytest.raises(hs.KernelError, match=f"op '{culprit}' .* failed: ZeroDivisionError: no luck") as raised:
            model.run(feeds := random_feeds(graph))
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
        assert_close(model.run(feeds), hs.interpret(graph, feeds))


def test_an_interrupt_stops_the_run_and_leaves_the_model_usable(graph, three_lanes, monkeypatch):
    reached, pending = [], [signal.SIGINT]

    def interrupt_once(out):
        if pending:
            signal.pthread_kill(threading.main_thread().ident, pending.pop())
            while not model._lanes.state.seats[0, IS_STOPPED]:
                time.sleep(0.001)

    tamper(monkeypatch, "stem", interrupt_once)
    tamper(monkeypatch, "softmax", reached.append)
    with hs.compile(graph, three_lanes, SPLIT) as model:
        with pytest.raises(KeyboardInterrupt):
            model.run(feeds := random_feeds(graph))
        assert reached == []
        assert_close(model.run(feeds), hs.interpret(graph, feeds))


def test_many_runs_from_many_threads_never_mix(graph, three_lanes):
    feeds = [random_feeds(graph, seed) for seed in range(4)]
    with hs.compile(graph, three_lanes, random_plan(graph, three_lanes, 1)) as model, ThreadPoolExecutor(4) as callers:
        expected = [model.run(each) for each in feeds]
        for count, outputs in enumerate(callers.map(model.run, feeds * 250)):
            assert_close(outputs, expected[count % 4], 0)


def test_closing_waits_for_the_run_of_another_thread(graph, three_lanes, monkeypatch):
    is_running = threading.Event()

    def linger(out):
        is_running.set()
        time.sleep(0.1)

    tamper(monkeypatch, "stem", linger)
    before = lane_threads()
    with ThreadPoolExecutor(1) as caller:
        with hs.compile(graph, three_lanes, SPLIT) as model:
            outputs = caller.submit(model.run, feeds := random_feeds(graph))
            assert is_running.wait(60)
        assert lane_threads() <= before
        assert_close(outputs.result(), hs.interpret(graph, feeds))


def test_lanes_really_overlap(graph, three_lanes, monkeypatch):
    meeting = threading.Barrier(2, timeout=30)
    for name in ("pool", "narrow"):
        tamper(monkeypatch, name, lambda out: meeting.wait())
    with hs.compile(graph, three_lanes, SPLIT) as model:
        assert_close(model.run(feeds := random_feeds(graph)), hs.interpret(graph, feeds))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_run_the_model(graph, three_lanes):
    with hs.compile(graph, three_lanes, SPLIT) as model:
        expected = model.run(feeds := random_feeds(graph))
        child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(model.run(feeds), expected, 0))
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("only_closes", [False, True])
def test_a_child_forked_in_the_middle_of_another_threads_run_does_not_hang(graph, three_lanes, only_closes):
    is_inside, may_go_on = threading.Event(), threading.Event()

    def pause(*_):
        is_inside.set()
        may_go_on.wait()

    def in_child():
        if not only_closes:
            assert_close(model.run(feeds), expected, 0)
        model.close()

    with hs.compile(graph, three_lanes, SPLIT) as model, ThreadPoolExecutor(1) as thread:
        expected = model.run(feeds := random_feeds(graph))
        paused = thread.submit(model.execute, feeds, inspector=pause)
        is_inside.wait()
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        may_go_on.set()
        child.join(60)
        child.kill()
        assert_close(paused.result().outputs, expected, 0)
    assert child.exitcode == 0


def test_interrupts_at_any_moment_never_hang_or_spoil_the_model(graph, three_lanes):
    feeds, previous = random_feeds(graph), signal.signal(signal.SIGALRM, signal.default_int_handler)
    with hs.compile(graph, three_lanes, SPLIT) as model:
        expected = model.run(feeds)
        for delay in np.random.default_rng(0).uniform(1e-5, 1e-3, 500):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    model.run(feeds)
                time.sleep(0.01)
            assert_close(model.run(feeds), expected, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' states from /proc")
def test_between_runs_every_lane_sleeps_and_is_never_woken(graph, three_lanes):
    def states():
        texts = [Path(f"/proc/self/task/{thread.native_id}/status").read_text() for thread in threads]
        return [re.findall(r"State:\s+(\w)|ctxt_switches:\s+(\d+)", text) for text in texts]

    before = lane_threads()
    with hs.compile(graph, three_lanes, SPLIT) as model:
        model.run(random_feeds(graph))
        threads = lane_threads() - before
        assert len(threads) == 3
        while any(state[0][0] != "S" for state in states()):
            time.sleep(0.01)
        asleep = states()
        time.sleep(0.3)
        assert states() == asleep


def test_running_is_refused_where_numba_is_told_not_to_compile(graph, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    with pytest.raises(hs.InputError, match="NUMBA_DISABLE_JIT"):
        hs.compile(graph)


def test_a_lane_enters_no_backends_context_for_its_views(graph, monkeypatch):
    asked = []
    monkeypatch.setattr(Backend, "contexts", lambda self, op: asked.append(self.name) or [])
    hs.compile(graph, "single", hs.ManualScheduler("numba", flat="numpy")).close()
    assert set(asked) == {"numba"}

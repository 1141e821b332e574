"""A short form of experiments/benchmarks/soak.py."""

import gc
import sys
import tracemalloc
from contextlib import ExitStack

import pytest

import hesched as hs
from hesched.devices.cpu import pin_this_thread
from hesched.graph.feeds import random_feeds
from tests.support.models import assert_close, inception_block
from tests.support.processes import child

IDLE_RUNS, LOADED_RUNS = 400, 40


def spin(core):
    pin_this_thread(core)
    while True:
        pass


@pytest.mark.slow
def test_run_after_run_gives_the_same_bytes_and_keeps_nothing(three_lanes):
    graph = hs.load_graph(inception_block())
    feeds = [random_feeds(graph, seed) for seed in (0, 1)]
    rules = hs.ManualScheduler("cpu0", pool="cpu1/numpy", narrow="cpu1/numba", logits="cpu1/numpy")
    with hs.compile(graph, three_lanes, rules) as model, ExitStack() as stack:
        assert len(model.program.lanes) == 2
        expected = [model.run(each) for each in feeds]
        for outputs, each in zip(expected, feeds, strict=True):
            assert_close(outputs, hs.interpret(graph, each))

        def held_after(runs):
            for count in range(runs):
                for name, output in model.run(feeds[count % 2]).items():
                    assert output.tobytes() == expected[count % 2][name].tobytes()
            # Python's cache of attributes keeps up to 4,096 names alive, and takes thousands of runs to fill.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        warm = held_after(20)
        assert held_after(IDLE_RUNS) - warm < 8 * IDLE_RUNS, "not one pointer may be kept for each run"

        for lane in model.program.lanes:
            stack.enter_context(child(spin, lane.core))
        held_after(LOADED_RUNS)

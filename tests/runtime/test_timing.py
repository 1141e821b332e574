import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import hesched as hs
from hesched.devices.cpu import usable_cores
from hesched.graph.feeds import random_feeds
from hesched.runtime import disturbance, timing
from hesched.runtime.model import Tracing
from hesched.runtime.timing import Entrant, Round, in_turns, side_by_side
from tests.support.models import one_op, saved


@pytest.fixture
def machine(monkeypatch):
    """Its ``busy`` cores are what the probe finds. Every run is judged on its own."""
    state = SimpleNamespace(busy=set())
    probe = SimpleNamespace(are_calm=lambda cores: state.busy.isdisjoint(cores))
    monkeypatch.setattr(timing, "Probe", lambda cores: nullcontext(probe))
    monkeypatch.setattr(timing, "_STRETCH_S", 0.0)
    return state


def test_a_run_is_disturbed_if_one_of_its_own_cores_is_busy(machine):
    machine.busy = {1}
    rounds = list(in_turns([Entrant(lambda count: count, [0]), Entrant(lambda count: count, [0, 1])], 2))
    # The warm-up is run 0, and each turn begins with a run that does not count.
    assert rounds == [Round([[2, 3, 4], []], [[], [2, 3, 4]]), Round([[6, 7, 8], []], [[], [6, 7, 8]])]


def test_a_run_needs_calm_both_before_and_after_it(machine):
    def run(count):
        machine.busy = {0} if count == 2 else set()
        return count

    assert list(in_turns([Entrant(run, [0])], 2)) == [Round([[1]], [[2, 3]]), Round([[4, 5, 6]], [[]])]


def test_a_run_is_disturbed_if_its_threads_were_kept_waiting(machine):
    counts = []
    entrant = Entrant(lambda count: counts.append(count) or count, [0], preempted_s=lambda: 1e3 * (2 in counts))
    assert list(in_turns([entrant], 1)) == [Round([[1, 3]], [[2]])]


def test_only_disturbed_entrants_and_the_yardstick_get_extra_rounds(machine, monkeypatch):
    monkeypatch.setattr(timing, "_PATIENCE", 1e9)
    machine.busy = {1}
    rounds = in_turns([Entrant(lambda count: count, [core]) for core in (0, 0, 1)], 1)
    assert list(map(len, next(rounds).calm)) == [3, 3, 0]
    machine.busy = set()
    assert [list(map(len, extra.calm)) for extra in rounds] == [[3, 0, 3]]


def test_a_published_time_waits_on_until_most_of_its_runs_are_calm(machine, monkeypatch):
    monkeypatch.setattr(timing, "_PATIENCE", 1e9)
    monkeypatch.setattr(timing, "_PUBLISHED_PATIENCE", 0)
    rounds = in_turns([Entrant(float, [0])], 5, is_published=True)
    taken = [next(rounds)]
    machine.busy = {0}
    taken += [next(rounds) for _ in range(4)]
    machine.busy = set()
    assert [len(each.calm[0]) for each in [*taken, *rounds]] == [3, 0, 0, 0, 0, 3, 3]


def test_patience_ends_on_a_machine_that_is_never_calm(machine, monkeypatch):
    monkeypatch.setattr(timing, "_PATIENCE", 1.0)
    machine.busy = {0}
    times, is_calm = side_by_side(in_turns([Entrant(float, [0])], 5), 5)
    assert (len(times[0]), is_calm) == (15, False)


@pytest.mark.parametrize(
    ("calm", "disturbed", "expected"),
    [
        ([[1, 1, 1], [2, 2]], [[9], [8, 3]], ([[1, 1, 1], [2, 2, 3]], True)),
        ([[1, 1], [2, 3]], [[7, 7, 7], [8, 8]], ([[1, 1, 7], [2, 3, 8]], True)),
        ([[1], [2, 3]], [[7, 7, 7], [8, 8]], ([[7, 7, 7], [8, 8, 3]], False)),
        ([[1, 1, 1], [2]], [[], [8, 8]], ([[1, 1, 1], [2, 8, 8]], False)),
    ],
)
def test_all_entrants_are_compared_by_one_kind_of_run(calm, disturbed, expected):
    assert side_by_side([Round(calm, disturbed)], rounds=1) == expected


def test_without_one_kind_for_all_only_the_rounds_that_all_took_part_in_count():
    regular, extra = Round([[1, 1], []], [[7], [8, 8, 8]]), Round([[1, 1, 1], [2]], [[], []])
    assert side_by_side([regular, extra], rounds=1) == ([[1, 1, 7], [8, 8, 8]], False)


@pytest.mark.parametrize(
    ("ratio", "lap", "calm"),
    [(6.3, 70, [True, True]), (9.5, 70, [False, False]), (6.3, 450, [True, False]), (float("inf"), 70, [False, False])],
)
def test_the_probe_knows_a_shared_core_and_cores_that_are_far_apart(monkeypatch, ratio, lap, calm):
    monkeypatch.setattr(disturbance, "_lowest", disturbance.defaultdict(list))
    monkeypatch.setattr(disturbance, "pin_this_thread", lambda core: None)
    monkeypatch.setattr(disturbance, "_read", lambda meeting, threads: (6.0, 60))
    with disturbance.Probe([0, 1]) as probe:
        assert all(probe.are_calm([0, 1]) for _ in range(10))
        monkeypatch.setattr(disturbance, "_read", lambda meeting, threads: (ratio, lap))
        assert [probe.are_calm([0]), probe.are_calm([0, 1])] == calm


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel keeps no account of waiting")
def test_another_process_on_the_core_is_noticed_and_its_time_is_told_from_the_ops(monkeypatch):
    monkeypatch.setattr(timing, "Probe", disturbance.Probe)
    # The op must outlast a time slice. A short run can fit into one, and then waits only before it begins.
    square = (1200, 1200)
    graph, core = hs.load_graph(saved(one_op("MatMul", square, square), "product.onnx")), usable_cores()[0]
    spin = f"import os; os.sched_setaffinity(0, [{core}]); print(flush=True)\nwhile os.getppid() == {os.getpid()}: pass"
    with (
        hs.compile(graph, "single") as model,
        subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as hog,
    ):
        try:
            hog.stdout.readline()
            feeds, started = random_feeds(graph), time.process_time()
            rounds = list(in_turns([model.entrant(lambda count: model.execute(feeds, Tracing.NET))], 3))
            on_a_core = time.process_time() - started
        finally:
            hog.kill()
    calm, disturbed = ([run for each in kind for run in each[0]] for kind in zip(*rounds, strict=True))
    assert len(disturbed) > len(calm)
    assert any(run.preempted.any() for run in disturbed)
    assert sum(run.durations.sum() for run in disturbed) <= on_a_core

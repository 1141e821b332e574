from dataclasses import replace
from functools import reduce
from unittest.mock import Mock

import numpy as np
import pytest

import hesched as hs
from hesched.graph.rewrites import rewritten
from hesched.profiling import interference, profiler
from hesched.profiling.keys import Keys
from hesched.profiling.scale import Scale
from hesched.profiling.yardstick import Yardstick
from hesched.runtime.model import RunRecord
from hesched.runtime.timing import Round
from tests.support.models import inception_block


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.fixture
def yardstick(graph):
    return Yardstick(graph, hs.load_platform("single"))


@pytest.fixture
def op(yardstick):
    return min(key for key in yardstick.keys if key.kind == "op")


def test_samples_from_a_slow_spell_are_put_on_the_first_scale(db, yardstick, op):
    for _ in range(5):
        db.record({yardstick.key: [10.0] * 3})
    for _ in range(9):
        db.record({yardstick.key: [13.0] * 3, op: [2.6] * 3})
    scale = Scale(db, yardstick)
    assert (scale.yardstick_s, scale.seconds(op)) == (10, pytest.approx(2))
    assert db.estimate(op).seconds == 2.6


def test_wander_is_the_spread_of_the_calm_paces(db, yardstick):
    for seconds in (9.0, 10.0, 10.0, 11.0, 30.0):
        db.record({yardstick.key: [seconds]})
    db.record({yardstick.key: [20.0]}, disturbed=True)
    assert Scale(db, yardstick).wander == pytest.approx(0.1 * 1.4826, rel=1e-3)


def test_calm_samples_beside_the_yardstick_come_first_then_disturbed_ones_then_all_others(db, yardstick, op):
    db.record({op: [7.0] * 20})
    assert (Scale(db, yardstick).seconds(op), Scale(db, yardstick).yardstick_s) == (7, None)
    db.record({yardstick.key: [10.0] * 5})
    db.record({yardstick.key: [20.0] * 5, op: [6.0] * 9}, disturbed=True)
    assert (Scale(db, yardstick).seconds(op), Scale(db, yardstick).is_sound(op)) == (3, False)
    db.record({yardstick.key: [10.0], op: [2.0] * 5})
    assert (Scale(db, yardstick).seconds(op), Scale(db, yardstick).is_sound(op)) == (2, True)


def test_jitter_is_what_the_ops_medians_leave_out_of_a_run(db, yardstick):
    assert Scale(db, yardstick).jitter == 0
    db.record({key: [1.0] * 5 for key in yardstick.op_keys} | {yardstick.key: [1.02 * len(yardstick.op_keys)] * 5})
    assert Scale(db, yardstick).jitter == pytest.approx(0.02)


def test_jitter_reads_the_samples_that_like_ops_share_only_once(db, monkeypatch):
    build = hs.GraphBuilder()
    build.output(reduce(lambda x, _: build.op("Neg", x), range(40), build.input("x", (4,))))
    yardstick = Yardstick(build.build(), hs.load_platform("single"))
    db.record({key: [1.0] * 5 for key in yardstick.op_keys} | {yardstick.key: [44.0] * 5})
    scale = Scale(db, yardstick)
    monkeypatch.setattr(scale, "samples", reading := Mock(wraps=scale.samples))
    assert (scale.jitter, reading.call_count) == (pytest.approx(0.1), 1)


def test_what_the_yardstick_says_nothing_about_is_not_scaled(db, yardstick, op):
    link, gpus = op._replace(kind="link"), op._replace(hardware="a GPU")
    db.record({yardstick.key: [10.0] * 9})
    db.record({yardstick.key: [20.0], link: [4.0] * 5, gpus: [4.0] * 5})
    assert [Scale(db, yardstick).seconds(key) for key in (link, gpus)] == [4, 4]


def test_exporting_and_merging_keep_the_scale(db, yardstick, op):
    db.record({yardstick.key: [10.0] * 9})
    db.record({yardstick.key: [20.0], op: [4.0] * 5})
    db.record({yardstick.key: [20.0], op: [50.0] * 9}, disturbed=True)
    db.export("times.json")
    with hs.ExecTime("imported.db") as imported, hs.ExecTime("merged.db") as merged:
        for other in (imported, merged):
            other.record({op._replace(name="Other"): [1.0]})
        imported.load("times.json")
        merged.merge(db)
        assert [Scale(other, yardstick).seconds(op) for other in (imported, merged)] == [2, 2]


def on_a_made_up_machine(monkeypatch, paces, disturbed_rounds=()):
    """Every time is 1, multiplied in each profile by the next pace. A disturbed run's ops take far longer still."""
    paces = iter(paces)

    def in_turns(entrants, rounds):
        pace, runs = next(paces), [entrant.run(0) for entrant in entrants]
        calm = [[[(key, pace if key.kind == "op" or key.name == "yardstick" else 1) for key, _ in x]] * 3 for x in runs]
        spoilt = [[[(key, 99.0) for key, _ in run]] * 3 for run in runs]
        nothing = [[] for _ in runs]
        return (Round(nothing, spoilt) if n in disturbed_rounds else Round(calm, nothing) for n in range(rounds))

    monkeypatch.setattr(profiler, "in_turns", in_turns)


def test_a_backend_that_was_profiled_on_a_slow_day_costs_no_more(graph, db, monkeypatch):
    single = hs.load_platform("single")
    on_a_made_up_machine(monkeypatch, [1.0, 1.5])
    hs.profile(graph, hs.Platform("numba", (replace(single.devices[0], backends=("numba",)),)), db)
    hs.profile(graph, single, db)
    assert set(db.to_frame().query("backend == 'numpy'")["seconds"]) == {1.5}
    assert set(hs.build_problem(graph, single, db).costs.table.flat) == {1.0}


def test_the_parts_of_split_ops_are_on_the_scale_of_the_whole_ones(three_lanes, db, monkeypatch):
    graph = hs.load_graph("zoo:squeezenet")
    on_a_made_up_machine(monkeypatch, [1.0, 2.0])
    hs.profile(graph, three_lanes, db, split=2)
    problem = hs.build_problem(graph, three_lanes, db, split=2)
    assert set(db.to_frame().query("kind == 'op'")["seconds"]) == {1.0, 2.0}
    assert set(problem.cost.flat) == {1.0}


def test_disturbed_rounds_do_not_enter_a_problem_even_if_they_are_most(graph, db, monkeypatch):
    on_a_made_up_machine(monkeypatch, [1.0], disturbed_rounds={0, 2, 3})
    hs.profile(graph, "single", db)
    problem = hs.build_problem(graph, "single", db)
    assert (set(problem.costs.table.flat), problem.machine.overheads.enter) == ({1.0}, 1.0)
    assert problem.origin.basis.is_calm


def test_a_profile_that_was_never_calm_is_complete_and_says_so(graph, db, monkeypatch):
    on_a_made_up_machine(monkeypatch, [1.0], disturbed_rounds=range(5))
    hs.profile(graph, "single", db)
    assert not hs.build_problem(graph, "single", db).origin.basis.is_calm
    assert hs.profile(graph, "single", db).measured == 0


def test_a_database_without_the_later_calibrations_still_plans(graph, three_lanes, db):
    keys = Keys(rewritten(graph), three_lanes)
    later = {keys.interference.get(name) for name in interference.OPTIONAL}
    db.record({key: [1.0] for key in keys.all() - later})
    problem = hs.build_problem(graph, three_lanes, db)
    assert (problem.origin.basis, problem.machine.interference.gather_cost) == (None, 0)
    hs.check(problem, hs.schedule(problem))


def test_memory_bandwidth_is_measured_only_for_weights_that_no_cache_holds(graph, three_lanes, db):
    build = hs.GraphBuilder()
    build.output(build.op("MatMul", build.input("x", (1, 3000)), build.constant(np.ones((3000, 3000)), np.float32)))
    rates = []
    for each in (graph, build.build(), graph):
        hs.profile(each, three_lanes, db)
        rates.append(hs.build_problem(each, three_lanes, db).machine.interference.stream_rate)
    assert [rate > 0 for rate in rates] == [False, len({device.core for device in three_lanes.devices}) > 1, False]


@pytest.mark.parametrize("subject", ["numba", "numpy", "streaming"])
def test_a_slower_second_core_is_not_taken_for_interference(three_lanes, subject):
    cores = tuple(replace(device, core=core) for core, device in enumerate(three_lanes.devices[:2]))
    keys = {name: name for name in (f"{subject} alone", f"{subject} in company")}
    (trial,) = interference.interference_trials(hs.Platform("big and little", cores), keys, keys)
    took = np.array([1.0 + step.device.core for step in trial.program.steps])
    samples = dict(trial.samples(RunRecord({}, took.sum(), np.zeros_like(took), took, {})))
    assert samples[f"{subject} in company"] == samples[f"{subject} alone"]

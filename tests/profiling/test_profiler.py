from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.backends.backend import Backend
from hesched.profiling.keys import Keys
from hesched.profiling.profiler import ENOUGH_SAMPLES
from hesched.runtime.disturbance import Probe
from hesched.runtime.model import CompiledModel
from tests.support.models import inception_block, one_op


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


def only(backend):
    return hs.Platform(backend, (replace(hs.load_platform("single").devices[0], backends=(backend,)),))


def test_every_op_gets_a_time_on_every_backend(graph, three_lanes, db):
    hs.profile(graph, three_lanes, db)
    problem = hs.build_problem(graph, three_lanes, db)
    assert problem.costs.table.shape == (10, 3, 2)
    assert np.isfinite(problem.costs.table).all()
    assert db.to_frame()["samples"].min() >= ENOUGH_SAMPLES


def test_a_second_profile_runs_nothing(graph, three_lanes, db, monkeypatch):
    first = hs.profile(graph, three_lanes, db)
    monkeypatch.delattr(CompiledModel, "execute")
    with hs.ExecTime(db.path) as reopened:
        assert hs.profile(hs.load_graph(inception_block()), three_lanes, reopened) == (0, first.measured)


def test_one_backend_then_another_leaves_both(graph, db):
    for backend in ("numpy", "numba"):
        hs.profile(graph, only(backend), db)
    assert hs.profile(graph, "single", db).measured == 0


def test_an_op_that_a_backend_refuses_is_not_timed_on_it(db):
    graph = hs.load_graph(one_op("Add", (3,), (3,), dtype=np.int64))
    hs.profile(graph, "single", db)
    problem = hs.build_problem(graph, "single", db)
    assert dict(zip(problem.backends, np.isfinite(problem.costs.table[0, 0]), strict=True)) == {
        "numpy": True,
        "numba": False,
    }
    with pytest.raises(hs.InputError, match=r"no device takes op 'add0' .*int64"):
        hs.profile(graph, only("numba"), db)


def test_a_missing_time_is_an_error_that_names_the_op(graph, db):
    hs.profile(graph, only("numba"), db)
    with pytest.raises(hs.InputError, match=r"no time for op 'stem' \(Conv\) with numpy"):
        hs.build_problem(graph, "single", db)


def test_a_time_of_other_code_is_named_as_such_and_still_serves_its_recorded_platform(graph, db, monkeypatch):
    hs.profile(graph, "single", db)
    costs = hs.build_problem(graph, "single", db).cost
    monkeypatch.setattr(Backend, "source", lambda self, op_type: "newer")
    with pytest.raises(hs.InputError, match=r"of other code or libraries; .* 'recorded'"):
        hs.build_problem(graph, "single", db)
    assert (hs.build_problem(graph, hs.recorded_platform(db), db).cost == costs).all()


def test_a_changed_kernel_is_timed_again_and_no_other(graph, db, monkeypatch):
    hs.profile(graph, "single", db)
    source = Backend.source
    monkeypatch.setattr(Backend, "source", lambda self, op_type: source(self, op_type) + "!" * (op_type == "MaxPool"))
    assert hs.profile(graph, "single", db).measured == 2


@pytest.mark.parametrize("is_calm", [True, False])
def test_an_interrupted_profile_keeps_its_samples(graph, db, monkeypatch, is_calm):
    monkeypatch.setattr("hesched.runtime.timing.Probe", Probe)
    monkeypatch.setattr(Probe, "are_calm", lambda self, cores: is_calm)
    execute, runs = CompiledModel.execute, iter(range(20))

    def interrupted(*args, **kwargs):
        if next(runs, None) is None:
            raise KeyboardInterrupt
        return execute(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(CompiledModel, "execute", interrupted)
        with pytest.raises(KeyboardInterrupt):
            hs.profile(graph, "single", db)
    kept = db.to_frame(samples=True)
    assert set(kept["backend"]) >= {"numpy", "numba"}

    assert hs.profile(graph, "single", db).measured > 0
    assert set(kept["seconds"]) <= set(db.to_frame(samples=True)["seconds"])


def test_refresh_supersedes_old_samples_without_losing_them(graph, db):
    hs.profile(graph, "single", db)
    old = len(db.to_frame(samples=True))
    assert hs.profile(graph, "single", db, refresh=True).reused == 0
    assert db.to_frame(samples=True)["superseded"].sum() == old
    assert db.to_frame()["samples"].sum() == len(db.to_frame(samples=True)) - old


def test_a_profiled_problem_can_be_saved_and_its_plans_run(graph, three_lanes, db):
    hs.profile(graph, three_lanes, db)
    problem = hs.build_problem(graph, three_lanes, db)
    problem.save("problem.json")
    plan = hs.schedule(hs.load_problem("problem.json"), "he")
    assert plan == hs.HEScheduler().schedule(problem)
    assert hs.validate(graph, three_lanes, plan).valid


def test_a_square_is_not_filed_with_a_power_that_takes_a_logarithm():
    def key_of(exponent):
        build = hs.GraphBuilder()
        build.output(build.op("Pow", build.input("x", (64,)), build.constant(exponent, np.float32)))
        (key,) = Keys(build.build(), only("numpy")).ops.values()
        return key

    assert key_of(2) != key_of(3) != key_of(0.3) == key_of(0.7) != key_of(2)


def test_a_step_that_seems_to_end_after_its_run_does_not_stop_a_profile(graph, db, monkeypatch):
    execute = CompiledModel.execute

    def on_a_clock_that_is_ahead(*arguments):
        run = execute(*arguments)
        return run._replace(start=run.start + run.seconds, finish=run.finish + run.seconds)

    monkeypatch.setattr(CompiledModel, "execute", on_a_clock_that_is_ahead)
    hs.profile(graph, only("numpy"), db)
    assert db.to_frame().set_index("name")["seconds"]["leave"] == 0


def test_a_key_names_the_layout_and_the_algorithm_and_each_permute_is_timed(db):
    graph = hs.load_graph(one_op("Conv", (1, 16, 14, 14), np.ones((16, 16, 3, 3), np.float32)))
    hs.profile(graph, "single", db)
    timings = db.to_frame().query("kind == 'op'")
    endings = [(row.backend, row.signature.rpartition("]")[2]) for row in timings.itertuples()]
    variants = [libraries.partition("; variant: ")[2] for libraries in timings["libraries"]]
    assert sorted(zip(endings, variants, strict=True)) == [
        (("numba", ""), "Winograd 4x4, channels-last to channels-first"),
        (("numba", ", to channels-first"), ""),
        (("numba", ", to channels-last"), ""),
        (("numpy", ""), ""),
    ]
    (permute,) = hs.schedule(hs.build_problem(graph, "single", db), "manual:default=numba").permutes
    assert permute.finish > permute.start


@pytest.mark.parametrize("batch", [1, 2])  # At 2, only channels-last inputs lie in the Concat's result.
def test_a_pivot_by_signature_pairs_numba_with_numpy(db, batch):
    hs.profile(hs.load_graph(inception_block(batch)), "single", db)
    timings = db.to_frame().query("kind == 'op' and name != 'Permute'")
    paired = timings.pivot_table(index="signature", columns="backend", values="seconds")
    assert paired.count().to_dict() == {"numba": 10, "numpy": 10}
    assert len(paired) == 10


def test_one_op_in_two_layouts_has_two_timings():
    build = hs.GraphBuilder()
    x, weights = build.input("x", (1, 8, 6, 6)), build.constant(np.ones((8, 8, 3, 3)), np.float32)
    build.output(build.op("Conv", build.op("Conv", x, weights, pads=[1] * 4), weights, pads=[1] * 4))
    inner, last = Keys(build.build(), only("numba")).ops.values()
    assert inner.signature == last.signature
    assert inner != last

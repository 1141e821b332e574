from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.lowering import lower_plan
from hesched.graph.feeds import random_feeds
from hesched.pipeline import validating
from hesched.pipeline.tolerance import relative_error
from hesched.runtime.tables import shared_state
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, run_onnxruntime
from tests.support.plans import random_plan


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.fixture
def plan(graph, three_lanes):
    return random_plan(graph, three_lanes, 3)


def test_a_sound_plan_is_valid_and_its_trace_has_the_plans_shape(graph, three_lanes, plan):
    feeds = random_feeds(graph, 7)
    result = hs.validate(graph, three_lanes, plan, feeds)
    assert (result.valid, result.diverged_at, result.predicted_s) == (True, None, plan.makespan)
    assert result.measured_s == np.median(result.samples_s)
    assert {(s.name, s.device, s.backend) for s in result.trace.tasks} == {
        (s.name, s.device, s.backend) for s in plan.tasks
    }
    assert_close(result.outputs, run_onnxruntime(inception_block(), feeds))


@pytest.mark.slow
def test_a_broken_first_convolution_of_a_real_network_is_named(monkeypatch):
    graph, platform = hs.load_graph("zoo:inception_v2"), hs.load_platform("single")
    tamper(monkeypatch, "n0", lambda out: out[:, 0].fill(0))
    result = hs.validate(graph, platform, random_plan(graph, platform, 0))
    assert (result.valid, result.diverged_at) == (False, "n0")
    assert any("the output" in fault for fault in result.faults)


def test_a_fault_that_no_output_shows_is_still_found(graph, three_lanes, plan, monkeypatch):
    tamper(monkeypatch, "logits", lambda out: np.add(out, 1, out))  # Softmax ignores a shift.
    result = hs.validate(graph, three_lanes, plan)
    assert (result.diverged_at, len(result.faults)) == ("logits", 1)


def test_a_kernel_that_repeats_its_first_result_is_found(graph, three_lanes, plan, monkeypatch):
    results = {}
    tamper(monkeypatch, "wide", lambda out: np.copyto(out, results.setdefault("first", out.copy())))
    assert hs.validate(graph, three_lanes, plan).diverged_at == "wide"


def test_a_wrong_rewrite_is_found(graph, three_lanes, monkeypatch):
    from hesched.graph.rewrites import fusion

    right = fusion.batch_norm_affine
    monkeypatch.setattr(fusion, "batch_norm_affine", lambda op: right(op)._replace(shift=0))
    assert hs.validate(graph, three_lanes, random_plan(graph, three_lanes, 0)).diverged_at == "stem"


def test_dropping_any_one_wait_fails_validation(graph, three_lanes, plan, monkeypatch):
    program = lower_plan(graph, three_lanes, plan)
    waiting = [step for step, waits in enumerate(program.waits) if waits]
    assert waiting
    for step in waiting:
        waits = (*program.waits[:step], program.waits[step][1:], *program.waits[step + 1 :])
        monkeypatch.setattr(validating, "lower_plan", lambda *_, waits=waits: replace(program, waits=waits))
        assert not hs.validate(graph, three_lanes, plan).valid


def test_a_runtime_that_ignores_its_waits_fails_validation(graph, three_lanes, plan, monkeypatch):
    import time

    def without_waits(*arguments):
        state = shared_state(*arguments)
        return state._replace(wait_ends=state.wait_starts[:-1].copy())

    monkeypatch.setattr("hesched.runtime.lanes.shared_state", without_waits)
    tamper(monkeypatch, "stem", lambda out: time.sleep(0.02))
    result = hs.validate(graph, three_lanes, plan)
    assert any("started before" in fault for fault in result.faults)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 2.0, 7.0], [2.0, 2.0, 8.0], 0.25),
        ([5.0, 1, -1e9], [1.0, 1, -1e9], 2),
        ([0.0], [1e-38], 0),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan, 1], [0.0, 1], np.inf),
        ([0.0, 1], [np.nan, 1], np.inf),
        ([-np.inf, 1], [np.inf, 1], np.inf),
        ([0.0], [0.0], 0),
        ([], [], 0),
        ([10**9], [10**9 + 1], np.inf),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == pytest.approx(error)


def validated(build, output):
    graph, platform = hs.load_graph(build.model(output)), hs.load_platform("single")
    return hs.validate(graph, platform, random_plan(graph, platform, 0))


def test_a_graph_that_amplifies_rounding_is_judged_op_by_op(monkeypatch):
    build = Builder()
    x = build.input("x", (1, 4, 8, 8))
    residue = build.node("GlobalAveragePool", build.node("Sub", x, build.node("GlobalAveragePool", x)))
    output = build.node("Div", np.float32(1), residue, name="inverse")
    with pytest.warns(hs.HeschedWarning, match="amplifies rounding errors, so inverse_out"):
        assert validated(build, output).valid
    tamper(monkeypatch, "inverse", lambda out: np.multiply(out, 1.01, out))
    assert validated(build, output).diverged_at == "inverse"


def test_generated_inputs_avoid_the_nan_that_would_hide_a_fault(monkeypatch):
    build = Builder()
    root = build.node("Sqrt", build.input("x", (4, 64)))
    tamper(monkeypatch, "product", lambda out: np.negative(out, out))
    assert validated(build, build.node("MatMul", root, build.weights(64, 3), name="product")).diverged_at == "product"
    with pytest.warns(hs.HeschedWarning, match=r"says little about .*mostly NaN"):
        validated(build, build.node("Sqrt", build.node("Neg", root)))


def test_swapped_arguments_are_named(graph, three_lanes, plan):
    with pytest.raises(hs.InputError, match=r"platform must be of type .*, not Plan"):
        hs.compile(graph, plan)
    with pytest.raises(hs.InputError, match="db must be of type ExecTime, not str"):
        hs.profile(graph, three_lanes, "times.db")


@pytest.fixture
def crossing(islands):
    """a and c in the host's memory and b in another, with an aside on a fourth device."""
    build = Builder()
    a = build.node("Neg", build.input("x", (4,)), name="a")
    c = build.node("Abs", build.node("Exp", a, name="b"), name="c")
    graph = hs.load_graph(build.model(c, build.node("Tanh", a, name="aside")))
    rules = hs.ManualScheduler("cpu0", b="cpu1", aside="twin")
    with hs.ExecTime(":memory:") as db:
        hs.profile(graph, islands, db, progress=False)
        return graph, rules.schedule(hs.build_problem(graph, islands, db))


def timed(timeline, tasks, copies):
    def moved(slots, spans):
        return tuple(slot._replace(start=spans[slot.name][0], finish=spans[slot.name][1]) for slot in slots)

    return replace(timeline, tasks=moved(timeline.tasks, tasks), transfers=moved(timeline.transfers, copies))


def test_the_error_is_shared_out_along_the_critical_paths(islands, crossing):
    graph, plan = crossing
    program, result = lower_plan(graph, islands, plan), hs.validate(graph, islands, plan)
    assert sum(result.error_breakdown_s) == pytest.approx(result.predicted_s - result.measured_s)

    plan = timed(plan, {"a": (0, 1), "b": (2, 3), "c": (4, 5), "aside": (1, 2)}, {"a_out": (1, 2), "b_out": (3, 4)})
    slower = {"a": (0, 2), "b": (7, 8), "c": (9, 10), "aside": (2, 9)}
    trace = timed(result.trace, slower, {"a_out": (2, 5), "b_out": (8, 9)})
    assert validating.error_breakdown(program, replace(plan, makespan=5), trace, 11) == (-1, -2, -3)

    assert replace(result, plan=plan, trace=trace).drift == 11 / 4 - 1
    steady, noisy = (1.0, 1.01, 0.99), (1.0, 1.2, 0.8)
    result = replace(result, is_calm=True, yardstick_s=None)
    assert replace(result, plan=plan, trace=plan, samples_s=steady).doubts == []
    assert "too noisy" in "".join(replace(result, plan=plan, trace=plan, samples_s=noisy).doubts)
    assert "slower than profiled" in "".join(replace(result, plan=plan, trace=trace, samples_s=steady).doubts)
    assert replace(result, plan=replace(plan, estimated=("a",)), trace=trace, samples_s=steady).doubts == []

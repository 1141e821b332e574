from dataclasses import replace
from pathlib import Path

import pytest

import hesched as hs
from hesched.pipeline.comparison import Row, better_on_one_device
from hesched.pipeline.interval import predicted_interval
from hesched.reports import wording
from hesched.scheduling.model import Basis
from tests.support.models import inception_block


@pytest.fixture(scope="module")
def compared(three_lanes):
    with hs.ExecTime(":memory:") as db:
        return hs.compare(hs.load_graph(inception_block()), "random,heft", three_lanes, db, progress=False)


def based_on(plan, basis):
    return replace(plan, origin=replace(plan.origin, basis=basis))


def test_an_interval_widens_with_each_doubt(compared):
    def width(plan):
        low, high = predicted_interval(plan)
        assert low * high == pytest.approx(plan.makespan**2)
        return high / low

    spread, single = (based_on(compared.rows[row].plan, Basis(1.0)) for row in (0, -1))
    assert 1 < width(single) < width(spread)
    for basis in (Basis(1.0, wander=0.1), Basis(1.0, is_calm=False), None):
        assert width(based_on(spread, basis)) > width(spread)
    assert width(replace(spread, estimated=("stem",))) > width(spread)


def test_the_run_changes_neither_the_prediction_nor_its_interval(compared):
    ran = compared.rows[0].validation
    slow = replace(ran, samples_s=(9.0,), yardstick_s=2 * ran.plan.origin.basis.yardstick_s)
    ran.plan.save("plan.json")
    saved = hs.load_plan("plan.json")
    assert (slow.predicted_s, slow.machine_factor) == (saved.makespan, 2)
    assert (slow.predicted_low_s, slow.predicted_high_s) == predicted_interval(saved)
    assert replace(ran, plan=based_on(ran.plan, None)).machine_factor is None


def test_a_slow_machine_is_told_from_a_wrong_model(compared):
    ran = compared.rows[0].validation
    doubled = tuple(slot._replace(finish=2 * slot.finish - slot.start) for slot in ran.plan.tasks)
    ran = replace(ran, trace=replace(ran.trace, tasks=doubled), samples_s=(1.0,), is_calm=True)
    usual = ran.plan.origin.basis.yardstick_s
    assert ["machine is over 10% slower" in x for x in replace(ran, yardstick_s=2 * usual).doubts] == [True]
    assert ["drift does not account" in x for x in replace(ran, yardstick_s=usual).doubts] == [True]
    assert "Something else kept using the cores" in replace(ran, is_calm=False).doubts[0]


def test_plans_whose_runs_overlap_are_not_told_apart(compared):
    samples = (1.0, 2.0, 3.0), (2.0, 2.5, 4.0), (2.9, 3.0, 3.1)
    rows = (
        replace(row, validation=replace(row.validation, samples_s=own))
        for row, own in zip(compared.rows, samples, strict=True)
    )
    comparison = replace(compared, rows=tuple(rows))
    assert [x["indistinguishable_from"] for x in comparison.to_dicts()] == [["heft"], ["random", "fastest"], ["heft"]]
    assert "The runs cannot tell apart: random, heft; heft, fastest." in wording.verdict(comparison)


def test_plans_that_were_not_run_are_told_apart_by_more_than_the_models_error(compared):
    plan = compared.rows[0].plan
    first, near, far = (Row(replace(plan, makespan=makespan)) for makespan in (1.0, 1.03, 1.2))
    assert (first.is_like(near), first.is_like(far)) == (True, False)


@pytest.mark.slow
def test_commands_give_the_interval_the_factor_and_the_predicted_speedup(hesched):
    rows = hesched("compare block.onnx -s random,heft --json").json
    (single,) = (row for row in rows if row["best_single_device"])
    for row in (*rows, hesched("run block.onnx --json").json):
        assert row["predicted_low_s"] < row["predicted_s"] < row["predicted_high_s"]
        assert row["machine_factor"] > 0
    assert [row["predicted_speedup"] for row in rows] == [single["predicted_s"] / row["predicted_s"] for row in rows]
    assert "predicted interval" in hesched("run block.onnx").out


@pytest.mark.parametrize("scheduler", ["he", "heft"])
def test_a_plan_that_slow_links_make_slower_than_one_device_is_named_as_such(hesched, scheduler):
    """The two branches finish soonest side by side, but then their results have to meet."""
    for size, is_slower in ((100, True), (1, False)):
        problem = hs.Problem.from_arrays([[5, 5], [5, 5], [1, 1]], [(0, 2, size), (1, 2, size)])
        problem.save("fork.json")
        outcome = hesched(f"schedule fork.json -s {scheduler} --json")
        assert outcome.json["makespan"] == 6 + size
        assert ("slower than one device: fastest predicts 11 " in outcome.err) is is_slower
        assert (better_on_one_device(problem, hs.schedule(problem, scheduler)) is not None) is is_slower
    problem = hs.Problem.from_arrays([[5, 5], [5, 5], [1, 1]], [(0, 2, 100), (1, 2, 100)])
    assert f"Slower than that device: {scheduler}." in wording.verdict(hs.compare(problem, scheduler))


def test_run_names_the_better_plan(hesched):
    Path("far.toml").write_text(
        '[[devices]]\nname = "a"\n[[devices]]\nname = "b"\nmemory = "far"\n'
        '[[links]]\nsource = "host"\ntarget = "far"\nlatency = 0.002\n'
    )
    outcome = hesched("run block.onnx --platform far.toml -s manual:default=a,narrow=b --json")
    assert outcome.json["better_plan"] == "fastest"
    assert "Use --scheduler fastest." in outcome.err

"""The commands' side of ONE: its switches, its table, its profiling mode and its dumps."""

import json
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from tests.support.faults import tamper
from tests.support.models import Builder, inception_block, one_op, saved

pytestmark = pytest.mark.filterwarnings("ignore:.*share a core")


@pytest.fixture
def switched(hesched, monkeypatch):
    def run(switches, line):
        with monkeypatch.context() as patch:
            for switch in switches.split():
                patch.setenv(*switch.split("=", 1))
            return hesched(line)

    return run


def backends(plan):
    return {task["name"]: task["backend"] for task in plan["tasks"]}


def test_manual_rules_apply_in_ones_order_and_are_shown(switched):
    rules = "OP_BACKEND_ALLOPS=numpy OP_BACKEND_Conv2D=numba OP_BACKEND_FullyConnected=numba"
    rules += " OP_BACKEND_MAP=;0=numpy;0=numba;"
    result = switched(
        f"{rules} EXECUTOR=Linear CPU_MEMORY_PLANNER=Bump USE_SCHEDULER=false", "run block.onnx --json"
    ).json
    assert {name for name, backend in backends(result["plan"]).items() if backend == "numba"} == {
        "narrow",
        "reduce",
        "wide",
        "logits",
    }
    assert (result["executor"], len(result["switches"])) == ("linear", 7)
    assert "From the environment: OP_BACKEND_Conv2D=numba" in switched(rules, "schedule block.onnx").out


def test_flags_win_and_an_overridden_or_empty_switch_is_not_shown(switched):
    switches = "EXECUTOR=Linear OP_BACKEND_ALLOPS=numpy CPU_MEMORY_PLANNER=Bump DISABLE_COMPILE=1 BACKENDS="
    result = switched(switches, "run block.onnx -s heft --executor dataflow --memory-planner wic --compile --json").json
    assert (result["scheduler"], result["executor"], result["switches"]) == ("heft", "dataflow", {})


def test_the_library_reads_no_switch(monkeypatch):
    monkeypatch.setenv("EXECUTOR", "Linear")
    assert hs.schedule(hs.Problem.from_arrays([[1]])).executor == "parallel"


def test_depthwise_convolution_has_a_name_of_its_own(switched):
    build = Builder()
    x = build.node("Conv", build.input("x", (1, 2, 4, 4)), build.weights(2, 1, 3, 3), group=2, name="depthwise")
    saved(build.model(build.node("Conv", x, build.weights(3, 2, 1, 1), name="plain")), "mobile.onnx")
    plan = switched("OP_BACKEND_ALLOPS=numba OP_BACKEND_Conv2D=numpy", "schedule mobile.onnx --json").json
    assert backends(plan) == {"depthwise": "numba", "plain": "numpy"}


def test_backends_narrows_the_platform_and_reports_strangers(switched):
    outcome = switched(
        "BACKENDS=acl_cl;numpy OP_BACKEND_Cnov2D=numba", "schedule block.onnx --platform per-backend --json"
    )
    assert (outcome.json["devices"], set(backends(outcome.json).values())) == (["numpy"], {"numpy"})
    assert "has no acl_cl" in outcome.err
    assert "OP_BACKEND_Cnov2D matches no op type" in outcome.err


@pytest.mark.parametrize(
    ("switches", "cause"),
    [
        ("EXECUTOR=Fast", "EXECUTOR: unknown executor 'Fast'"),
        ("CPU_MEMORY_PLANNER=Best", "CPU_MEMORY_PLANNER: unknown memory planner 'Best'"),
        ("GRAPH_DOT_DUMP=3", "GRAPH_DOT_DUMP must be 0, 1 or 2"),
        ("USE_SCHEDULER=maybe", "USE_SCHEDULER must be one of"),
        ("BACKENDS=cpu;ruy", "has no cpu, ruy"),
        ("OP_BACKEND_MAP=0:numpy", "INDEX=BACKEND"),
        ("OP_BACKEND_Conv2D=ruy", "unknown backend or device 'ruy'"),
        ("PROFILING_MODE=1", "needs USE_SCHEDULER=1"),
        ("PROFILING_MODE=1 USE_SCHEDULER=1", "needs the dataflow executor"),
    ],
)
def test_a_bad_switch_is_named(switched, switches, cause):
    status, _, err = switched(switches, "run block.onnx")
    assert status == 2
    assert cause in err


@pytest.mark.slow
def test_profiling_mode_fills_the_gaps_by_running_and_then_shuffles(switched, hesched):
    switches = "USE_SCHEDULER=1 PROFILING_MODE=1 EXECUTOR=Dataflow BACKENDS=numpy;numba"
    runs = [switched(switches, "run block.onnx --platform per-backend --json").json for _ in range(4)]
    assert [run["estimated_ops"] for run in (runs[0], runs[-1])] == [10, 0]
    dealt = [task["device"] for task in sorted(runs[-1]["plan"]["tasks"], key=lambda task: -task["rank"])]
    assert dealt == ["numpy", "numba"] * 5
    assert sum(row["name"] != "Permute" for row in hesched("db show --kind op --json").json) == 2 * 10
    assert hesched("run block.onnx --platform per-backend --no-profile --json").json["estimated_ops"] == 0


def test_he_and_he_onert_are_compared_by_execution(hesched):
    line = "compare block.onnx --platform per-backend -s he,he-onert:cpu=numpy --executor parallel-rank --json"
    assert [(row["valid"], row["executor"]) for row in hesched(line).json] == [(True, "parallel-rank")] * 3


def test_only_a_valid_run_is_learnt_from(hesched, monkeypatch):
    def samples():
        return sum(row["samples"] for row in hesched("db show --json").json)

    assert not hesched("run block.onnx --json").json["learnt"]
    profiled = samples()
    assert hesched("run block.onnx --learn --json").json["learnt"]
    assert (learnt := samples()) > profiled
    tamper(monkeypatch, "stem", lambda out: out.fill(0))
    assert (hesched("run block.onnx --learn").status, samples()) == (1, learnt)


def test_no_profile_plans_from_estimates_and_says_so(hesched):
    saved(inception_block(batch=3), "larger.onnx")
    assert "nothing to estimate one from" in hesched("schedule larger.onnx --no-profile").err
    assert hesched("profile block.onnx").status == 0
    before = hesched("db show --json").json
    assert "10 ops in he's plan are estimates" in hesched("run larger.onnx --no-profile").out
    assert hesched("db show --json").json == before


TABLE = {
    "cpu": {name: {"0": [[100, 50], [90000, 900]]} for name in ("Conv2D", "Pool2D", "Concat", "Reshape", "Softmax")},
    "gpu": {
        "Conv2D": {"0": [[64, 1]], "1": [[8, 2147483647]]},
        "FullyConnected": {"0": [[8, 7]]},
        "cpu": {"0": [[8, 2]]},
    },
}


def test_ones_table_survives_import_and_export(hesched):
    Path("theirs.json").write_text(json.dumps(TABLE))
    assert [hesched("db import theirs.json --json").json["samples_added"] for _ in range(2)] == [14, 0]
    assert hesched("db export ours.json").status == hesched("db import ours.json --db other.db").status == 0
    assert hesched("db export exec_time.json --db other.db").status == 0
    assert json.loads(Path("exec_time.json").read_text()) == TABLE


def test_our_own_times_export_under_ones_names(hesched):
    saved(one_op("Gemm", (2, 3), np.ones((3, 4), np.float32)), "dense.onnx")
    assert hesched("profile dense.onnx --platform single").status == hesched("db export t.json --one").status == 0
    (timing,) = hesched("db show --op Gemm --backend numpy --json").json
    points = [[4 * (6 + 12 + 8), max(1, round(timing["seconds"] * 1e6))]]
    assert json.loads(Path("t.json").read_text())["numpy"] == {"FullyConnected": {"0": points}}


@pytest.mark.parametrize("scheduler", ["he-onert", "heft"])
def test_a_network_is_planned_for_the_machine_in_a_table(hesched, scheduler):
    Path("theirs.json").write_text(json.dumps(TABLE))
    plan = hesched(f"schedule block.onnx --exec-time theirs.json -s {scheduler} --executor linear --json").json
    places = {task["name"]: (task["device"], task["finish"] - task["start"]) for task in plan["tasks"]}
    assert (places["logits"], places["softmax"]) == (("gpu", pytest.approx(7)), ("cpu", pytest.approx(50)))


def test_dumps_and_explanations(switched, hesched):
    result = switched("GRAPH_DOT_DUMP=1", "run block.onnx --listing -s manual:default=numpy --json").json
    texts = [Path(result[f"{name}_file"]).read_text() for name in ("before_lower", "after_lower", "lowered")]
    assert ["numpy" in text for text in texts] == [False, True, True]
    assert "stem" in hesched("explain hesched-out/plan.json stem").out


def test_the_interpreter_runs_on_request_and_claims_no_validity(switched):
    result = switched("DISABLE_COMPILE=1", "run block.onnx --outputs y.npz --json").json
    assert (result["valid"], result["plan"], result["switches"]) == (None, None, {"DISABLE_COMPILE": "1"})
    assert np.load("y.npz")["softmax_out"].sum() == pytest.approx(1)


def test_a_shape_that_is_known_only_at_run_time_goes_to_the_interpreter_with_the_reason(hesched):
    build = Builder()
    reshaped = build.node("Reshape", build.input("x", (2, 3)), build.input("shape", (2,), np.int64), name="fold")
    saved(build.model(output := build.node("Neg", reshaped)), "dynamic.onnx")
    np.savez("x.npz", **(feeds := {"x": np.ones((2, 3), np.float32), "shape": np.array([3, 2])}))

    status, out, _ = hesched("run dynamic.onnx --inputs x.npz --outputs y.npz")
    assert (status, np.load("y.npz")[output].shape) == (0, (3, 2))
    assert "interpreter" in out
    assert "'fold'" in out
    for command in ("profile", "schedule", "compare"):
        status, _, err = hesched(f"{command} dynamic.onnx")
        assert (status, "'fold'" in err) == (2, True)
    with pytest.warns(hs.HeschedWarning, match="'fold'"), hs.compile(hs.load_graph("dynamic.onnx")) as model:
        assert model.run(feeds)[output].tolist() == [[-1, -1]] * 3


def test_an_export_never_empties_a_table(hesched):
    Path("exec_time.json").write_text(json.dumps(TABLE))
    assert hesched("db export exec_time.json").status == 2
    assert (
        hesched("db import exec_time.json").status == hesched("db export exec_time.json --hardware Odroid").status == 0
    )
    assert json.loads(Path("exec_time.json").read_text()) == TABLE


def test_a_tables_one_transfer_point_answers_for_every_size(hesched):
    Path("theirs.json").write_text(json.dumps(TABLE))
    plan = hesched("schedule block.onnx --exec-time theirs.json -s manual:default=cpu,Conv=gpu,Gemm=gpu --json").json
    assert [copy["finish"] - copy["start"] for copy in plan["transfers"] if copy["source"] == "gpu"] == pytest.approx(
        [2] * 4
    )


def test_the_order_of_backends_changes_no_decision_of_he_onert(switched):
    line = "schedule block.onnx --platform per-backend -s he-onert --json"
    assert backends(switched("BACKENDS=numba;numpy", line).json) == backends(switched("", line).json)


def test_flags_about_planning_win_over_disable_compile(switched):
    assert switched("DISABLE_COMPILE=1", "run block.onnx -s heft --json").json["scheduler"] == "heft"

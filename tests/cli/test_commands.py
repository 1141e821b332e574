import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.graph.feeds import random_feeds
from tests.support.faults import tamper
from tests.support.models import assert_close, inception_block, one_op, run_onnxruntime, saved
from tests.support.problems import HEFT_PAPER


@pytest.mark.slow
def test_demo_sets_plans_and_a_policy_beside_onnx_runtime_wherever_that_can_be_timed(hesched, monkeypatch):
    """A small network stands in for Inception v2, which the test of an installed wheel runs."""
    monkeypatch.setattr("hesched.workloads.loading.zoo_graph", lambda name, shapes: hs.load_graph(inception_block()))
    plans = ["manual:default=numpy", "manual:default=numba", "he", "heft", "dmda", "fastest"]

    def rows(line):
        status, out, err = hesched(line)
        assert (status, "report.html" in out.splitlines()[-1]) == (0, True), err
        return [line.split()[0] for line in out.splitlines() if line.endswith("yes")]

    assert rows("demo") == [*plans, "onnxruntime"]
    assert Path("hesched-out/gantt.png").is_file()
    assert rows("demo --platform recorded") == plans
    assert [row["plan"]["scheduler"] for row in hesched("demo --platform single --json").json] == plans
    monkeypatch.setattr("hesched.support.extensions.onnxruntime", lambda: None)
    assert rows("demo --platform single") == plans


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--platform per-backend -s heft", "--platform single --executor linear"])
def test_run_takes_inputs_and_gives_outputs(hesched, flags):
    np.savez("x.npz", **(feeds := random_feeds(hs.load_graph("block.onnx"), 5)))
    result = hesched(f"run block.onnx --inputs x.npz --outputs y.npz --json {flags}").json
    assert (result["valid"], result["emulated"]) == (True, False)
    assert result["predicted_s"] == result["plan"]["makespan"] == hs.load_plan(result["plan_file"]).makespan
    assert_close(dict(np.load("y.npz")), run_onnxruntime(inception_block(), feeds))


def test_one_step_at_a_time(hesched):
    flags = "block.onnx --platform per-backend --db own.db --json"
    assert hesched(f"profile {flags}").json["reused"] == 0
    assert hesched(f"profile {flags}").json["measured"] == 0
    plan = hesched(f"schedule {flags} -s manual:default=numpy,Conv=numba --out planned").json
    assert {(task["type"] == "Conv", task["backend"]) for task in plan["tasks"]} == {(True, "numba"), (False, "numpy")}
    assert hesched("run block.onnx --db own.db --plan planned/plan.json --json").json["plan"] == plan
    assert hesched("gantt planned/plan.json hesched-out/trace.json --color-by type --out both.svg").status == 0
    assert hesched("gantt hesched-out/trace.json --format pdf --out charts").status == 0
    assert Path("both.svg").is_file()
    assert Path("charts/gantt.pdf").is_file()


def test_running_an_edited_plan_leaves_its_file_alone(hesched):
    plan = hesched("schedule block.onnx --json").json
    plan["tasks"][0]["backend"] = {"numba": "numpy", "numpy": "numba"}[plan["tasks"][0]["backend"]]
    Path("hesched-out/plan.json").write_text(edited := json.dumps(plan))
    result = hesched("run block.onnx --plan hesched-out/plan.json --json").json
    assert result["plan"]["tasks"][0]["backend"] == plan["tasks"][0]["backend"]
    assert Path("hesched-out/plan.json").read_text() == edited


def test_compare_executes_networks_and_says_when_nothing_wins(hesched):
    rows = hesched("compare block.onnx -s he,manual:default=numpy,Conv=numba -s heft --json").json
    assert [row["scheduler"] for row in rows] == ["he", "manual:default=numpy,Conv=numba", "heft", "fastest"]
    assert all(row["valid"] and row["measured_s"] and Path(row["trace_file"]).is_file() for row in rows)
    assert "Nothing beats the best single device" in hesched("compare block.onnx --platform single").out


def test_problem_files_are_known_by_content_and_only_simulated(hesched):
    shutil.copy(HEFT_PAPER, "paper.txt")
    assert hesched("schedule paper.txt -s heft --json").json["makespan"] == 80
    assert "heft predicts a makespan of 80." in hesched("schedule paper.txt -s heft").out
    assert [row["measured_s"] for row in hesched("compare paper.txt --json").json] == [None] * 3


def test_listings(hesched):
    assert hesched("devices --json").json["devices"][0]["name"] == "cpu0"
    assert "numba" in hesched("devices --platform per-backend").out
    assert {"he", "heft", "manual"} <= {entry["name"] for entry in hesched("schedulers --json").json}
    assert "MaxPool" in hesched("profile block.onnx").out


def test_a_failed_validation_is_status_1_and_names_the_op(hesched, monkeypatch):
    tamper(monkeypatch, "stem", lambda out: out.fill(0))
    status, out, _ = hesched("run block.onnx")
    assert status == 1
    assert "INVALID: op 'stem' (Conv)" in out


def test_names_stay_text(hesched):
    name = "[bold]:smile:[/x]\x1b[2J"
    Path("odd.json").write_text(json.dumps({"devices": [name], "tasks": [{"name": "a", "cost": [1]}]}))
    assert hesched("schedule odd.json").out.count(r"[bold]:smile:[/x]\x1b[2J") == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx", "absent.onnx: cannot read the file: No such file"),
        ("run cut.onnx", "cut.onnx: not an ONNX model, or a truncated one"),
        ("run open.onnx", "open.onnx: input 'x0': dimension 'length'"),
        ("run open.onnx --shape x0=big", "--shape x0=big"),
        ("run strange.onnx", "unknown op 'Frobnicate'"),
        ("run zoo:lenet", "unknown network 'lenet'"),
        ("run block.onnx -s hft", "unknown scheduler 'hft'"),
        ("run block.onnx -s he,heft", "takes one scheduler"),
        ("compare block.onnx -s he,magic:x=1", "unknown scheduler 'magic'"),
        ("run block.onnx -s manual:default=fortran", "unknown backend or device 'fortran'"),
        ("run block.onnx --executor warp", "unknown executor 'warp'"),
        ("compare block.onnx --executor warp", "unknown executor 'warp'"),
        ("run block.onnx --platform moon", "unknown platform 'moon'"),
        ("run block.onnx --platform board", "emulated; or give the path of a TOML file"),
        ("run block.onnx --inputs small.npz", "small.npz: input 'image' has shape 1x3, but the graph takes 1x3x12x12"),
        ("run block.onnx --db block.onnx", "block.onnx: cannot use this ExecTime database"),
        ("run block.onnx --out block.onnx", "block.onnx: cannot write into it as a folder"),
        ("run block.onnx --outputs block.onnx", "block.onnx is one of this command's inputs"),
        ("schedule paper.json --platform single", "--platform is for networks"),
        ("run block.onnx -s manual:self=numpy", "unknown op type or op 'self'"),
        ("run block.onnx --plan paper.json", "paper.json: not a plan or a trace"),
        ("gantt block.onnx", "block.onnx: line 1 is not UTF-8"),
        ("export block.onnx paper.json", "the file is binary, and a text file is needed here"),
    ],
)
def test_bad_input_is_status_2_with_one_message_and_nothing_is_profiled(hesched, line, cause):
    Path("cut.onnx").write_bytes(Path("block.onnx").read_bytes()[:900])
    saved(one_op("Relu", ("length",)), "open.onnx")
    saved(one_op("Frobnicate", (2,)), "strange.onnx")
    np.savez("small.npz", image=np.ones((1, 3), np.float32))
    shutil.copy(HEFT_PAPER, "paper.json")

    status, out, err = hesched(line)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    with hs.ExecTime() as db:
        assert db.timings() == []


def test_every_public_name_resolves():
    assert all(getattr(hs, name) for name in hs.__all__)

import shutil
from pathlib import Path

import pytest

import hesched as hs
from hesched.profiling.noise import Noise
from tests.support.problems import HEFT_PAPER

POLICY = """
import hesched as hs

@hs.policy("mine")
def mine(problem, state):
    if len(state.idle) == len(state.devices(0)):
        for task, device in zip(state.ready, state.idle):
            state.place(task, device)
"""


@pytest.fixture
def paper(_isolated):
    shutil.copy(HEFT_PAPER, "paper.json")
    Path("mine.py").write_text(POLICY)
    return hs.load_problem("paper.json")


@pytest.mark.parametrize("name", ["heft", "dmda", "mine.py::mine"])
@pytest.mark.parametrize(
    ("flags", "truth"),
    [
        ("", {}),
        ("--noise 0.3 --seed 2", {"noise": 0.3, "seed": 2}),
        ("--noise links=1,0.1 --slowdown P1:5:3", {"noise": Noise(0.1, links=1), "slowdowns": [("P1", 5, 3)]}),
    ],
)
def test_schedule_gives_what_simulate_does_and_explain_takes_it(hesched, paper, name, flags, truth):
    expected = hs.simulate(paper, name, **truth)
    status, out, _ = hesched(f"schedule paper.json -s {name} {flags}")
    assert (status, hs.load_plan("hesched-out/plan.json")) == (0, expected)
    assert ("the times are drawn" in out) == bool(flags)
    assert ("the times are drawn" in Path("hesched-out/plan.json").read_text()) == bool(flags)
    assert hesched("explain hesched-out/plan.json --json").json["makespan"] == expected.makespan


def test_compare_gives_all_the_same_draw_and_leaves_out_a_plan_that_loses_its_device(hesched, paper):
    outcome = hesched("compare paper.json -s heft,dmda,reheft,mine.py::mine --noise 0.2 --dropout P3:20 --json")
    rows = {row["scheduler"]: row for row in outcome.json}
    assert "scheduler heft: 'P3' drops out at 20" in outcome.err
    assert "heft" not in rows
    for name in ("dmda", "reheft", "mine.py::mine"):
        row = rows[name.rpartition(":")[2]]
        assert row["makespan"] == hs.simulate(paper, name, noise=0.2, dropouts={"P3": 20}).makespan
        assert "costs=0.2 and the seed 0; P3 drops out at 20" in row["simulated"]
    assert "the times are drawn" in Path("hesched-out/report.html").read_text()
    (axes,) = hs.gantt(hs.load_plan("hesched-out/dmda.plan.json")).axes
    assert "the times are drawn" in axes.get_title("left").replace("\n", " ")
    assert axes.texts[0].get_text().startswith("Simulated: ")


def test_a_network_is_simulated_only_where_it_would_not_run(hesched):
    assert "can only be simulated" in hesched("compare block.onnx --noise 0.1").err
    drawn = hesched("schedule block.onnx -s dmda --noise samples --seed 3 --json").json
    with hs.ExecTime() as db:
        problem = hs.build_problem(hs.load_graph("block.onnx"), hs.load_platform("auto"), db)
        assert drawn["makespan"] == hs.simulate(problem, "dmda", noise=db, seed=3).makespan
    row = hesched("compare block.onnx -s dmda --platform recorded --noise samples --seed 3 --json").json[0]
    assert (row["makespan"], row["measured_s"]) == (drawn["makespan"], None)


def test_contention(hesched, paper):
    outcome = hesched("schedule paper.json -s dmda --contention port --json")
    assert outcome.json["makespan"] == hs.schedule(paper.with_contention("port"), "dmda").makespan
    assert "contention is taken to be port" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--noise=-1", "not negative"),
        ("--noise much", "--noise: "),
        ("--noise cost=1", "'cost'"),
        ("--noise 1,costs=2", "costs twice"),
        ("--noise samples", "only a network"),
        ("--slowdown P1:2", "DEVICE:TIME:FACTOR"),
        ("--dropout P9:2", "'P9'"),
        ("--dropout P1:2 --dropout P1:3", "twice"),
        ("--dropout P3:20", "'P3' drops out at 20"),
        ("--noise 0 --listing", "--listing"),
    ],
)
def test_bad_flags(hesched, paper, flags, message):
    status, _, err = hesched(f"schedule paper.json -s heft {flags}")
    assert (status, message in err) == (2, True), err


def test_policies_are_listed_apart(hesched):
    static, online = (
        {line.split()[0] for line in part.splitlines()} for part in hesched("schedulers").out.split("\n\n")
    )
    assert ({"heft", "he"} <= static - online, {"dmda", "reheft"} <= online - static) == (True, True)
    assert {x["name"] for x in hesched("schedulers --json").json if x["online"]} <= online

"""A config that a script writes may hold problems and schedulers themselves."""

import importlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

import hesched as hs
from hesched.experiment.config.design import load_design
from hesched.scheduling.scheduler import known_schedulers
from tests.support.sweeps import write_schedulers

PLACING = """
@hs.scheduler("placing")
def placing(problem, board, device: int = 0, table=None):
    open("log", "a").write(str(device))
    for task in problem.order:
        board.place(task, device)
"""
RANKING = "def rank(problem):\n    return problem.cost.min(axis=1)\n"
SCRIPT = """
from hesched.experiment.config.design import load_design
from hesched.scheduling.scheduler import Scheduler

class Own(Scheduler):
    name = "own"
    def __init__(self, names):
        super().__init__()
        self.names = names
    def place(self, problem):
        return {result}

config = dict(workloads=[hs.generate("tree", tasks=5)], schedulers=[Own(set("abcd"))])
design = load_design(config, "out", print)
print(*design.cases(design.instances[0]))
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr("hesched.experiment.execution.runner.write_report", lambda subject, path: None)
    write_schedulers("own_schedulers.py", PLACING)
    Path("own_ranks.py").write_text(RANKING)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_schedulers")
    known_schedulers().pop("placing")
    for module in ("own_schedulers", "own_ranks"):
        sys.modules.pop(module, None)


def problem(seed=0):
    return hs.generate("layered", tasks=8, seed=seed)


def case_of(scheduler, workload=None):
    design = load_design({"workloads": [workload or problem()], "schedulers": [scheduler]}, "out", print)
    (case,) = design.cases(design.instances[0])
    return case


@pytest.mark.slow
def test_objects_and_classes_run_and_are_resumed(mine):
    def run(*more):
        listing = hs.ListScheduler(priority=lambda problem: problem.cost.max(axis=1))
        schedulers = [mine.placing(device=2), {"name": mine.placing, "device": [0, 1]}, listing, *more]
        config = {"workloads": [problem(0), problem(1)], "schedulers": schedulers}
        return hs.run_experiment(config, "out", workers=1, progress=False), listing

    results, listing = run()
    assert results["scheduler"][:3].tolist() == [f"placing:device={n}" for n in (2, 0, 1)]
    assert results["device"][:3].tolist() == [2, 0, 1]
    for number in (0, 1):
        expected = [*problem(number).cost.sum(axis=0)[[2, 0, 1]], hs.schedule(problem(number), listing).makespan]
        assert results.query("instance == @number")["makespan"].tolist() == pytest.approx(expected)
    assert hs.load_case("out", results.iloc[4]).problem.cost.tolist() == problem(1).cost.tolist()
    assert json.loads(results.attrs["config"])["schedulers"][0] == "<Scheduler: placing:device=2>"

    again, _ = run(mine.placing(device=3), {"name": "placing", "device": 0, "label": "First"})
    assert Path("log").read_text() == "201201" + "33"
    assert again["scheduler"][1] == "First"


def test_whatever_an_object_holds_is_part_of_its_case(mine):
    assert case_of("heft", problem(0)) == case_of("heft", problem(0)) != case_of("heft", problem(1))
    plain, changed = mine.placing(), mine.placing()
    changed.hidden = 1
    assert case_of(plain) == case_of(mine.placing()) != case_of(changed)

    Path("table.txt").write_text("1")
    ranked = hs.ListScheduler(priority=importlib.import_module("own_ranks").rank)
    for scheduler, file in [(mine.placing(table=Path("table.txt")), "table.txt"), (ranked, "own_ranks.py")]:
        before = case_of(scheduler)
        Path(file).write_text(Path(file).read_text() + "\nx = 2")
        assert case_of(scheduler) != before


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [1, {"weight": n}],
        lambda n: np.arange(5000) * (np.arange(5000) != 2500 + n),
        lambda n: pd.DataFrame({"name": ["a"], "weight": [n]}),
        lambda n: hs.generate("tree", tasks=3, seed=n),
        np.random.default_rng,
        lambda n: defaultdict(lambda: n, known=0),
        lambda n: MappingProxyType({"weight": n}),
        lambda n: {"weight": n}.values(),
        lambda n: {"weight": n}.get,
        lambda n: re.compile("a" * 300 + str(n)),
    ],
    ids=["containers", "array", "frame", "problem", "generator", "default", "proxy", "view", "method", "pattern"],
)
def test_the_values_that_a_schedulers_code_uses_are_part_of_its_case(make):
    def using(value):
        return case_of(hs.ListScheduler(priority=lambda problem: value))

    assert using(make(1)) == using(make(1)) != using(make(2))


@pytest.mark.slow
def test_an_object_of_a_scripts_class_has_one_case_in_every_run_until_its_code_changes():
    def case(seed, result):
        write_schedulers("script.py", SCRIPT.format(result=result))
        return subprocess.check_output([sys.executable, "script.py"], env=os.environ | {"PYTHONHASHSEED": seed})

    assert case("1", 1) == case("2", 1) != case("1", 2)


def test_what_cannot_be_used_is_told_what_to_write(mine):
    lambdas = [hs.ListScheduler(priority=lambda problem, n=n: problem.cost[:, n]) for n in (0, 1)]
    for config, advice in [
        ({"schedulers": lambdas}, "give each a table with a name and a label"),
        ({"schedulers": [print]}, "@hesched.scheduler"),
        ({"schedulers": [{"name": mine.placing, "table": problem()}]}, r"schedulers\.table: .* mine\(option="),
        ({"schedulers": [{"name": mine.placing(), "device": 1}]}, "give options to the scheduler's constructor"),
        ({"schedulers": [mine.placing(table=(n for n in ()))]}, "cannot be sent to a worker"),
        ({"workloads": [{"file": problem()}]}, "give a Problem by itself"),
        ({"platforms": [hs.load_platform("single")]}, "the path of a platform file"),
    ]:
        with pytest.raises(hs.InputError, match=advice):
            hs.run_experiment({"workloads": [problem()], "schedulers": ["heft"]} | config, "out")
    assert not Path("out").exists()

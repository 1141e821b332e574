"""Devices that do their own copying, and the files of dnn-partitioning, whose accelerators all do."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.formats.declared_machine import declared_links, machine_of
from hesched.scheduling.analysis.critical_path import critical_slots
from hesched.scheduling.model import Placement
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.scheduler import is_built_in, known_schedulers
from tests.support.pipelines import partitioning, period_by_hand
from tests.support.problems import changed, random_problem_with_layouts, some_executor

FORK = {
    "devices": ["cpu", "left", "middle", "right"],
    "own_copying": [False, True, True, True],
    "tasks": [{"name": name, "cost": [50, 4, 4, 4]} for name in "abcd"],
    "items": [{"name": "x", "size": 3, "producer": "a", "consumers": ["b", "c", "d"]}],
}
APART = "manual:a=left,b=middle,c=right,d=left"


def loaded(document, **changes):
    Path("net.json").write_text(json.dumps(document | changes))
    return hs.load_problem("net.json")


def test_a_result_leaves_once_and_each_reader_fetches_it():
    problem = loaded(FORK)
    plan = hs.schedule(problem, APART)
    copies = [(copy.source, copy.target, copy.start, copy.finish) for copy in plan.transfers]
    assert copies == [("left", "cpu", 4, 7), ("cpu", "middle", 7, 10), ("cpu", "right", 7, 10)]
    assert {slot.name: slot.start for slot in plan.tasks} == {"a": 0, "d": 7, "b": 10, "c": 10}
    assert plan.period == 4 + 3 + 4
    assert [slot.finish for slot in critical_slots(plan, problem)] == [4, 7, 10, 14]


def test_the_checker_refuses_computing_while_copying_and_skipping_the_host():
    problem = loaded(FORK)
    plan = hs.schedule(problem, APART)
    early = tuple(slot._replace(start=4, finish=8) if slot.name == "d" else slot for slot in plan.tasks)
    with pytest.raises(hs.PlanError, match="overlap on 'left'"):
        hs.check(problem, replace(plan, tasks=early))
    with pytest.raises(hs.PlanError, match="lacks the copy of 'x' to 'cpu'"):
        hs.check(problem, replace(plan, transfers=plan.transfers[1:]))
    hasty = plan.transfers[1]._replace(start=5, finish=8)
    with pytest.raises(hs.PlanError, match="to 'middle' is too early"):
        hs.check(problem, replace(plan, transfers=(plan.transfers[0], hasty, plan.transfers[2])))


@pytest.mark.parametrize("name", [name for name, kind in known_schedulers().items() if is_built_in(kind)])
def test_every_scheduler_has_the_period_of_the_paper_and_never_computes_while_copying(name):
    for seed in range(4):
        document = partitioning(seed, nodes=9, accelerators=3, cores=1 + seed % 2, has_classes=True)
        document["maxSizePerFPGA"] = 12
        problem = loaded(document)
        plan = hs.schedule(problem, name + ":steps=500" * (name == "search"), objective="throughput")
        if not plan.duplicated:  # The paper's model has each node on one device.
            assert plan.period == pytest.approx(period_by_hand(document, {int(x.name): x.device for x in plan.tasks}))
        for copy in plan.transfers:
            busy = [slot for slot in plan.tasks if slot.device in (copy.source, copy.target)]
            assert all(slot.finish <= copy.start or copy.finish <= slot.start for slot in busy)
        hs.check(problem, plan)
        assert hs.simulate(problem, plan).makespan == pytest.approx(plan.makespan)


def test_the_checker_accepts_the_simulator_beside_every_other_term():
    for seed in range(150):
        problem = random_problem_with_layouts(seed).under(some_executor(seed))
        devices = len(problem.devices)
        copiers = frozenset(range(1, devices) if seed % 3 else range(1, min(2, devices)))
        problem = changed(problem, memory=np.arange(devices), own_copying=copiers)
        drawn = checked_plan(problem, Placement.drawn(problem, np.random.default_rng(seed)), "drawn")
        for plan in (drawn, hs.schedule(problem, "heft")):
            hs.check(problem, plan)
            hs.explain(problem, plan)


def test_it_is_saved_and_joined_and_networkx_warns():
    problem = loaded(FORK)
    problem.save("saved.json")
    assert hs.load_problem("saved.json").to_document() == problem.to_document()
    assert hs.join({"a": problem, "b": problem}).machine.own_copying == {1, 2, 3}
    with pytest.raises(hs.InputError, match="differ in own_copying"):
        hs.join({"a": problem, "b": loaded(FORK, own_copying=None)})
    with pytest.warns(hs.HeschedWarning, match="own copying"):
        hs.to_networkx(problem)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"own_copying": [True] * 4}, "'cpu' does its own copying, so it needs a memory to itself"),
        ({"device_memories": ["host", "one", "one", "two"]}, "'one' is another device's too"),
        ({"own_copying": [True]}, "an entry or null for each device"),
    ],
)
def test_a_device_that_cannot_copy_for_itself_is_refused(changes, message):
    with pytest.raises(hs.InputError, match=message):
        loaded(FORK, **changes)


def test_an_imported_device_may_do_its_own_copying_and_a_core_may_not():
    board = Path(__file__).parents[2] / "data" / "mirage"
    Path("board.toml").write_text(
        f'[[devices]]\nname = "core"\ncosts = "{board / "core.csv"}"\n'
        f'[[devices]]\nname = "gpu"\ncosts = "{board / "gpu.csv"}"\nmemory = "card"\nown_copying = true\n'
        '[[links]]\nbetween = ["host", "card"]\nbandwidth = 1e9\n'
    )
    platform = hs.load_platform("board.toml")
    assert machine_of(platform, declared_links(platform)).own_copying == {1}
    Path("core.toml").write_text('[[devices]]\nname = "core"\nmemory = "near"\nown_copying = true\n')
    with pytest.raises(hs.InputError, match="own_copying needs imported costs"):
        hs.load_platform("core.toml")


def test_a_partitioning_file_names_tasks_by_id_and_devices_by_number():
    problem = loaded(partitioning(0, nodes=3, cores=2))
    assert (problem.tasks, problem.devices) == (("1", "4", "7"), ("cpu0", "cpu1", "accelerator0", "accelerator1"))


NODE = {"id": 1, "cpuLatency": 1, "fpgaLatency": 1, "supportedOnFpga": True, "size": 0}


def edges(*rows):
    return {"edges": [{"sourceId": source, "destId": target, "cost": cost} for source, target, cost in rows]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (edges((1, 9, 1)), "edge 1 -> 9: .*node '9'"),
        (edges((1, 2, 1), (1, 3, 2)), "edge 1 -> 3: its cost is 2.0, but an earlier edge from that node has 1.0"),
        (edges((1, 2, 1), (2, 1, 1)), "cycle: 1 -> 2 -> 1"),
        ({"nodes": [NODE, NODE]}, "two tasks are named '1'"),
        ({"nodes": [{"id": 1}]}, "cpuLatency"),
        ({"maxCPUs": 0, "maxFPGAs": 0}, "no device"),
        ({"maxFPGAs": -1}, "maxFPGAs"),
        ({"maxFPGAs": 10**9}, "past a limit"),
        ({"maxCPUs": 0, "nodes": [NODE | {"supportedOnFpga": 0}]}, "'1' cannot run on any device"),
    ],
)
def test_a_bad_partitioning_file_is_refused_with_the_cause(changes, message):
    document = partitioning(0) | {"nodes": [NODE | {"id": number} for number in (1, 2, 3)], "edges": []}
    with pytest.raises(hs.InputError, match=message):
        loaded(document, **changes)

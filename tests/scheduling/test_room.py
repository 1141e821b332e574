"""Capacities and colocation."""

import copy
import itertools
import warnings
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.model.task_graph import Operands
from hesched.scheduling.scheduler import is_built_in, known_schedulers
from tests.support.problems import changed, random_problem, random_problem_with_layouts, some_executor

SPECS = [
    {"search": "search:steps=300", "exact": "exact:seconds=5", "genetic": "genetic:generations=2,population=6"}.get(
        name, name
    )
    for name, kind in known_schedulers().items()
    if is_built_in(kind)
]


def document(tasks, capacity, edges=(), **more):
    tasks = [{"name": f"t{n}", **task} for n, task in enumerate(tasks)]
    edges = [{"source": f"t{a}", "target": f"t{b}", "size": size} for a, b, size in edges]
    return {
        "devices": [f"d{n}" for n in range(len(capacity))],
        "capacity": capacity,
        "tasks": tasks,
        "edges": edges,
    } | more


def problem_of(*arguments, **more):
    return hs.Problem.from_document(document(*arguments, **more))


def small_document(seed):
    random = np.random.default_rng(seed)
    count, devices = int(random.integers(3, 6)), int(random.integers(2, 4))
    tasks = [
        {"cost": random.integers(1, 9, devices).tolist(), "memory": int(random.integers(7))}
        | ({"colocate": "ab"[random.integers(2)]} if random.random() < 0.4 else {})
        for _ in range(count)
    ]
    share = sum(task["memory"] for task in tasks) / devices
    capacity = [None if random.random() < 0.1 else int(share * random.uniform(0.8, 1.8)) for _ in range(devices)]
    edges = [(a, b, int(random.integers(4))) for b in range(count) for a in range(b) if random.random() < 0.35]
    return document(tasks, capacity, edges)


def obeys(file, device):
    tasks = file["tasks"]
    homes = {(task["colocate"], own) for task, own in zip(tasks, device, strict=True) if "colocate" in task}
    held = np.bincount(device, [task["memory"] for task in tasks], len(file["devices"]))
    fits = all(most is None or size <= most for size, most in zip(held, file["capacity"], strict=True))
    return fits and len(homes) == len(dict(homes))


def brute_force(file):
    tasks, best = range(len(file["tasks"])), np.inf
    edges = [(int(edge["source"][1:]), int(edge["target"][1:]), edge["size"]) for edge in file["edges"]]
    orders = [x for x in itertools.permutations(tasks) if all(x.index(a) < x.index(b) for a, b, _ in edges)]
    for device in itertools.product(range(len(file["devices"])), repeat=len(tasks)):
        for order in orders if obeys(file, device) else ():
            finish, free = {}, {}
            for task in order:
                inputs = [finish[a] + size * (device[a] != device[b]) for a, b, size in edges if b == task]
                start = max([free.get(device[task], 0), *inputs])
                finish[task] = free[device[task]] = start + file["tasks"][task]["cost"][device[task]]
            best = min(best, max(finish.values()))
    return best


def devices_of(plan):
    return [int(slot.device[1:]) for slot in sorted(plan.tasks, key=lambda slot: int(slot.name[1:]))]


def quietly(problem, spec, executor=None):
    with warnings.catch_warnings(action="ignore", category=hs.HeschedWarning):
        return hs.schedule(problem, spec, executor=executor)


@pytest.mark.parametrize("seed", range(60))
def test_exact_agrees_with_brute_force_and_search_finds_a_fit(seed):
    file = small_document(seed)
    problem, best = hs.Problem.from_document(file), brute_force(file)
    if best == np.inf:
        for spec in ("exact", "search", "heft"):
            with pytest.raises(hs.PlanError, match="capacity is"):
                hs.schedule(problem, spec)
        return
    exact, searched = hs.schedule(problem, "exact"), hs.schedule(problem, "search:steps=2000")
    assert (exact.makespan, exact.status) == (best, "optimal")
    assert obeys(file, devices_of(exact))
    assert obeys(file, devices_of(searched))


@pytest.mark.parametrize("spec", SPECS)
def test_every_scheduler_fits_where_one_device_has_no_limit(spec):
    for seed in range(12):
        file = small_document(seed)
        file["capacity"][seed % 2] = None
        plan = quietly(hs.Problem.from_document(file), spec, some_executor(seed))
        runs = [file["tasks"][int(slot.name[1:])] for slot in plan.tasks]  # A task may have several.
        assert obeys(file | {"tasks": runs}, [int(slot.device[1:]) for slot in plan.tasks])


def with_live_items(seed):
    """The last device can run everything, and has no limit."""
    problem, random = random_problem_with_layouts(seed), np.random.default_rng(seed)
    graph, table = problem.graph, problem.costs.table.copy()
    table[:, -1, 1] = 9
    memory = np.append(random.integers(1, 3, len(problem.devices) - 1), 0)
    return changed(
        problem,
        table=table,
        pins={},
        memory=memory,
        operands=tuple(Operands(tuple(graph.reads(n)), int(random.integers(4))) for n in range(len(graph.tasks))),
        capacity={device: float(random.integers(5, 30)) for device in range(len(memory) - 1)},
        subgraph_delay={0: 0.5} if seed % 3 == 0 else {},
    )


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS)
def test_every_scheduler_passes_the_checker_when_live_items_count(spec):
    spilled = 0
    for seed in range(8 if spec.startswith("exact") else 25):
        problem = with_live_items(seed)
        plan = quietly(problem, spec, some_executor(seed))
        hs.check(problem, plan)
        try:
            hs.check(problem, quietly(changed(problem, capacity={}), spec, some_executor(seed)))
        except hs.PlanError:
            spilled += 1
    assert spilled


def chain(capacity, length=4):
    """Each task has 10 bytes of weights, reads 100 and writes 100."""
    names = [f"t{n}" for n in range(length)]
    tasks = [
        {"name": x, "cost": [10, 1], "operands": {"items": [n], "constant_bytes": 10}} for n, x in enumerate(names)
    ]
    ends = zip([None, *names], [*names, None], strict=True)
    items = [{"size": 100, "producer": a, "consumers": [b] if b else [], "output": not b} for a, b in ends]
    file = {"devices": ["cpu", "npu"], "capacity": [None, capacity], "bandwidth": 1e3, "tasks": tasks, "items": items}
    return hs.Problem.from_document(file)


@pytest.mark.parametrize(("capacity", "on_npu"), [(240, 4), (239, 3), (210, 1), (209, 0)])
def test_a_networks_device_holds_its_weights_and_the_live_tensors(capacity, on_npu):
    for spec in ("heft", "he", "minmin", "fastest:device=npu"):
        assert sum(slot.device == "npu" for slot in hs.schedule(chain(capacity), spec).tasks) == on_npu


def test_the_checker_names_the_tensors_that_overflow():
    with pytest.raises(hs.PlanError, match=r"'npu' has a capacity of 239 bytes, but must hold 240 .* 'input -> t0'"):
        hs.check(chain(239), hs.schedule(chain(240), "heft"))


def test_the_checker_and_the_simulator_refuse_an_overfull_device_and_a_broken_bundle():
    tasks = [{"cost": [1, 9], "memory": 3, "colocate": "x"}, {"cost": [9, 1], "memory": 3, "colocate": "y"}]
    plan = hs.schedule(problem_of(tasks, [3, 3]), "heft")
    for judge in (hs.check, hs.simulate):
        with pytest.raises(hs.PlanError, match="'d1' has a capacity of 2 bytes, but must hold 3 bytes for 't1'"):
            judge(problem_of(tasks, [6, 2]), plan)
        with pytest.raises(hs.PlanError, match="colocated as 'x' must share a device, but 't0' is on 'd0' and 't1'"):
            judge(problem_of([task | {"colocate": "x"} for task in tasks], [6, 6]), plan)


def test_a_heuristic_says_what_does_not_fit_and_search_packs_it():
    problem = problem_of([{"cost": [1, 1], "memory": size} for size in (2, 2, 3, 3, 2)], [6, 6])
    with pytest.raises(hs.PlanError, match=r"no device has room for task 't4': on 'd0', its 2 bytes .* capacity is 6"):
        hs.schedule(problem, "roundrobin")
    assert devices_of(hs.schedule(problem, "search:steps=100")) in ([0, 0, 1, 1, 0], [1, 1, 0, 0, 1])


def test_search_and_exact_find_a_perfect_packing_that_no_heuristic_does():
    sizes = [26, 27, 47, 28, 31, 41, 29, 33, 38, 30, 34, 36]
    sizes = np.random.default_rng(1).permutation(sizes).tolist()
    problem = problem_of([{"cost": [1, 2, 3, 4], "memory": size} for size in sizes], [100] * 4)
    for spec in ("search:steps=10", "exact:seconds=2"):
        assert np.bincount(devices_of(hs.schedule(problem, spec)), sizes).tolist() == [100] * 4


def test_room_is_kept_for_a_task_that_can_run_nowhere_else():
    tasks = [{"cost": [9, 1], "memory": 5}, {"cost": [None, 1], "memory": 5}]
    assert devices_of(hs.schedule(problem_of(tasks, [None, 5], [(0, 1, 0)]), "heft")) == [0, 1]


def test_sizes_that_fit_on_paper_fit():
    problem = problem_of([{"cost": [1, 9], "memory": size} for size in (0.1, 0.2)], [0.3, None])
    assert [hs.schedule(problem, spec).makespan for spec in ("heft", "exact")] == [2, 2]


def test_devices_of_one_memory_share_its_capacity_but_for_the_hosts():
    tasks = [{"cost": [9, 1, 1], "memory": 4}] * 2
    apart = problem_of(tasks, [None, 4, 4], device_memories=["host"] * 3)
    shared = problem_of(tasks, [None, 4, 4], device_memories=["host", "gpu", "gpu"])
    assert [hs.schedule(problem, "heft").makespan for problem in (apart, shared)] == [1, 9]


def test_the_board_offers_only_devices_with_room():
    tasks = [
        {"cost": [1, 1], "memory": 4, "colocate": "x"},
        {"cost": [1, 1], "colocate": "x"},
        {"cost": [1, 1], "memory": 1},
    ]
    board = hs.Board(problem_of(tasks, [4, None]))
    trial = copy.copy(board)
    board.place(0, 0)
    assert (board.devices(1), board.devices(2), trial.devices(2)) == ([0], [1], [0, 1])
    assert board.earliest_finish(2, 0) == np.inf
    with pytest.raises(hs.PlanError, match="'t2' does not fit: on 'd0', its 1 bytes would bring 'd0' to 5 bytes"):
        board.place(2, 0)
    with pytest.raises(hs.PlanError, match="the tasks colocated as 'x' are on 'd0'"):
        board.place(1, 1)


def test_manual_spills_its_default_with_a_warning_and_keeps_its_rules():
    problem = problem_of([{"cost": [1, 1], "memory": 4}] * 3, [None, 4])
    with pytest.warns(hs.HeschedWarning, match=r"sends 2 ops to other devices \(t0, t1\)"):
        assert devices_of(hs.schedule(problem, "manual:default=d1,t2=d1")) == [0, 0, 1]
    with pytest.raises(hs.PlanError, match="what can run only in 'd1' does not fit there: 8 bytes for 't1', 't2'"):
        hs.schedule(problem, "manual:t1=d1,t2=d1")


def test_constraints_survive_saving():
    problem = hs.Problem.from_document(small_document(3) | {"subgraph_delay": None})
    problem = replace(problem, machine=replace(problem.machine, subgraph_delay={1: 2.0}))
    problem.save("problem.json")
    again = hs.load_problem("problem.json")
    assert (again.constraints, again.machine.subgraph_delay) == (problem.constraints, {1: 2.0})
    assert not {"capacity", "subgraph_delay"} & random_problem(1).to_document().keys()


@pytest.mark.parametrize(
    ("tasks", "capacity", "message"),
    [
        ([{"cost": [1, 1], "memory": -1}], [1, 1], "memory"),
        ([{"cost": [1, 1]}], [1, -1], "capacity"),
        ([{"cost": [1, None], "colocate": "x"}, {"cost": [None, 1], "colocate": "x"}], [1, 1], "as 'x': 't0', 't1'"),
        ([{"cost": [1, 1], "colocate": "x", "pin": f"d{n}"} for n in range(2)], [1, 1], "no one device can run all"),
    ],
)
def test_bad_constraints_are_named(tasks, capacity, message):
    with pytest.raises(hs.InputError, match=message):
        problem_of(tasks, capacity)


def test_a_capacity_is_needed_for_each_device():
    with pytest.raises(hs.InputError, match="capacity must have an entry or null for each device"):
        problem_of([], [1], devices=["a", "b"])


def test_search_and_exact_keep_a_small_memory_for_the_tasks_that_gain_most():
    """The first task gains 20 on the NPU, but its tensors leave no room for the weights of nine that gain 9 each."""
    file = chain(1000, length=10).to_document() | {"bandwidth": "inf"}
    file["items"][0]["size"], file["tasks"][0]["cost"] = 890, [21, 1]
    problem = hs.Problem.from_document(file)
    assert hs.schedule(problem, "heft").makespan == 91
    assert [hs.schedule(problem, spec).makespan for spec in ("search:steps=0", "exact")] == [30, 30]
    assert hs.schedule(problem, "exact").status == "optimal"


def test_search_finds_the_fit_that_needs_no_missing_link():
    tasks = [
        {"name": "t0", "cost": [9, 1, 2], "memory": 5, "colocate": "a"},
        {"name": "t1", "cost": [2, 9, None], "memory": 3},
        {"name": "t2", "cost": [2, 9, 0], "memory": 3, "colocate": "a"},
    ]
    links = {
        "edges": [{"source": "t1", "target": "t2", "size": 0}],
        "bandwidth": [[1, None, None], [None, None, 1], [1, None, 1]],
    }
    problem = hs.Problem.from_document({"devices": ["d0", "d1", "d2"], "tasks": tasks, "capacity": [8] * 3} | links)
    assert [hs.schedule(problem, spec).makespan for spec in ("search:steps=200", "exact")] == [9, 9]


def test_a_comparison_fails_if_no_scheduler_that_was_asked_for_finds_room():
    tasks = [("x", [1, 9], 3), ("y", [9, 1], 3), ("z", [1, 1], 6)]
    tasks = [{"name": name, "cost": cost, "memory": memory} for name, cost, memory in tasks]
    problem = hs.Problem.from_document({"devices": ["a", "b"], "capacity": [6, 6], "tasks": tasks})
    with pytest.raises(hs.InputError, match="no device has room for task 'z'"):
        hs.compare(problem, "heft")

import copy
import pickle
import re
from dataclasses import replace
from pathlib import Path

import pytest

import hesched as hs
from hesched.scheduling import scheduler as registry
from hesched.scheduling.scheduler import known_schedulers, scheduler
from hesched.scheduling.specs import make_scheduler, split_specs
from tests.support.extending import FILES
from tests.support.problems import HEFT_PAPER, changed, random_profiled_problem, some_executor

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
CHAIN = hs.Problem.from_arrays([[1, 2], [3, None]], [("a", "b", 4)], tasks=["a", "b"])


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})


@pytest.fixture
def example(tmp_path):
    path = tmp_path / "Mine.py"
    path.write_text(EXAMPLE)
    return path


def test_the_documented_example_runs_from_its_file_and_then_by_name(example):
    problem = hs.load_problem(HEFT_PAPER)
    plan = hs.schedule(problem, f"{example}::loyal:slack=100")
    assert (plan.scheduler, plan.makespan) == ("loyal:slack=100.0", problem.cost[:, 0].sum())
    assert hs.schedule(problem, "loyal").makespan < plan.makespan
    for seed in range(30):
        plan = hs.schedule(random_profiled_problem(seed), "loyal", executor=some_executor(seed))
        assert plan.makespan >= plan.lower_bound


def test_the_board_answers_by_name_or_index():
    @scheduler("curious")
    def curious(problem, board):
        assert (board.ready, board.devices("a"), board.device_of("a")) == ([0], [0, 1], None)
        board.place("a", "d1")
        assert (board.ready, board.devices(1), board.device_of(0), board.free_at("d1")) == ([1], [0], 1, 2)
        assert (board.earliest_start("b", 0), board.earliest_finish("b", "d0")) == (6, 9)
        assert board.earliest_finish("b", "d1") == float("inf")
        board.place(1, 0)

    assert [hs.schedule(CHAIN, each).makespan for each in ("curious", curious, curious())] == [9, 9, 9]


def test_options_take_the_type_of_their_annotation_or_default():
    @scheduler("tuned")
    def tuned(problem, board, depth: "int", eager=False, note=None, seed=0): ...

    made = make_scheduler("tuned:depth=2,eager=true,note=x", 7)
    assert made.options == {"seed": 7, "depth": 2, "eager": True, "note": "x"}
    with pytest.raises(hs.InputError, match=r"scheduler tuned: missing a required .*'depth'"):
        make_scheduler("tuned")
    with pytest.raises(hs.InputError, match="scheduler tuned: unknown option 'dept'"):
        make_scheduler("tuned:dept=2")


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ([("a", 0)], "it left out 1 of 2 tasks: 'b'"),
        ([("a", 0), ("a", 1)], "task 'a' is already placed"),
        ([("b", 0)], "task 'b' is not ready: 'a' must be placed first"),
        ([("a", 0), ("b", 1)], "task 'b' cannot run on 'd1'"),
        ([("c", 0)], "unknown task 'c'"),
        ([("a", -1)], "there is no device -1"),
        ([("a",)], r"it raised ValueError at test_custom.py:\d+: not enough values"),
    ],
)
def test_a_wrong_move_is_named(moves, message):
    @scheduler("faulty")
    def faulty(problem, board):
        for task, device in moves:
            board.place(task, device)

    with pytest.raises(hs.InputError, match=f"scheduler faulty: {message}"):
        hs.schedule(CHAIN, "faulty")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("heft", lambda problem, board: None, "'heft' is a built-in scheduler"),
        ("My:own", lambda problem, board: None, "a scheduler's name is .* not 'My:own'"),
        ("short", lambda problem: None, "must take a problem and a board"),
        (print, None, "the decorator takes a name"),
    ],
)
def test_a_bad_definition_is_refused(name, function, message):
    before = dict(known_schedulers())
    with pytest.raises(hs.InputError, match=message):
        scheduler(name)(function)
    assert known_schedulers() == before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "there is no such file"),
        ("def other(problem, board): ...", "it defines no scheduler"),
        (EXAMPLE, "unknown scheduler 'other'; known: loyal"),
        (EXAMPLE + "\ndef other(problem, board): ...", "other is a plain function; put @hesched.scheduler"),
        ("\nimport a_missing_module", "it raised ModuleNotFoundError at mine.py:2"),
        ("def (", "it raised SyntaxError"),
    ],
)
def test_a_bad_file_is_named(tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(hs.InputError, match=f"mine.py: {message}"):
        make_scheduler(f"{tmp_path}/mine.py::other")


def test_a_users_scheduler_shadows_a_built_in_one_of_a_later_release(monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN, "newer", known_schedulers()["heft"])
    assert hs.schedule(CHAIN, "newer").makespan == 4

    @scheduler("newer")
    def newer(problem, board):
        board.place("a", 1)
        board.place("b", 0)

    assert (hs.schedule(CHAIN, "newer").makespan, known_schedulers()["newer"]) == (9, newer)


def test_files_keep_their_options_in_a_list():
    specs = split_specs(["a.py::x:k=1,j=2,b.py::y,k=3,manual:default=d0,onnx::Conv_1=d1,c.py::z:k=4"])
    assert specs == ["a.py::x:k=1,j=2", "b.py::y:k=3", "manual:default=d0,onnx::Conv_1=d1", "c.py::z:k=4"]


def test_installed_schedulers_are_found_and_bad_ones_left_out(example, monkeypatch):
    metadata = example.with_name("mine-1.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[hesched.schedulers]\nbroken = Mine:missing\nheft = Mine:loyal\nloyal = Mine:loyal\n"
    )
    monkeypatch.syspath_prepend(example.parent)
    monkeypatch.setattr(registry, "_import_installed", registry._import_installed.__wrapped__)
    with pytest.warns(hs.HeschedWarning) as caught:
        assert hs.schedule(CHAIN, "loyal").makespan == 4
    broken, clash = (str(warning.message) for warning in caught)
    assert "broken (Mine:missing) is left out: it raised AttributeError" in broken
    assert "'heft' is a built-in scheduler" in clash
    assert hs.schedule(CHAIN, "heft").scheduler == "heft"


def test_the_problem_offers_enough_to_rank_tasks_as_the_heft_paper_does():
    problem, ranks = hs.load_problem(HEFT_PAPER), {}
    for task in reversed(problem.order):
        onward = [problem.transfer_times(task, after)[0, 1] + ranks[after] for after in problem.successors(task)]
        ranks[task] = problem.cost[task].mean() + max(onward, default=0)
    published = [108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667]
    assert [ranks[task] for task in range(10)] == pytest.approx(published, abs=1e-3)
    assert problem.predecessors(problem.tasks[8]) == [1, 3, 4]
    with pytest.raises(hs.InputError, match="no edge from 'T2' to 'T1'"):
        problem.transfer_times(1, 0)


@pytest.mark.parametrize("exclusive", [False, True])
def test_transfer_times_are_what_the_simulator_charges_for_several_items(exclusive):
    problem = hs.Problem.from_arrays([[1, None], [None, 1]], [(0, 1, 4), (0, 1, 6)], bandwidth=[[1, 2], [5, 1]])
    problem = changed(problem, links=replace(problem.machine.links, exclusive=exclusive))
    times = problem.transfer_times(0, 1)
    assert times.tolist() == ([[0, 5], [2, 0]] if exclusive else [[0, 3], [1.2, 0]])
    assert hs.schedule(problem, "heft").makespan == 2 + times[0, 1]


def test_a_scheduler_cannot_change_the_problem_for_the_next():
    @scheduler("scaling")
    def scaling(problem, board):
        problem.order[:] = 0
        cost = problem.cost
        cost /= cost.max()

    problem = hs.load_problem(HEFT_PAPER)
    with pytest.raises(hs.InputError, match=r"scheduler scaling: .*read-only"):
        hs.schedule(problem, "scaling")
    assert [hs.schedule(problem, name).makespan for name in ("heft", "fastest")] == [80, 127]


def test_a_copy_of_a_problem_has_read_only_costs_too():
    problem = hs.load_problem(HEFT_PAPER)
    for other in (copy.deepcopy(problem), *(pickle.loads(pickle.dumps(problem, protocol)) for protocol in (4, 5))):
        with pytest.raises(ValueError, match="read-only"):
            other.cost[:] = 0
        assert hs.schedule(other, "heft").makespan == 80


def test_the_board_knows_the_times_of_placed_tasks():
    board = hs.Board(CHAIN)
    board.place("a", 1)
    with pytest.raises(hs.PlanError, match="'b' is not placed yet"):
        board.finish_of("b")
    board.place("b", 0)
    assert [board.start_of("a"), board.finish_of("a"), board.start_of(1), board.finish_of(1)] == [0, 2, 6, 9]


def test_a_file_may_hold_a_scheduler_that_is_already_made():
    Path("wary.py").write_text(FILES["wary.py"])
    plan = hs.schedule(hs.load_problem(HEFT_PAPER), "wary.py::wary")
    assert (plan.scheduler, plan.makespan) == ("wary", 80)  # All of the paper's links are alike.
    results = hs.run_experiment({"workloads": [str(HEFT_PAPER)], "schedulers": ["wary.py::wary"]}, "out", workers=1)
    assert results[["scheduler", "makespan"]].values.tolist() == [["wary", 80]]


@pytest.mark.parametrize("spec", ["mine.py", "mine.py:loyal", "mine::loyal"])
def test_a_mistyped_file_spec_is_told_the_form(spec):
    with pytest.raises(hs.InputError, match=r"FILE\.py::NAME"):
        hs.schedule(CHAIN, spec)


def test_namesakes_in_a_comparison_are_told_apart():
    upward, downward = (hs.ListScheduler(lambda problem, sign=sign: sign * problem.order) for sign in (1, -1))
    labels = [row.plan.scheduler for row in hs.compare(CHAIN, [upward, downward]).rows]
    assert labels == ["list:priority=<lambda>", "list:priority=<lambda> (2)", "fastest"]


@pytest.mark.parametrize("annotation", ["", ": int", ": 'Level'"])
def test_a_class_types_its_options_as_a_function_does(annotation):
    Path("mine.py").write_text(
        "from hesched.scheduling.scheduler import Scheduler\n"
        "Level = int\n"
        "class Mine(Scheduler):\n"
        "    name, place = 'mine', None\n"
        f"    def __init__(self, level{annotation}=1, note=None): self.given = level, note\n"
    )
    assert make_scheduler("mine.py::mine:level=2,note=x").given == (2, "x")
    with pytest.raises(hs.InputError, match="option level"):
        make_scheduler("mine.py::mine:level=high")

import copy
import itertools
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hesched as hs
from hesched.experiment.analysis.statistics import grouped_scores
from hesched.experiment.store import Outcome, packed_placement
from hesched.scheduling.analysis.critical_path import critical_path
from hesched.scheduling.listing.board import Board
from hesched.scheduling.model import Placement
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.scheduler import _USERS
from hesched.scheduling.schedulers.hld import improved_by_duplication
from tests.scheduling.test_room import with_live_items
from tests.support.duplicates import best_with_duplicates, drawn_plan, spendthrift
from tests.support.objectives import small_document
from tests.support.problems import (
    HEFT_PAPER,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
    some_executor,
)

CONTENTIONS = "none", "link", "port", "fair"
MAKERS = random_problem, random_profiled_problem, random_problem_with_layouts
FORKED = [("a", "d0", 0, 2), ("a", "d1", 0, 3), ("b", "d0", 2, 7), ("c", "d1", 3, 8)]


@pytest.fixture(autouse=True)
def _forgetting():
    yield
    _USERS.pop("spendthrift", None)


def fork(a=None, **more):
    """Without duplication, the best is 12, with everything on d0."""
    tasks = [{"name": "a", "cost": [2, 3]} | (a or {}), {"name": "b", "cost": [5, 5]}, {"name": "c", "cost": [5, 5]}]
    edges = [{"source": "a", "target": target, "size": 10} for target in "bc"]
    return hs.Problem.from_document({"devices": ["d0", "d1"], "tasks": tasks, "edges": edges} | more)


def written(slots, **more):
    tasks = [dict(zip(("name", "device", "start", "finish"), slot, strict=True)) for slot in slots]
    document = {"version": 1, "scheduler": "me", "makespan": max(slot[3] for slot in slots), "tasks": tasks}
    Path("mine.json").write_text(json.dumps(document | more))
    return hs.load_plan("mine.json")


def times(plan):
    return sorted(slot[:4] for slot in plan.tasks)


def test_a_plan_written_by_hand_is_checked_simulated_and_explained():
    problem, plan = fork(power=[{"busy": 2}, {"busy": 3, "idle": 1}]), written(FORKED)
    hs.check(problem, plan)
    timed = hs.simulate(problem, plan)
    assert (times(timed), timed.transfers, timed.duplicated) == (FORKED, (), {"a": 2})
    assert timed.duplicates == (("a", "d1", (("c", "d1"),)),)
    figures = hs.metrics(problem, plan)
    assert (figures.utilisation, figures.period, figures.energy) == ({"d0": 7 / 8, "d1": 1}, 8, 2 * 7 + 3 * 8)
    path = [step.activity for step in hs.explain(problem, plan).critical_path]
    assert [(each.name, each.place) for each in path] == [("a", "d1"), ("c", "d1")]
    assert hs.explain(problem, plan, "c").wait.on == path[0]
    assert hs.simulate(problem, plan, "linear").makespan == 2 + 3 + 5 + 5
    assert hs.simulate(problem, plan, slowdowns=[("d1", 0, 2)]).makespan == 16
    assert set(hs.robustness(problem, plan, 0.0, runs=2)) == {8}


def test_a_reader_takes_the_run_whose_data_comes_first_and_not_the_one_that_ends_first():
    bandwidth = [[1, 1, 1], [1, 1, 10], [1, 1, 1]]
    problem = hs.Problem.from_arrays([[1, 2, 9], [9, 9, 1]], [(0, 1, 10)], bandwidth=bandwidth)
    plan = written([("t0", "d0", 0, 1), ("t0", "d1", 0, 2), ("t1", "d2", 3, 4)])
    hs.check(problem, plan)
    assert hs.simulate(problem, plan).transfers == (("t0@d1 -> t1", "d1", "d2", 10, 2, 3),)


def test_listed_readers_hold_until_the_tasks_contradict_them():
    unread = written(FORKED, duplicates=[{"name": "a", "device": "d1"}])
    assert hs.simulate(fork(), unread).makespan == 2 + 10 + 5
    with pytest.raises(hs.PlanError, match="'c' starts at 3, before its input 'a -> c' arrives at 12"):
        hs.check(fork(), unread)
    plan = hs.schedule(fork(), "hld")
    assert (times(plan), replace(plan, duplicates=unread.duplicates).edited) == (FORKED, True)
    assert hs.simulate(fork(), replace(plan, tasks=[x for x in plan.tasks if x[:2] != ("a", "d1")])).makespan == 17


@pytest.mark.parametrize(
    ("problem", "slots", "message"),
    [
        (fork(), [*FORKED, ("a", "d1", 8, 11)], "names a task twice: 'a'"),
        (fork(), [*FORKED, ("a", "d9", 8, 11)], "task 'a': unknown device 'd9'"),
        (fork(), [FORKED[0], ("a", "d1", 0, 2), *FORKED[2:]], "'a@d1' runs from 0 to 2, but costs 3 on 'd1'"),
        (fork(), [*FORKED, ("b", "d1", 7, 12)], "overlap on 'd1'"),
        (fork({"cost": [2, None]}), FORKED, "'a@d1' cannot run on 'd1'"),
        (fork({"pin": "d0"}), FORKED, "'a' cannot be duplicated: it is pinned to 'd0'"),
        (fork({"colocate": "x"}), FORKED, "'a' cannot be duplicated: it is colocated as 'x'"),
        (fork({"memory": 4}, capacity=[4, 3]), FORKED, "'d1' has a capacity of 3 bytes, but must hold 4"),
        (fork({"release": 1}), [("a", "d0", 1, 3), ("b", "d0", 3, 8), *FORKED[1::2]], "before its release at 1"),
    ],
)
def test_the_checker_holds_every_run_to_the_rules(problem, slots, message):
    with pytest.raises(hs.PlanError, match=message):
        hs.check(problem, written(slots))


@pytest.mark.parametrize("scheduler", ["hld", "exact:duplicate=true"])
def test_schedulers_duplicate_only_what_may_be_and_fits(scheduler):
    closed = fork({"pin": "d0"}), fork({"colocate": "x"}), fork({"memory": 4}, capacity=[4, 3])
    assert [hs.schedule(problem, scheduler).makespan for problem in closed] == [12] * 3
    plan = hs.schedule(problem := fork({"memory": 4}, capacity=[4, 4]), scheduler)
    assert (plan.makespan, [use.peak for use in hs.memory_use(problem, plan)]) == (8, [4, 4])


def test_hld_keeps_to_releases_and_constraints_and_is_scored_for_every_run():
    count = 0
    for seed in range(40):
        document = small_document(seed, tasks=9, devices=3, is_constrained=True)
        document["edges"] = [edge | {"size": 4 * edge["size"]} for edge in document["edges"]]
        plan, tasks = hs.schedule(hs.Problem.from_document(document), "hld"), document["tasks"]
        runs = [[slot for slot in plan.tasks if slot.name == task["name"]] for task in tasks]
        held, busy, late = Counter(), Counter(), 0
        for task, own in zip(tasks, runs, strict=True):
            assert min(slot.start for slot in own) >= task.get("release", 0)
            held.update({slot.device: task["memory"] for slot in own})
            busy.update({slot.device: task["cost"][int(slot.device[1])] for slot in own})
            late += max(min(slot.finish for slot in own) - task.get("deadline", np.inf), 0)
        assert max(held["d1"], held["d2"]) <= 6
        assert len({slot.device for slot in runs[1] + runs[-1]}) == 1
        powers = zip(document["devices"], document["power"], strict=True)
        energy = sum(own["busy"] * busy[at] + own["idle"] * (plan.makespan - busy[at]) for at, own in powers)
        assert (plan.tardiness, plan.energy) == (late, energy)
        count += bool(plan.duplicates)
    assert count >= 3


def test_duplicates_whose_live_tensors_do_not_fit_are_dropped():
    kept = Counter()
    for seed, factor in itertools.product(range(12), (1, 10)):
        problem = with_live_items(seed)
        problem = changed(problem, capacity={at: factor * most for at, most in problem.constraints.capacity.items()})
        plan = hs.schedule(problem, spendthrift(seed))
        assert all(use.peak <= (use.capacity or np.inf) for use in hs.memory_use(problem, plan))
        kept[factor] += bool(plan.duplicates)
    assert kept[1] < kept[10]


def test_a_deadline_is_met_by_the_first_run_to_finish():
    late_original = written(FORKED, duplicates=[{"name": "a", "device": "d0", "readers": [["b", "d0"]]}])
    assert hs.simulate(fork({"deadline": 1}), late_original).tardiness == 1


def test_a_duplicate_is_never_taken_for_a_task_of_the_same_name():
    problem = hs.Problem.from_arrays([[2, 3], [5, 5], [5, 5]], [(0, 1, 10), (0, 2, 10)], tasks=["a", "a@d0", "a@d1"])
    hs.check(problem, plan := hs.schedule(problem, "hld"))
    assert (plan.makespan, plan.duplicated) == (8, {"a": 2})


@pytest.mark.slow
@pytest.mark.parametrize("make", MAKERS)
def test_any_plan_with_duplicates_keeps_its_times_through_files_and_analyses(make):
    count = 0
    for seed in range(32):
        problem = make(seed, 9).under(some_executor(seed)).with_contention(CONTENTIONS[seed // 4 % 4])
        made = drawn_plan(problem, seed) if seed % 3 else hs.schedule(problem, spendthrift(seed))
        made.save("plan.json")
        hs.check(problem, plan := hs.load_plan("plan.json"))
        again = hs.simulate(problem, plan)
        assert (plan, plan.edited, again.work, again.duplicates) == (made, False, made.work, made.duplicates)
        assert sorted(again.transfers) == sorted(made.transfers)
        assert plan.lower_bound <= plan.makespan == hs.explain(problem, plan).makespan
        assert hs.lower_bound(problem, lp=True) <= plan.makespan * (1 + 1e-9)
        assert hs.lower_bound(problem, objective="throughput") <= hs.metrics(problem, plan).period * (1 + 1e-9)
        assert set(critical_path(plan, problem)) <= set(problem.tasks)
        hs.check(problem, hs.simulate(problem, plan, some_executor(seed + 1)))
        hs.check(hs.perturb(problem, 0.3, seed), hs.simulate(problem, plan, noise=0.3, seed=seed))
        blob = packed_placement(Placement.of(problem, plan))
        assert Outcome("case", "problem", plan.scheduler, "ok", 1, "", placement=blob).plan(problem) == again
        count += len(plan.duplicates)
    assert count > 30


@pytest.mark.parametrize("contention", CONTENTIONS[:3])
def test_the_board_keeps_its_promises_with_duplicates(contention):
    for seed in range(30):
        problem, promises = (
            hs.generate("layered", tasks=12, devices=3, ccr=2, seed=seed).with_contention(contention),
            {},
        )
        plan = hs.schedule(problem, spendthrift(seed, promises))
        finishes = {(problem.tasks.index(x.name), problem.devices.index(x.device)): x.finish for x in plan.tasks}
        assert plan.duplicates
        assert finishes == pytest.approx(promises)


def test_the_board_refuses_a_wrong_duplicate_at_once():
    board = Board(fork({"memory": 4}, capacity=[4, 3]))
    with pytest.raises(hs.PlanError, match="'a' is not placed yet"):
        board.duplicate("a", "d1")
    board.place("a", "d0")
    for move, device, message in [
        (board.place, "d1", "'a' is already placed"),
        (board.duplicate, "d0", "it runs on 'd0' already"),
        (board.duplicate, "d1", "would bring 'd1' to 4 bytes, and its capacity is 3"),
    ]:
        with pytest.raises(hs.PlanError, match=message):
            move("a", device)


def test_a_trial_undoes_its_duplicates():
    board = Board(fork())
    board.place("a", "d0")
    for start in (12, 17):
        with board.trial():
            board.duplicate("a", "d1")
            assert (board.earliest_starts("c")[1], board.soonest_device("c")) == (3, int(start == 17))
        assert board.earliest_starts("c")[1] == start
        if board.device_of("b") is None:
            board.place("b", "d0")
            board.duplicate("b", "d1")


def test_moves_and_differences_take_duplicates():
    plan = hs.schedule(problem := fork(), "hld")
    moved = plan.move(problem, "c", "d0")
    assert (moved.makespan, hs.simulate(problem, moved).makespan) == (3 + 10 + 5, 18)
    with pytest.raises(hs.PlanError, match="it runs on 'd1' already"):
        plan.move(problem, "a", "d1")
    found = hs.diff(problem, hs.schedule(problem, "heft"), plan)
    assert ([(x.name, x.alone) for x in found.moved], found.cost) == ([("c", 5)], -4)
    assert "Only hld also runs a on d1." in str(found)


def test_a_copy_of_a_board_duplicates_by_itself():
    board = Board(fork())
    board.place("a", "d0")
    board.place("b", "d0")
    board.duplicate("b", "d1")
    other = copy.copy(board)
    assert other.duplicate("a", "d1") == 3
    assert (other.earliest_start("c", "d1"), board.earliest_start("c", "d1")) == (3, 17)
    other.place("c", "d1")
    assert (other.finish_of("c"), other.free_at("d1")) == (8, 17)


@pytest.mark.parametrize("make", MAKERS)
def test_hld_is_never_worse_than_heft(make):
    for seed in range(32):
        problem = make(seed).under(some_executor(seed % 3 + 1)).with_contention(CONTENTIONS[seed % 4])
        assert hs.schedule(problem, "hld").makespan <= hs.schedule(problem, "heft").makespan


def test_hld_gains_where_transfers_dominate_and_keeps_no_run_that_nothing_reads():
    ratios = []
    for seed in range(10):
        problem = hs.generate("layered", tasks=40, devices=8, ccr=5, seed=seed)
        plan = hs.schedule(problem, "hld")
        assert all(each.readers for each in plan.duplicates)
        ratios.append(plan.makespan / hs.schedule(problem, "heft").makespan)
    assert np.mean(ratios) < 0.95


def test_any_placement_can_be_improved_and_loses_what_was_proved_of_it():
    problem = fork()
    apart = replace(Placement.on(problem, np.array([0, 0, 1]), problem.order), proven_bound=12.0)
    plan = checked_plan(problem, improved_by_duplication(problem, apart), "mine")
    assert (times(plan), plan.lower_bound) == (FORKED, 7)


@pytest.mark.parametrize(("paper", "once", "duplicated"), [("heft", 73, 69), ("peft", 113, 100)])
def test_exact_proves_the_optima_of_the_papers_examples(paper, once, duplicated):
    problem = hs.load_problem(HEFT_PAPER.with_name(f"{paper}-paper.json"))
    plain, plan = (hs.schedule(problem, spec) for spec in ("exact", "exact:duplicate=true"))
    assert (plain.makespan, plain.duplicated) == (once, {})
    assert (plan.makespan, plan.lower_bound, plan.status) == (duplicated, duplicated, "optimal")
    homes = {slot[:2] for slot in plan.tasks}
    assert not any((re.split("[@ ]", copy.name)[0], copy.target) in homes for copy in plan.transfers)
    hs.check(problem, bare := written([slot[:4] for slot in plan.tasks]))
    assert hs.simulate(problem, bare).makespan == duplicated


def test_search_duplicates_only_when_asked():
    problem = hs.generate("tree", tasks=15, devices=4, ccr=10)
    plain, plan = (hs.schedule(problem, "search", steps=200, duplicate=asked) for asked in (False, True))
    assert (bool(plain.duplicated), bool(plan.duplicated)) == (False, True)
    assert plan.makespan < plain.makespan
    assert plan.makespan <= hs.schedule(problem, "hld").makespan


def test_exact_agrees_with_brute_force():
    gains = 0
    for seed in range(14):
        document, random = small_document(seed, tasks=4, devices=2), np.random.default_rng(seed)
        document["tasks"][0]["cost"] = [1, 2]
        pairs = [pair for pair in itertools.combinations(range(4), 2) if pair[0] == 0 or random.random() < 0.15]
        document["edges"] = [{"source": f"t{a}", "target": f"t{b}", "size": int(random.integers(12))} for a, b in pairs]
        document["power"][1]["idle"] += 9 * (seed == 0)
        problem = hs.Problem.from_document(document)
        for objective, best in best_with_duplicates(document).items():
            plan = hs.schedule(problem, "exact:duplicate=true", objective=objective)
            assert (plan.value, plan.status) == (best, "optimal"), (seed, objective)
            gains += bool(plan.duplicates)
    assert gains >= 5


@pytest.mark.parametrize("make", MAKERS)
def test_no_plan_with_duplicates_beats_what_exact_proves(make):
    for seed in range(12):
        problem = make(seed, 6).under(some_executor(seed))
        plan = hs.schedule(problem, "exact:duplicate=true")
        others = hs.schedule(problem, "hld"), plan, *(drawn_plan(problem, draw) for draw in range(3))
        assert plan.lower_bound <= min(other.makespan for other in others)


def test_exact_says_that_it_cannot_duplicate_for_throughput():
    with pytest.raises(hs.InputError, match="not with throughput"):
        hs.schedule(fork(), "exact:duplicate=true", objective="throughput")


def test_a_comparison_says_which_plans_a_proof_is_about(hesched):
    fork().save("fork.json")
    said = " ".join(hesched("compare fork.json -s exact,hld").out.split())
    assert "No plan can be predicted below 12 without duplication." in said
    assert "optimal among plans without duplication" in said
    said = hesched("schedule fork.json -s hld").out
    assert said.startswith("3 tasks")
    assert "runs 1 of the tasks on several devices: a." in said


def test_statistics_drop_a_bound_that_duplication_has_beaten():
    plans = [hs.schedule(fork(), spec) for spec in ("exact", "hld")]
    rows = [(x.scheduler, "fork", "ok", x.makespan, x.lower_bound) for x in plans]
    results = pd.DataFrame(rows, columns=["scheduler", "problem", "status", "makespan", "lower_bound"])
    ((_, scores),) = grouped_scores(results, "makespan")
    assert ([x.lower_bound for x in plans], scores.bound.tolist()) == ([12, 7], [7])


def test_the_report_marks_every_run(hesched):
    fork().save("fork.json")
    assert hesched("compare fork.json -s hld --out out").status == 0
    page = Path("out/report.html").read_text()
    assert ("3 tasks on" in page, page.count("one of 2 runs"), '"duplicated"' in page) == (True, 2, True)


def test_charts_mark_every_run_of_a_duplicated_task():
    plan = hs.schedule(problem := fork(), "hld")
    (outlines,) = [x for x in hs.gantt(plan, problem=problem).axes[0].collections if x.get_label() == "duplicated"]
    assert [path.vertices[:, 0].max() for path in outlines.get_paths()] == [2, 3]
    assert {text.get_text() for text in hs.plot_placement(problem, plan).axes[0].texts} >= {"a", "a@d1", "b", "c"}
    slices = [event for event in hs.to_chrome_trace(plan)["traceEvents"] if event["ph"] == "X"]
    assert sorted((x["name"], x["args"].get("runs")) for x in slices) == [("a", 2), ("a", 2), ("b", None), ("c", None)]

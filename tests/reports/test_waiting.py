"""Why did it wait? Selecting a bar or a gap in the Gantt chart, and comparing two panels."""

from dataclasses import replace

import pytest

import hesched as hs
from hesched.pipeline.comparison import Comparison, Row
from hesched.reports.schedules import Schedule, Schedules
from hesched.scheduling.model import Overheads
from tests.reports.reading import point, press, selected, shapes, tooltip_at, window
from tests.support.problems import HEFT_PAPER, chain_with_layouts, changed
from tests.support.timelines import as_trace


def pinned(*tasks, edges=(), **more):
    """A task is its name, the one of two devices that can run it, its cost there, and any further keys."""
    listed = [
        {"name": name, "cost": [cost if device == own else None for own in "pq"], **dict(*keys)}
        for name, device, cost, *keys in tasks
    ]
    edges = [{"source": source, "target": target, "size": size} for source, target, size in edges]
    return hs.Problem.from_document({"devices": ["p", "q"], "tasks": listed, "edges": edges, **more})


@pytest.fixture
def showing(opened, monkeypatch):
    """Opens a comparison's report whose chart holds these problems, each with its title and schedules."""

    def show(cases):
        schedules = Schedules()
        for title, (problem, *own) in cases.items():
            schedules.add(title, problem, own)
        document = schedules.to_dict()
        monkeypatch.setattr(Schedules, "to_dict", lambda _: document)
        problem = hs.Problem.from_arrays([[1]])
        return opened(Comparison(problem, (Row(hs.schedule(problem, "heft")),)))

    return show


def planned(problem, scheduler="heft", **options):
    return problem, Schedule(scheduler, hs.schedule(problem, scheduler, **options))


def wait_of(page, title, name):
    page.select_option("#problem", title)
    page.fill("#find", name)
    return selected(page)[1]


def test_a_click_shows_the_wait_the_inputs_and_the_consumers(paper):
    paper.mouse.click(*point(paper, 0, 60 / 80))
    assert selected(paper) == ("T8", "It waited 17 for its input, from the copy of T6 -> T8 over P2 → P1.")
    assert paper.inner_text("#why .inputs") == "Inputs: T2 on P1, T4 on P2, T6 on P2"
    assert paper.inner_text("#why .consumers") == "Consumers: T10 on P2"
    # An input from another device has an arrow to its copy, and one from there.
    assert [shapes(paper, kind) for kind in (".inputs", ".consumers", ".cause")] == [5, 2, 1]
    paper.uncheck("#transfers")
    assert [shapes(paper, kind) for kind in (".inputs", ".consumers")] == [3, 1]
    paper.click("#step-back")
    assert (selected(paper)[0], paper.is_checked("#transfers")) == ("T6 -> T8", True)
    paper.click("#why .wait button")
    assert selected(paper) == ("T6", "It waited 3 for its device, behind T4 on P2.")
    assert press(paper, "Escape") == ()


def test_one_key_steps_back_along_the_path_that_explain_gives(paper):
    problem = hs.load_problem(HEFT_PAPER)
    path = [step.activity.name for step in hs.explain(problem, hs.schedule(problem, "heft")).critical_path]
    press(paper, "+", "+", "+")
    for name in reversed(path):
        assert (press(paper, "b")[0], shapes(paper, ".selected")) == (name, 1)
    assert press(paper, "b") == ("T1", "It waited for nothing.")
    assert paper.get_attribute("#step-back", "aria-disabled") == "true"


def test_a_gap_says_what_ended_it(paper):
    paper.mouse.click(*point(paper, 1, 50 / 80))
    assert selected(paper) == (
        "P2 is idle",
        "The gap ended when T9 on P2 began. It waited 14 for its input, from the copy of T2 -> T9 over P1 → P2.",
    )
    assert "14, from 42 to 56" in paper.inner_text("#why")
    assert press(paper, "b")[0] == "T9"
    assert press(paper, "ArrowUp", "End") == ("P1 is idle", "Nothing more runs here before the end.")


def test_every_reason_has_its_words(showing):
    fan = pinned(("a", "p", 1), ("b", "q", 5), ("c", "q", 1), edges=[("a", "b", 2), ("a", "c", 3)])
    pair = pinned(("a", "p", 1), ("b", "q", 5), edges=[("a", "b", 2)])
    slow = changed(pair.with_contention("link"), overheads=Overheads(enter=4, handoff=0.5, wake=0.25))
    forked = hs.Problem.from_arrays([[1, 1], [5, None], [None, 5]], [(0, 1, 9), (0, 2, 9)], tasks="abc")
    late = hs.schedule(pair, "heft")
    page = showing(
        {
            "link": planned(fan.with_contention("link")),
            "thread": planned(pinned(("a", "p", 2), ("b", "q", 1)), executor="linear"),
            "release": planned(pinned(("a", "p", 1), ("b", "p", 1, {"release": 3}))),
            "overheads": planned(slow),
            "launch": planned(changed(pair, launch=pair.cost.clip(7, 7))),
            "subgraph": planned(changed(pair, subgraph_delay={1: 6.0})),
            "permute": planned(hs.Problem.from_document(chain_with_layouts([99, 4, 99], 1)), "he"),
            "duplicate": planned(forked, "hld"),
            "policy": (pair, Schedule("ws", hs.simulate(pair, replace(late, fetch="taken", callback=2.0)))),
            "unknown": (None, Schedule("heft", late)),
        }
    )
    assert wait_of(page, "link", "a -> c") == "It waited 2 for its link, behind the copy of a -> b over p → q."
    assert wait_of(page, "thread", "b") == "It waited 2 for the thread that it shares, behind a on p."
    assert wait_of(page, "release", "b") == "It waited 2 for its release."
    assert wait_of(page, "overheads", "b").endswith("over p → q. The handoff between the lanes took 0.5.")
    assert press(page, "b")[1] == "It could leave as soon as it had its data, from a on p. Waking the link took 0.25."
    assert press(page, "b")[1] == "It waited only for the run to begin, which takes 4."
    assert wait_of(page, "launch", "b") == "It waited 5 for its launch, which had to follow a on p."
    wait_of(page, "subgraph", "b")
    assert "opens a subgraph, for a delay of 6" in page.inner_text("#why")
    assert "the Permute t0_out → channels-first on cpu" in wait_of(page, "permute", "t1")
    assert wait_of(page, "duplicate", "c").endswith("from a on d1. That is one of several runs of a duplicated task.")
    assert wait_of(page, "policy", "a -> b") == "It waited for the policy to decide, which it did 2 after a on p ended."
    assert wait_of(page, "unknown", "b").startswith("Its inputs are not known here. The last step to finish before")


def test_a_streams_frames_have_colours_marks_and_waits(showing):
    problem = hs.join({"a": hs.Problem.from_arrays([[3]]), "b": hs.Problem.from_arrays([[2]])})
    frames = hs.simulate_stream(problem, hs.schedule(problem), fps={"a": 0.1, "b": 0.05}, seconds=20).plan
    both = Schedule("he", frames, as_trace(frames))
    page = showing({"known": (problem, both), "unknown": (None, both)})
    for title in ("unknown", "known"):
        assert wait_of(page, title, "a/t0#1").endswith(" for its frame to arrive.")
    press(page, "0")
    assert page.locator("#colouring option").all_inner_texts() == ["model", "frame", "backend"]
    assert page.locator("#legend li").all_inner_texts()[:3] == ["a", "b", "release"]
    assert shapes(page, ".release") == 2 * 3
    page.select_option("#colouring", "frame")
    assert page.locator("#legend li").all_inner_texts()[:2] == ["frame 0", "frame 1"]


def test_two_plans_are_seen_together_with_what_differs(paper):
    paper.select_option("#beside", "cpop")
    assert paper.locator("#chart .heading").all_text_contents() == ["heft, predicted: 80", "cpop, predicted: 86"]
    assert paper.inner_text("#difference-count") == "Of 10 tasks, 8 moved, and 2 more have other times."
    assert (shapes(paper, ".moved"), shapes(paper, ".shifted"), window(paper)) == (2 * 8, 2 * 2, (0, 86))
    assert tooltip_at(paper, 2, 5 / 86)[2:] == [
        "heft, predicted: 9, from 0 to 9, on the critical path",
        "cpop, predicted on P2: 16, from 0 to 16, on the critical path",
    ]
    paper.click("#next-difference")
    assert [selected(paper)[0], press(paper, "d")[0], press(paper, "d")[0]] == ["T1", "T3", "T2"]
    paper.uncheck("#changes")
    assert shapes(paper, ".moved") == 0


def test_the_differences_are_those_of_diff(showing):
    problems = {str(seed): hs.generate("layered", tasks=15, devices=3, ccr=5, seed=seed) for seed in range(3)}
    cases = {title: (*planned(problem, "hld"), planned(problem, "cpop")[1]) for title, problem in problems.items()}
    page, further = showing(cases), 0
    page.select_option("#beside", "cpop")
    for title, (problem, a, b) in cases.items():
        page.select_option("#problem", title)
        diff = hs.diff(problem, a.plan, b.plan)
        words = (
            f"Of {len(problem.tasks)} tasks, {len(diff.moved)} moved, and {len(diff.shifted)} more have other times."
        )
        words += f" Runs that only hld has: {len(diff.further[0])}." if diff.further[0] else ""
        assert page.inner_text("#difference-count") == words
        further += len(diff.further[0])
    assert further


def test_a_trace_marks_what_ran_elsewhere_or_took_another_time(showing):
    problem, (_, plan, *_) = planned(hs.Problem.from_arrays([[1, 9]] * 3, [(0, 1, 0), (1, 2, 0)], tasks="abc"))
    a, b, c = plan.tasks
    ran = a._replace(finish=1.1), b._replace(start=1.1, finish=3), c._replace(device="d1", start=3.5, finish=4)
    trace = hs.Trace(scheduler="heft", makespan=4, devices=plan.devices, tasks=ran)
    page = showing({"run": (problem, Schedule("heft", plan, trace))})
    assert page.inner_text("#difference-count") == (
        "Of 3 tasks, 1 ran elsewhere, and 1 more took over 25% more or less time than predicted."
    )
    assert (shapes(page, ".moved"), shapes(page, ".shifted")) == (2, 2)
    page.mouse.click(*point(page, 3, 0.95))
    assert selected(page)[1].startswith(
        "It waited 3 for its input, from b on d0. Then 0.5 passed that the trace does not"
    )

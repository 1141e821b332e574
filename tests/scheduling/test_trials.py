"""What a board offers to an inner loop: trials, answers for all devices, and the scheduler's own ranks."""

import copy

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.plans import checked_plan
from tests.scheduling.test_room import small_document, with_live_items
from tests.support.problems import HEFT_PAPER, changed, random_problem, random_problem_with_layouts


def with_capacities(seed):
    document = small_document(seed)
    document["capacity"][0] = None
    return hs.Problem.from_document(document)


KINDS = {
    "classic": random_problem,
    "ports": lambda seed: random_problem(seed).with_contention("port"),
    "layouts": lambda seed: changed(random_problem_with_layouts(seed), subgraph_delay={0: 0.5}),
    "capacities": with_capacities,
    "live items": with_live_items,
}


def view(board):
    """All that it says."""
    problem, tasks = board.problem, range(len(board.problem.tasks))
    placed = [
        (x, board.device_of(x), board.backend_of(x), board.finish_of(x))
        for x in tasks
        if board.device_of(x) is not None
    ]
    offers = [(x, board.earliest_starts(x).tolist(), board.earliest_finish(x, 0)) for x in board.ready]
    return placed, offers, list(map(board.free_at, problem.devices))


def some_move(board, random):
    task = random.choice(board.ready)
    return task, random.choice(board.devices(task))


def wander(board, random, depth):
    before = view(board)
    with board.trial():
        while board.ready and random.random() < 0.8:
            board.place(*some_move(board, random))
            if depth and random.random() < 0.3:
                wander(board, random, depth - 1)
        view(board)
    assert view(board) == before


@pytest.mark.parametrize("insertion", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_trials_leave_no_trace_and_promise_what_the_same_move_then_gets(kind, insertion):
    for seed in range(10):
        problem, random = KINDS[kind](seed), np.random.default_rng(seed)
        board, untried = hs.Board(problem, insertion), hs.Board(problem, insertion)
        while board.ready:
            wander(board, random, 1)
            move = some_move(board, random)
            with board.trial():
                board.place(*move)
                promised = view(board)
            board.place(*move), untried.place(*move)
            assert promised == view(board) == view(untried)
        np.testing.assert_equal(vars(board.placement()), vars(untried.placement()))


def test_an_exception_ends_a_trial_and_a_copy_outlives_it():
    board, kept = hs.Board(hs.Problem.from_arrays([[1, 2], [3, 4]], [(0, 1, 1)])), []

    def stumble():
        with board.trial():
            board.place(0, 1)
            kept.append(copy.copy(board))
            board.place(0, 0)

    with pytest.raises(hs.PlanError, match="already placed"):
        stumble()
    assert (board.ready, board.earliest_finishes(0).tolist()) == ([0], [1, 2])
    assert (kept[0].ready, kept[0].earliest_finishes(1).tolist()) == ([1], [6, 6])


@pytest.mark.parametrize("kind", KINDS)
def test_the_answers_for_all_devices_are_those_for_each(kind):
    for seed in range(10):
        board, random = hs.Board(KINDS[kind](seed)), np.random.default_rng(seed)
        while board.ready:
            task, device = some_move(board, random)
            board.earliest_finishes(task).fill(0)
            starts, finishes = board.earliest_starts(task), board.earliest_finishes(board.problem.tasks[task])
            each = [(board.earliest_start(task, x), board.earliest_finish(task, x)) for x in board.problem.devices]
            assert list(zip(starts, finishes, strict=True)) == each
            assert np.flatnonzero(np.isfinite(finishes)).tolist() == board.devices(task)
            assert finishes[board.soonest_device(task)] == pytest.approx(finishes.min(), rel=1e-11)
            board.place(task, device)


def heft_on_a_board(problem):
    board, rank = hs.Board(problem), hs.ranks(problem)
    board.set_ranks(rank)
    for task in np.argsort(-rank, kind="stable"):
        board.place(task, board.soonest_device(task))
    return checked_plan(problem, board.placement(), "heft")


def test_heft_on_a_board_is_the_built_in_and_explain_shows_its_ranks():
    for mode in ("none", "link", "port"):
        problem = hs.generate("layered", tasks=60, devices=4).with_contention(mode)
        assert heft_on_a_board(problem) == hs.schedule(problem, "heft")
    paper = hs.load_problem(HEFT_PAPER)
    assert "T1 has rank 108." in str(hs.explain(paper, heft_on_a_board(paper), "T1"))


def test_an_executor_that_picks_by_rank_follows_the_attached_ones():
    board = hs.Board(hs.Problem.from_arrays([[1], [2]]).under("dataflow"))
    board.place(0, 0), board.place(1, 0)
    assert board.start_of(0) == 0
    board.set_ranks({"t1": 5, 0: 4})
    assert board.start_of(0) == 2


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([1], "one number for each of the 2 tasks"),
        ([1, np.nan], "'t1' has the priority nan"),
        ({0: 1}, "no rank: 't1'"),
    ],
)
def test_bad_ranks_are_named(ranks, message):
    with pytest.raises(hs.InputError, match=message):
        hs.Board(hs.Problem.from_arrays([[1], [2]])).set_ranks(ranks)

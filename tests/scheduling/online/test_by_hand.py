"""A case for each policy that is small enough to work out on paper."""

import pytest

import hesched as hs
from tests.support.policies import copies, problem_of, slots
from tests.support.problems import HEFT_PAPER, random_problem

LONG_CHAIN_LAST = problem_of({"a": [2, 2], "b": [None, 3], "c": [4, 4], "d": [1, 1], "e": [5, 5]}, "de2")


def test_eager_takes_the_first_task_that_it_can_run():
    # 0: the queue is a b c d. The CPU takes a, and the GPU b.
    # 2: the CPU takes c.
    # 3: the GPU takes d, and at 4 it takes e, whose input it has.
    assert slots(hs.schedule(LONG_CHAIN_LAST, "eager")) == {
        "a": ("cpu", 0, 2),
        "b": ("gpu", 0, 3),
        "c": ("cpu", 2, 6),
        "d": ("gpu", 3, 4),
        "e": ("gpu", 4, 9),
    }


def test_eager_copies_an_input_only_once_a_device_has_taken_the_task():
    # c is ready at 1, but the GPU runs b until 4. Only then does a's result leave.
    plan = hs.schedule(problem_of({"a": [1, None], "b": [None, 4], "c": [None, 1]}, "ac2"), "eager")
    assert (copies(plan), slots(plan)["c"]) == ([("a -> c", "gpu", 4, 6)], ("gpu", 6, 7))


def test_prio_takes_the_highest_upward_rank():
    # The ranks are a 2, b 3, c 4, e 5, and d 1 + 2 + 5 = 8.
    # 0: the queue is d c b a. The CPU takes d, and the GPU c.
    # 1: e goes ahead of b and a, and the CPU takes it.
    # 4: the GPU takes b. At 6 the CPU takes a.
    assert slots(hs.schedule(LONG_CHAIN_LAST, "prio")) == {
        "d": ("cpu", 0, 1),
        "c": ("gpu", 0, 4),
        "e": ("cpu", 1, 6),
        "b": ("gpu", 4, 7),
        "a": ("cpu", 6, 8),
    }


def two_forks():
    """a releases c and d on p, and b releases e, f and g on q. r can run neither a nor b, and is nearer to p."""
    costs = {"a": [1, None, None], "b": [None, 1, None]}
    costs |= {name: [cost] * 3 for name, cost in zip("cdefg", (4, 6, 7, 5, 3), strict=True)}
    return problem_of(costs, "ac0 ad0 be0 bf0 bg0", "p q r", latency=[[0, 2, 1], [2, 0, 2], [1, 2, 0]])


def test_ws_steals_the_newest_task_of_the_busiest():
    # 1: p has c d, and q has e f g. They take c and e. r steals g from q, which has two left. Its input takes 2.
    # 5: p takes d.
    # 6: r steals f, and fetches its input until 8.
    assert slots(hs.schedule(two_forks(), "ws")) == {
        "a": ("p", 0, 1),
        "b": ("q", 0, 1),
        "c": ("p", 1, 5),
        "e": ("q", 1, 8),
        "g": ("r", 3, 6),
        "d": ("p", 5, 11),
        "f": ("r", 8, 13),
    }


def test_lws_goes_by_priority_and_steals_from_the_nearest():
    # The rank of an exit is its cost.
    # 1: p has d c, and q has e f g. They take d and e. r steals c from p, which is 1 away.
    # 6: p's queue is empty, so r steals from q the more urgent f, and fetches until 8.
    # 7: p steals g, and fetches until 9, although q comes free at 8.
    assert slots(hs.schedule(two_forks(), "lws")) == {
        "a": ("p", 0, 1),
        "b": ("q", 0, 1),
        "d": ("p", 1, 7),
        "e": ("q", 1, 8),
        "c": ("r", 2, 6),
        "f": ("r", 8, 13),
        "g": ("p", 9, 12),
    }


@pytest.mark.parametrize(
    ("spec", "slot"),
    [
        ("dm", ("gpu", 4, 9)),  # 5 is less than 10. It pays for the copy all the same.
        ("dmda", ("cpu", 1, 11)),  # From now, 10 is less than an end of 3 + 5 and a fetch of 3.
        ("dmda:beta=0", ("gpu", 4, 9)),  # 8 is less than 10.
        ("dmda:alpha=2", ("gpu", 4, 9)),  # 2 x 8 + 3 is less than 2 x 10.
        ("dmda:alpha=1.5", ("cpu", 1, 11)),  # 15 and 15 tie, and the CPU is first.
    ],
)
def test_a_task_that_is_faster_away_from_its_input(spec, slot):
    assert slots(hs.schedule(problem_of({"a": [1, None], "b": [10, 5]}, "ab3"), spec))["b"] == slot


def test_dm_fills_the_queue_that_ends_first():
    # The ends on the CPU and the GPU are a: 5 or 2, b: 5 or 4, c: 5 or 6, and d: 6 or 6, which goes to the first.
    plan = hs.schedule(problem_of({"a": [5, 2], "b": [5, 2], "c": [5, 2], "d": [1, 2]}), "dm")
    assert slots(plan) == {"a": ("gpu", 0, 2), "b": ("gpu", 2, 4), "c": ("cpu", 0, 5), "d": ("cpu", 5, 6)}


@pytest.mark.parametrize(
    ("spec", "starts"),
    [
        # In order. The GPU waits for c's input until 7.
        ("dmda", {"c": 7, "d": 8, "e": 10}),
        # At 3, c lacks 6 and d lacks 4, and e has its input. At 4, d still lacks less than c, and waits until 5.
        ("dmdar", {"e": 3, "d": 5, "c": 7}),
        # d has the rank 2, and the others 1. At 7 both of those have their inputs, and c came first.
        ("dmdas", {"d": 5, "c": 7, "e": 8}),
        # d's rank is now the lowest. Of c and e, e lacks less. Then c goes ahead of d, although it lacks more.
        ("dmdas:priority=shortest", {"e": 3, "c": 7, "d": 8}),
    ],
)
def test_the_order_in_which_a_device_takes_its_own(spec, starts):
    # c, d and e are pushed at 1, while the GPU runs b until 3. Their inputs leave at once, and arrive at 7, 5 and 2.
    costs = {"a": [1, None], "b": [None, 3], "c": [None, 1], "d": [None, 2], "e": [None, 1]}
    plan = hs.schedule(problem_of(costs, "ac6 ad4 ae1"), spec)
    assert {name: start for name, (_, start, _) in slots(plan).items()} == {"a": 0, "b": 0} | starts
    assert [(start, finish) for _, _, start, finish in copies(plan)] == [(1, 7), (1, 5), (1, 2)]


def test_heteroprio_gives_each_device_the_type_that_suits_it():
    # The GPU speeds gemm up 10 times, trsm 3 times and potrf 1.5 times. The CPU takes them the other way round.
    # 0: the CPU takes the potrf d, and the GPU the gemms a and then e.
    # 2: the GPU takes the older trsm, b. At 3 the CPU takes the other.
    kinds = {"gemm": [10, 1], "trsm": [6, 2], "potrf": [3, 2]}
    types = dict(zip("abcde", ["gemm", "trsm", "trsm", "potrf", "gemm"], strict=True))
    problem = problem_of({name: {"type": kind, "cost": kinds[kind]} for name, kind in types.items()})
    assert slots(hs.schedule(problem, "heteroprio")) == {
        "d": ("cpu", 0, 3),
        "a": ("gpu", 0, 1),
        "e": ("gpu", 1, 2),
        "b": ("gpu", 2, 4),
        "c": ("cpu", 3, 9),
    }


@pytest.mark.parametrize(
    ("spec", "last"),
    [
        ("heft", ("cpu", 20, 23)),
        # When b ends at 5, a is late by 1, and is expected to end at once. c would now end at 8 on the CPU.
        ("reheft", ("gpu", 5, 7.5)),
        # The plan is 7 long, so a may be late by 0.98 at the first of these thresholds, and by 1.05 at the second.
        ("reheft:threshold=0.14", ("gpu", 5, 7.5)),
        # So c is moved only when a ends, at 20.
        ("reheft:threshold=0.15", ("gpu", 20, 22.5)),
        ("reheft:threshold=inf", ("cpu", 20, 23)),
    ],
)
def test_reheft_moves_work_from_behind_a_task_that_overruns(spec, last):
    # HEFT puts b on the GPU until 5 and a on the CPU until 4. c then ends at 7 on the CPU, or at 7.5 on the GPU.
    believed = problem_of({"a": [4, None], "b": [None, 5], "c": [3, 2.5]})
    true = problem_of({"a": [20, None], "b": [None, 5], "c": [3, 2.5]})
    assert slots(hs.simulate(believed, spec, actual=true))["c"] == last


def test_reheft_is_heft_while_every_estimate_is_true():
    assert hs.schedule(hs.load_problem(HEFT_PAPER), "reheft").makespan == 80
    for problem in map(random_problem, range(60)):
        assert slots(hs.schedule(problem, "reheft")) == slots(hs.schedule(problem, "heft"))

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.memory import PLANNERS, Lifetime
from hesched.compiler.ordering import Ordering, StepSet
from hesched.graph.feeds import random_feeds
from hesched.scheduling.model import EXECUTORS
from tests.compiler.test_ordering import plain_pasts, random_steps
from tests.support.models import assert_close, random_model
from tests.support.plans import random_plan


def lifetimes_of(events):
    """Sizes and lifetimes from ("claim", name, size) and ("release", name) on one lane."""
    released = {event[1]: time for time, event in enumerate(events) if event[0] == "release"}
    claims = [(time, *event[1:]) for time, event in enumerate(events) if event[0] == "claim"]
    spans = [Lifetime(StepSet([-1, time]), StepSet([-1, released.get(name, len(events))])) for time, name, _ in claims]
    return [size for _, _, size in claims], spans


@pytest.mark.parametrize(
    ("name", "offsets"), [("bump", [0, 4, 6, 12]), ("firstfit", [0, 4, 6, 0]), ("wic", [0, 10, 0, 6])]
)
def test_each_planner_on_one_small_case(name, offsets):
    events = [("claim", "a", 4), ("claim", "b", 2), ("release", "a"), ("claim", "c", 6), ("claim", "d", 4)]
    assert PLANNERS[name](*lifetimes_of(events)) == offsets


def plain_lowest_offsets(sizes, before, order):
    """Try 0 and the end of every rival. ``before[a, b]`` says that a is over before b."""
    offsets = {}
    for new in order:
        rivals = [
            (start, start + sizes[old]) for old, start in offsets.items() if not before[old, new] | before[new, old]
        ]
        offsets[new] = min(
            offset
            for offset in [0, *(end for _, end in rivals)]
            if all(offset + sizes[new] <= start or end <= offset for start, end in rivals)
        )
    return [offsets[buffer] for buffer in range(len(sizes))]


@pytest.mark.parametrize("by_rank", [False, True])
def test_the_planners_find_the_lowest_gap_whatever_the_order_of_steps(by_rank):
    for seed in range(60):
        random = np.random.default_rng(seed)
        lanes, waits = random_steps(random, 40)
        ordering, past = Ordering(lanes, waits, by_rank), plain_pasts(lanes, waits, by_rank)
        users = [{step, *(later for later, awaited in enumerate(waits) if step in awaited)} for step in range(40)]
        lifetimes = [Lifetime(ordering.done_before(own), ordering.done_after(own)) for own in users]
        before = np.array([[all(one <= past[step] for step in other) for other in users] for one in users])
        sizes = random.integers(0, 2 + seed % 6, 40).tolist()

        largest_first = sorted(range(40), key=lambda buffer: -sizes[buffer])
        assert PLANNERS["firstfit"](sizes, lifetimes) == plain_lowest_offsets(sizes, before, range(40))
        assert PLANNERS["wic"](sizes, lifetimes) == plain_lowest_offsets(sizes, before, largest_first)


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("executor", EXECUTORS)
def test_no_placement_executor_or_planner_changes_the_outputs(planner, executor, islands):
    for seed in range(100, 120):
        graph = hs.load_graph(random_model(seed))
        with hs.compile(graph, islands, random_plan(graph, islands, seed, executor), memory_planner=planner) as model:
            assert list(find_hazards(model.program)) == []
            for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
                assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_inception_copies_nothing_to_concatenate_and_reuses_two_thirds_of_its_memory(backend):
    graph, rule = hs.load_graph("zoo:inception_v1"), hs.ManualScheduler(backend)
    with hs.compile(graph, "single", rule) as model, hs.compile(graph, "single", rule, memory_planner="Bump") as bump:
        joins = [index for index, step in enumerate(model.program.steps) if step.op.type == "Concat"]
        assert model._lanes.state.kernel[joins].tolist() == [0] * 9
        assert 3 * model.arena_bytes["host"] <= bump.arena_bytes["host"]

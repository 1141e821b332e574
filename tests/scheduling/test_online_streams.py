"""The simulation of frames under an online policy."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling import scheduler as registry
from hesched.scheduling.model import Interference, Item, Items, Layouts, Links, Overheads
from hesched.scheduling.model.layouts import LAST
from hesched.scheduling.model.machine import Slowdown
from hesched.scheduling.model.task_graph import Operands
from tests.support.problems import changed, random_problem, random_problem_with_layouts, random_profiled_problem

BUILT_IN = ("eager", "prio", "ws", "lws", "dm", "dmda", "dmdar", "dmdas", "heteroprio", "reheft")


def soonest(problem, state):
    for task in state.ready:
        state.place(task, min(state.devices(task), key=lambda device: state.earliest_finish(task, device)))


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})
    hs.policy("soonest")(soonest)


def on_cores(costs, edges=(), cores=2):
    problem = hs.Problem.from_arrays([[cost] * cores for cost in costs], edges)
    return changed(problem, links=Links.of(["host"]), memory=np.zeros(cores, np.int64))


def streamed(problem, name, **demand):
    return hs.simulate_stream(problem, hs.schedule(problem, name), **demand)


def spans(slots):
    return {slot.name: (slot.start, slot.finish) for slot in slots}


def unusual_problem(seed):
    """With launches, overheads and shared memories, or else with subgraphs and a device that does its own copying."""
    if seed % 2:
        return changed(random_profiled_problem(seed), interference=None)
    problem = random_problem(seed // 2)
    last = len(problem.devices) - 1
    links, own = replace(problem.machine.links, exclusive=True), frozenset({last} - {0} if seed % 3 else ())
    return changed(problem, links=links, subgraph_delay={last: 0.5}, own_copying=own)


@pytest.mark.parametrize("name", [*BUILT_IN, "soonest"])
def test_one_frame_at_a_time_is_the_single_run(name):
    for problem in map(unusual_problem, range(16)):
        plan = hs.schedule(problem, name)
        predicted = hs.simulate_stream(problem, plan, frames=3, in_flight=1)
        assert predicted.streams[0].latencies == pytest.approx([plan.makespan] * 3)
        tasks = {slot.name: slot for slot in predicted.plan.tasks}
        for slot in plan.tasks:
            again = tasks[f"{slot.name}#2"]
            assert (again.device, again.backend) == (slot.device, slot.backend)
            assert again.start == pytest.approx(2 * plan.makespan + slot.start)
        assert len(predicted.plan.transfers) == 3 * len(plan.transfers)


@pytest.mark.parametrize("name", ["eager", "prio", "ws", "lws", "heteroprio"])
def test_a_policy_that_leaves_no_core_idle_shares_out_all_the_work(name):
    problem = on_cores([2, 3, 1, 5], [(0, 1), (0, 2), (1, 3), (2, 3)], cores=3)
    assert streamed(problem, name, frames=1200, in_flight=12).streams[0].period == pytest.approx(11 / 3, rel=0.01)


def test_the_default_seats_keep_every_core_busy_though_one_frame_uses_one():
    (stream,) = streamed(on_cores([2, 4], [(0, 1)], cores=3), "eager", frames=600).streams
    assert (stream.source.in_flight, stream.period) == (4, pytest.approx(2, rel=0.05))


def eager_tick_by_tick(models, cores, ticks, seats):
    """In plain words, with whole times. Each model is its costs, each task's producers, its interval and deadline."""
    flying, finish, running = [], {}, [None] * cores
    for now in range(20 * ticks):
        ended = [run for run in running if run and run[0] == now]
        running = [None if run in ended else run for run in running]
        for _, task, frame in sorted(ended, key=lambda run: run[1]):
            producers = models[frame["id"][0]][1]
            frame["done"].add(task)
            frame["ready"] += [x for x, own in enumerate(producers) if task in own and own <= frame["done"]]
        for model, (costs, producers, interval, deadline) in enumerate(models):
            own = [frame for frame in flying if frame["id"][0] == model]
            while own and len(own[0]["done"]) == len(costs):  # Seats come free in turn.
                flying.remove(own.pop(0))
            if now < ticks and now % interval == 0 and len(own) < seats:
                sources, urgency = [x for x, before in enumerate(producers) if not before], (now + deadline, now, model)
                flying.append({"id": (model, now // interval), "urgency": urgency, "ready": sources, "done": set()})
        for frame in sorted(flying, key=lambda frame: frame["urgency"]):
            while frame["ready"] and None in running:
                task = frame["ready"].pop(0)
                end = now + models[frame["id"][0]][0][task]
                running[running.index(None)], finish[frame["id"]] = (
                    (end, task, frame),
                    max(end, finish.get(frame["id"], 0)),
                )
    counts = (math.ceil(ticks / interval) for _, _, interval, _ in models)
    return [[finish.get((model, n), np.nan) for n in range(count)] for model, count in enumerate(counts)]


@pytest.mark.parametrize("seed", range(20))
def test_models_at_their_own_rates_against_a_plain_simulation(seed):
    random, cores, seats, models, parts = np.random.default_rng(seed), 2 + seed % 2, 1 + seed % 3, [], {}
    for label in "abc":
        costs = random.integers(1, 5, random.integers(1, 6)).tolist()
        producers = [{other for other in range(task) if random.random() < 0.4} for task in range(len(costs))]
        models.append((costs, producers, *random.integers(4, 20, 2).tolist()))
        parts[label] = on_cores(costs, [(x, task) for task, own in enumerate(producers) for x in own], cores)
    fps = {label: 1 / interval for label, (_, _, interval, _) in zip("abc", models, strict=True)}
    deadline = {label: limit for label, (*_, limit) in zip("abc", models, strict=True)}
    predicted = streamed(hs.join(parts), "eager", fps=fps, deadline=deadline, seconds=90, in_flight=seats)
    for stream, finish in zip(predicted.streams, eager_tick_by_tick(models, cores, 90, seats), strict=True):
        np.testing.assert_allclose(stream.finish, finish)


def test_a_device_waits_for_its_tasks_copy_and_that_counts_as_load():
    problem = hs.Problem.from_arrays([[1, None], [None, 2]], [(0, 1, 3)])
    # eager asks for a copy when the device takes the task, and dm as soon as the task is ready.
    eager, dm = (streamed(problem, name, frames=3, in_flight=3) for name in ("eager", "dm"))
    assert (eager.streams[0].finish.tolist(), dm.streams[0].finish.tolist()) == ([6, 11, 16], [6, 9, 12])
    assert list(spans(eager.plan.transfers).values()) == [(1, 4), (6, 9), (11, 14)]
    loads = [streamed(problem, name, fps=0.1, seconds=50).load for name in ("eager", "dm")]
    assert loads == pytest.approx([0.5, 0.3], rel=0.01)


def test_a_link_takes_the_most_urgent_frames_copy_first():
    def model(cost):
        return hs.Problem.from_arrays([[cost, None], [None, 1]], [(0, 1, 10)])

    problem = hs.join({"first": model(1), "calm": model(1), "urgent": model(1)})
    fps, deadline = {"first": 0.001, "calm": 0.001, "urgent": 0.2}, {"first": 1, "calm": 500, "urgent": 100}
    copies = streamed(problem, "dm", fps=fps, deadline=deadline, seconds=10).plan.transfers
    # The calm frame's copy is ordered at 3, and that of the urgent model's second frame at 6.
    assert [(copy.name.partition("/")[0], copy.start) for copy in copies] == [
        ("first", 1),
        ("urgent", 11),
        ("urgent", 21),
        ("calm", 31),
    ]


def test_a_launch_does_not_overlap_the_task_before():
    problem = changed(on_cores([3], cores=1), launch=np.ones((1, 1)))
    assert [streamed(problem, name).streams[0].period for name in ("heft", "eager")] == [3, 4]


def test_a_permute_is_done_once_in_each_frame_and_another_device_waits_for_it():
    layouts = Layouts.channels_first(3, 1, 1, 2)
    layouts.reads[1:], layouts.varies[0], layouts.time[:] = LAST, True, 2
    items = Items.of([Item(1, 0, [1, 2], name="x")])
    problem = changed(on_cores([1, 3, 4]), items=items, layouts=layouts, overheads=Overheads(handoff=0.25))
    frames = streamed(problem, "eager", frames=2, in_flight=1).plan
    assert spans(frames.permutes) == {"x → channels-last#0": (1, 3), "x → channels-last#1": (8.25, 10.25)}
    assert [(slot.device, slot.start) for slot in frames.tasks[:3]] == [("d0", 0), ("d0", 3), ("d1", 3.25)]


@pytest.mark.parametrize("name", ["ws", "dmdar", "reheft"])
def test_the_chart_has_whole_frames_in_which_no_lane_does_two_things(name):
    for seed in range(8):
        problem = random_problem_with_layouts(seed)
        frames = streamed(problem, name, frames=5, in_flight=3).plan
        assert sorted(x.name for x in frames.tasks) == sorted(f"{x}#{n}" for x in problem.tasks for n in range(5))
        free = {}
        for slot in sorted([*frames.work, *frames.transfers], key=lambda slot: (slot.start, slot.finish)):
            lane = getattr(slot, "device", None) or slot.link
            assert slot.start >= free.get(lane, 0) - 1e-9
            free[lane] = slot.finish
        times = spans(frames.tasks)
        for _, producer, consumer in zip(*problem.graph.items.dependencies(), strict=True):
            assert times[f"{problem.tasks[producer]}#4"][1] <= times[f"{problem.tasks[consumer]}#4"][0] + 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_a_policy_in_python_serves_frames_as_the_built_in_one_does(seed):
    random = np.random.default_rng(seed)
    edges = [(a, b) for b in range(8) for a in range(b) if random.random() < 0.3]
    problem = changed(on_cores([1] * 8, edges, cores=3), table=random.uniform(1, 4, (8, 3, 1)))
    ours, theirs = (streamed(problem, name, fps=0.17, seconds=120).streams[0] for name in ("soonest", "dm"))
    np.testing.assert_allclose(ours.finish, theirs.finish)


def test_each_open_frame_has_a_callback_and_these_follow_each_other():
    problem = changed(on_cores([10, 10], [(0, 1)]), callbacks={"soonest": 1.0})
    frames = streamed(problem, "soonest", frames=2, in_flight=2).plan
    # One callback as the first frame begins, two as the second does, and two after each of their first tasks.
    assert spans(frames.tasks) == {"t0#0": (1, 11), "t0#1": (3, 13), "t1#0": (13, 23), "t1#1": (15, 25)}
    tiny = changed(on_cores([0.0] * 3, [(0, 1), (1, 2)]), callbacks={"soonest": 1.0})
    assert streamed(tiny, "soonest", fps=0.1, seconds=50).load == pytest.approx(0.3)


def test_each_frame_has_a_state_of_its_own_with_its_models_tasks():
    seen = []

    @hs.policy("watching")
    def watching(problem, state):
        if not state.memo:
            state.memo["seen"] = seen.append((state.now, state.remaining))
        soonest(problem, state)

    problem = hs.join({"a": on_cores([1, 1]), "b": on_cores([1])})
    plan = hs.schedule(problem, watching)
    seen.clear()
    hs.simulate_stream(problem, plan, fps={"a": 0.125, "b": 0.25}, seconds=16, in_flight=1)
    assert seen[:6] == [(0, [2]), (0, [0, 1]), (4, [2]), (8, [2]), (8, [0, 1]), (12, [2])]


def test_reheft_spreads_the_frames_of_joined_models():
    problem = hs.join({"a": on_cores([2, 2, 2], [(0, 1), (1, 2)]), "b": on_cores([3, 3], [(0, 1)])})
    predicted = streamed(problem, "reheft", fps={"a": 1 / 8, "b": 1 / 16}, seconds=160)
    assert [stream.missed for stream in predicted.streams] == [0, 0]  # One core would have a load of 112%.
    assert streamed(on_cores([2, 2, 2], [(0, 1), (1, 2)]), "reheft", frames=60).streams[0].period <= 4


@pytest.mark.parametrize("fps", [0.1, 0.45, 0.6])
def test_the_load_is_that_of_all_the_cores_though_the_first_is_always_busy(fps):
    predicted = streamed(on_cores([2, 4], [(0, 1)], cores=3), "eager", fps=fps, seconds=300, in_flight=6)
    assert predicted.load == pytest.approx(6 * fps / 3, rel=0.03)
    assert (predicted.streams[0].dropped > 0) == (predicted.load > 1)


def test_interference_lengthens_only_frames_that_overlap():
    problem = changed(on_cores([3]), interference=Interference(slowdown={"x": 0.1}), backends=("x",))
    periods = [streamed(problem, "eager", in_flight=count).streams[0].period for count in (1, 2)]
    assert periods == pytest.approx([3, 3.3 / 2])


def test_reading_from_another_core_is_paid_and_waking_is_no_load():
    problem = on_cores([3, 3], [(0, 1, 8)])
    terms = Interference(read_cost=0.125, spin_time=1, wake_latency=2)
    predicted = streamed(changed(problem, pins={0: 0, 1: 1}, interference=terms), "ws", fps=0.01, seconds=100)
    assert (predicted.streams[0].latency["max"], predicted.load) == (3 + 2 + 1 + 3, pytest.approx(0.04))


def test_the_policy_goes_by_the_plans_estimates_and_the_times_are_the_problems():
    believed, true = hs.Problem.from_arrays([[1, 2]]), hs.Problem.from_arrays([[7, 2]])
    predicted = hs.simulate_stream(true, hs.schedule(believed, "dm"), frames=2, in_flight=1)
    assert predicted.streams[0].finish.tolist() == [7, 14]


def test_a_saved_plan_is_followed_in_every_frame():
    problem = on_cores([2, 4], [(0, 1)])
    hs.schedule(problem, "eager").save("plan.json")
    assert hs.simulate_stream(problem, hs.load_plan("plan.json"), in_flight=4).streams[0].period == 6


def test_a_saved_plan_copies_each_result_as_soon_as_it_is_made():
    problem = hs.Problem.from_arrays([[1, None], [1, None], [None, 1], [None, 1]], [(0, 3, 5), (1, 2, 1), (2, 3, 0)])
    hs.schedule(problem, "eager").save("plan.json")
    copies = hs.simulate_stream(problem, hs.load_plan("plan.json"), frames=1).plan.transfers
    assert list(spans(copies).values()) == [(1, 6), (6, 7)]


def test_the_tasks_own_releases_are_ignored():
    problem = changed(on_cores([2]), release={0: 5.0})
    assert streamed(problem, "eager", frames=2, in_flight=1).streams[0].finish.tolist() == [2, 4]


def test_a_policy_that_is_stuck_in_a_later_frame_is_told_so():
    @hs.policy("tiring")
    def tiring(problem, state):
        if state.now < 5:
            soonest(problem, state)

    with pytest.raises(hs.PlanError, match=r"tiring: the run is stuck.* 't0'"):
        streamed(on_cores([2]), tiring, in_flight=1)


def test_frames_cannot_take_turns_in_a_memory():
    items = Items.of([Item(10, None, [0], name="in"), Item(10, 0, [], True, "out")])
    problem = changed(hs.Problem.from_arrays([[None, 1]]), items=items, operands=(Operands((0,)),), capacity={1: 50})
    assert streamed(problem, "eager", frames=1, in_flight=2).streams[0].finish.tolist() == [21]
    with pytest.raises(hs.PlanError, match=r"'d1' has no room .* lower in_flight"):
        streamed(problem, "eager", in_flight=3)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("eager", {"slowdowns": (Slowdown(0, 1.0, 2.0),)}, "devices that slow down or drop out"),
        ("heft", {"slowdowns": (Slowdown(0, 100.0, math.inf),)}, "devices that slow down or drop out"),
        ("eager", {"tasks": ("t1", "t0")}, "set up for a problem with other tasks"),
        ("eager", {"pins": {0: 1}}, "'t0' is expected to run on 'd0', but cannot"),
        ("eager", {"links": Links.of(["d0", "d1"], 0.0)}, "expects a link from 'd0' to 'd1'"),
    ],
)
def test_what_cannot_be_predicted_is_refused(name, change, message):
    problem = hs.Problem.from_arrays([[1, 1], [1, 1]], [(0, 1, 1)])
    with pytest.raises(hs.HeschedError, match=message):
        hs.simulate_stream(changed(problem, **change), hs.schedule(problem, name))

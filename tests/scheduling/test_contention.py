"""How copies contend: by hand, against SimGrid, and against a fluid model in exact arithmetic."""

import math
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.model import Links, Placement
from hesched.scheduling.model.joining import joined
from hesched.scheduling.partition.loads import load_model, tally_of
from hesched.scheduling.plans import checked_plan
from hesched.scheduling.scheduler import known_schedulers
from tests.scheduling.test_board import filled_at_random, without_what_comes_later
from tests.support.problems import (
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
    some_executor,
)

MODES = "none", "link", "port", "fair"
each_mode = pytest.mark.parametrize("mode", MODES)
with_ports = pytest.mark.parametrize("mode", ["port", "fair"])


def pinned(cost, device, edges, mode, **links):
    """Each device runs its tasks as they are listed."""
    table = np.repeat(np.array(cost, float)[:, None], max(device) + 1, axis=1)
    problem = hs.Problem.from_arrays(table, edges, pins=dict(enumerate(device)), **links).with_contention(mode)
    return problem, checked_plan(problem, Placement.on(problem, np.array(device), np.arange(len(cost))), "by hand")


def spans(plan):
    return {copy.name: (copy.start, copy.finish) for copy in plan.transfers}


def crossing(mode, **links):
    """t0 sends twice to d2 and once to d3, while t1 sends to d2. Alone, each copy takes 2."""
    edges = [(0, 2, 12), (0, 3, 12), (0, 4, 12), (1, 2, 12)]
    return pinned([1, 2, 1, 1, 1], [0, 1, 2, 2, 3], edges, mode, bandwidth=6, **links)


@pytest.mark.parametrize(
    ("mode", "copies", "period"),
    [
        ("none", [(1, 3), (1, 3), (1, 3), (2, 4)], 4),
        ("link", [(1, 3), (3, 5), (1, 3), (2, 4)], 4),
        # The third waits for d0's port, and the last for d2's.
        ("port", [(1, 3), (3, 5), (5, 7), (5, 7)], 6),
        # Each has a third of a port until 7. The last has 2 left then, and all of d2's port.
        ("fair", [(1, 7), (1, 7), (1, 7), (2, 7 + 1 / 3)], 6),
    ],
)
def test_four_copies_by_hand(mode, copies, period):
    problem, plan = crossing(mode)
    assert np.array(list(spans(plan).values())) == pytest.approx(np.array(copies))
    assert (plan.period, hs.metrics(problem, plan).period) == pytest.approx((period, period))


def test_a_flow_takes_what_a_bottleneck_elsewhere_leaves():
    edges = [(0, 3, 12), (1, 3, 12), (2, 3, 12), (2, 4, 12)]
    _, plan = pinned([0] * 5, range(5), edges, "fair", bandwidth=6)
    assert [copy.finish for copy in plan.transfers] == [6, 6, 6, 3]


def test_latency_holds_a_port_but_uses_no_bandwidth():
    def ends_and_period(mode):
        _, plan = pinned([0, 2, 0], [0, 1, 2], [(0, 2, 2), (1, 2, 2)], mode, latency=5)
        return [copy.finish for copy in plan.transfers], plan.period

    assert (ends_and_period("port"), ends_and_period("fair")) == (([7, 14], 14), ([7, 9], 4))


def test_a_port_is_as_fast_as_its_fastest_link_with_a_limit():
    bandwidth = np.ones((4, 4))
    bandwidth[0, 1:] = 1, 10, np.inf
    _, plan = pinned([0] * 4, range(4), [(0, 1, 4), (0, 2, 18), (0, 3, 99)], "fair", bandwidth=bandwidth)
    assert [copy.finish for copy in plan.transfers] == [4, 2, 0]


def test_on_a_curve_what_the_last_bandwidth_leaves_unexplained_is_latency():
    problem = hs.Problem.from_arrays([[0, None], [None, 0]], [(0, 1, 2), (0, 1, 2)])
    links = Links.measured(["d0", "d1"], {("d0", "d1"): [(2, 3.0), (8, 4.0)]})  # In the end, 2 in a unit of time.
    problem = changed(problem, links=links).with_contention("fair")
    assert hs.schedule(problem, "heft").makespan == problem.transfer_times(0, 1)[0, 1] == 2 + 2 * 1


# SimGrid 3.32 gave these, with network/model:CM02, network/crosstraffic:0 and network/TCP-gamma:0. Each route was the
# sender's port, the link with all the latency, and the receiver's port. An actor for each device slept through its
# tasks in order, and started one for each edge that called Comm.sendto. A task waited for those of its inputs.
# It also needs network/optim:Full and network/maxmin-selective-update:no. Its lazy updates give other times where there
# is latency, and in the second case those put 11.7 through a port of 10.
SIMGRID = [
    {
        "links": {"bandwidth": 10},
        "cost": [2, 1, 3, 1, 4, 4, 4, 4],
        "devices": 4,
        "edges": [(2, 4, 10), (0, 5, 10), (3, 5, 40), (0, 6, 20), (3, 6, 10), (1, 7, 70)],
        "arrivals": [4.0, 4.0, 6.5, 5.0, 3.0, 8.0],
        "makespan": 12.0,
    },
    {
        "links": {"bandwidth": 10, "latency": 0.5},
        "cost": [1, 1, 1, 3, 2, 3, 3, 2, 1],
        "devices": 3,
        "edges": [
            *[(1, 3, 30), (1, 5, 60), (1, 6, 80), (2, 6, 10), (5, 6, 60), (2, 7, 90)],
            *[(3, 7, 30), (5, 7, 10), (0, 8, 30), (1, 8, 90), (3, 8, 90)],
        ],
        "arrivals": [13.5, 22.5, 26.5, 3.5, 33.0, 11.5, 21.5, 28.0, 7.5, 28.5, 32.666666667],
        "makespan": 36.0,
    },
    {
        "links": {"bandwidth": [[0, 4, 25], [25, 0, 4], [10, 25, 0]], "latency": 0.25},
        "cost": [4, 1, 1, 4, 3, 2, 2, 4, 4],
        "devices": 3,
        "edges": [
            *[(1, 3, 30), (2, 3, 30), (2, 4, 10), (1, 5, 10), (1, 6, 10), (4, 6, 70)],
            *[(2, 7, 80), (5, 7, 60), (0, 8, 30), (1, 8, 50), (4, 8, 50)],
        ],
        "arrivals": [3.783333333, 4.45, 2.45, 6.525, 2.45, 9.033333333, 6.05, 11.175, 5.678571429, 26.525, 28.75],
        "makespan": 32.75,
    },
]


@pytest.mark.parametrize("case", SIMGRID)
def test_fair_sharing_has_simgrids_times(case):
    device = [task % case["devices"] for task in range(len(case["cost"]))]
    _, plan = pinned(case["cost"], device, case["edges"], "fair", **case["links"])
    arrivals = [spans(plan)[f"t{source} -> t{target}"][1] for source, target, _ in case["edges"]]
    assert [*arrivals, plan.makespan] == pytest.approx([*case["arrivals"], case["makespan"]], abs=1e-9)


def max_min_rates(routes, capacity):
    """By flow. The resource that can give its unsettled flows the least settles them."""
    rates, spare = {}, dict(capacity)
    while users := Counter(part for flow, route in routes.items() if flow not in rates for part in route):
        rate, tightest = min((spare[part] / count, part) for part, count in users.items())
        for flow, route in routes.items():
            if flow not in rates and tightest in route:
                rates[flow] = rate
                spare |= {part: spare[part] - rate for part in route}
    return rates


def fluid_finishes(cost, device, edges, bandwidth, latency):
    """By task, in fractions. From one moment at which anything happens to the next, it drains each flow."""
    pairs = [(a, b) for a, b in product(range(len(bandwidth)), repeat=2) if a != b]
    capacity = {("link", a, b): Fraction(bandwidth[a][b]) for a, b in pairs}
    for a, b in pairs:
        for port in ("out", a), ("in", b):
            capacity[port] = max(capacity.get(port, 0), capacity["link", a, b])
    ends = {edge: (device[edge[0]], device[edge[1]]) for edge in edges}
    left = {edge: Fraction(edge[2]) for edge, (a, b) in ends.items() if a != b}
    now, finish = Fraction(0), {}
    while len(finish) < len(cost):
        opens = {
            edge: finish[edge[0]] + (Fraction(latency[a][b]) if a != b else 0)
            for edge, (a, b) in ends.items()
            if edge[0] in finish
        }
        for task in set(range(len(cost))) - finish.keys():
            is_next = all(finish.get(other, math.inf) <= now for other in range(task) if device[other] == device[task])
            if is_next and all(opens.get(x, math.inf) <= now and not left.get(x) for x in edges if x[1] == task):
                finish[task] = now + cost[task]
                break
        else:
            flowing = {edge: ends[edge] for edge in left if left[edge] and opens.get(edge, math.inf) <= now}
            rates = max_min_rates(
                {x: [("out", a), ("link", a, b), ("in", b)] for x, (a, b) in flowing.items()}, capacity
            )
            moments = [*finish.values(), *opens.values(), *(now + left[edge] / rates[edge] for edge in rates)]
            later = min(moment for moment in moments if moment > now)
            left |= {edge: left[edge] - rate * (later - now) for edge, rate in rates.items()}
            now = later
    return [float(finish[task]) for task in range(len(cost))]


def test_fair_sharing_has_the_times_of_a_plain_fluid_model():
    slowed = 0
    for seed in range(40):
        random, tasks = np.random.default_rng(seed), 12
        cost, device = random.integers(4, size=tasks).tolist(), [3, *random.integers(4, size=tasks - 1).tolist()]
        edges = [(a, b, int(random.integers(30))) for b in range(tasks) for a in range(b) if random.random() < 0.3]
        bandwidth = random.integers(1, 9 if seed % 2 else 2, (4, 4)).tolist()
        latency = (random.integers(1 + seed % 3, size=(4, 4)) / 2).tolist()
        problem, plan = pinned(cost, device, edges, "fair", bandwidth=bandwidth, latency=latency)
        finish = {slot.name: slot.finish for slot in plan.tasks}
        expected = fluid_finishes(cost, device, edges, bandwidth, latency)
        assert [finish[task] for task in problem.tasks] == pytest.approx(expected, rel=1e-10)
        slowed += plan.makespan > hs.simulate(problem.with_contention("none"), plan).makespan
    assert slowed > 30


def with_copy(plan, name, **changes):
    return replace(plan, transfers=tuple(x._replace(**changes) if x.name == name else x for x in plan.transfers))


@pytest.mark.parametrize(
    ("mode", "name", "times", "fault"),
    [
        ("port", "t0 -> t4", (3, 5), "'t0 -> t3' and 't0 -> t4' overlap, but 'd0' sends only one at a time"),
        ("port", "t1 -> t2", (4, 6), "'t0 -> t3' and 't1 -> t2' overlap, but 'd2' receives only one at a time"),
        ("fair", "t1 -> t2", (2, 7.25), "'t1 -> t2' to 'd2' must move 12, but its fair share .* moves 11.5 by"),
        ("fair", "t0 -> t4", (2, 7), "must move 12, but its fair share .* moves 13 by"),
        ("fair", "t0 -> t4", (0, 7), "too early or too short"),
    ],
)
def test_the_checker_refuses_a_planted_fault(mode, name, times, fault):
    problem, plan = crossing(mode)
    hs.check(problem, plan)
    with pytest.raises(hs.PlanError, match=fault):
        hs.check(problem, with_copy(plan, name, start=times[0], finish=times[1]))


def test_the_checker_refuses_the_times_of_another_contention():
    passes = set()
    for made_for, mode in product(MODES, MODES[1:]):
        try:
            hs.check(crossing(mode)[0], crossing(made_for)[1])
            passes.add((made_for, mode))
        except hs.PlanError:
            pass
    # Copies that take turns at their ports never meet, so they obey every rule.
    assert passes == {("link", "link"), ("fair", "fair"), ("port", "link"), ("port", "port"), ("port", "fair")}


def test_the_checker_notices_any_shared_copy_that_ends_a_little_early_or_late():
    problem = hs.generate("layered", tasks=16, ccr=3, contention="fair")
    plan = hs.schedule(problem, "roundrobin")
    assert len(plan.transfers) > 10
    for copy, error in product(plan.transfers, (-1e-6, 1e-6)):
        with pytest.raises(hs.PlanError):
            hs.check(problem, with_copy(plan, copy.name, finish=copy.finish + error * plan.makespan))


@with_ports
@pytest.mark.parametrize("name", [x + ":steps=50" * (x == "search") for x in sorted(known_schedulers())])
def test_every_scheduler_gives_a_checked_plan_that_can_be_replayed(name, mode):
    for seed, make in enumerate([random_problem, random_profiled_problem, random_problem_with_layouts], start=4):
        problem = make(seed, 6 if name == "exact" else 14).with_contention(mode)
        plan = hs.schedule(problem, name)
        hs.check(problem, plan)
        assert plan.lower_bound <= plan.makespan == pytest.approx(hs.simulate(problem, plan).makespan)


@with_ports
def test_saved_plans_and_their_explanations_hold_under_every_executor(mode):
    for seed in range(24):
        problem = (random_profiled_problem if seed % 3 else random_problem)(seed).with_contention(mode)
        name = ("heft", "dmda", "random", "ws", "eager")[seed % 5]
        hs.schedule(problem, name, executor=some_executor(seed // 3)).save("x.json")
        plan = hs.load_plan("x.json")
        assert hs.simulate(problem, plan) == plan
        answer = hs.explain(problem, plan)
        path = sum(x.activity.finish - x.activity.start + x.wait.handoff for x in answer.critical_path)
        assert answer.enter + path + answer.leave == pytest.approx(plan.makespan)
        assert hs.metrics(problem, plan).period == plan.period


@pytest.mark.parametrize("make", [random_problem, random_profiled_problem])
def test_a_board_books_both_ports_and_the_plan_keeps_its_promises(make):
    orders = set()
    for seed in range(60):
        problem = make(seed, most_tasks=25).with_contention("port")
        problem = without_what_comes_later(problem) if problem.backends else problem
        promised = filled_at_random(board := hs.Board(problem), seed)
        plan = checked_plan(problem, board.placement(), "any")
        assert {x.name: x.start for x in plan.tasks} == pytest.approx({name: x[0] for name, x in promised.items()})
        assert hs.simulate(problem, plan) == plan
        orders.add(plan.link_order)
    assert orders == {"planned", "released"}


def test_a_copy_that_waits_for_a_port_is_explained_by_the_one_ahead():
    problem, plan = crossing("port")
    path = [(step.activity.name, step.wait.reason) for step in hs.explain(problem, plan).critical_path]
    assert path[1:4] == [("t0 -> t2", "input"), ("t0 -> t3", "lane"), ("t1 -> t2", "lane")]


@each_mode
def test_a_static_plan_may_meet_another_contention_than_it_was_made_for(mode):
    believed = hs.generate("layered", tasks=30, ccr=2, seed=1, contention="link")
    actual, plan = believed.with_contention(mode), hs.schedule(believed, "heft")
    assert plan.link_order == "planned"
    met = hs.simulate(believed, "heft", actual=actual)
    hs.check(actual, met)
    assert met == hs.simulate(actual, plan)
    assert met.link_order == ("planned" if mode in ("link", "port") else "released")


@each_mode
def test_a_policy_is_called_at_the_ends_of_tasks_and_not_of_copies(mode):
    calls = []

    @hs.policy("as-pinned")
    def as_pinned(problem, state):
        calls.append(state.now)
        for task in state.ready:
            state.place(task, problem.constraints.pins[task])

    problem, _ = pinned([1, 1, 1, 1], range(4), [(0, 1, 2), (0, 2, 4), (1, 3, 1)], mode, latency=0.5)
    plan = hs.schedule(problem, as_pinned)
    assert calls == [0, *sorted({slot.finish for slot in plan.tasks})[:-1]]
    assert spans(plan)["t0 -> t1"] == (1, 5.5 if mode == "fair" else 3.5)


@pytest.mark.parametrize(("busy", "first"), [(3, "t2"), (5, "t3"), (10, "t2")])
def test_dmdar_knows_when_a_shared_copy_has_arrived(busy, first):
    """t3 lacks less than t2 once its small input is there. That is at 4, though alone it would be at 2."""
    problem, _ = pinned([1, busy, 1, 1], [0, 1, 1, 1], [(0, 2, 4), (0, 3, 1), (0, 3, 3.5)], "fair")
    assert hs.schedule(problem, "dmdar").tasks[2].name == first


@pytest.mark.parametrize("policy", ["eager", "dmda", "reheft"])
@with_ports
def test_a_device_may_drop_out_while_its_inputs_are_on_their_way(mode, policy):
    problem = hs.generate("layered", tasks=30, ccr=4, seed=2, contention=mode)
    copy = next(x for x in hs.schedule(problem, policy).transfers if x.target == "d1")
    actual = hs.perturb(problem, 0.0, dropouts={"d1": (copy.start + copy.finish) / 2})
    plan = hs.simulate(problem, policy, actual=actual)
    hs.check(actual, plan)
    assert all(slot.finish < copy.finish for slot in plan.tasks if slot.device == "d1")


def test_a_launch_overlaps_a_shared_copy_whatever_is_decided_meanwhile():
    problem, _ = pinned([1, 1, 4], [0, 1, 2], [(0, 1, 5)], "fair")
    problem = changed(problem, launch=np.array([[0, 3.0, 0]] * 3))
    assert hs.schedule(problem, "eager").makespan == 1 + 5 + 1


@each_mode
def test_a_missing_link_is_named(mode):
    with pytest.raises(hs.PlanError, match="must go from 'd0' to 'd1', but there is no link"):
        pinned([1] * 3, range(3), [(0, 1, 1), (0, 2, 1), (1, 2, 1)], mode, bandwidth=[[1, 0, 1], [1, 1, 1], [1, 1, 1]])


def test_a_device_that_does_its_own_copying_needs_the_hosts_port_and_cannot_share():
    problem, _ = pinned([1, 1, 1], range(3), [(0, 1, 2), (0, 2, 2)], "none")
    problem = changed(problem, own_copying=frozenset({1, 2}))
    plans = [hs.schedule(problem.with_contention(mode), "heft") for mode in ("link", "port")]
    assert [(plan.makespan, plan.period) for plan in plans] == [(4, 3), (6, 4)]
    with pytest.raises(hs.InputError, match=r"'d1' does its own copying.* cannot be 'fair'"):
        problem.with_contention("fair")


def test_a_tensor_takes_up_room_until_its_shared_copy_has_left():
    document = crossing("fair")[0].to_document()
    document["edges"] = document["edges"][:2]
    for task, items in zip(document["tasks"], [[], [], [0], [1], []], strict=True):
        task["operands"] = {"items": items}
    problem = hs.Problem.from_document(document)
    use = hs.memory_use(problem, hs.schedule(problem, "heft"))[0]
    assert (use.memory, use.times, use.used) == ("d0", (0, 5), (24, 0))


@with_ports
def test_the_least_period_is_found_and_proved(mode):
    for seed in range(3):
        drawn = hs.generate("layered", tasks=5, devices=3, ccr=0.7, seed=seed)
        links = Links.of(drawn.devices, np.random.default_rng(seed).uniform(0.5, 2, (3, 3)), 10.0)
        problem = changed(drawn, links=links).with_contention(mode).aiming_at("throughput")
        model, periods = load_model(problem), []
        for device in map(np.array, product(range(3), repeat=5)):
            periods.append(checked_plan(problem, Placement.on(problem, device, problem.order), "any").period)
            assert tally_of(model, device).amount.max() == pytest.approx(periods[-1])
        plan = hs.schedule(problem, "exact")
        assert (plan.period, plan.status) == (pytest.approx(min(periods)), "optimal")


@pytest.mark.parametrize(("mode", "makespan"), [("none", 4), ("link", 4), ("port", 6), ("fair", 6)])
def test_exact_claims_no_optimum_that_contention_puts_beyond_its_model(mode, makespan):
    plan = hs.schedule(pinned([1, 1, 1], range(3), [(0, 1, 2), (0, 2, 2)], mode)[0], "exact")
    assert (plan.makespan, plan.lower_bound, plan.status == "optimal") == (makespan, 4, makespan == 4)


@each_mode
def test_whatever_copies_a_problem_keeps_its_contention(mode):
    problem = hs.generate("tree", tasks=5, contention=mode)
    problem.save("problem.json")
    copies = [
        hs.load_problem("problem.json"),
        hs.from_networkx(hs.to_networkx(problem)),
        hs.perturb(problem, hs.Noise(0.1, 0.1, 0.1, 0.1)),
        joined({"a": problem, "b": problem}),
        problem.under("linear"),
    ]
    assert {each.contention for each in copies} == {mode}
    assert hs.load_problem("problem.json", contention="port").contention == "port"
    assert hs.from_networkx(hs.to_networkx(problem), contention="fair").contention == "fair"
    keys = {key: value for key, value in problem.to_document().items() if key in ("exclusive_links", "contention")}
    assert keys == {"none": {}, "link": {"exclusive_links": True}}.get(mode, {"contention": mode})


def test_what_cannot_be_is_refused():
    problem, plan = crossing("fair")
    refusals = {
        "unknown contention 'ports' .did you mean 'port'": lambda: problem.with_contention("ports"),
        "contention must be": lambda: hs.generate("tree", tasks=3, contention=True),
        "contention": lambda: hs.Problem.from_document(problem.to_document() | {"contention": "shared"}),
        "exclusive_links contradicts": lambda: hs.Problem.from_document(
            problem.to_document() | {"exclusive_links": True}
        ),
        "differ in contention": lambda: joined({"a": problem, "b": problem.with_contention("port")}),
        "in a stream .* cannot be 'fair'": lambda: hs.simulate_stream(problem, plan, frames=3),
    }
    for message, attempt in refusals.items():
        with pytest.raises(hs.InputError, match=message):
            attempt()

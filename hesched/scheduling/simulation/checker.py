"""The one checker: does a plan obey its problem?

It judges the times that the plan claims, and not the simulator's. It states each constraint again and shares no code
with ``timing`` on purpose, so that a mistake in either one shows as a plan that is refused.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hesched.scheduling.model import HOST, Copies, Dataflow, Placement, Plan, Problem, listed_copies
from hesched.scheduling.model.arrays import NONE, Flags, Floats, Indices
from hesched.scheduling.model.layouts import EITHER, FIRST, LAYOUTS
from hesched.scheduling.simulation.checker_of_room import check_devices, check_live_items
from hesched.scheduling.simulation.checker_of_sharing import check_sharing
from hesched.scheduling.simulation.simulator import decisions_of, require_completion, simulated
from hesched.support.errors import PlanError
from hesched.support.jit import compiled, lean

_ROUNDING = 1e-9
"""How far, as a share of the makespan, a time may be off."""

_FINE, _NO_LINK, _NO_COPY, _HASTY_COPY, _HASTY_TASK = range(5)


class Claim(NamedTuple):
    """The times that a plan gives. Its copies count only where they queue: otherwise they follow from the tasks."""

    start: Floats
    finish: Floats
    copies: Copies
    makespan: float


def check(problem: Problem, plan: Plan) -> None:
    """Raise ``PlanError``, naming the task or copy at fault, unless the plan can happen as it is written."""
    problem, placement = decisions_of(problem, plan)
    needed = Counter(problem.tasks[problem.graph.first_permute :])
    listed = Counter(slot.name for slot in plan.permutes)
    for fault, names in (("lacks", needed - listed), ("has no need of", listed - needed)):
        if names:
            raise PlanError(f"the plan {fault} the Permute {min(names)!r}; hs.simulate works out which it needs")
    start, finish = np.zeros((2, len(problem.tasks)))
    for slot in plan.work:
        task = problem.graph.run_index(slot.name, slot.device)
        start[task], finish[task] = slot.start, slot.finish
        if slot.device != problem.devices[placement.device[task]]:
            raise PlanError(f"the Permute {slot.name!r} cannot be on {slot.device!r}")
    transfers = sorted(plan.transfers, key=lambda copy: copy.start) if problem.machine.has_queues else []
    check_claim(problem, placement, Claim(start, finish, listed_copies(problem, transfers), plan.makespan))

    # Tasks of no length can have faultless times, and still be listed so that they wait for each other.
    position, (_, producer, consumer) = np.argsort(placement.order), problem.graph.items.dependencies()
    if (position[producer] > position[consumer]).any():
        require_completion(problem, placement, simulated(problem, placement))


def check_claim(problem: Problem, placement: Placement, claim: Claim) -> None:
    """``check``, on a plan that is still arrays."""
    overheads = problem.machine.overheads
    if not problem.machine.has_queues:
        claim = claim._replace(copies=claim.copies[:0])
    slack = _ROUNDING * claim.finish.max(initial=0.0, where=np.isfinite(claim.finish))
    check_devices(problem, placement.device)
    _check_lengths(problem, placement, claim, slack)
    _check_layouts(problem, placement)
    is_early = claim.start < overheads.enter - slack
    if is_early.any():
        name = problem.tasks[is_early.argmax()]
        raise PlanError(f"task {name!r} starts before the executor does, at {overheads.enter:g}")
    if problem.constraints.release and (is_early := claim.start < problem.releases - slack).any():
        task = is_early.argmax()
        name, release = problem.tasks[task], problem.releases[task]
        raise PlanError(f"task {name!r} starts at {claim.start[task]:g}, before its release at {release:g}")
    # One thread does one thing at a time, whatever the links could do.
    contention = "link" if problem.machine.executor.has_one_lane else problem.contention
    if contention == "port":
        _check_ports(problem, claim.copies, slack)
    on_lanes = claim._replace(copies=claim.copies[:0]) if contention == "fair" else claim
    _check_overlaps(problem, placement.device, on_lanes, slack)
    end = max(_check_arrivals(problem, placement.device, claim, slack), claim.finish.max(initial=overheads.enter))
    if contention == "fair":
        check_sharing(problem, claim.copies, _ROUNDING * claim.copies["finish"].max(initial=end))
    if not abs(claim.makespan - overheads.leave - end) <= slack + _ROUNDING * end:
        raise PlanError(f"the makespan is given as {claim.makespan:g}, but the plan ends at {end + overheads.leave:g}")
    if problem.constraints.capacity and problem.pools.counts_items:
        check_live_items(problem, placement.device, claim.start, claim.finish, claim.copies, slack)


def _check_lengths(problem: Problem, placement: Placement, claim: Claim, slack: float) -> None:
    cost = placement.durations(problem)
    excess, allowed = (
        _work_done(problem, placement.device, claim, slack) - cost,
        _most_interference(problem, placement, cost),
    )
    if any(problem.machine.subgraph_delay.values()):
        delay = problem.machine.subgraph_delays[placement.device]
        has_paid = excess >= delay - slack
        _check_subgraphs(problem, placement, claim, has_paid, slack)
        allowed = allowed + delay * has_paid
    is_right = (claim.start >= 0) & (excess >= -slack) & (excess <= allowed + slack)
    if not is_right.all():
        task = is_right.argmin()
        leeway = f", and at most {allowed[task]:g} more beside other cores" if allowed[task] else ""
        raise PlanError(
            f"task {problem.tasks[task]!r} runs from {claim.start[task]:g} to {claim.finish[task]:g}, "
            f"but costs {cost[task]:g} on {problem.devices[placement.device[task]]!r}{leeway}"
        )


def _work_done(problem: Problem, device: Indices, claim: Claim, slack: float) -> Floats:
    """By task: its length, less what its device's slowdowns took of that."""
    work, speed = claim.finish - claim.start, np.ones(len(problem.devices))
    for own, time, factor in problem.machine.slowdowns:
        since = np.where(device == own, np.maximum(claim.finish - np.maximum(claim.start, time), 0.0), 0.0)
        if factor == np.inf and (is_late := (device == own) & (claim.finish > time + slack)).any():
            name = problem.tasks[is_late.argmax()]
            raise PlanError(f"task {name!r} ends after {problem.devices[own]!r} has dropped out, at {time:g}")
        work, speed[own] = work + since * (1 / factor - speed[own]), 1 / factor
    return work


def _check_subgraphs(problem: Problem, placement: Placement, claim: Claim, has_paid: Flags, slack: float) -> None:
    """A task that has not paid its device's delay must be able to join the subgraph before it."""
    device, order = placement.device, placement.order
    under_way: dict[int, tuple[int, float]] = {}  # By lane: a device, and when it was handed its subgraph.
    for task in order[np.lexsort((claim.finish[order], claim.start[order]))].tolist():
        lane, own = problem.machine.lane[device[task]], device[task]
        if has_paid[task]:
            under_way[lane] = own, claim.start[task]
            continue
        holder, handed = under_way.get(lane, (NONE, 0.0))
        made = [claim.finish[producer] for producer in problem.graph.predecessors(task) if device[producer] != own]
        if holder != own or max(made, default=0.0) > handed + slack:
            raise PlanError(
                f"task {problem.tasks[task]!r} opens a subgraph on {problem.devices[own]!r}, "
                f"but its time lacks the delay of {problem.machine.subgraph_delay[own]:g}"
            )


def _check_layouts(problem: Problem, placement: Placement) -> None:
    """With the Permutes among the tasks, every task must find each input in the layout that it works in."""
    graph, layouts, made = problem.graph, problem.costs.layouts, dict[int, int]()
    for task in graph.order.tolist() if problem.costs.has_layouts else ():
        reads, writes = (table[task, placement.backend[task]] for table in (layouts.reads, layouts.writes))
        if reads == EITHER:
            reads = writes = made.get(layouts.leader[task], FIRST)
        for item in graph.reads(task):
            if layouts.varies[item] and made.get(item, FIRST) != reads:
                raise PlanError(f"task {graph.tasks[task]!r} needs {graph.item_name(item)!r} {LAYOUTS[reads]}")
        made |= dict.fromkeys(graph.writes(task), writes)


def _most_interference(problem: Problem, placement: Placement, cost: Floats) -> Floats:
    """By task: what it would pay if every cause of interference were at its worst."""
    interference, items = problem.machine.interference, problem.graph.items
    if not interference or (others := len(np.unique(problem.machine.lane[placement.device])) - 1) < 1:
        return np.zeros_like(cost)
    read = np.bincount(items.read_task, items.size[items.read_item], len(cost))
    slowdown = interference.slowdown_by_lane(problem.backends)[placement.backend]
    stretch = problem.machine.stretch[placement.device]
    reading: Floats = interference.read_costs(problem.graph.reads_in_strides) * read * stretch
    load = interference.memory_loads(problem.graph.constant_bytes, cost)
    slowdown += interference.stream_slowdown_by_lane * load * stretch
    sending = np.bincount(items.producer - NONE, interference.send_times(items.size, problem.machine.overheads.wake))
    most_sending = float(sending.max(initial=0.0)) * (len(problem.machine.links.memories) - 1)
    longest = cost + problem.machine.subgraph_delays[placement.device]
    return interference.wake_latency + reading + others * slowdown * longest + most_sending


def _check_ports(problem: Problem, copies: Copies, slack: float) -> None:
    start, finish = copies["start"].copy(), copies["finish"].copy()
    for end, verb in (("source", "sends"), ("target", "receives")):
        first, second = _overlap(copies[end].copy(), start, finish, np.argsort(start + finish), slack)
        if first != NONE:
            one, other = map(problem.graph.item_name, copies["item"][[first, second]].tolist())
            memory = problem.machine.links.memories[copies[end][first]]
            raise PlanError(f"the copies of {one!r} and {other!r} overlap, but {memory!r} {verb} only one at a time")


def _check_overlaps(problem: Problem, device: Indices, claim: Claim, slack: float) -> None:
    machine, copies, tasks = problem.machine, claim.copies, len(device)
    lane = np.concatenate([machine.lane[device], machine.link_lane[copies["source"], copies["target"]]])
    start, finish = np.concatenate([claim.start, copies["start"]]), np.concatenate([claim.finish, copies["finish"]])
    first, second = _overlap(lane, start, finish, np.argsort(start + finish), slack)
    if first == NONE:
        return

    def name(step: int) -> str:
        return problem.tasks[step] if step < tasks else problem.graph.item_name(copies["item"][step - tasks])

    if machine.executor.has_one_lane:
        where = "the executor's one thread"
    elif lane[first] < len(problem.devices):
        where = repr(problem.devices[lane[first]])
    else:
        copy, memories = copies[first - tasks], machine.links.memories
        where = f"the link {memories[copy['source']]} -> {memories[copy['target']]}"
    raise PlanError(f"{name(first)!r} and {name(second)!r} overlap on {where}")


@compiled
def _overlap(lane: Indices, start: Floats, finish: Floats, by_middle: Indices, slack: float) -> tuple[int, int]:
    """Intervals that are apart lie in the order of their middles, so it is enough to compare neighbours."""
    last = np.full(lane.max() + 1 if len(lane) else 0, NONE)
    for step in by_middle:
        before = last[lane[step]]
        if before != NONE and start[step] < finish[before] - slack:
            return before, step
        last[lane[step]] = step
    return NONE, NONE


class _Routes(NamedTuple):
    """What the machine says of moving data."""

    memory: Indices
    lane: Indices
    link_lane: Indices
    copies_itself: Flags
    """By memory: whether its device does its own copying."""
    sizes: Floats
    latency: Floats
    bandwidth: Floats
    enter: float
    handoff: float
    wake: float


def _check_arrivals(problem: Problem, device: Indices, claim: Claim, slack: float) -> float:
    """Check that every task's inputs reach it in time, and return when the last output is home."""
    graph, machine, links = problem.graph, problem.machine, problem.machine.links
    delays = map(float, (machine.overheads.enter, machine.overheads.handoff, machine.overheads.wake))
    copies_itself = np.zeros(len(links.memories), np.bool_)
    copies_itself[machine.memory[list(machine.own_copying)]] = True
    routes = _Routes(
        machine.memory,
        machine.lane,
        machine.link_lane,
        copies_itself,
        links.sizes,
        links.latency,
        links.bandwidth,
        *delays,
    )
    row_of = np.full((len(graph.items.size) if machine.has_queues else 0, len(links.memories)), NONE)
    row_of[claim.copies["item"], claim.copies["target"]] = np.arange(len(claim.copies))
    fault, item, task, source, target, time = _first_late(
        graph.flow, routes, device, claim.start, claim.finish, claim.copies, row_of, slack
    )
    if fault == _FINE:
        return time
    name, memories = graph.item_name(item), links.memories
    if fault == _NO_LINK:
        raise PlanError(f"there is no link from {memories[source]!r} to {memories[target]!r}")
    if fault == _NO_COPY:
        raise PlanError(f"the plan lacks the copy of {name!r} to {memories[target]!r}")
    if fault == _HASTY_COPY:
        raise PlanError(f"the copy of {name!r} to {memories[target]!r} is too early or too short")
    raise PlanError(
        f"task {problem.tasks[task]!r} starts at {claim.start[task]:g}, before its input {name!r} arrives at {time:g}"
    )


@compiled
def _first_late(
    flow: Dataflow,
    routes: _Routes,
    device: Indices,
    start: Floats,
    finish: Floats,
    copies: Copies,
    row_of: Indices,
    slack: float,
) -> tuple[int, int, int, int, int, float]:
    """A fault, with its item, task, two memories and arrival; or none, with the last arrival."""
    latest = 0.0
    for item in range(len(flow.size)):
        producer, source, maker, made = flow.producer[item], HOST, NONE, routes.enter
        if producer != NONE:
            source, maker, made = routes.memory[device[producer]], routes.lane[device[producer]], finish[producer]
        end = flow.consumers.starts[item + 1]
        for read in range(flow.consumers.starts[item], end + 1 if flow.is_output[item] else end):
            task, target, reader = NONE, HOST, NONE  # An output has one more reader: the host.
            if read < end:
                task = flow.consumers.members[read]
                target, reader = routes.memory[device[task]], routes.lane[device[task]]
            here, sender, arrival = source, maker, made
            while here != target:
                is_direct = here == HOST or not (routes.copies_itself[here] or routes.copies_itself[target])
                there = target if is_direct else HOST
                link, duration = routes.link_lane[here, there], _copy_time(routes, here, there, flow.size[item])
                notice = routes.handoff if link < len(routes.lane) else routes.wake
                released = arrival if sender in (NONE, link) else arrival + notice
                arrival += duration
                if duration == np.inf:
                    return _NO_LINK, item, task, here, there, arrival
                if link != NONE:
                    if row_of[item, there] == NONE or copies[row_of[item, there]]["source"] != here:
                        return _NO_COPY, item, task, here, there, arrival
                    copy = copies[row_of[item, there]]
                    arrival = copy["finish"]
                    if not (copy["start"] >= released - slack and arrival >= copy["start"] + duration - slack):
                        return _HASTY_COPY, item, task, here, there, arrival
                here, sender = there, link
            if sender not in (NONE, reader) and reader != NONE:
                arrival += routes.handoff
            if task != NONE and start[task] < arrival - slack:
                return _HASTY_TASK, item, task, source, target, arrival
            latest = max(latest, arrival)
    return _FINE, NONE, NONE, NONE, NONE, latest


@lean
def _copy_time(routes: _Routes, source: int, target: int, size: float) -> float:
    piece = 0
    while piece + 1 < len(routes.sizes) and routes.sizes[piece + 1] <= size:
        piece += 1
    bandwidth = routes.bandwidth[source, target, piece]
    if bandwidth == 0:
        return np.inf
    return float(routes.latency[source, target, piece] + (size - routes.sizes[piece]) / bandwidth)

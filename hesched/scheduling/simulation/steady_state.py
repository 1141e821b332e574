"""The period of a plan that runs frame after frame.

With enough frames in flight, nothing waits for an input for long: it takes other frames' work meanwhile. So frames
follow each other as fast as the busiest resource allows, whatever the order of the tasks.

    cpu    [a1][a2][a3]
    link       [1] [2] [3]                  The period is b's time.
    npu           [ b1 ][ b2 ][ b3 ]

The resources are the lanes, the threads that launch a GPU's work, each direction of each link, and any ports.
Where copies share bandwidth, their latency takes up none of these.
"""

import numpy as np

from hesched.scheduling.model import NONE, Floats, Placement, Problem
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.interference import steady_interference_times


def period_of(problem: Problem, placement: Placement, simulation: Simulation) -> float:
    """For a placement as ``executed`` gives it, and one frame's simulation."""
    return float(resource_loads(problem, placement, simulation).max())


def resource_loads(problem: Problem, placement: Placement, simulation: Simulation) -> Floats:
    """The time that each frame takes of each lane, then of each lane's thread, of each link, and of each port."""
    machine, device, copies = problem.machine, placement.device, simulation.copies
    lane, lanes, memories = machine.lane[device], len(machine.devices), len(machine.links.memories)
    durations = placement.durations(problem)
    if len(turns := simulation.times.turns):
        durations = durations + machine.subgraph_delays[device] * (turns["handed"][: len(device)] == simulation.start)
    if machine.interference and len(set(lane.tolist())) > 1:
        durations = durations + steady_interference_times(problem, placement, simulation, durations)
    launches = (
        np.zeros(len(device)) if problem.costs.launch is None else problem.costs.launch[range(len(device)), device]
    )

    source, target = copies["source"], copies["target"]
    copy_times, copy_lane = copies["finish"] - copies["start"], machine.link_lane[source, target]
    is_on_a_device = (copy_lane != NONE) & (copy_lane < lanes)
    busy = np.bincount(lane, durations, lanes) + np.bincount(
        copy_lane[is_on_a_device], copy_times[is_on_a_device], lanes
    )
    loads = [busy, np.bincount(lane, launches, lanes)]
    if not machine.has_ports:
        return np.concatenate([*loads, np.bincount(source * memories + target, copy_times)])
    link, sending, receiving = machine.copy_loads(source, target, problem.graph.items.size[copies["item"]])
    ports = np.bincount(source, sending, memories), np.bincount(target, receiving, memories)
    return np.concatenate([*loads, np.bincount(source * memories + target, link, memories**2), *ports])


def resource_names(problem: Problem) -> list[str]:
    """In the order of ``resource_loads``, which may end before the links and ports that nothing uses."""
    machine, memories = problem.machine, problem.machine.links.memories
    lanes = list(machine.devices)
    if machine.executor.has_one_lane:
        lanes[0] = "the executor's one thread"
    return [
        *lanes,
        *(f"launching work on {lane}" for lane in lanes),
        *(f"the link {source} → {target}" for source in memories for target in memories),
        *(f"the port {way} {memory}" for way in ("out of", "into") for memory in memories),
    ]

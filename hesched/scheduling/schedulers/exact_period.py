"""The model of ``exact`` for the period. It has no times: each resource's load is a sum, and at most the period."""

import math
from collections import defaultdict
from itertools import permutations
from typing import Any

import numpy as np

from hesched.scheduling.analysis.scores import standing_of
from hesched.scheduling.budget import check_time
from hesched.scheduling.model import HOST, NONE, Placement, Problem
from hesched.scheduling.model.pools import NoRoomError
from hesched.scheduling.partition.placing import best_placement
from hesched.scheduling.schedulers.exact_devices import add_constraints, chosen_devices, device_choices, scale_for


class PeriodModel:
    """In whole units of time, with everything rounded down, so that the solver's bound is a true one."""

    def __init__(self, model: Any, problem: Problem, known: Placement | None) -> None:
        self.model, self._problem, self._on = model, problem, device_choices(model, problem)
        self._loads: dict[object, list[tuple[float, Any]]] = defaultdict(list)
        """By resource: each time that it may have to spend, and the variable that says whether it does."""
        self._add_tasks()
        for source, target in permutations(range(len(problem.machine.links.memories)), 2):
            if not problem.machine.is_relayed[source, target]:
                self._add_copies(source, target)

        times = np.array([time for terms in self._loads.values() for time, _ in terms])
        total = float(times[np.isfinite(times)].sum())
        add_constraints(model, problem, self._on, total + problem.releases.max(initial=0.0))
        horizon = min(total, standing_of(problem, known).value) if known else total
        self._scale, limit = scale_for(horizon, bool((times == np.round(times)).all()))
        period = model.new_int_var(0, limit, "")
        for terms in self._loads.values():
            check_time()
            model.add(sum(math.floor(min(time * self._scale, limit + 1)) * is_on for time, is_on in terms) <= period)
        model.minimize(period)

    def figure(self, objective: float) -> float:
        """What a value of the solver's objective stands for."""
        return max(0.0, objective / self._scale)

    def placement(self, solver: Any) -> Placement:
        if placement := best_placement(self._problem, [chosen_devices(solver, self._on)], None):
            return placement
        raise NoRoomError("the solver's devices leave too little room for the live tensors")

    def _add_tasks(self) -> None:
        problem, machine = self._problem, self._problem.machine
        is_used = {device: self.model.new_bool_var("") for device in machine.subgraph_delay}
        for device, delay in machine.subgraph_delay.items():
            self._loads["lane", machine.lane[device]].append((delay, is_used[device]))
        for task, own in enumerate(self._on):
            check_time()
            self.model.add_exactly_one(own.values())
            for device, is_on in own.items():
                self._loads["lane", machine.lane[device]].append((problem.cost[task, device], is_on))
                if problem.costs.launch is not None:
                    self._loads["thread", machine.lane[device]].append((problem.costs.launch[task, device], is_on))
                if device in is_used:
                    self.model.add_implication(is_on, is_used[device])

    def _add_copies(self, source: int, target: int) -> None:
        """An item takes this link if it is made in one of some memories, and wanted in one of some others."""
        graph, machine = self._problem.graph, self._problem.machine
        makers = {source, *np.flatnonzero(machine.is_relayed[:, target] & (source == HOST)).tolist()}
        readers = {target, *np.flatnonzero(machine.is_relayed[source] & (target == HOST)).tolist()}
        lane = machine.link_lane[source, target]
        link = ("lane", lane) if 0 <= lane < len(machine.devices) else ("link", source, target)
        for item, times in enumerate(machine.copy_loads(source, target, graph.items.size).T.tolist()):
            check_time()
            if any(times):
                is_copied, is_made = self.model.new_bool_var(""), self._is_in(graph.items.producer[item], makers)
                for resource, time in zip([link, ("sending", source), ("receiving", target)], times, strict=True):
                    if time > 0:
                        self._loads[resource].append((time, is_copied))
                for reader in [*graph.consumers(item), NONE] if graph.items.is_output[item] else graph.consumers(item):
                    self.model.add(is_copied >= is_made + self._is_in(reader, readers) - 1)

    def _is_in(self, task: int, memories: set[int]) -> Any:
        """``NONE`` is the host: the producer of an input, or the reader of an output."""
        if task == NONE:
            return int(HOST in memories)
        return sum(
            is_on for device, is_on in self._on[task].items() if self._problem.machine.memory[device] in memories
        )

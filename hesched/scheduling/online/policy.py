"""What a policy is, the plan that comes about under one, and how a user's function becomes one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hesched.scheduling.budget import check_time
from hesched.scheduling.model import HOST, PARALLEL, Floats, Indices, Placement, Plan, Problem, ranks_of
from hesched.scheduling.model.backends import usual_backends
from hesched.scheduling.model.plan import FETCHES, Fetch
from hesched.scheduling.online.openings import linked_devices, open_devices
from hesched.scheduling.online.state import RunState
from hesched.scheduling.plans import plan_of
from hesched.scheduling.scheduler import Scheduler, UsersFunction, decorator
from hesched.scheduling.simulation.events import Simulation
from hesched.scheduling.simulation.knowledge import (
    READY,
    TO_CALLER,
    WAITING,
    WHEN_MADE,
    WHEN_READY,
    WHEN_TAKEN,
    Knowledge,
    Rules,
)
from hesched.scheduling.simulation.online import OnlineSimulation
from hesched.scheduling.simulation.simulator import executed, require_links, simulated, unfinished
from hesched.support.errors import PlanError, listing, users_code, warn

IN_PYTHON = Rules(TO_CALLER, fetch=WHEN_MADE, is_called=True, sees_data=True)
_Pairs = Sequence[tuple[int, int]]


class Policy(Scheduler):
    """A scheduler that decides as the tasks end."""

    rules: Rules

    def levels(self, problem: Problem, cost: Floats) -> Indices | None:
        """By task, or by device and task: the order in a queue, the lowest first."""
        return None

    def caller(self, problem: Problem, knowledge: Knowledge, seat: int) -> Callable[[], object]:
        """The Python code for one run, where the rules call for any."""
        raise NotImplementedError

    def place(self, problem: Problem) -> Placement:
        """What comes about if capacities, colocation and missing links allow it, as a static plan's decisions."""
        is_open = open_devices(problem)
        online = Online.of(self, problem.under(PARALLEL.name), linked_devices(problem) if is_open is None else is_open)
        return replace(online.outcome(online.problem)[0], fetch=None, callback=0.0)

    def _play(self, problem: Problem, actual: Problem) -> Plan:
        """Under an executor other than ``parallel``, what it decides on the estimates is kept as a static plan."""
        if problem.machine.executor != PARALLEL:
            return super()._play(problem, actual)
        if (is_open := open_devices(problem)) is not None:
            return Online.of(self, problem, is_open).plan(actual)
        plan = super()._play(problem, actual)
        warn(f"{self.label} is fixed as a static plan, since a capacity holds the live tensors only in some orders")
        return plan


@dataclass(frozen=True, eq=False)
class Online:
    """A policy that is set up for a problem. The simulator and the real run both start from this."""

    policy: Policy
    problem: Problem
    cost: Floats
    backend: Indices
    """By task and device."""
    level: Indices | None

    @classmethod
    def of(cls, policy: Policy, problem: Problem, is_open: np.ndarray) -> "Online":
        backend = usual_backends(problem)
        cost = np.where(is_open, _chosen(problem, backend), np.inf)
        if problem.costs.launch is not None:  # A device takes its next task only when the last has ended.
            cost += problem.costs.launch
        return cls(policy, problem, cost, backend, policy.levels(problem, cost))

    @property
    def callback(self) -> float:
        return self.problem.machine.callbacks.get(self.policy.label, 0.0)

    def places(self) -> Iterator[tuple[str, str, str | None]]:
        """The names of each task, device and backend that a run may bring together."""
        problem = self.problem
        for task, device in np.argwhere(np.isfinite(self.cost)).tolist():
            backend = problem.backends[self.backend[task, device]] if problem.backends else None
            yield problem.tasks[task], problem.devices[device], backend

    def lanes(self, prefix: str = "") -> int:
        """Those that frames of the tasks with this prefix can keep busy: the devices, and a link to each memory.

        With more frames to work on, a policy also turns to devices that one frame leaves idle.
        """
        own = self.cost[[name.startswith(prefix) for name in self.problem.tasks]]
        is_open = np.isfinite(own).any(axis=0)
        memories = {HOST, *self.problem.machine.memory[is_open].tolist()}
        return int(is_open.sum()) + (len(memories) if len(memories) > 1 else 0)

    def knowledge(self, seats: int = 1) -> Knowledge:
        return Knowledge.of(self.problem, self.policy.rules, self.cost, self.backend, self.level, seats)

    def true_cost(self, actual: Problem) -> Floats:
        """By task and device."""
        cost = _chosen(actual, self.backend)
        if (lacks := np.isinf(cost) & np.isfinite(self.cost)).any():
            task, device = np.argwhere(lacks)[0]
            raise PlanError(f"task {actual.tasks[task]!r} is expected to run on {actual.devices[device]!r}, but cannot")
        return cost

    def simulation(self, actual: Problem, lost: _Pairs = ()) -> tuple[Knowledge, OnlineSimulation]:
        """One that has yet to run. Each of ``lost`` is a task, and a device that drops out before it ends there."""
        cost = self.true_cost(actual)
        for device, _, factor in actual.machine.slowdowns:
            if factor == np.inf and device in actual.machine.own_copying:
                raise PlanError(f"{actual.devices[device]!r} cannot drop out, since only it can copy what it has made")
        for pair in lost:
            cost[pair] = np.inf
        knowledge = Knowledge.of(
            self.problem, self.policy.rules, self.cost, self.backend, self.level, 1, actual.machine.dropouts
        )
        return knowledge, OnlineSimulation(actual, knowledge, cost, self.callback)

    def outcome(self, actual: Problem, lost: _Pairs = ()) -> tuple[Placement, Simulation, Knowledge]:
        knowledge, running = self.simulation(actual, lost)
        if self.policy.rules.is_called:
            call = self.policy.caller(self.problem, knowledge, 0)
            for _ in running:
                check_time()
                call()
        return self._decided(actual, knowledge, running)

    def _decided(
        self, actual: Problem, knowledge: Knowledge, running: OnlineSimulation
    ) -> tuple[Placement, Simulation, Knowledge]:
        """``outcome``, once any Python code has had its turns."""
        simulation, tasks = running.result(), knowledge.tasks[0]
        require_links(actual, simulation)
        require_all_done(self.problem, knowledge, 0)
        device, order = simulation.times.device, simulation.completed
        order = order[np.argsort(simulation.start[order], kind="stable")]
        backend = self.backend[np.arange(len(device)), device]
        placement = Placement(device, backend, order, ranks_of(order))
        return replace(placement, fetch=self._fetch(tasks), callback=self.callback), simulation, knowledge

    def plan(self, actual: Problem) -> Plan:
        """If ``_timed`` puts a task's end after its device has dropped out, the policy has a run that loses it."""
        lost: list[tuple[int, int]] = []
        while True:
            lowered, placement, simulation = _timed(actual, *self.outcome(actual, lost))
            if not actual.machine.dropouts or len(simulation.completed) == len(lowered.tasks):
                return replace(plan_of(actual, lowered, placement, simulation, self.policy.label), policy=self)
            task = next(task for task in unfinished(placement, simulation).tolist() if task < len(actual.tasks))
            lost.append((task, placement.device[task]))

    def checked(self, actual: Problem, knowledge: Knowledge, running: OnlineSimulation) -> Plan:
        """The plan of a simulation whose turns somebody else has taken."""
        return plan_of(actual, *_timed(actual, *self._decided(actual, knowledge, running)), self.policy.label)

    def _fetch(self, tasks: np.ndarray) -> Fetch:
        """Python code may place its tasks at any moment. The plan has the rule that is nearest to what it did."""
        if not self.policy.rules.is_called:
            return FETCHES[self.policy.rules.fetch]
        if (tasks["placed"] < tasks["ready"]).any():
            return FETCHES[WHEN_MADE]
        return FETCHES[WHEN_READY if (tasks["placed"] < tasks["taken"]).any() else WHEN_TAKEN]


def is_retimed(actual: Problem) -> bool:
    """Whether a plan's times may differ from those on which its policy decided."""
    return actual.costs.has_layouts or bool(actual.machine.interference)


def _timed(
    actual: Problem, placement: Placement, simulation: Simulation, knowledge: Knowledge
) -> tuple[Problem, Placement, Simulation]:
    """What Permutes and interference add depends on all the decisions, so those are taken first and then followed."""
    if not is_retimed(actual):
        return actual, placement, simulation
    lowered, placement = executed(_held_back(actual, placement, knowledge.tasks[0]), placement)
    return lowered, placement, simulated(lowered, placement)


def _chosen(problem: Problem, backend: Indices) -> Floats:
    return np.take_along_axis(problem.allowed_cost, backend[..., None], 2)[..., 0]


def _held_back(problem: Problem, placement: Placement, tasks: np.ndarray) -> Problem:
    """With a release for each task that would otherwise start, or have its inputs fetched, before it was placed."""
    free, releases = np.zeros(len(problem.devices)), dict(problem.constraints.release)
    for task in placement.order.tolist():
        is_in_time = placement.fetch != FETCHES[WHEN_READY] and tasks["placed"][task] <= free[placement.device[task]]
        if tasks["placed"][task] > tasks["ready"][task] and not is_in_time:
            releases[task] = float(tasks["placed"][task])
        free[placement.device[task]] = tasks["ended"][task]
    return replace(problem, constraints=replace(problem.constraints, release=releases))


def require_all_done(problem: Problem, knowledge: Knowledge, seat: int) -> None:
    """Once nothing runs, and nothing more will happen."""
    if not knowledge.seats[seat]["tasks_left"]:
        return
    tasks = knowledge.tasks[seat]
    is_left = np.isin(tasks["stage"], (WAITING, READY))
    if lost := np.flatnonzero(is_left & np.isinf(knowledge.cost).all(axis=1)).tolist():
        names = listing(repr(problem.tasks[task]) for task in lost)
        raise PlanError(f"every device that may run {names} has dropped out")
    ready = np.flatnonzero(tasks["stage"] == READY).tolist()
    queued = [task for task in ready if tasks["device"][task] >= 0]
    names = listing(repr(problem.tasks[task]) for task in queued or ready)
    if queued:
        raise PlanError(f"the run deadlocks: the policy queued {names} behind tasks that cannot become ready")
    raise PlanError(f"the run is stuck: nothing runs, and the policy has not placed {names}")


class FunctionPolicy(UsersFunction, Policy):
    rules = IN_PYTHON
    takes = "a problem and a state"

    def caller(self, problem: Problem, knowledge: Knowledge, seat: int) -> Callable[[], object]:
        function, state, options = type(self).function, RunState(problem, knowledge, seat), self.options

        def call() -> None:
            try:
                function(problem, state, **options)
            except (Exception, SystemExit):
                with users_code():  # To enter it for every call would double the cost of a short policy.
                    raise

        return call


def policy(name: str) -> Callable[[Callable[..., object]], type[Scheduler]]:
    """Make ``function(problem, state, ...)`` an online policy of this name. Its further parameters are its options.

    It is called when the run begins, and whenever a task ends or is released, or a device drops out. It puts tasks
    into the devices' queues with ``state.place``.
    """
    return decorator("policy", name, FunctionPolicy)

"""One online simulation, turned inside out: it stops wherever an agent has a choice."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from hesched.learning.agents import AgentPolicy
from hesched.learning.observing import Observer, Padding
from hesched.scheduling.analysis.bounds import makespan_bound
from hesched.scheduling.model import PARALLEL, Plan, Problem
from hesched.scheduling.online.openings import open_devices
from hesched.scheduling.online.policy import Online, Policy, is_retimed, require_all_done
from hesched.scheduling.online.state import RunState
from hesched.support.errors import InputError, require, require_type
from hesched.support.units import printable


class _Stepped(Policy):
    """Its decisions come from outside."""

    name, rules = AgentPolicy.name, AgentPolicy.rules


class Prepared(NamedTuple):
    """A problem that is set up for any number of episodes."""

    given: Problem
    online: Online
    scale: float
    """The time that costs a reward of 1."""

    @classmethod
    def of(cls, problem: Problem) -> "Prepared":
        require_type("a problem", problem, Problem)
        require(problem.tasks, "a problem without tasks leaves an agent nothing to do")
        problem = problem.under(PARALLEL.name)
        believed = problem.as_expected
        if (is_open := open_devices(believed)) is None:
            raise InputError("a capacity holds the live tensors only in some orders, and an agent may choose any")
        return cls(problem, Online.of(_Stepped(), believed, is_open), makespan_bound(believed) or 1.0)


class Episode:
    def __init__(self, scenario: Prepared, actual: Problem, padding: Padding, actions: Sequence[int] = ()) -> None:
        self.scenario, self.actual, self._padding = scenario, actual, padding
        self._knowledge, self._simulation = scenario.online.simulation(actual)
        self.observer = Observer(scenario.online.problem, self._knowledge, 0, padding)
        self.is_over, self.time, self._actions = False, 0.0, list[int]()
        """``time`` is as far as the rewards have counted, and in the end the makespan."""
        self._advance()
        for action in actions:
            self.step(action)

    def __reduce__(self) -> tuple[Any, ...]:
        """The simulation holds addresses, so a copy plays the same actions again."""
        return Episode, (self.scenario, self.actual, self._padding, self._actions)

    def step(self, action: int) -> float:
        """Give the reward."""
        if self.is_over:
            return 0.0
        if not self.observer.act(action):
            self._advance()
        self._actions.append(action)
        before, self.time = self.time, self._makespan() if self.is_over else self._knowledge.now.item()
        return (before - self.time) / self.scenario.scale

    def _advance(self) -> None:
        for _ in self._simulation:
            if self.observer.look():
                return
        require_all_done(self.scenario.online.problem, self._knowledge, 0)
        self.observer.look()
        self.is_over = True

    def _makespan(self) -> float:
        """A plan is made only if it is needed, since that takes as long as many steps."""
        return self.plan.makespan if is_retimed(self.actual) else self._simulation.result().makespan

    @cached_property
    def plan(self) -> Plan:
        return self.scenario.online.checked(self.actual, self._knowledge, self._simulation)

    def __str__(self) -> str:
        problem = self.scenario.online.problem
        state, count = RunState(problem, self._knowledge), len(problem.tasks)

        def names(tasks: Sequence[int | None]) -> str:
            return ", ".join(problem.tasks[task] for task in tasks if task is not None) or "nothing"

        done = sum(state.finish_of(task) is not None for task in range(count))
        lines = [f"time {self.time if self.is_over else state.now:g}: {done} of {count} tasks done"]
        for device, name in enumerate(problem.devices):
            work = f"runs {names([state.running(device)])}, then {names(state.queue(device))}"
            lines.append(f"{name} {'has dropped out' if self._knowledge.devices[device]['is_gone'] else work}")
        return "\n".join(map(printable, [*lines, f"ready: {names(state.ready)}"]))

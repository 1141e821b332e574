"""An agent as an online policy."""

from collections.abc import Callable
from typing import Any

from hesched.learning.observing import Observation, Observer, Padding
from hesched.scheduling.labels import Label
from hesched.scheduling.model import Flags, Problem
from hesched.scheduling.online.policy import IN_PYTHON, Policy
from hesched.scheduling.simulation.knowledge import Knowledge
from hesched.support.errors import require, require_type, users_code

Agent = Callable[[Observation, Flags], Any]
"""From an observation and the mask of actions to an action."""


class AgentPolicy(Policy):
    """An agent places the tasks, from the observations that its environment would give it."""

    name, rules = "agent", IN_PYTHON

    def __init__(self, agent: Agent, padding: Padding, name: str) -> None:
        require(callable(agent), f"an agent is a function of an observation and a mask, not {type(agent).__name__}")
        require_type("name", name, str)
        require(name.strip(), "a scheduler's name cannot be empty")
        self._agent, self._padding, self._label = agent, padding, Label.parse(name)

    @property
    def label(self) -> str:
        return str(self._label)

    def caller(self, problem: Problem, knowledge: Knowledge, seat: int) -> Callable[[], object]:
        agent, observer = self._agent, Observer(problem, knowledge, seat, self._padding)

        def call() -> None:
            has_choice = observer.look()
            while has_choice:
                try:
                    action = agent(observer.observation(), observer.mask.copy())
                except (Exception, SystemExit):
                    with users_code():  # Entering it takes longer than a simple agent does.
                        raise
                has_choice = observer.act(observer.checked(action))

        return call

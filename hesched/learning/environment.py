"""``hs.SchedulingEnv``: Gymnasium's interface to episodes. All that knows Gymnasium is here."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from hesched.learning.agents import Agent, AgentPolicy
from hesched.learning.episodes import Episode, Prepared
from hesched.learning.observing import CANNOT, DEVICE_FEATURES, LONGEST, TASK_FEATURES, Observation, Padding
from hesched.profiling.noise import Noise, NoiseLike, perturb
from hesched.scheduling.model import NONE, Flags, Plan, Problem
from hesched.scheduling.scheduler import Scheduler
from hesched.support import limits
from hesched.support.errors import InputError, install_command, located, require, require_among, require_type
from hesched.workloads.generators import require_count

try:
    import gymnasium

    _Env = gymnasium.Env[Observation, int]
except ImportError:  # The name must load without the extra, as in ``from hesched import *``.
    _Env = object  # type: ignore[assignment,misc]

Source = Callable[[np.random.Generator], Problem]

_EDGES_A_TASK = 4
"""The default leaves this much room, so that an agent also fits problems that it has not met."""


class SchedulingEnv(_Env):
    """An episode is one simulated run, in which an agent puts each ready task on a device.

    ``problems`` is a problem, several to draw from, or a function that makes one from a numpy ``Generator``.
    Observations are padded to ``max_tasks``, ``max_devices`` and ``max_edges``. A function needs the first two stated.
    ``noise`` is as in ``simulate``. An episode's rewards sum to minus its makespan over the problem's lower bound.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}
    task_features, device_features = TASK_FEATURES, DEVICE_FEATURES
    """The names of the columns of an observation's ``tasks`` and ``devices``."""

    def __init__(
        self,
        problems: Problem | Iterable[Problem] | Source,
        *,
        noise: NoiseLike | None = None,
        max_tasks: int | None = None,
        max_devices: int | None = None,
        max_edges: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        _require_gymnasium()
        if render_mode is not None:
            require_among("render mode", str(render_mode), self.metadata["render_modes"])
        self.render_mode = render_mode
        self._noise = noise if noise is None or isinstance(noise, Noise) else Noise(noise)
        self._source: Source | None = problems if callable(problems) else None
        self._scenarios = [] if callable(problems) else _scenarios(problems)
        self._padding = padding = _padding(self._scenarios, max_tasks, max_devices, max_edges)
        self._episode: Episode | None = None
        self.action_space = gymnasium.spaces.Discrete(padding.wait + 1)  # type: ignore[assignment]
        self.observation_space = _observation_space(padding)
        if type(self) is SchedulingEnv:  # With this, Gymnasium's checker and ``make_vec`` can make more like it.
            given = self._source or [scenario.given for scenario in self._scenarios]
            sizes = {f"max_{kind}": most for kind, most in padding._asdict().items()}
            options = {"problems": given, "noise": noise, "render_mode": render_mode, **sizes}
            self.spec = gymnasium.envs.registration.EnvSpec("Scheduling-v0", "hesched:SchedulingEnv", kwargs=options)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """With a seed, the noise is what ``simulate`` draws from it. The option ``problem`` is one, or its index."""
        seed = None if seed is None else require_count("the seed", seed, 0)
        super().reset(seed=seed)
        self._episode, scenario = None, self._chosen(options or {})
        actual = scenario.given
        if self._noise is not None:
            actual = perturb(actual, self._noise, int(self.np_random.integers(2**63)) if seed is None else seed)
        self._episode = Episode(scenario, actual, self._padding)
        observer = self._episode.observer
        return observer.observation(), {"action_mask": observer.mask.astype(np.int8)}

    def _chosen(self, options: dict[str, Any]) -> Prepared:
        for option in options:
            require_among("option", str(option), ["problem"])
        if (wanted := options.get("problem")) is None:
            if self._source is None:
                return self._scenarios[self.np_random.integers(len(self._scenarios))]
            return Prepared.of(self._source(self.np_random))
        if not isinstance(wanted, Integral):
            return Prepared.of(wanted)
        count = len(self._scenarios)
        require(0 <= int(wanted) < count, f"there is no problem {wanted}: there are {count}, counted from 0")
        return self._scenarios[int(wanted)]

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """A masked action takes the task that has been ready longest, or the next device, where its own will not do."""
        episode = self._current
        observer = episode.observer
        action = observer.checked(action)
        was_masked, reward = not observer.mask[action], episode.step(action)
        info: dict[str, Any] = {"action_mask": observer.mask.astype(np.int8), "was_masked": was_masked}
        if episode.is_over:
            info["makespan"] = episode.time
        return observer.observation(), reward, episode.is_over, False, info

    def action_masks(self) -> Flags:
        """By action: whether it is allowed."""
        return self._current.observer.mask.copy()

    def render(self) -> Any:
        """In the mode ``ansi``: the time, each device's task and queue, and the ready tasks, as text."""
        return str(self._current) if self.render_mode else None

    @property
    def problem(self) -> Problem:
        """What the agent believes in this episode."""
        return self._current.scenario.online.problem

    @property
    def actual(self) -> Problem:
        """What is true in this episode. It is for judging an agent, and no observation shows it."""
        return self._current.actual

    def plan(self) -> Plan:
        """Of the episode that has just ended, with its true times. The checker has passed it."""
        require(self._current.is_over, "the episode has no plan until it has ended")
        return self._current.plan

    def scheduler(self, agent: Agent, name: str = "agent") -> Scheduler:
        """An online policy in which ``agent(observation, mask)`` takes the actions, as it would here."""
        return AgentPolicy(agent, self._padding, name)

    @property
    def _current(self) -> Episode:
        if self._episode is None:
            raise InputError("there is no episode yet: call reset first")
        return self._episode


def _require_gymnasium() -> None:
    try:
        from gymnasium import Env
    except ImportError as error:
        raise InputError(f"SchedulingEnv needs Gymnasium, the gym extra: {install_command('gym')}") from error
    require(issubclass(SchedulingEnv, Env), "Gymnasium was installed after SchedulingEnv was loaded; restart Python")


def _scenarios(problems: Problem | Iterable[Problem]) -> list[Prepared]:
    if isinstance(problems, str) or not isinstance(problems, Iterable):
        require_type("problems", problems, Problem)
        return [Prepared.of(problems)]
    scenarios = []
    for index, problem in enumerate(problems):
        with located(f"problems[{index}]"):
            scenarios.append(Prepared.of(problem))
    require(scenarios, "give at least one problem")
    return scenarios


def _padding(scenarios: list[Prepared], tasks: int | None, devices: int | None, edges: int | None) -> Padding:
    require(scenarios or None not in (tasks, devices), "with a function for problems, give max_tasks and max_devices")
    problems = [scenario.online.problem for scenario in scenarios]
    least = Padding(*np.max([(0, 0, 0), *map(Padding.of, problems)], axis=0).tolist())
    tasks = least.tasks if tasks is None else require_count("max_tasks", tasks)
    devices = least.devices if devices is None else require_count("max_devices", devices)
    edges = max(least.edges, _EDGES_A_TASK * tasks) if edges is None else require_count("max_edges", edges, 0)
    limits.check_problem(tasks, edges, devices)
    padding = Padding(tasks, devices, edges)
    for problem in problems:
        padding.require_room(problem)
    return padding


def _observation_space(padding: Padding) -> "gymnasium.Space[Any]":
    ranges = {"cost": (CANNOT, LONGEST), "links": (CANNOT, LONGEST), "edges": (NONE, padding.tasks - 1)}
    ranges["location"] = (0, 1)
    boxes: dict[str, Any] = {
        key: gymnasium.spaces.Box(*ranges.get(key, (0, LONGEST)), array.shape, array.dtype.type)
        for key, array in padding.blank().by_key().items()
    }
    return gymnasium.spaces.Dict(boxes)

"""How a plan's makespan varies when its tasks do not take quite what was expected."""

import numpy as np
from numpy.typing import NDArray

from hesched.exectime import ExecTime
from hesched.profiling.noise import factors, sample_factors
from hesched.scheduling.model import Plan, Problem
from hesched.scheduling.simulation.simulator import decisions_of, require_completion, simulated
from hesched.support.errors import require


def robustness(
    problem: Problem, plan: Plan, noise: float | ExecTime, *, runs: int = 1000, seed: int = 0
) -> NDArray[np.float64]:
    """The makespans of ``runs`` simulations with the plan's decisions, and each task's cost drawn independently.

    ``noise`` is a spread, such as 0.1 for log-normal costs whose deviation is a tenth of their mean, or the
    database that the problem was built from, whose calm samples are then drawn, scaled so that their median is the
    task's cost. Transfers do not vary, and nor do Permutes with a database.
    """
    require(runs >= 1, f"runs must be 1 or more, not {runs}")
    problem, placement = decisions_of(problem, plan)
    require_completion(problem, placement, simulated(problem, placement))
    random, expected = np.random.default_rng(seed), placement.durations(problem)
    if isinstance(noise, ExecTime):
        durations = np.tile(expected, (runs, 1))
        for task in range(problem.graph.first_permute):
            place = task, placement.device[task], placement.backend[task]
            durations[:, task] *= random.choice(sample_factors(problem, noise, place), runs)
        draws = iter(durations)
    else:
        require(0 <= noise < np.inf, f"the spread must be finite, and not negative, not {noise}")
        draws = (expected * factors(noise, random, expected.shape) for _ in range(runs))
    return np.array([simulated(problem, placement, drawn).makespan for drawn in draws])

"""Making a problem again from what an experiment keeps of it: a problem file, a generator's recipe, or a draw."""

from typing import Any

from hesched.profiling import noise
from hesched.scheduling.model import Problem
from hesched.workloads.generators import generate

AIM_KEY = "aim"
"""Of a stored problem: its objective and deadline, which a problem file does not hold."""
BELIEVED_KEY = "believed"
"""Of a stored problem that was drawn: the id of the one that it was drawn from. Its other keys say how."""


def problem_of(document: dict[str, Any]) -> Problem:
    """A generated problem is stored as its generator and parameters, and any other as a problem file."""
    if "generator" in document:
        problem = generate(document["generator"], **document["parameters"]).under(document["executor"])
        problem = contending(problem, document.get("contention"))
    else:
        problem = Problem.from_document({key: value for key, value in document.items() if key != AIM_KEY})
    return problem.aiming_at(*document.get(AIM_KEY, [None]))


def contending(problem: Problem, mode: str | None) -> Problem:
    return problem if mode is None else problem.with_contention(mode)


def perturbed(believed: Problem, how: dict[str, Any]) -> Problem:
    spreads = noise.Noise(**how["noise"])
    return noise.perturb(believed, spreads, how["seed"], slowdowns=how["slowdowns"], dropouts=how["dropouts"])

"""Tabu search for the makespan, and a population of its results.

``sequences`` keeps a plan and its times up to date, ``moves`` walks from plan to plan, and ``population`` chooses
where each walk starts.
"""

from hesched.scheduling.tabu.population import Population
from hesched.scheduling.tabu.sequences import suits, transfer_share

__all__ = ["Population", "suits", "transfer_share"]

"""Annealing for the makespan in the papers' model, in sweeps along the order of the tasks.

``cut`` judges a move by the few tasks that it touches, ``moves`` draws the moves, ``rounds`` cools them again and
again, and ``branching`` proves the result on a small problem.
"""

from hesched.scheduling.sweeps.rounds import MOST_TASKS_TO_BRANCH, Rounds, can_sweep

__all__ = ["MOST_TASKS_TO_BRANCH", "Rounds", "can_sweep"]

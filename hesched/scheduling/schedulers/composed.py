"""The list scheduler that users compose: a priority, a choice of device, and whether to fill gaps."""

from collections.abc import Callable
from typing import Any

from hesched.scheduling.listing.board import Board
from hesched.scheduling.listing.choices import CHOICES, place_by_rank
from hesched.scheduling.listing.ranks import by_descending, ranks_by, require_priority
from hesched.scheduling.model import Placement, Problem
from hesched.scheduling.scheduler import Scheduler, register
from hesched.support.errors import require_among, require_type, users_code


@register("list")
class ListScheduler(Scheduler):
    """Your own mix of parts: list:priority=upward,choice=earliest-finish,insertion=false.

    It takes the ready task of highest priority, and puts it on the chosen device. Each part is a name or
    a function: ``priority(problem)`` gives a number for each task, and ``choice(board, task)`` a device.
    """

    def __init__(
        self,
        priority: str | Callable[[Problem], Any] = "upward",
        choice: str | Callable[[Board, int], int | str] = "earliest-finish",
        insertion: bool = True,
    ) -> None:
        require_priority(priority)
        if not callable(choice):
            require_among("choice", str(choice), CHOICES)
        require_type("insertion", insertion, bool)
        self.priority, self.choice, self.insertion = priority, choice, insertion

    def place(self, problem: Problem) -> Placement:
        rank = ranks_by(problem, self.priority)
        if isinstance(self.choice, str):
            return place_by_rank(problem, rank, CHOICES[self.choice](problem), self.insertion)
        board = Board(problem, self.insertion)
        with users_code():
            for task in by_descending(problem, rank).tolist():
                board.place(task, self.choice(board, task))
        return board.placement(rank)

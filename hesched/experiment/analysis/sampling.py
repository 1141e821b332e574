"""Which plans an experiment's report holds, since it has no room for all.

First come an invalid plan and the plans that the losses link to: every scheduler's worst, and then every scheduler's
second worst. What room is left goes to the other plans of a few problems from all through the experiment.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np
import pandas as pd

from hesched.experiment.analysis.cases import CaseList
from hesched.experiment.analysis.losses import Loss
from hesched.experiment.analysis.statistics import OWN_FIGURE, values_and_bounds
from hesched.experiment.results import load_cases
from hesched.reports.schedules import Schedule, Schedules
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import MAKESPAN
from hesched.support.errors import InputError

_MOST_PROBLEMS, _MOST_PLANS_A_PROBLEM = 12, 30
_ENOUGH_BARS, _ENOUGH_PLANS = 40_000, 360
"""Beyond these, only the losses' plans are loaded, which keeps a report to a few seconds."""


class PlanSample:
    def __init__(self, cases: CaseList, losses: Sequence[Loss]) -> None:
        self.schedules = Schedules()
        self.trouble = ""
        """Why some plan could not be loaded."""
        self.names: dict[str, str] = {}
        """By a scheduler's label, the name that its plans carry."""
        self._cases, self._bars, self._plans = cases, 0, 0
        self._problems: dict[str, Problem] = {}
        self._held: dict[str, dict[int, Schedule]] = defaultdict(dict)
        """By title, and then by case."""

        planned = _best_first(cases.results[cases.results["makespan"].notna()])
        invalid = planned.index[planned["is_invalid"]][:1].tolist()
        self._load(invalid)
        for loss in sorted(losses, key=lambda loss: loss.place):
            self._load([loss.case, loss.winning_case])
        by_title = defaultdict(list)
        for number in planned.index:
            by_title[cases.titles[number]].append(number)
        for number in [*invalid, *_spread(planned.sort_index()), *(loss.case for loss in losses)]:
            if self._bars < _ENOUGH_BARS and self._plans < _ENOUGH_PLANS:
                self._load(by_title[cases.titles[number]][:_MOST_PLANS_A_PROBLEM])
        self._hand_over(by_title, invalid)

    def _load(self, numbers: Iterable[int]) -> None:
        """Cases of one title. The plan that overfills the page is kept, since its tasks alone may still fit."""
        cases, results = self._cases, self._cases.results
        lacking = [number for number in numbers if number not in self._held.get(cases.titles[number], ())]
        try:
            with closing(load_cases(cases.folder, results["case"].iloc[lacking])) as loaded:
                for number in lacking:
                    if self._bars >= self.schedules.room:
                        return
                    problem, plan, trace = next(loaded)
                    schedule = Schedule(cases.labels[number], plan, trace, not results["is_invalid"].iloc[number])
                    self._problems.setdefault(cases.titles[number], problem)
                    self._held[cases.titles[number]][number] = schedule
                    self.names[results["scheduler"].iloc[number]] = plan.scheduler
                    self._bars += schedule.task_count + schedule.transfer_count
                    self._plans += 1
        except InputError as error:
            self.trouble = str(error)

    def _hand_over(self, by_title: dict[str, list[int]], invalid: list[int]) -> None:
        """In the order of the results, unless the page is overfull: then the last to come must be the one to give."""
        titles = list(self._held)
        if self._bars <= self.schedules.room:
            titles.sort(key=lambda title: (self._held[title].keys().isdisjoint(invalid), min(by_title[title])))
        for title in titles:
            own = {number: self._held[title][number] for number in by_title[title] if number in self._held[title]}
            self.schedules.add(title, self._problems[title], list(own.values()))
            for number, schedule in own.items():
                if address := self.schedules.address(title, schedule.label):
                    self._cases.addresses[number] = address


def _best_first(planned: pd.DataFrame) -> pd.DataFrame:
    """But invalid plans lead."""
    standing = planned["measured_s"].where(planned["judged_by"] == MAKESPAN, values_and_bounds(planned, OWN_FIGURE)[0])
    keys = ["is_invalid", "standing", "makespan"]
    return planned.assign(standing=standing).sort_values(keys, ascending=[False, True, True], kind="stable")


def _spread(planned: pd.DataFrame) -> list[int]:
    """A case of the first problem of each workload, and of others from all through. It is of the first draw."""
    firsts = planned.drop_duplicates("problem")
    places = np.linspace(0, len(firsts) - 1, min(len(firsts), _MOST_PROBLEMS)).round().astype(int)
    of_workloads = firsts.drop_duplicates("workload").index[: _MOST_PROBLEMS // 2]
    return list(dict.fromkeys([*of_workloads, *firsts.index[places]]))[:_MOST_PROBLEMS]

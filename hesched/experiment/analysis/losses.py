"""Where each scheduler loses: its worst problems, each with the two cases that show the loss."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from hesched.experiment.analysis.cases import CaseList
from hesched.experiment.analysis.statistics import Floats, Scores, grouped_scores, values_and_bounds
from hesched.reports.schedules import Schedules
from hesched.reports.views import Cells

_MOST_LOSSES = 3
_LEAST_SHOWN = 0.001


class Loss(NamedTuple):
    place: int
    """Among its scheduler's, from 0 for the worst."""
    problem: str
    scheduler: str
    value: float
    winner: str
    best: float
    ratio: float
    case: int
    winning_case: int


def losses_in(cases: CaseList, results: pd.DataFrame, metric: str) -> list[Loss]:
    """By scheduler, in the order of the ranking. ``results`` are those of the cases that are ranked together."""
    values = np.full(len(cases.results), np.nan)
    values[results.index] = values_and_bounds(results, metric)[0]
    losses = []
    for _, scores in grouped_scores(results, metric):
        ranked = scores.ranked()
        for scheduler in range(len(ranked.schedulers)):
            found = islice(_losses_of(cases, values, ranked, scheduler), _MOST_LOSSES)
            losses += [loss._replace(place=place) for place, loss in enumerate(found)]
    return losses


def _losses_of(cases: CaseList, values: Floats, scores: Scores, column: int) -> Iterator[Loss]:
    """The worst first. A case without a plan has nothing to show, and is among the failures."""
    scheduler, ratios = scores.schedulers[column], np.exp(scores.to_best()[:, column])
    for row in (row for row in scores.worst_first(column) if ratios[row] > 1):
        problem, winner = scores.ids[row], scores.schedulers[int(np.nanargmin(scores.values[row]))]
        # A mean of repeats is shown by the draw in which the scheduler is furthest behind.
        rivals = sorted(cases.of_cells([(problem, winner)]), key=lambda case: -np.nan_to_num(values[case], nan=np.inf))
        best_of_draw = {cases.titles[case]: case for case in rivals}
        pairs = [
            (x, best_of_draw[draw])
            for x in cases.of_cells([(problem, scheduler)])
            if (draw := cases.titles[x]) in best_of_draw
        ]
        own, rival = max(pairs, key=lambda pair: np.nan_to_num(values[pair[0]] - values[pair[1]], nan=-np.inf))
        if pd.notna(cases.results["makespan"].iloc[own]):
            yield Loss(
                0, problem, scheduler, scores.values[row, column], winner, scores.best[row], ratios[row], own, rival
            )


def loss_cells(loss: Loss, cases: CaseList, schedules: Schedules) -> Cells:
    case = cases.results.iloc[loss.case]
    address = schedules.address(cases.titles[loss.case], cases.labels[loss.case], cases.labels[loss.winning_case])
    failure = "INVALID" if case["is_invalid"] else "too late" if case["status"] == "ok" else "failed"
    behind = f"{loss.ratio - 1:+,.1%}" if loss.ratio - 1 >= _LEAST_SHOWN else f"< {_LEAST_SHOWN:.1%}"
    draw = "" if pd.isna(case["drawn_in"]) else f" in repeat {case['drawn_in']:g}"
    return {
        "scheduler": "" if loss.place else loss.scheduler,
        "problem": cases.problem_titles[loss.problem],
        "its figure": f"{loss.value:.6g}" if math.isfinite(loss.value) else failure,
        "winner": loss.winner,
        "winner's figure": f"{loss.best:.6g}",
        "behind": behind if math.isfinite(loss.ratio) else "∞",
        "open": cases.way_to(loss.case, f"both plans{draw}", address),
    }

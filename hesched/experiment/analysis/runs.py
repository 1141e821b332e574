"""An experiment's executed cases, each against its prediction, and the doubts about them.

A folder keeps a run's plan, trace, median and doubts. The first release kept no doubts, and of those only the drift
follows from the rest.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from hesched.experiment import store
from hesched.experiment.analysis.cases import CaseList
from hesched.experiment.results import load_cases
from hesched.pipeline.interval import predicted_interval
from hesched.pipeline.validation import drift_doubts
from hesched.reports import wording
from hesched.reports.views import CellLink, Cells
from hesched.support.errors import InputError
from hesched.support.units import format_seconds

_MOST_LISTED = 100


class ExecutedCases(NamedTuple):
    table: list[Cells]
    marks: list[str]
    doubts: list[str]
    earlier: int
    """How many have no stored doubts."""


def executed_cases(cases: CaseList, executed: pd.DataFrame) -> ExecutedCases:
    listed, doubts = executed.head(_MOST_LISTED), {}
    with suppress(InputError), store.opened(cases.folder) as stored:  # The section on the schedules says why.
        doubts = stored.doubts()
    is_unknown = ~executed["case"].isin(list(doubts))
    wanted = executed[executed.index.isin(listed.index) | is_unknown]
    intervals = {}
    for _, own in wanted.groupby("problem", sort=False):
        with suppress(InputError):
            loaded = load_cases(cases.folder, own["case"])
            for case, predicted, (_, plan, trace) in zip(own["case"], own["predicted_s"], loaded, strict=True):
                intervals[case] = predicted_interval(replace(plan, makespan=predicted))  # A policy's was made anew.
                doubts.setdefault(case, drift_doubts(plan, trace) if trace else [])

    table: list[Cells] = []
    for number, run in zip(listed.index, listed.to_dict("records"), strict=True):
        times = {"predicted interval": "-", "measured": format_seconds(run["measured_s"]), "lies": "-"}
        if interval := intervals.get(run["case"]):
            times = wording.interval_cells(*interval, run["measured_s"])
        table.append(
            {
                "problem": cases.titles[number],
                "scheduler": CellLink(cases.labels[number], cases.addresses.get(number)),
                "predicted": format_seconds(run["predicted_s"]),
                **times,
                "error": f"{run['predicted_s'] / run['measured_s'] - 1:+.1%}",
                "valid": "NO" if run["is_invalid"] else "yes",
                "second opinion": run["second_opinion"] if isinstance(run["second_opinion"], str) else "none",
            }
        )
    marks = ["invalid" if is_invalid else "" for is_invalid in listed["is_invalid"]]
    counted = wording.counted_doubts(doubts.get(case, ()) for case in executed["case"])
    return ExecutedCases(table, marks, counted, int(is_unknown.sum()))

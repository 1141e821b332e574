"""The report of an experiment, made from its folder alone.

The page has a ranking for each objective and for measured times, the executed plans against their predictions, the
failures, and the Gantt charts of a few problems. Only those last need the store of cases; the rest comes from
``results.csv``.
"""

import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hesched.experiment.analysis.charts import plot_profile, plot_sweep, size_for_legend
from hesched.experiment.analysis.statistics import missed_deadlines, on_time, pairwise, ratios, values_and_bounds
from hesched.experiment.analysis.tables import LEAST_P_SHOWN
from hesched.experiment.results import (
    SCHEDULER_SEED,
    has_draws,
    load_case,
    load_results,
    objectives_of,
    read_about,
    tags_of,
)
from hesched.files.reading import PathLike
from hesched.files.writing import write_text
from hesched.pipeline.comparison import Comparison
from hesched.plots.predictions import plot_predictions
from hesched.plots.style import image_address, new_figure
from hesched.reports.pages import comparison_page, render
from hesched.reports.schedules import Schedule, Schedules
from hesched.scheduling.model import Problem
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN
from hesched.support.display import TAGS
from hesched.support.errors import InputError, require_type
from hesched.support.units import format_seconds

Record = dict[Hashable, Any]

_MOST_RUNS, _MOST_FAILURES = 100, 40
_OPTIONAL_COLUMNS = (*TAGS, "predicted_s", "measured_s", "valid", "second_opinion", "second_opinion_reason")
_MOST_PROBLEMS, _MOST_PLANS_A_PROBLEM = 12, 30
_ENOUGH_BARS = 40_000
"""No further problem is loaded after this many tasks and transfers, which keeps a report to a second or two."""
_MOST_RIVALS = 24
_FEWEST_TESTABLE = 6
"""With fewer problems, not even winning them all gives a p under 0.05."""
_CHART_INCHES = 6.4, 3.8


class Chart(NamedTuple):
    caption: str
    address: str | None
    why_not: str = ""
    """The reason, where there was nothing to draw."""


class Ranking(NamedTuple):
    metric: str
    problems: int
    left_out: int
    rows: list[Record]
    rivals: list[str]
    duels: dict[tuple[str, str], Record]
    charts: list[Chart]
    missed: int
    """The plans that count as failed because they miss their deadline."""
    on_time: dict[str, int]

    @property
    def is_testable(self) -> bool:
        return any(duel["wins"] + duel["ties"] + duel["losses"] >= _FEWEST_TESTABLE for duel in self.duels.values())


def write_report(subject: Comparison | PathLike, path: PathLike) -> None:
    """Write the report of a ``Comparison``, or of the experiment whose results are in the folder ``subject``."""
    require_type("subject", subject, Comparison, str, os.PathLike)
    write_text(path, comparison_page(subject) if isinstance(subject, Comparison) else _experiment_page(subject))


def _experiment_page(folder: PathLike) -> str:
    results = load_results(folder)
    folder = Path(folder).parent if Path(folder).is_file() else Path(folder)
    about, swept = results.attrs, results.attrs["swept"]
    results.attrs = {"schedulers": about["schedulers"], "swept": swept}  # pandas would copy the rest at every step.
    results = results.assign(**{name: float("nan") for name in _OPTIONAL_COLUMNS if name not in results})
    results["is_invalid"] = results["valid"].isin([False])
    results["judged_by"] = objectives_of(results)
    results["drawn_in"] = results["repeat"] if has_draws(results) else math.nan
    # The rest of what is swept is schedulers' options, which say nothing of a problem.
    parameters = [name for name in swept if results.groupby("problem")[name].nunique(dropna=False).max() == 1]
    failed = results[results["is_invalid"] | (results["status"] != "ok")]
    executed = results[results["measured_s"].notna()]
    schedules, unloaded = _sampled_schedules(folder, results, parameters)
    stored = read_about(folder)
    seeded = (
        results.loc[results[SCHEDULER_SEED].notna(), "scheduler"].unique() if SCHEDULER_SEED in stored.further else []
    )
    charted = [name for name in swept if name not in stored.scenario or results[name].nunique() > 1]
    predicted = [
        _ranking(cases, FIGURES[str(objective)], charted)
        for objective, cases in results.groupby("judged_by", sort=False)
        if not cases.index.isin(failed.index).all()
    ]
    measured = _ranking(results[results["problem"].isin(executed["problem"])], "measured_s", swept)
    rankings = list(filter(None, [*predicted, measured]))
    is_of_makespan = results["judged_by"].eq(MAKESPAN).all()
    if is_of_makespan:  # The one with more evidence leads. Over the same problems, that is the measured one.
        rankings.sort(key=lambda each: (-each.problems, each is not measured))
    return render(
        "experiment.html",
        title=about["name"],
        tags=[tag for tag in tags_of(results) if tag in TAGS],
        predicted_tags=", ".join(tags_of(results)),
        executed_tags=", ".join(tags_of(executed)),
        unfinished=stored.unfinished,
        cases=len(results),
        problems=results["problem"].nunique(),
        schedulers=results["scheduler"].nunique(),
        repeats=results["drawn_in"].nunique(),
        scenario=stored.scenario,
        executed=len(executed),
        failed=len(failed),
        invalid=int(results["is_invalid"].sum()),
        disputes=results.loc[results["second_opinion"].isin(["differs"]), "second_opinion_reason"].fillna("").tolist(),
        failures=_failures(failed).to_dict("records"),
        rankings=rankings,
        is_of_makespan=is_of_makespan,
        predictions=_chart("Each point is an executed plan.", plot_predictions, executed) if len(executed) else None,
        runs=executed.head(_MOST_RUNS).to_dict("records"),
        problem_title=lambda case: _problem_title(case, parameters),
        format_seconds=format_seconds,
        schedules=schedules.to_dict(),
        unloaded=unloaded,
        facts={
            "Swept": ", ".join(swept),
            "Repeated over seeds, and counted by their means": ", ".join(seeded),
            "Hardware": about["hardware"],
            "Versions": ", ".join(f"{name} {version}" for name, version in about["versions"].items()),
        },
        config=about["config"],
    )


def _failures(failed: pd.DataFrame) -> pd.DataFrame:
    """Cases that failed alike share a line. Invalid plans come first, and then the commonest reasons."""
    alike = failed.groupby(["scheduler", "status"], sort=False)
    firsts = failed.assign(alike=alike["status"].transform("size")).drop_duplicates(["scheduler", "status"])
    return firsts.sort_values(["is_invalid", "alike"], ascending=False, kind="stable").head(_MOST_FAILURES)


def _sampled_schedules(folder: PathLike, results: pd.DataFrame, parameters: Sequence[str]) -> tuple[Schedules, str]:
    """The plans of a few problems and, if some plan could not be loaded, the reason."""
    planned = results[results["makespan"].notna()]
    schedules, loaded, trouble = Schedules(), 0, ""
    for problem in _chosen(planned):
        cases = planned[planned["problem"] == problem]
        # Plans can be compared only within one draw.
        cases = cases[cases["drawn_in"].isin([cases["drawn_in"].min()])].drop_duplicates("scheduler")
        objective = cases["judged_by"].iloc[0]
        cases = cases.assign(standing=values_and_bounds(cases, FIGURES[objective])[0])
        keys = ["measured_s" if objective == MAKESPAN else "standing", "makespan"]
        cases = cases.sort_values(["is_invalid", *keys], ascending=[False, True, True])
        try:
            problems, plans = zip(*_loaded(folder, cases, schedules.room), strict=True)
        except InputError as error:
            trouble = str(error)
            continue
        schedules.add(_problem_title(cases.iloc[0].to_dict(), parameters), problems[0], plans)
        loaded += sum(plan.task_count + plan.transfer_count for plan in plans)
        if loaded > _ENOUGH_BARS:
            break
    return schedules, trouble


def _problem_title(case: Record, parameters: Sequence[str]) -> str:
    parts = [str(case["workload"])]
    if pd.notna(case["platform"]):
        parts[0] += f" on {case['platform']}"
    if case["judged_by"] != MAKESPAN:
        parts.append(f"objective={case['judged_by']}")
    for name in parameters:
        if pd.notna(value := case[name]):
            parts.append(f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}")
    if case["instance"]:
        parts.append(f"instance {case['instance']}")
    if pd.notna(case["drawn_in"]):
        parts.append(f"repeat {case['drawn_in']:g}")
    title = ", ".join(parts)
    return "".join([title, *(f" [{tag}]" for tag in TAGS if case[tag] == 1)])


def _chosen(planned: pd.DataFrame) -> list[str]:
    """The problems to show: one with an invalid plan, the first of each workload, and others from all through."""
    problems = planned["problem"].drop_duplicates()
    spread = problems.iloc[np.linspace(0, len(problems) - 1, min(len(problems), _MOST_PROBLEMS)).round().astype(int)]
    invalid = planned.loc[planned["is_invalid"], "problem"].head(1)
    firsts = planned.drop_duplicates("workload")["problem"].head(_MOST_PROBLEMS // 2)
    return list(dict.fromkeys([*invalid, *firsts, *spread]))[:_MOST_PROBLEMS]


def _loaded(folder: PathLike, cases: pd.DataFrame, room: int) -> Iterator[tuple[Problem, Schedule]]:
    for _, case in cases.head(_MOST_PLANS_A_PROBLEM).iterrows():
        problem, plan, trace = load_case(folder, case)
        schedule = Schedule(case["scheduler"], plan, trace, not case["is_invalid"])
        yield problem, schedule
        room -= schedule.task_count + schedule.transfer_count
        if room < schedule.task_count:
            return


def _ranking(results: pd.DataFrame, metric: str, swept: list[str]) -> Ranking | None:
    """The tables and charts for one metric, or ``None`` where no case has it."""
    table = ratios(results, metric)
    if table.empty:
        return None
    rows = table.to_dict("records")
    for row in rows:
        row.update(to_best=_interval(row, "to_best"), to_bound=_interval(row, "to_bound"))
        row["median"] = _ratio(row["median_to_best"])
    rivals = table["scheduler"].tolist()[:_MOST_RIVALS]
    charts = []
    if len(rows) > 1:
        charts.append(_chart("Performance profile: higher is better.", plot_profile, results, metric))
        ratio: str | None = "auto"
    else:  # A lone scheduler is always the best, so only the bound, or the time itself, says anything about it.
        ratio = None if metric in ("measured_s", "tardiness") else "to_bound"
    for name in _axes(results, swept):
        charts.append(_chart(f"By {name}: lower is better.", plot_sweep, results, name, metric, ratio=ratio))
    missed = int(missed_deadlines(results).sum()) if metric == "energy" else 0
    punctual = on_time(results) if metric == "tardiness" else {}
    duels = _duels(results, metric)
    return Ranking(metric, rows[0]["problems"], rows[0]["left_out"], rows, rivals, duels, charts, missed, punctual)


def _chart(
    caption: str, plot: Callable[..., object], results: pd.DataFrame, *arguments: str, **options: object
) -> Chart:
    figure = new_figure(size_for_legend(results["scheduler"].nunique(), _CHART_INCHES))
    try:
        plot(results, *arguments, ax=figure.subplots(), **options)
    except InputError as error:
        return Chart(caption, None, str(error))
    return Chart(caption, image_address(figure))


def _axes(results: pd.DataFrame, swept: list[str]) -> list[str]:
    """What is swept in these cases, and then the workload and the platform where they divide the cases anew."""
    divisions = {name: pd.factorize(results[name])[0].tolist() for name in swept if results[name].notna().any()}
    if len(set(divisions.get("deadline", ()))) == 1:  # It has a column even where it is not swept.
        del divisions["deadline"]
    for name in ("workload", "platform"):
        division = pd.factorize(results[name])[0].tolist()
        if len(set(division)) > 1 and division not in divisions.values():
            divisions[name] = division
    return list(divisions)


def _duels(results: pd.DataFrame, metric: str) -> dict[tuple[str, str], Record]:
    """The rows of ``pairwise``, by scheduler and rival, as each of the two sees them."""
    duels = {}
    for duel in pairwise(results, metric).to_dict("records"):
        duel["p"] = f"p < {LEAST_P_SHOWN}" if duel["p_holm"] < LEAST_P_SHOWN else f"p = {duel['p_holm']:.3f}"
        duels[duel["scheduler"], duel["rival"]] = duel
        duels[duel["rival"], duel["scheduler"]] = duel | {"wins": duel["losses"], "losses": duel["wins"]}
    return duels


def _interval(row: Record, name: str) -> str:
    mean, low, high = (row[column] for column in (name, f"{name}_low", f"{name}_high"))
    return _ratio(mean) + (f" [{_ratio(low)}, {_ratio(high)}]" if math.isfinite(low + high) else "")


def _ratio(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}".replace("inf", "∞")

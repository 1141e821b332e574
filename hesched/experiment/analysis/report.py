"""The report of an experiment, made from its folder alone.

The page has a ranking for each objective and for measured times, each with where its schedulers lose. Then come the
executed plans against their predictions, the failures, and the Gantt charts of some problems. Those charts and the
predicted intervals need the store of cases; the rest comes from ``results.csv``.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hesched.experiment.analysis.cases import CaseList, Record, ratio_text
from hesched.experiment.analysis.charts import plot_profile, plot_sweep
from hesched.experiment.analysis.losses import Loss, loss_cells, losses_in
from hesched.experiment.analysis.runs import executed_cases
from hesched.experiment.analysis.sampling import PlanSample
from hesched.experiment.analysis.statistics import missed_deadlines, on_time, pairwise, ratios
from hesched.experiment.analysis.tables import LEAST_P_SHOWN
from hesched.experiment.results import SCHEDULER_SEED, has_draws, load_results, objectives_of, read_about, tags_of
from hesched.files.reading import PathLike
from hesched.files.writing import write_text
from hesched.pipeline.comparison import Comparison, Row
from hesched.pipeline.streaming import StreamValidation
from hesched.plots.predictions import plot_predictions
from hesched.plots.style import height_for_legend
from hesched.reports.figures import Chart, Lead, drawn
from hesched.reports.pages import comparison_page, prediction_page, render
from hesched.reports.views import Cells
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN
from hesched.scheduling.streams import StreamPrediction
from hesched.support.display import TAGS
from hesched.support.errors import require_type

_MOST_FAILURES = 40
_OPTIONAL_COLUMNS = (*TAGS, "predicted_s", "measured_s", "valid", "second_opinion", "second_opinion_reason")
_MOST_RIVALS, _RIVALS_A_TABLE = 24, 8
"""A table of more would not fit across a printed page."""
_FEWEST_TESTABLE = 6
"""With fewer problems, not even winning them all gives a p under 0.05."""
_CHART_INCHES = 3.8


class Ranking(NamedTuple):
    metric: str
    problems: int
    left_out: int
    rows: list[Cells]
    marks: list[str]
    rivals: list[str]
    duels: dict[tuple[str, str], Record]
    charts: list[Chart]
    missed: int
    """The plans that count as failed because they miss their deadline."""
    losses: list[Loss]

    @property
    def blocks(self) -> list[list[str]]:
        """The rivals, for as few tables as will hold them."""
        width = math.ceil(len(self.rivals) / math.ceil(len(self.rivals) / _RIVALS_A_TABLE))
        return [self.rivals[first : first + width] for first in range(0, len(self.rivals), width)]

    @property
    def is_testable(self) -> bool:
        return any(duel["wins"] + duel["ties"] + duel["losses"] >= _FEWEST_TESTABLE for duel in self.duels.values())


def write_report(subject: Comparison | StreamValidation | StreamPrediction | PathLike, path: PathLike) -> None:
    """Write the report of a ``Comparison``, of a stream, or of the experiment whose results are in that folder."""
    if isinstance(subject, StreamValidation):
        single = Row(subject.validation.plan, subject.validation)
        page = comparison_page(Comparison(subject.problem, (single,)), stream=subject)
    elif isinstance(subject, StreamPrediction):
        page = prediction_page(subject)
    elif isinstance(subject, Comparison):
        page = comparison_page(subject)
    else:
        require_type("subject", subject, Comparison, StreamValidation, StreamPrediction, str, os.PathLike)
        page = _experiment_page(subject)
    write_text(path, page)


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
    stored = read_about(folder)
    seeds = SCHEDULER_SEED if SCHEDULER_SEED in stored.further else None
    seeded = results.loc[results[seeds].notna(), "scheduler"].unique() if seeds else []
    cases = CaseList(folder, results, parameters, seeds)
    charted = [name for name in swept if name not in stored.scenario or results[name].nunique() > 1]
    predicted = [
        _ranking(cases, own, FIGURES[str(objective)], charted, stored.scenario)
        for objective, own in results.groupby("judged_by", sort=False)
        if not own.index.isin(failed.index).all()
    ]
    measured = _ranking(cases, results[results["problem"].isin(executed["problem"])], "measured_s", swept)
    rankings = list(filter(None, [*predicted, measured]))
    is_of_makespan = results["judged_by"].eq(MAKESPAN).all()
    if is_of_makespan:  # The one with more evidence leads. Over the same problems, that is the measured one.
        rankings.sort(key=lambda each: (-each.problems, each is not measured))
    sample = PlanSample(cases, [loss for ranking in rankings for loss in ranking.losses])
    return render(
        "experiment.html",
        {label: sample.names.get(label, label) for label in about["schedulers"]},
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
        failures=_failures(cases, failed),
        invalid_kinds=len(failed[failed["is_invalid"]].drop_duplicates(["scheduler", "status"])),
        rankings=rankings,
        is_of_makespan=is_of_makespan,
        loss_table=lambda losses: [loss_cells(loss, cases, sample.schedules) for loss in losses],
        predictions=_predictions_chart(executed) if len(executed) else None,
        runs=executed_cases(cases, executed),
        case_list=cases.to_dict() if rankings else None,
        schedules=sample.schedules.to_dict(),
        unloaded=sample.trouble,
        facts={
            "Swept": ", ".join(swept),
            "Repeated over seeds, and counted by their means": ", ".join(seeded),
            "Hardware": about["hardware"],
            "Versions": ", ".join(f"{name} {version}" for name, version in about["versions"].items()),
        },
        config=about["config"],
    )


def _failures(cases: CaseList, failed: pd.DataFrame) -> list[Record]:
    """Cases that failed alike share a line. Invalid plans come first, and then the commonest reasons."""
    alike = failed.groupby(["scheduler", "status"], sort=False)
    firsts = failed.assign(alike=alike["status"].transform("size")).drop_duplicates(["scheduler", "status"])
    shown = firsts.sort_values(["is_invalid", "alike"], ascending=False, kind="stable").head(_MOST_FAILURES)
    return [
        {"scheduler": case["scheduler"], "reason": case["status"], "first on": cases.titles[n], "cases": case["alike"]}
        for n, case in zip(shown.index, shown.to_dict("records"), strict=True)
    ]


def _ranking(
    cases: CaseList, results: pd.DataFrame, metric: str, swept: list[str], scenario: Sequence[str] = ()
) -> Ranking | None:
    """The tables and charts for one metric, or ``None`` where no case has it."""
    table = ratios(results, metric)
    if table.empty:
        return None
    rows = table.to_dict("records")
    punctual = on_time(results) if metric == "tardiness" else {}
    cells: list[Cells] = [
        {
            "scheduler": row["scheduler"],
            "÷ the best": _interval(row, "to_best"),
            "median": ratio_text(row["median_to_best"]),
            **({"÷ the lower bound": _interval(row, "to_bound")} if table["to_bound"].notna().any() else {}),
            "best on": str(row["best"]),
            **({"on time": str(punctual[row["scheduler"]])} if punctual else {}),
            "failed": str(row["failed"]),
        }
        for row in rows
    ]
    return Ranking(
        metric,
        rows[0]["problems"],
        rows[0]["left_out"],
        cells,
        marks=["invalid" if row["failed"] else "" for row in rows],
        rivals=table["scheduler"].tolist()[:_MOST_RIVALS],
        duels=_duels(results, metric),
        charts=_charts(cases, results, metric, swept, scenario, is_alone=len(rows) == 1),
        missed=int(missed_deadlines(results).sum()) if metric == "energy" else 0,
        losses=losses_in(cases, results, metric),
    )


def _charts(
    cases: CaseList, results: pd.DataFrame, metric: str, swept: list[str], scenario: Sequence[str], is_alone: bool
) -> list[Chart]:
    chart, has_bound = partial(_chart, results, cases.of_cells), metric not in ("measured_s", "tardiness")
    charts = [] if is_alone else [chart("Performance profile: higher is better.", plot_profile, metric)]
    # A lone scheduler is always the best, so only the bound, or the time itself, says anything about it.
    by_itself = "to_bound" if has_bound else None
    for name in _axes(results, swept):
        charts.append(
            chart(f"By {name}: lower is better.", plot_sweep, name, metric, ratio=by_itself if is_alone else "auto")
        )
        if name in scenario and has_bound and not is_alone:  # Ratios to the best hide what all lose together.
            caption = f"Against the lower bound for the true times, by {name}: lower is better."
            charts.append(chart(caption, plot_sweep, name, metric, ratio=by_itself))
    return charts


def _predictions_chart(executed: pd.DataFrame) -> Chart:
    numbers = dict[object, int](enumerate(executed.index))
    return _chart(executed, lambda rows: [numbers[rows[0]]], "Each point is an executed plan.", plot_predictions)


def _chart(
    results: pd.DataFrame, lead: Lead, caption: str, plot: Callable[..., object], *arguments: str, **options: object
) -> Chart:
    height = height_for_legend(results["scheduler"].nunique(), _CHART_INCHES)
    return drawn(caption, partial(plot, results, *arguments, **options), height, lead)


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
    return ratio_text(mean) + (f" [{ratio_text(low)}, {ratio_text(high)}]" if math.isfinite(low + high) else "")

"""An experiment's cases as its report lists them: what each is called, its figures, and how to open it."""

import shlex
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hesched.experiment.analysis.statistics import OWN_FIGURE, grouped_scores
from hesched.reports.views import CellCommand, CellLink
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN
from hesched.support.display import TAGS
from hesched.support.units import format_seconds

Record = dict[Hashable, Any]


class CaseList:
    """A case's number is its place in the results."""

    def __init__(self, folder: Path, results: pd.DataFrame, parameters: Sequence[str], seeds: str | None) -> None:
        """``seeds`` is the column that tells the runs of a repeated scheduler apart."""
        self.folder, self.results = folder, results
        self.addresses: dict[int, str] = {}
        """Of the Gantt charts that the page holds."""
        self.rows_of: Mapping[Any, Any] = results.groupby(["problem", "scheduler"]).indices
        """By problem and scheduler."""
        self.problem_titles = _problem_titles(results, parameters)
        self.titles = [
            self.problem_titles[problem] + ("" if pd.isna(repeat) else f", repeat {repeat:g}")
            for problem, repeat in zip(results["problem"], results["drawn_in"], strict=True)
        ]
        """Plans can be compared only within one draw, so each has a title of its own."""
        self.labels: list[str] = results["scheduler"].tolist()
        for number, seed in enumerate(results[seeds] if seeds else ()):
            self.labels[number] += "" if pd.isna(seed) else f", seed {seed:.0f}"

    @property
    def command(self) -> str:
        path = str(self.folder)
        return f"hesched case {shlex.quote(f'./{path}' if path.startswith('-') else path)}"

    def way_to(self, number: int, text: str, address: str | None) -> CellLink | CellCommand:
        if address:
            return CellLink(text, address)
        return CellCommand(f"{self.command} {shlex.quote(self.results['case'].iloc[number])}")

    def of_cells(self, cells: Sequence[Hashable]) -> list[int]:
        """All the repeats of each problem and scheduler."""
        return [number for cell in cells for number in self.rows_of[cell].tolist()]

    def to_dict(self) -> dict[str, Any]:
        results, columns = self.results, {"problem": self.titles, "scheduler": self.labels}
        for figure in dict.fromkeys([*results["judged_by"].map(FIGURES), "makespan", "lower_bound"]):
            if figure in results:
                columns[figure.replace("_", " ")] = ["" if pd.isna(x) else f"{x:.6g}" for x in results[figure]]
        columns["÷ the best"] = self._ratios(OWN_FIGURE)
        if results["measured_s"].notna().any():
            columns["measured"] = ["" if pd.isna(x) else format_seconds(x) for x in results["measured_s"]]
            columns["measured ÷ the best"] = self._ratios("measured_s")
        if (results["status"] != "ok").any():
            columns["status"] = results["status"].tolist()
        planned = zip(results["case"], results["makespan"].notna(), strict=True)
        return {
            "command": self.command,
            "ids": [shlex.quote(case) if has_plan else "" for case, has_plan in planned],
            "addresses": self.addresses,
            "columns": [{"heading": heading, **_packed(texts)} for heading, texts in columns.items()],
        }

    def _ratios(self, metric: str) -> list[str]:
        texts = np.full(len(self.results), "", object)
        for _, scores in grouped_scores(self.results, metric):
            # Where every scheduler failed, none is the best.
            ratios = np.where(np.isfinite(scores.best)[:, None], np.exp(scores.to_best()), np.nan)
            for problem, own in zip(scores.ids, ratios.tolist(), strict=True):
                for scheduler, ratio in zip(scores.schedulers, own, strict=True):
                    texts[self.rows_of.get((problem, scheduler), [])] = ratio_text(ratio)
        return list(texts)


def ratio_text(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.3f}".replace("inf", "∞")


def _packed(texts: list[str]) -> dict[str, list[Any]]:
    """Where texts recur, each is written once."""
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    return (
        {"texts": list(codes), "codes": [codes[x] for x in texts]} if 2 * len(codes) <= len(texts) else {"texts": texts}
    )


def _problem_titles(results: pd.DataFrame, parameters: Sequence[str]) -> dict[str, str]:
    """Problems that would share a title are told apart by the start of their ids."""
    titles = {x["problem"]: _title(x, parameters) for x in results.drop_duplicates("problem").to_dict("records")}
    counts = Counter(titles.values())
    return {problem: f"{title} ({problem[:8]})" if counts[title] > 1 else title for problem, title in titles.items()}


def _title(case: Record, parameters: Sequence[str]) -> str:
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
    return "".join([", ".join(parts), *(f" [{tag}]" for tag in TAGS if case[tag] == 1)])

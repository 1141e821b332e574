"""The files that a command leaves in its output folder: plans, traces, their problem, a chart and a report.

Each method returns what it wrote, under the keys that the command's JSON output has for those files.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hesched.files.reading import PathLike
from hesched.files.writing import prepare_outputs, write_text
from hesched.plots.chrome import to_chrome_trace
from hesched.scheduling.model import Plan, Problem, Trace
from hesched.support.errors import warn

if TYPE_CHECKING:  # It brings the whole runtime, which ``explain`` and ``case`` can start without.
    from hesched.pipeline.comparison import Comparison, Row
    from hesched.pipeline.streaming import StreamValidation

Files = dict[str, str]

PLAN_FILE, TRACE_FILE, PROBLEM_FILE = "plan.json", "trace.json", "planned.problem.json"
CHART_FILE, REPORT_FILE, PERFETTO_FILE = "gantt.png", "report.html", "perfetto.json"
FRAMES_FILES = "frames.plan.json", "frames.trace.json", "frames.png"
_LONGEST_STEM = 60
_MOST_PERFETTO_SLICES = 100_000
"""About 25 MB. A larger export is for ``hs.to_chrome_trace`` to make, when it is wanted."""


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    sources: Sequence[PathLike | None] = ()
    """What the command reads, and so must not write over."""

    def prepare(self, *names: str) -> None:
        """Find out before the work, and not after it, that one of these files could not be written."""
        prepare_outputs([self.path / name for name in names], self.sources)

    def prefix_to_spare(self, plan_file: Path | None) -> str:
        """A saved plan that is run again from its own folder is left as it is, and the new one gets a longer name."""
        return "rerun." if plan_file and plan_file.resolve() == (self.path / PLAN_FILE).resolve() else ""

    def save_plan(self, plan: Plan, trace: Trace | None = None, prefix: str = "") -> Files:
        files = {"plan_file": str(self.path / f"{prefix}{PLAN_FILE}")}
        plan.save(files["plan_file"])
        if trace:
            files["trace_file"] = str(self.path / f"{prefix}{TRACE_FILE}")
            trace.save(files["trace_file"])
        return files

    def save_plans(self, rows: Sequence["Row"]) -> list[Files]:
        """Each row's files start with the name of its scheduler, and with its number where that is not enough."""
        stems = [re.sub(r"\W+", "-", row.plan.scheduler.lower())[:_LONGEST_STEM] for row in rows]
        counts = Counter(stems)
        return [
            self.save_plan(row.plan, row.trace, f"{stem}.{index}." if counts[stem] > 1 else f"{stem}.")
            for index, (row, stem) in enumerate(zip(rows, stems, strict=True))
        ]

    def save_problem(self, problem: Problem) -> Files:
        """Beside its plans, where ``hesched explain`` looks for it. It may have been read from that very file."""
        path = self.path / PROBLEM_FILE
        if all(path.resolve() != Path(source).resolve() for source in self.sources if source):
            problem.save(path)
        return {"problem_file": str(path)}

    def save_chart(self, plan: Plan, trace: Trace | None, problem: Problem | None) -> Files:
        from hesched.plots.gantt import gantt  # Matplotlib is slow to import, and ``schedule`` draws nothing.

        gantt(plan, trace, problem=problem, path=self.path / CHART_FILE)
        return {"chart_file": str(self.path / CHART_FILE)}

    def save_frames(self, plan: Plan, trace: Trace) -> Files:
        """The first frames of a stream, as predicted and as run."""
        from hesched.plots.gantt import gantt

        plan_file, trace_file, chart_file = (str(self.path / name) for name in FRAMES_FILES)
        plan.save(plan_file)
        trace.save(trace_file)
        is_several = len({frame.model for frame in plan.frames}) > 1
        gantt(plan, trace, color_by="model" if is_several else "frame", path=chart_file)
        return {"frames_plan_file": plan_file, "frames_trace_file": trace_file, "frames_chart_file": chart_file}

    def save_report(
        self,
        comparison: "Comparison",
        workloads: Sequence[str],
        notice: str | None = None,
        stream: "StreamValidation | None" = None,
    ) -> Files:
        from hesched.reports.pages import comparison_page  # It too imports Matplotlib.

        title = " + ".join(Path(workload).name for workload in workloads)
        write_text(self.path / REPORT_FILE, comparison_page(comparison, title, notice, stream))
        return {"report_file": str(self.path / REPORT_FILE)}

    def save_perfetto(self, rows: Sequence["Row"]) -> Files:
        """The plans, each beside its trace. Where they are very large, only as many of the fastest as fit."""
        kept: list[Plan | Trace] = []
        left_out, room = [], _MOST_PERFETTO_SLICES
        for row in sorted(rows, key=lambda row: (not row.valid, row.time)):
            timelines = (row.plan, row.trace) if row.trace else (row.plan,)
            slices = sum(
                len(timeline.tasks) + len(timeline.permutes) + len(timeline.transfers) for timeline in timelines
            )
            if slices > room:
                left_out.append(row.plan.scheduler)
            else:
                kept += timelines
                room -= slices
        if left_out:
            warn(
                f"{PERFETTO_FILE} has no room for {', '.join(left_out)}; hs.to_chrome_trace exports plans of any size."
            )
        path = self.path / PERFETTO_FILE
        if not kept:
            path.unlink(missing_ok=True)  # An earlier command's would be taken for this one's.
            return {}
        to_chrome_trace(*kept, path=path)
        return {"perfetto_file": str(path)}

"""Report pages, each one file that holds its own style, script and charts.

``render`` fills any template of ``templates/``. The page of a comparison is made here too. That of an experiment needs
its statistics, and so is made in ``experiment/analysis``.
"""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from hesched.pipeline.comparison import Comparison
from hesched.plots.memory import plot_memory
from hesched.plots.style import image_address, new_figure
from hesched.reports import wording
from hesched.reports.schedules import Schedule, Schedules
from hesched.scheduling.model import Plan, Problem
from hesched.support.display import tags
from hesched.support.errors import InputError
from hesched.version import __version__

_TEMPLATES = Path(__file__).with_name("templates")
_STYLES = ("report.css", "gantt.css")
_SCRIPTS = (
    *("timelines.js", "comparing.js", "layout.js", "drawing.js", "hovering.js", "explaining.js", "selecting.js"),
    *("finding.js", "viewing.js", "steering.js", "gantt.js"),
)
_MOST_MEMORY_CHARTS = 8


def render(template: str, **content: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    style, script = (
        "\n".join((_TEMPLATES / name).read_text("utf-8") for name in names) for names in (_STYLES, _SCRIPTS)
    )
    # The browser then runs nothing but this very script, and fetches nothing, whatever a name may hold.
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
        "base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template(template).render(
        content, style=Markup(style), script=Markup(script), policy=Markup(policy), version=__version__
    )
    return page.encode(errors="backslashreplace").decode()  # A file's name may hold bytes that are not UTF-8.


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def comparison_page(comparison: Comparison, workload: str = "Task graph", assumed: str | None = None) -> str:
    """A task graph's plans say neither what it is called nor what machine was assumed for it, so the caller may."""
    rows, plan = comparison.rows, comparison.rows[0].plan
    origin = plan.origin
    title = f"{origin.graph} on {origin.platform}" if origin else workload
    has_baseline = any(row.is_single_device for row in rows)
    best = (comparison.winner or comparison.baseline) if has_baseline else None

    schedules = Schedules()
    best_first = sorted(rows, key=lambda row: (row is not best, not row.valid, row.score))
    shown = [Schedule(row.plan.scheduler, row.plan, row.trace, row.valid) for row in best_first]
    schedules.add(title, comparison.problem, shown)
    return render(
        "comparison.html",
        title=title,
        tags=tags(origin),
        memory=_memory_charts(comparison.problem, [row.plan for row in best_first]),
        assumed=assumed,
        plan=plan,
        rows=rows,
        best=best,
        cells=wording.table(rows, comparison if has_baseline else None),
        verdict=wording.verdict(comparison) if has_baseline else None,
        disputes=wording.run_remarks(rows, lambda ran: [ran.opinion.note] if ran.differs_at else []),
        opinions=wording.run_remarks(rows, lambda ran: [] if ran.differs_at else [ran.opinion.note]),
        remarks=[
            *wording.source(plan),
            wording.bound(plan, [row.plan for row in rows]),
            *dict.fromkeys(remark for row in rows for remark in wording.remarks(row.plan, [x.plan for x in rows])),
        ],
        schedules=schedules.to_dict(),
    )


def _memory_charts(problem: Problem, plans: Sequence[Plan]) -> list[tuple[str, str]]:
    """Each plan's scheduler and image. Where nothing limits memory, only the first plan gets one."""
    if not (problem.constraints.capacity or problem.pools.resident.any() or problem.pools.counts_items):
        return []
    charts = []
    for plan in plans[: _MOST_MEMORY_CHARTS if problem.constraints.capacity else 1]:
        figure = new_figure((9.0, 2.8))
        with suppress(InputError):  # Every tensor is empty.
            plot_memory(problem, plan, ax=figure.subplots())
            charts.append((plan.scheduler, image_address(figure)))
    return charts

"""Report pages, each one file that holds its own style, script and charts.

``render`` fills any template of ``templates/``. The pages of a comparison and of a stream are made here too. That of an
experiment needs its statistics, and so is made in ``experiment/analysis``.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from hesched.pipeline.comparison import Comparison
from hesched.pipeline.streaming import StreamValidation
from hesched.reports import views, wording
from hesched.reports.schedules import Schedule, Schedules
from hesched.reports.terms import Glossary, described
from hesched.scheduling.model.objectives import THROUGHPUT
from hesched.scheduling.streams import StreamPrediction
from hesched.support.display import tags
from hesched.version import __version__

_TEMPLATES = Path(__file__).with_name("templates")
_STYLES = ("report.css", "gantt.css")
_SCRIPTS = (
    *("timelines.js", "comparing.js", "layout.js", "drawing.js", "hovering.js", "explaining.js", "selecting.js"),
    *("finding.js", "viewing.js", "steering.js", "gantt.js"),
)
_POINTS_SCRIPTS = ("points.js",)
"""A module of its own, since a page can have figures and no Gantt chart."""
_FIRST_FRAMES, _SINGLE_RUN = "The first frames", "A single run"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render(template: str, names: Mapping[str, str], **content: object) -> str:
    """``names`` has, by each scheduler's label on the page, the name that its plans carry."""
    style, script, points_script = (
        Markup("\n".join((_TEMPLATES / name).read_text("utf-8") for name in files))
        for files in (_STYLES, _SCRIPTS, _POINTS_SCRIPTS)
    )
    # The browser then runs nothing but these very scripts, and fetches nothing, whatever a name may hold.
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; "
        f"script-src '{_digest(script)}' '{_digest(points_script)}'; base-uri 'none'; form-action 'none'"
    )
    content |= {"style": style, "script": script, "points_script": points_script, "policy": Markup(policy)}
    content |= {"glossary": Glossary(), "descriptions": described(names), "version": __version__}
    page = _environment().get_template(template).render(content)
    return page.encode(errors="backslashreplace").decode()  # A file's name may hold bytes that are not UTF-8.


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def comparison_page(
    comparison: Comparison,
    workload: str = "Task graph",
    notice: str | None = None,
    stream: StreamValidation | None = None,
) -> str:
    """A task graph's plans say neither what it is called nor what machine was assumed for it, so the caller may.

    With a ``stream``, the comparison is the single run of its plan.
    """
    problem, rows, plan = comparison.problem, comparison.rows, comparison.rows[0].plan
    origin = plan.origin
    title = f"{origin.graph} on {origin.platform}" if origin else workload
    has_baseline = any(row.is_single_device for row in rows)
    best = (comparison.winner or comparison.baseline) if has_baseline else None
    best_first = sorted(rows, key=lambda row: (row is not best, not row.valid, row.score))
    plans = [row.plan for row in best_first]

    schedules, subject = Schedules(), _SINGLE_RUN if stream else title
    if stream:
        schedules.add(_FIRST_FRAMES, problem, [Schedule(plan.scheduler, stream.plan, stream.trace, stream.valid)])
    schedules.add(subject, problem, [Schedule(x.plan.scheduler, x.plan, x.trace, x.valid) for x in best_first])
    address_of = partial(schedules.address, subject)
    sections = [
        views.throughput(problem, plans, address_of) if stream or plan.objective == THROUGHPUT else None,
        views.energy(problem, plans, address_of),
        views.predictions(comparison, best_first, address_of),
        views.online(problem, best_first, address_of),
        views.memory(problem, plans, address_of),
    ]
    return render(
        "comparison.html",
        {row.plan.scheduler: row.plan.scheduler for row in rows},
        title=title,
        tags=tags(origin),
        plan=plan,
        rows=rows,
        marks=["invalid" if not row.valid else "best" if row is best else "" for row in rows],
        cells=wording.table(rows, comparison if has_baseline else None),
        verdict=wording.verdict(comparison) if has_baseline else None,
        alarms=[*(wording.stream_faults(stream) if stream else ()), *wording.disputes(rows)],
        notice=notice,
        doubts=[*(wording.stream_doubts(stream) if stream else ()), *wording.doubts(rows)],
        notes=wording.run_notes(rows),
        remarks=[
            *wording.source(plan),
            wording.bound(plan, plans),
            *dict.fromkeys(remark for row in rows for remark in wording.remarks(row.plan, plans)),
        ],
        streams=stream and _measured_streams(stream, schedules.address(_FIRST_FRAMES, plan.scheduler)),
        views=list(filter(None, sections)),
        schedules=schedules.to_dict(),
    )


def _measured_streams(stream: StreamValidation, address: str | None) -> views.PageView:
    sides = {name: {"predicted": predicted, "measured": measured} for name, predicted, measured in stream.streams}
    remarks = [wording.stream_pace(stream), "The Gantt chart of the first frames is of a further, traced run."]
    return views.streams(sides, stream.plan, remarks, address)


def prediction_page(prediction: StreamPrediction) -> str:
    """Of streams that were only simulated."""
    plan, schedules = prediction.plan, Schedules()
    title = f"{plan.origin.graph} on {plan.origin.platform}" if plan.origin else "Task graph"
    schedules.add(_FIRST_FRAMES, prediction.problem, [Schedule(plan.scheduler, plan)])
    sides = {times.source.label or title: {"predicted": times} for times in prediction.streams}
    remarks: Sequence[str] = [] if prediction.load is None else [wording.load(prediction.load)]
    return render(
        "stream.html",
        {plan.scheduler: plan.scheduler},
        title=title,
        tags=tags(plan.origin),
        plan=plan,
        streams=views.streams(sides, plan, remarks, schedules.address(_FIRST_FRAMES, plan.scheduler)),
        schedules=schedules.to_dict(),
    )

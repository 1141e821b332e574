"""The commands of a study: ``experiment``, ``case``, which takes one of its rows out again, and ``adversary``."""

import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import hesched as hs
from hesched.cli import options
from hesched.cli.printing import note, print_heading, print_json, print_table, say
from hesched.reports import wording
from hesched.support.display import TAGS
from hesched.support.errors import located
from hesched.support.units import format_seconds

if TYPE_CHECKING:
    import pandas as pd

    from hesched.experiment.adversary import WorstCase
    from hesched.experiment.config.design import Design

_MOST_FAULTS_SHOWN, _MOST_TASKS_SHOWN = 5, 50


def experiment(
    config: Annotated[
        Path, Argument(metavar="CONFIG", help="A TOML or YAML file of workloads and schedulers, or a bundle.")
    ],
    out: Annotated[
        Path, Option("--out", metavar="DIR", help="Where the results go. Cases that it already holds are not run.")
    ] = options.DEFAULT_OUT,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the config and count its cases.")] = False,
    workers: Annotated[
        int | None, Option("--workers", metavar="N", min=1, help="Processes that schedule. Default: one a core.")
    ] = None,
    cluster: Annotated[
        str | None, Option("--cluster", metavar="ADDRESS", help="Schedule on the Dask cluster at this address.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Also run the cases that failed before.")] = False,
    objective: Annotated[
        str | None,
        Option(metavar="NAME,...", help="makespan, throughput, tardiness or energy, in place of the config's."),
    ] = None,
    deadline: Annotated[
        str | None,
        Option(metavar="TIME,...", help="For the makespan, under energy or tardiness, in place of the config's."),
    ] = None,
    bundle: Annotated[
        bool, Option("--bundle", help="Also write bundle.zip, from which another machine gets the same results.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Every scheduler of a config on every workload, into results.csv and report.html. It resumes after a kill."""
    from hesched.experiment.bundle.archive import unpacked
    from hesched.experiment.config.design import load_design
    from hesched.experiment.execution.bundling import caveats, require_bundleable
    from hesched.experiment.execution.runner import run_design
    from hesched.experiment.results import BUNDLE_FILE, REPORT_FILE, TABLE_FILE
    from hesched.files.reading import parse
    from hesched.scheduling.specs import Aim

    with located("--deadline"):
        deadlines = None if deadline is None else [parse(float, each) for each in deadline.split(",")]
    objectives = None if objective is None else [each.strip() for each in objective.split(",")]
    with unpacked(config) as source:
        design = load_design(source.config, out, note, Aim(objectives, deadlines))
        size = _size(design)
        _print_size(design, size)
        if dry_run:
            if bundle:
                require_bundleable(design)
            if as_json:
                print_json(size)
            return
        try:
            results, reused, doubts = run_design(
                design, out, workers=workers, cluster=cluster, retry=retry, progress=True, bundle=bundle
            )
        except KeyboardInterrupt as interrupt:
            note(" ".join([*getattr(interrupt, "__notes__", ["Stopped."]), "The same command resumes."]))
            raise
    failed = results[results["status"] != "ok"]
    files = {"results_file": str(out / TABLE_FILE), "report_file": str(out / REPORT_FILE)}
    counts = {"ran": len(results) - reused, "reused": reused, "failed": len(failed)}
    if bundle:
        files["bundle_file"] = str(out / BUNDLE_FILE)
    if source.original is not None and objective is None and deadline is None:
        counts["differing"] = source.differing_rows(results)
    if as_json:
        print_json(size | counts | files)
    else:
        _print_summary(results)
        _print_faults(failed)
        for doubt in wording.counted_doubts(doubts):
            say(doubt)
        if disputed := int(results["second_opinion"].eq("differs").sum()):
            say(f"A second opinion DIFFERS from {_counted(disputed, 'plan')}: see second_opinion in {TABLE_FILE}.")
        if differing := counts.get("differing"):
            say(f"{differing} of {len(results)} rows DIFFER from the bundle's own. {' '.join(source.caveats)}")
        elif differing == 0:
            say("Every row has the figures of the bundle's own results.")
        if bundle:
            say(f"What the bundle cannot repeat: {' '.join(caveats(design))}")
        say(f"Ran {_counted(counts['ran'], 'case')} and reused {reused}. Wrote {' and '.join(files.values())}")
    raise Exit(1 if results["valid"].eq(False).any() else 0)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _print_size(design: "Design", size: dict[str, Any]) -> None:
    executed = f", {size['executed']} executed" if size["executed"] else ""
    factors = [_counted(len(design.instances), "problem"), _counted(len(design.labels), "scheduler")]
    if len(design.contenders) > len(design.labels):
        factors[1] = f"{len(design.contenders)} runs of {factors[1]}"
    if design.is_drawn:
        factors.append(_counted(size["repeats"], "repeat"))
    say(f"{design.config.name}: {_counted(len(design), 'case')}{executed} ({' × '.join(factors)})")


def _size(design: "Design") -> dict[str, Any]:
    return {
        "name": design.config.name,
        "cases": len(design),
        "problems": len(design.instances),
        "executed": sum(map(design.is_executed, design.instances)) * len(design.contenders),
        "schedulers": design.labels,
        "swept": design.swept,
        **({"repeats": design.config.settings.draws} if design.is_drawn else {}),
    }


def _print_summary(results: "pd.DataFrame") -> None:
    """The report's rankings, in short."""
    from hesched.experiment.results import objectives_of
    from hesched.scheduling.model.objectives import FIGURES

    for objective, cases in results.groupby(objectives_of(results), sort=False):
        _print_ranking(cases, FIGURES[str(objective)])
    say()


def _print_ranking(results: "pd.DataFrame", figure: str) -> None:
    from hesched.experiment.analysis.statistics import missed_deadlines, on_time
    from hesched.experiment.results import SCHEDULER_SEED, has_draws

    predicted = hs.ratios(results, figure)
    rankings = {figure: predicted}
    over = _counted(int(predicted["problems"].iloc[0]), "problem")
    if results["measured_s"].notna().any():
        measured = hs.ratios(results, "measured_s")
        rankings["measured" if figure == "makespan" else "measured makespan"] = measured
        over += f" ({int(measured['problems'].iloc[0])} measured)"
    means = [dict(zip(table["scheduler"], table["to_best"], strict=True)) for table in rankings.values()]
    by_scheduler = results.groupby("scheduler")
    tallies, remarks = {}, []
    if has_draws(results):
        remarks.append("The true times are drawn. A problem counts once, with the mean of its repeats.")
    if SCHEDULER_SEED in results and SCHEDULER_SEED not in results.attrs.get("swept", ()):
        remarks.append("A scheduler that is repeated over seeds counts with its mean on each problem.")
    if figure == "tardiness":
        tallies["on time"] = on_time(results)
        remarks.append("Being late where another scheduler is on time has an infinite ratio.")
    if figure == "energy":
        remarks.append("Energy is modelled, and not measured.")
        if (missed := missed_deadlines(results)).any():
            tallies["missed deadline"] = Counter(results["scheduler"][missed])
            remarks.append("A plan that misses its deadline has an infinite ratio.")
    rows = []
    for label in predicted["scheduler"]:
        own = by_scheduler.get_group(label)
        seconds = own["scheduling_s"].median()
        rows.append(
            [
                label,
                f"{(own['status'] == 'ok').sum()} of {len(own)}",
                *(_format_ratio(mean.get(label, math.nan)) for mean in means),
                *(str(tally[label]) for tally in tallies.values()),
                "-" if math.isnan(seconds) else format_seconds(seconds),
            ]
        )
    headings = ["scheduler", "ok", *(f"{metric} ÷ best" for metric in rankings), *tallies, "scheduling"]
    say()
    print_table(headings, rows, right=headings[1:])
    counts = results.reindex(columns=TAGS, fill_value=False).sum()
    tagged = "".join(f" {tag.title()} cases: {counts[tag]}." for tag in TAGS if counts[tag])
    say(f"Ratios are geometric means over {over}; times are medians.{tagged}")
    if remarks:
        say(" ".join(remarks))


def _format_ratio(ratio: float) -> str:
    if math.isnan(ratio):
        return "-"
    return "∞" if math.isinf(ratio) else f"{ratio:.3f}"


def _print_faults(failed: "pd.DataFrame") -> None:
    counts = failed[["scheduler", "status"]].value_counts()
    for (scheduler, status), count in zip(counts.index[:_MOST_FAULTS_SHOWN], counts, strict=False):
        say(f"{count} × {scheduler}: {status}")
    if len(failed):
        say(f"{_counted(len(failed), 'case')} failed. The column 'status' says why, and --retry tries again.")


def case(
    folder: Annotated[Path, Argument(metavar="DIR", help="An experiment's folder.")],
    case_id: Annotated[str, Argument(metavar="CASE", help="The row's id in results.csv, or the start of it.")],
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.AsJson = False,
) -> None:
    """Write out one row of an experiment: its problem, plan, chart and, if it was executed, trace."""
    from hesched.reports.folder import PLAN_FILE, OutputFolder

    problem, plan, trace = hs.load_case(folder, case_id)
    target = OutputFolder(out)
    target.prepare(PLAN_FILE)
    files = target.save_plan(plan, trace) | target.save_problem(problem) | target.save_chart(plan, trace, problem=None)
    if as_json:
        print_json(plan.to_dict())
        return
    print_heading(plan)
    say(f"{plan.scheduler} predicts {wording.figures(plan)}. Wrote {', '.join(files.values())}")


def adversary(
    first: Annotated[str, Argument(metavar="FIRST", help="The scheduler to make look bad: NAME[:key=value].")],
    second: Annotated[str, Argument(metavar="SECOND", help="The scheduler that it is held against.")],
    tasks: Annotated[int, Option(metavar="N", help="The most tasks.")] = 6,
    devices: Annotated[int, Option(metavar="N", help="The most devices.")] = 3,
    max_cost: Annotated[int, Option(metavar="N", help="The highest cost or transfer time; the lowest cost is 1.")] = 10,
    steps: Annotated[int, Option(metavar="N", help="How many problems to try.")] = 5000,
    out: Annotated[
        Path, Option("--out", metavar="PATH", help="A folder, or a problem file that ends in .json.")
    ] = options.DEFAULT_OUT,
    seed: Annotated[int, Option("--seed", min=0, help="Seeds the search.")] = 0,
    start: Annotated[
        Path | None, Option(metavar="FILE", help="A problem or task graph to start from. Its tasks and machine stay.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Find a small problem on which one scheduler does worst against another."""
    from hesched.files.writing import prepare_outputs

    files = {"problem_file": out / "worst-case.json", "chart_file": out / "worst-case.png"}
    if out.suffix.lower() == ".json" and not out.is_dir():
        files = {"problem_file": out}
    prepare_outputs(files.values(), [start])
    given = None if start is None else hs.load_problem(start)
    found = hs.find_worst_case(
        first,
        second,
        tasks=tasks,
        devices=devices,
        max_cost=max_cost,
        steps=steps,
        seed=seed,
        progress=True,
        start=given,
    )
    found.problem.save(files["problem_file"])
    if "chart_file" in files:
        hs.gantts([found.first, found.second], problem=found.problem, path=files["chart_file"])

    if as_json:
        plans = {"first": found.first.to_dict(), "second": found.second.to_dict()}
        print_json({"ratio": found.ratio, **{name: str(path) for name, path in files.items()}, **plans})
    else:
        _print_case(found, "transfer" if start is None else "size")
        say(f"Wrote {', '.join(map(str, files.values()))}")


def _print_case(found: "WorstCase", amount: str) -> None:
    problem, first, second = found
    if found.ratio <= 1:
        say(f"No problem was found on which {first.scheduler} is slower than {second.scheduler}.")
        return
    if len(problem.tasks) <= _MOST_TASKS_SHOWN:
        _print_tasks(found, amount)
    makespans = f"{first.scheduler} takes {first.makespan:g} and {second.scheduler} {second.makespan:g}"
    say(f"{makespans}: a ratio of {found.ratio:.3f}.")


def _print_tasks(found: "WorstCase", amount: str) -> None:
    problem, first, second = found
    homes = [{slot.name: f"{slot.device} at {slot.start:g}" for slot in plan.tasks} for plan in (first, second)]
    rows = []
    for task, name in enumerate(problem.tasks):
        items = problem.graph.items
        computed = (item for item in problem.graph.reads(task) if items.producer[item] >= 0)
        after = ", ".join(f"{problem.tasks[items.producer[item]]} ({items.size[item]:g})" for item in computed)
        rows.append([name, *(f"{cost:g}" for cost in problem.cost[task]), after, *(home[name] for home in homes)])
    print_table(
        ["task", *problem.devices, f"after ({amount})", first.scheduler, second.scheduler], rows, problem.devices
    )
    say()

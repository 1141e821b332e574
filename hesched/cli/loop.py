"""The commands that go round the loop, or part of the way round it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

import hesched as hs
from hesched.cli.options import Choices, Flags, Models, Workloads, with_flags
from hesched.cli.printing import (
    print_costs,
    print_finishes,
    print_heading,
    print_json,
    print_loads,
    print_memory,
    print_rows,
    say,
)
from hesched.cli.simulating import SIMULATING, simulation_of
from hesched.cli.streams import demand_of, print_streams
from hesched.reports import wording
from hesched.support.display import tagged
from hesched.support.errors import require
from hesched.support.units import format_seconds

if TYPE_CHECKING:
    from hesched.graph.feeds import Feeds
    from hesched.graph.model import Array
    from hesched.pipeline.comparison import Row

_DEMO_NETWORK = "zoo:inception_v2"
_DEMO_SCHEDULERS = ["manual:default=numpy", "manual:default=numba", "he", "heft", "dmda"]
_PROFILING, _OUTPUT = "db refresh no_profile split group no_rewrite", "out seed as_json"
_MACHINE = "speeds bandwidth latency unit_costs"


@with_flags("platform db refresh split group no_rewrite shape as_json")
def profile(flags: Flags, models: Models) -> None:
    """Time every op on every backend that takes it, unless the database already has it."""
    from hesched.pipeline.loading import load_models
    from hesched.pipeline.loop import profile_network

    choices = Choices(flags)
    graph, setup = load_models(models, choices.shapes()), choices.setup(flags.platform)
    with hs.ExecTime(flags.db) as times:
        problem, report = profile_network(graph, setup, times)

    platform = setup.platform
    if flags.as_json:
        about: dict[str, Any] = {"graph": graph.name, "platform": platform.name, "db": str(times.path)}
        about |= {"emulated": platform.emulated, "imported": platform.imported}
        print_json(about | {"ops": len(problem.tasks), "switches": choices.switches} | report._asdict())
        return
    choices.show_switches()
    print_costs(problem)
    subject = tagged(f"{graph.name} on {platform.name}", platform)
    say(f"{subject}: measured {report.measured} timings and reused {report.reused}, in {times.path}")


@with_flags(
    "scheduler executor objective deadline platform",
    _PROFILING,
    "exec_time memory_planner dot listing shape",
    _MACHINE,
    SIMULATING,
    _OUTPUT,
)
def schedule(flags: Flags, workloads: Workloads) -> None:
    """Make a plan without executing it. A network's missing times are profiled first."""
    from hesched.pipeline.comparison import Row
    from hesched.pipeline.loop import plan_network
    from hesched.reports.folder import PLAN_FILE, OutputFolder

    choices = Choices(flags)
    chosen, executor = choices.scheduler(), choices.executor()
    workload, assumed = choices.workload(workloads)
    folder = OutputFolder(flags.out, [*workloads, flags.db, flags.exec_time, flags.platform])
    folder.prepare(PLAN_FILE)
    if flags.exec_time:
        workload, assumed = choices.table_problem(workload, [chosen])
    if simulation := simulation_of(flags, choices, workload, [chosen]):
        assumed = simulation.after(assumed)
        problem, dumps = simulation.actual, dict[str, str]()
        plan = simulation.marked(hs.simulate(simulation.believed, chosen, executor, actual=problem))
    elif isinstance(workload, hs.Problem):
        platforms = "one of hesched's platforms"
        require(not flags.given("split", "group"), f"--split and --group are for a network on {platforms}")
        require(not flags.given("dot", "listing"), f"--dot and --listing show a network lowered onto {platforms}")
        problem = choices.aim().applied(workload, [chosen])
        plan, dumps = chosen.schedule(problem, executor), {}
    else:
        planner = choices.memory_planner()
        setup = choices.setup(flags.platform, executor=executor, memory_planner=planner, dumps=choices.dumps())
        with hs.ExecTime(flags.db) as times:
            problem, plan = plan_network(workload, chosen, setup, times)
        dumps = setup.dumps.files

    files = folder.save_plan(plan) | dumps | folder.save_problem(problem)
    choices.show_switches()
    if assumed:
        say(assumed)
    is_foreseen = not simulation or simulation.actual is simulation.believed  # Or advice would be in hindsight.
    if flags.as_json:
        if is_foreseen:
            _say_if_slower(problem, plan)
        print_json(plan.to_dict())
        return
    print_heading(plan)
    print_loads(plan)
    if problem.constraints.capacity:
        print_memory(hs.memory_use(problem, plan))
    print_finishes(workloads, [Row(plan)])
    if is_foreseen:
        _say_if_slower(problem, plan)
    verb = "predicts" if is_foreseen else "comes to"
    say(f"{plan.scheduler} {verb} {wording.figures(plan)}. Wrote {', '.join(files.values())}")


@with_flags(
    "scheduler plan executor objective deadline frames fps seconds in_flight inputs outputs plans_platform",
    _PROFILING,
    "learn memory_planner interpret dot listing shape",
    _OUTPUT,
)
def run(flags: Flags, models: Models) -> None:
    """Profile what is missing, schedule, execute and validate."""
    from hesched.files.writing import prepare_outputs
    from hesched.pipeline.comparison import Row, better_on_one_device
    from hesched.pipeline.loading import SavedPlan, load_inputs, load_models
    from hesched.pipeline.loop import ready_to_run, run_network, stream_network
    from hesched.reports.folder import FRAMES_FILES, PERFETTO_FILE, PLAN_FILE, REPORT_FILE, OutputFolder

    choices = Choices(flags)
    require(not (flags.plan and flags.scheduler), "give --plan or --scheduler, not both")
    choices.granularity()  # A bad --split is refused even if the graph goes to the interpreter.
    require(not (flags.plan and flags.given("split", "group")), "a saved plan has its own splits and groups")
    require(not (flags.plan and flags.no_rewrite), "a saved plan has its own rewrites")
    demand = demand_of(flags, models)
    graph = load_models(models, choices.shapes(), flags.inputs, flags.plan)
    feeds = load_inputs(graph, flags.inputs, is_joined=len(models) > 1) if flags.inputs else None
    folder = OutputFolder(flags.out, [*models, flags.plan, flags.inputs, flags.db, flags.plans_platform])
    if flags.outputs:
        prepare_outputs([flags.outputs], folder.sources)
    if choices.interprets(graph):
        _run_in_interpreter(graph, feeds, flags, choices)
        return

    saved = SavedPlan(flags.plan, hs.load_plan(flags.plan)) if flags.plan else None
    source = saved or choices.scheduler()
    setup = choices.setup(
        executor=None if saved and not flags.executor else choices.executor(),
        memory_planner=choices.memory_planner(),
        dumps=choices.dumps(),
        platform=flags.plans_platform or (saved.preset() if saved else "auto"),
        demand=demand,
    )
    setup = ready_to_run(graph, source, setup)
    prefix = folder.prefix_to_spare(flags.plan)
    folder.prepare(prefix + PLAN_FILE, REPORT_FILE, PERFETTO_FILE, *(FRAMES_FILES if demand else ()))
    with hs.ExecTime(flags.db) as times:
        problem, validation = run_network(graph, source, setup, times, feeds)
    streamed = stream_network(graph, problem, validation, setup, feeds)

    row = Row(validation.plan, validation)
    files = setup.dumps.files | folder.save_plan(row.plan, row.trace, prefix)
    files |= folder.save_chart(row.plan, row.trace, problem) | folder.save_problem(problem)
    files |= _save_outputs(flags.outputs, validation.outputs) | folder.save_perfetto([row])
    files |= folder.save_frames(streamed.plan, streamed.trace) if streamed else {}
    better = better_on_one_device(problem, row.plan)
    advice = wording.slower_than(row.plan, better) if better else None
    files |= folder.save_report(hs.Comparison(problem, (row,)), models, advice, streamed)
    is_learnt = setup.learn and row.valid
    if flags.as_json:
        if advice:
            say(advice)
        about = {"learnt": is_learnt, "better_plan": better and better.scheduler}
        print_json(
            row.to_dict() | (streamed.to_dict() if streamed else {}) | files | about | _row_json(row, models, choices)
        )
    else:
        choices.show_switches()
        print_rows([row])
        print_finishes(models, [row])
        if advice:
            say(advice)
        if streamed:
            print_streams(streamed)
        if setup.learn:
            say(f"Added this plan's times to {times.path}" if is_learnt else "Nothing was learnt from an invalid run.")
        say(f"Wrote {', '.join(files.values())}")
    raise Exit(0 if (streamed or row).valid else 1)


@with_flags(
    "schedulers objective deadline inputs platform",
    _PROFILING,
    "exec_time executor memory_planner baseline shape",
    _MACHINE,
    SIMULATING,
    _OUTPUT,
)
def compare(flags: Flags, workloads: Workloads) -> None:
    """One row a scheduler, beside the best single device. Networks are executed too."""
    from hesched.pipeline.comparison import beside_single_devices
    from hesched.pipeline.loading import load_inputs
    from hesched.pipeline.loop import compare_on_network
    from hesched.reports.folder import CHART_FILE, PERFETTO_FILE, REPORT_FILE, OutputFolder

    choices = Choices(flags)
    workload, assumed = choices.workload(workloads)
    folder = OutputFolder(flags.out, [*workloads, flags.exec_time, flags.inputs])
    folder.prepare(CHART_FILE, REPORT_FILE, PERFETTO_FILE)
    split, chosen, executor = choices.granularity().split, choices.compared(), choices.executor()
    if flags.exec_time:
        workload, assumed = choices.table_problem(workload, chosen)
    is_network = isinstance(workload, hs.Graph)
    require(is_network or not flags.inputs, "--inputs is for a network that runs, and these plans are only simulated")
    if simulation := simulation_of(flags, choices, workload, chosen, would_run=True):
        assumed = simulation.after(assumed)
        comparison = beside_single_devices(simulation.believed, chosen, executor, simulation.actual)
        marked = (replace(row, plan=simulation.marked(row.plan)) for row in comparison.rows)
        comparison = replace(comparison, rows=tuple(marked))
    elif isinstance(workload, hs.Problem):
        comparison = hs.compare(
            workload,
            chosen,
            executor=executor,
            split=split,
            group=flags.group,
            baseline=flags.baseline,
            **choices.aim()._asdict(),
        )
    else:
        setup = choices.setup(flags.platform, executor=executor, memory_planner=choices.memory_planner())
        feeds = load_inputs(workload, flags.inputs, is_joined=len(workloads) > 1) if flags.inputs else None
        with hs.ExecTime(flags.db) as times:
            comparison = compare_on_network(workload, chosen, setup, times, flags.baseline, feeds)

    rows, best = comparison.rows, comparison.winner or comparison.baseline
    own_files = folder.save_plans(rows)
    chart = folder.save_chart(best.plan, best.trace, comparison.problem)
    folder.save_problem(comparison.problem)
    files = folder.save_perfetto(rows) | folder.save_report(comparison, workloads, assumed)
    if assumed:
        say(assumed)
    if flags.as_json:
        extras = [own | files | _row_json(row, workloads, choices) for row, own in zip(rows, own_files, strict=True)]
        if simulation:
            extras = [extra | {"simulated": simulation.sentence} for extra in extras]
        if comparison.peer:
            extras.append(dict.fromkeys(extras[0]) | files | {"switches": choices.switches})
        print_json([figures | extra for figures, extra in zip(comparison.to_dicts(), extras, strict=True)])
    else:
        choices.show_switches()
        print_rows(rows, comparison)
        print_finishes(workloads, rows)
        say(f"Wrote {chart['chart_file']}, the chart of {best.plan.scheduler}. Every plan is saved in the same folder.")
        say(f"Open {files['report_file']} in a browser to explore them.")
    raise Exit(0 if all(row.valid for row in rows) else 1)


@with_flags("platform db refresh", _OUTPUT)
def demo(flags: Flags) -> None:
    """The whole loop on Inception v2, beside ONNX Runtime, with nothing to download."""
    from hesched.pipeline.loading import named_platform
    from hesched.support.extensions import ONNXRUNTIME, onnxruntime

    platform = named_platform(flags.platform, flags.db)
    is_here = not (platform.recorded or platform.imported)  # Elsewhere, there may be no times for the parts of ops.
    # Emulation would slow only the plans. And programs that read --json expect a plan in every row.
    has_peer = is_here and not platform.emulated and not flags.as_json and onnxruntime()
    split, baseline = "auto" if is_here else "off", ONNXRUNTIME if has_peer else None
    shown = replace(flags, schedulers=_DEMO_SCHEDULERS, split=split, baseline=baseline)
    compare(workloads=[_DEMO_NETWORK], **asdict(shown))


def _run_in_interpreter(graph: "hs.Graph", feeds: "Feeds | None", flags: Flags, choices: Choices) -> None:
    from hesched.pipeline.loop import timed_interpretation

    results, seconds, opinion = timed_interpretation(graph, feeds, flags.seed)
    files = _save_outputs(flags.outputs, results)
    why = graph.why_interpreted or "that was asked for"
    if flags.as_json:
        # The interpreter is what validation compares with, so nothing can be said of its own validity.
        unplanned = dict.fromkeys(["scheduler", "platform", "valid", "predicted_s", "plan"])
        about = {"emulated": False, "interpreted": why, "measured_s": seconds, "switches": choices.switches}
        print_json(unplanned | about | {"fallback_ops": graph.fallback_ops} | opinion.to_dict() | files)
        return
    choices.show_switches()
    say(f"{graph.name} ran in the interpreter, with no plan and no validation, in {format_seconds(seconds)}.")
    say(f"Why: {why}")
    say(opinion.note)
    if graph.fallback_ops:
        op_types = ", ".join(dict.fromkeys(graph.fallback_ops.values()))
        say(f"Fallback ops, run by {' and '.join(graph.fallback_libraries)}: {op_types}")
    for path in files.values():
        say(f"Wrote {path}")


def _say_if_slower(problem: "hs.Problem", plan: "hs.Plan") -> None:
    from hesched.pipeline.comparison import better_on_one_device

    if single := better_on_one_device(problem, plan):
        say(wording.slower_than(plan, single))


def _save_outputs(path: Path | None, arrays: "dict[str, Array]") -> dict[str, str]:
    from hesched.formats.npz import write_arrays

    if path is None:
        return {}
    write_arrays(path, arrays)
    return {"outputs_file": str(path)}


def _row_json(row: "Row", models: Sequence[str], choices: Choices) -> dict[str, Any]:
    """What ``run`` and ``compare`` both say of a plan, beside its figures and its files."""
    graphs = {"graphs": row.finishes(models)} if len(models) > 1 else {}
    return graphs | {"switches": choices.switches, "plan": row.plan.to_dict()}

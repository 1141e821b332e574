"""The commands that only look: ``gantt`` and ``explain`` at saved plans, and the lists of devices and schedulers."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hesched as hs
from hesched.cli import options
from hesched.cli.printing import print_blocks, print_heading, print_json, print_memory, print_outcome, print_table, say
from hesched.reports import wording
from hesched.support.display import tagged
from hesched.support.errors import InputError, located, require, unknown
from hesched.support.units import format_bytes, format_seconds

if TYPE_CHECKING:
    from hesched.devices.platform import Device


_GANTT_FORMATS = ("png", "svg", "pdf", "json")


def gantt(
    files: Annotated[list[Path], Argument(metavar="PLAN", help="Saved plans and traces, to draw on one time axis.")],
    problem_file: Annotated[
        Path | None,
        Option("--problem", metavar="FILE", help="What they were made for. Without it, critical paths are inferred."),
    ] = None,
    no_critical: Annotated[bool, Option("--no-critical", help="Do not mark the critical paths.")] = False,
    color_by: Annotated[str, Option(metavar="KEY", help="backend, type, frame or model.")] = "backend",
    out: Annotated[
        Path, Option("--out", metavar="PATH", help="A folder, or a file that ends in .png, .svg, .pdf or .json.")
    ] = options.DEFAULT_OUT,
    extension: Annotated[
        str, Option("--format", metavar="EXT", help="png, svg, pdf, or json for Perfetto, where --out is a folder.")
    ] = "png",
    as_json: options.AsJson = False,
) -> None:
    """Draw saved plans and traces, or export them as Chrome trace JSON."""
    from hesched.files.writing import prepare_outputs
    from hesched.scheduling.model.plan import load_timeline

    timelines = [load_timeline(file) for file in files]
    path = out if out.suffix[1:].isalpha() and not out.is_dir() else out / f"gantt.{extension}"
    if (kind := path.suffix[1:].lower()) not in _GANTT_FORMATS:
        with located(path):
            raise unknown("chart format", kind, _GANTT_FORMATS)
    prepare_outputs([path], [*files, problem_file])
    if kind == "json":
        hs.to_chrome_trace(*timelines, path=path)
    else:
        # Two plans by one scheduler can be told apart only by their files.
        are_alike = len({(each.scheduler, each.kind) for each in timelines}) < len(timelines)
        named = dict(zip(map(str, files), timelines, strict=True)) if are_alike else timelines
        problem = hs.load_problem(problem_file) if problem_file else None
        hs.gantts(named, problem=problem, critical=not no_critical, color_by=color_by, path=path)
    print_outcome(as_json, {"chart_file": str(path)}, f"Wrote {path}")


def explain(
    plan_file: Annotated[Path, Argument(metavar="PLAN", help="A saved plan.")],
    op: Annotated[
        str | None, Argument(metavar="[OP]", help="An op's name or index, or a node that was fused into it.")
    ] = None,
    problem_file: Annotated[
        Path | None,
        Option(
            "--problem", metavar="FILE", help="What the plan was made for. Default: planned.problem.json beside it."
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a plan's critical path and idle time, or one op's rank, costs, transfers and wait."""
    from hesched.reports.folder import PROBLEM_FILE
    from hesched.scheduling.analysis import explanation
    from hesched.scheduling.analysis.explained import PlanExplanation

    plan = hs.load_plan(plan_file)
    if problem_file is None:
        problem_file = plan_file.with_name(PROBLEM_FILE)
        require(problem_file.exists(), f"there is no {problem_file}; name the plan's problem with --problem FILE")
    problem = hs.load_problem(problem_file)
    with located(f"{plan_file}, on {problem_file}"):
        answer = explanation.explain(problem, plan, op)
    if as_json:
        print_json(answer.to_dict())
        return
    print_heading(plan)
    if op is None and plan.objective != "makespan":  # The critical path explains only the makespan.
        say(f"The plan has {wording.figures(plan)}.")
    print_blocks(answer.blocks())
    print_memory(answer.memories if isinstance(answer, PlanExplanation) else ())


def devices(
    platform: options.PlatformName = "auto", db: options.Database = None, as_json: options.AsJson = False
) -> None:
    """List a platform's devices, links and backends, and say why there is no GPU if there is none."""
    from hesched.devices.gpu import find_gpus
    from hesched.pipeline.loading import named_platform
    from hesched.profiling.keys import software_of

    machine = named_platform(platform, db)
    local = machine.local_part if machine.imported else machine
    libraries = {name: software_of(local, op_types=()).libraries[name] for name in local.backends} if local else {}
    why_no_gpu = None if machine.recorded or machine.imported else find_gpus().why_none or None
    plug_ins = _plug_ins()
    if as_json:
        parts = {"devices": [each.to_dict() for each in machine.devices], "links": list(map(asdict, machine.links))}
        about = {"platform": machine.name, "emulated": machine.emulated, "imported": machine.imported}
        print_json(about | parts | {"backends": libraries, "plug_ins": plug_ins, "why_no_gpu": why_no_gpu})
        return
    heading = tagged(machine.name, machine)
    if machine.recorded:
        heading += " [recorded]"
    say(heading)
    say()
    print_table(["device", "backends", "memory", "core", "hardware", ""], map(_device_row, machine.devices))
    for link in machine.links:
        per_size = f" + size / ({format_bytes(link.bandwidth)}/s)" if link.bandwidth else ""
        real = "" if machine.imported else "its real time + "
        say(f"A copy from {link.source} to {link.target} takes {real}{format_seconds(link.latency)}{per_size}")
    if libraries:
        say()
        print_table(["backend", "libraries"], libraries.items())
    for each in plug_ins:
        if each["name"] not in libraries:
            installed = f"Also installed: {each['name']} ({each['libraries']}), for platform files to use."
            say()
            say(f"Broken: {each['fault']}" if each["fault"] else installed)
    if why_no_gpu:
        say()
        say(f"No GPU: {why_no_gpu}.")


def _plug_ins() -> list[dict[str, str | None]]:
    from hesched.backends import load_backend
    from hesched.support.extensions import plug_ins

    def described(name: str) -> dict[str, str | None]:
        try:
            return {"name": name, "libraries": load_backend(name).libraries(), "fault": None}
        except InputError as error:
            return {"name": name, "libraries": None, "fault": str(error)}

    return list(map(described, plug_ins()))


def _device_row(device: "Device") -> list[str]:
    core = "-" if device.costs else "any" if device.core is None else str(device.core)
    return [device.name, ", ".join(device.backends), device.memory, core, device.hardware, device.traits]


def schedulers(as_json: options.AsJson = False) -> None:
    """List the schedulers: the static ones, and then the online policies."""
    from hesched.scheduling.online.policy import Policy
    from hesched.scheduling.scheduler import known_schedulers

    entries = [
        {"name": name, "summary": wording.summary(kind), "online": issubclass(kind, Policy)}
        for name, kind in sorted(known_schedulers().items())
    ]
    if as_json:
        print_json(entries)
        return
    print_table(["scheduler", "what it does"], ((x["name"], x["summary"]) for x in entries if not x["online"]))
    say()
    print_table(["policy", "what it does during the run"], ((x["name"], x["summary"]) for x in entries if x["online"]))

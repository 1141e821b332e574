"""``hesched db``: looking at timings, and moving them between databases."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hesched as hs
from hesched.cli import options
from hesched.cli.printing import print_json, print_outcome, print_records, print_table, say
from hesched.support.errors import InputError, require, warn
from hesched.support.units import format_seconds

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at, merge, export and forget timings.")

OpType = Annotated[str | None, Option("--op", metavar="TYPE", help="Only ops of this type.")]
BackendName = Annotated[str | None, Option("--backend", metavar="NAME", help="Only this backend.")]
Hardware = Annotated[str | None, Option("--hardware", metavar="TEXT", help="Only hardware whose name holds this.")]
Kind = Annotated[str | None, Option("--kind", metavar="KIND", help="Only op, launch, link, overhead or imported.")]


def _existing(path: Path | None) -> "hs.ExecTime":
    """The user's own database may be empty, but a path that leads nowhere is a typing error."""
    return hs.ExecTime(path, create=path is None)


def _readable(times: "hs.ExecTime", platform_id: str) -> "hs.Platform | None":
    try:
        return hs.recorded_platform(times, platform_id)
    except InputError as error:
        warn(f"the recorded platform {platform_id} cannot be read: {error}")
        return None


@app.command("list")
def list_contents(db: options.Database = None, as_json: options.AsJson = False) -> None:
    """List the recorded platforms, and how many timings there are of what."""
    with _existing(db) as times:
        totals = [total._asdict() for total in times.totals()]
        platforms = [(record, platform) for record in times.platforms() if (platform := _readable(times, record.id))]
    listed = [
        {
            "id": record.id,
            "name": record.name,
            "emulated": platform.emulated,
            "recorded_at": record.recorded_at,
            "devices": ", ".join(device.name for device in platform.devices),
            "hardware": "; ".join(dict.fromkeys(device.hardware for device in platform.devices)),
            "libraries": "; ".join(
                platform.recorded.libraries[name] for name in platform.backends if platform.recorded
            ),
        }
        for record, platform in platforms
    ]
    if as_json:
        print_json({"db": str(times.path), "platforms": listed, "timings": totals})
        return
    say(f"{times.path}: {sum(total['timings'] for total in totals)} timings, {len(listed)} recorded platforms")
    for table in (listed, totals):
        if table:
            say()
            print_records(table, right=["timings", "samples"])


@app.command()
def show(
    op: OpType = None,
    backend: BackendName = None,
    hardware: Hardware = None,
    kind: Kind = None,
    db: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Show timings, each with its estimate."""
    from hesched.exectime import Selection

    with _existing(db) as times:
        timings = times.timings(Selection(op, backend, hardware, kind))
    if as_json:
        print_json([timing.to_dict() for timing in timings])
        return
    rows = []
    for key, estimate, _ in timings:
        figures = format_seconds(estimate.seconds), format_seconds(estimate.spread), estimate.samples, estimate.outliers
        signature = "; ".join(filter(None, [key.signature, key.variant]))
        rows.append([key.kind, key.name, key.backend, *figures, f"{key.hardware} {key.emulation}".strip(), signature])
    numbers = ["time", "spread", "samples", "outliers"]
    print_table(["kind", "name", "backend", *numbers, "hardware", "signature"], rows, right=numbers)


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Other ExecTime databases.")],
    db: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Add other databases' timings and platforms to this one. What it already has is not added twice."""
    others = list(map(_existing, sources))
    with hs.ExecTime(db) as times:
        _report_added(times, sum(map(times.merge, others)), as_json)


@app.command()
def export(
    file: Annotated[Path, Argument(metavar="FILE", help="The JSON file to write.")],
    one: Annotated[
        bool, Option("--one", help="In ONE's format, which is also what a FILE named exec_time.json gets.")
    ] = False,
    hardware: Hardware = None,
    db: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Write everything in the database as JSON, or its ops and links as a table for ONE."""
    from hesched.exectime import Selection
    from hesched.files.writing import prepare_outputs
    from hesched.profiling.one_tables import exported_table
    from hesched.scheduling.one.table import write_table

    one = one or file.name == "exec_time.json"
    require(one or not hardware, "--hardware selects for ONE's format only; any other export is whole")
    with _existing(db) as times:
        prepare_outputs([file], [times.path])
        if one:
            table = exported_table(times, Selection(hardware=hardware))
            require(
                table.rows, f"{times.path} has no real op or link times to write; 'hesched db list' shows what it has"
            )
            write_table(file, table)
        else:
            times.export(file)
    print_outcome(as_json, {"db": str(times.path), "export_file": str(file)}, f"Wrote {file}")


@app.command("import")
def import_exports(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="What 'hesched db export' wrote, or ONE's exec_time.json.")
    ],
    db: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Add exported timings and platforms to the database. What it already has is not added twice."""
    from hesched.profiling.one_tables import import_table
    from hesched.scheduling.one.table import is_table, read_table

    tables = {file: read_table(file) for file in files if is_table(file)}
    with hs.ExecTime(db) as times:
        added = times.load(*(file for file in files if file not in tables))
        added += sum(import_table(table, times, file.name) for file, table in tables.items())
        _report_added(times, added, as_json)


def _report_added(times: "hs.ExecTime", added: int, as_json: bool) -> None:
    print_outcome(as_json, {"db": str(times.path), "samples_added": added}, f"Added {added} samples to {times.path}")


@app.command()
def forget(
    op: OpType = None,
    backend: BackendName = None,
    hardware: Hardware = None,
    kind: Kind = None,
    everything: Annotated[bool, Option("--all", help="Everything, recorded platforms included.")] = False,
    db: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Delete timings for good. 'hesched db show' with the same flags shows which."""
    require(
        everything != any(part is not None for part in (op, backend, hardware, kind)),
        "say what to forget: either --all, or any of --op, --backend, --hardware and --kind",
    )
    with _existing(db) as times:
        count = times.forget(op=op, backend=backend, hardware=hardware, kind=kind, everything=everything)
    outcome = {"db": str(times.path), "timings_forgotten": count}
    print_outcome(as_json, outcome, f"Forgot {count} timings in {times.path}")

"""Exporting a plan: the model as ONNX parts for other runtimes, with a manifest and each node's device.

A TFLite or Circle model is not cut. A Circle model gets the file by which ONE's circle-partitioner cuts it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hesched.compiler.cutting import Turn, cut_into_parts
from hesched.files.reading import PathLike, read_json
from hesched.files.sheets import fill_sheet
from hesched.files.writing import prepare_outputs, replacing, write_json
from hesched.formats.lineage import ModelNode, model_nodes, tasks_by_node, tasks_by_op
from hesched.formats.onnx.original import OriginalModel, original_model
from hesched.formats.onnx.parts import ModelPart, needs_data_file, write_part
from hesched.formats.tflite import CIRCLE
from hesched.formats.tflite.partition import partition_text
from hesched.formats.tflite.sources import LiteModel
from hesched.graph.model import Graph
from hesched.graph.rewrites import DEFAULT_REWRITES, rewritten, with_argument
from hesched.scheduling.model import Plan, require_made_for
from hesched.support.display import TAGS, tags
from hesched.support.errors import InputError, PlanError, listing, located, require, require_type, warn

VERSION = 1
MANIFEST_FILE, PLACEMENT_FILE, PARTITION_FILE = "manifest.json", "placement.csv", "partition.part"

Manifest = dict[str, Any]
_Row = tuple[str, str, str, int | str]
_Draft = Callable[[str], Path]
"""Gives the path to write a file of this name to."""

_FILE_KEYS = ("file", "data_file")
_PART_FILE = re.compile(r"part\d+[\w-]*\.onnx(\.data)?")
_LONGEST_DEVICE = 40
_WHY_NO_PARTS = {
    False: "hesched cuts only ONNX models. For parts, convert this one with ONE's tflite2circle, and plan that",
    True: f"ONE's circle-partitioner cuts a Circle model, by {PARTITION_FILE}",
}


def export(graph: Graph, plan: Plan, folder: PathLike) -> Manifest:
    """Write the graph's model as ONNX parts, cut where the plan changes device, and return their manifest."""
    require_type("graph", graph, Graph)
    require_type("plan", plan, Plan)
    return export_sparing(graph, plan, Path(folder), ())


def export_sparing(graph: Graph, plan: Plan, folder: Path, sources: Sequence[PathLike]) -> Manifest:
    """``sources`` are files that must be neither replaced nor deleted."""
    require(graph.sources, f"{graph.name} was not loaded from an ONNX model, so it has no ONNX nodes to export")
    require(not graph.sources[0].prefix, f"{graph.name} was joined from models; plan and export each by itself")
    graph.require_static()
    planned, idle_device = _as_planned(graph, plan), next(iter(plan.devices), "cpu")
    manifest = {
        "version": VERSION,
        "model": graph.name,
        "scheduler": plan.scheduler,
        # Without an origin, its times are from ONE's table or from a problem file.
        **{tag: tag in (tags(plan.origin) if plan.origin else ["imported"]) for tag in TAGS},
        "inputs": [tensor.name for tensor in graph.inputs],
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    if isinstance(lite := graph.sources[0].model, LiteModel):
        nodes = model_nodes(graph)
        devices = _devices(nodes, planned, plan, idle_device)
        text = partition_text(lite.nodes, devices, idle_device) if lite.format == CIRCLE else None
        manifest |= {"parts": [], "why_no_parts": _WHY_NO_PARTS[bool(text)]}
        manifest |= {"partition_file": PARTITION_FILE} if text else {}
        rows: list[_Row] = [(node.name, node.type, devices[node.name], "") for node in nodes]
        _write(folder, manifest, rows, sources, lambda draft: text and draft(PARTITION_FILE).write_bytes(text.encode()))
        return manifest

    model = original_model(graph)
    unwelcome = dict(plan.origin.unwelcome if plan.origin else ())
    parts = cut_into_parts(model, _turns(model.nodes, planned, plan), idle_device, unwelcome)
    manifest["parts"] = entries = [_entry(model, parts, number) for number in range(len(parts))]
    rows = [(node.name, node.type, part.device, number) for number, part in enumerate(parts) for node in part.nodes]
    placed = {row[0] for row in rows}
    rows += [(node.name, node.type, "", "") for node in (*model.nodes, *model.unneeded) if node.name not in placed]
    _write(folder, manifest, rows, sources, lambda draft: _write_parts(model, parts, entries, draft))
    return manifest


def _as_planned(graph: Graph, plan: Plan) -> Graph:
    """The graph whose ops are the plan's tasks."""
    if plan.duplicated:
        raise PlanError(
            f"a plan with duplicates cannot be exported: each node goes into one part, but the plan runs "
            f"{listing(map(repr, plan.duplicated))} on several devices. Make it again with a scheduler such as heft"
        )
    if origin := plan.origin:
        require_made_for(plan, graph.has_fingerprint, origin.platform_fingerprint)
        if any(rewrite.partition(":")[0] == "split" for rewrite in origin.rewrites):
            raise PlanError(
                "a plan of split ops cannot be exported: its tasks are pieces of nodes, and a part holds only the "
                "model's own whole nodes. Make the plan again without --split"
            )
        planned = rewritten(graph, origin.rewrites)
        plan.require_tasks([op.name for op in planned.ops])
        return planned

    # Such a plan does not list its rewrites, but an op that is one of its tasks was fused into no other.
    planned = rewritten(graph, (with_argument(name, [slot.name for slot in plan.tasks]) for name in DEFAULT_REWRITES))
    with located(f"the plan names no model, as one for a task graph does not, and it does not fit {graph.name}"):
        plan.require_tasks([op.name for op in planned.ops])
    return planned


def _turns(nodes: Sequence[ModelNode], planned: Graph, plan: Plan) -> dict[str, Turn]:
    """Of the nodes that do some task's work."""
    reads = {op.name: tuple(x.name for x in op.variable_inputs) for op in planned.ops}
    turns = {slot.name: Turn(at, slot.device, reads[slot.name]) for at, slot in enumerate(plan.in_start_order())}
    if plan.devices and (strangers := sorted({turn.device for turn in turns.values()} - set(plan.devices))):
        warn(f"the plan puts tasks on {listing(map(repr, strangers))}, but was made for {listing(plan.devices)}")
    by_op, by_node = tasks_by_op(planned), tasks_by_node(nodes, planned)
    devices = {node.name: {turns[by_op[op].name].device for op in node.ops if op in by_op} for node in nodes}
    if spread := [name for name, own in devices.items() if len(own) > 1]:
        warn(f"the plan spreads the ops of {listing(map(repr, spread))} over devices; each node goes whole to one")
    return {name: turns[by_node[name].name] for name, own in devices.items() if own}


def _devices(nodes: Sequence[ModelNode], planned: Graph, plan: Plan, idle_device: str) -> dict[str, str]:
    """Of all nodes. One that has no work goes with a neighbour."""
    of_tasks, by_node = {slot.name: slot.device for slot in plan.tasks}, tasks_by_node(nodes, planned)
    devices = {node.name: of_tasks[by_node[node.name].name] if by_node else idle_device for node in nodes}
    return devices | {name: turn.device for name, turn in _turns(nodes, planned, plan).items()}


def _entry(model: OriginalModel, parts: Sequence[ModelPart], number: int) -> dict[str, Any]:
    part, digits = parts[number], len(str(len(parts) - 1))
    device = re.sub(r"\W+", "-", part.device, flags=re.ASCII)[:_LONGEST_DEVICE]
    file = f"part{number:0{digits}}-{device}".rstrip("-") + ".onnx"
    return {
        "file": file,
        **({"data_file": f"{file}.data"} if needs_data_file(model, part) else {}),
        "device": part.device,
        "inputs": part.inputs,
        "outputs": part.outputs,
        "nodes": [node.name for node in part.nodes],
    }


def _write_parts(model: OriginalModel, parts: Sequence[ModelPart], entries: Sequence[Manifest], draft: _Draft) -> None:
    for part, entry in zip(parts, entries, strict=True):
        data = (draft(entry["data_file"]), entry["data_file"]) if "data_file" in entry else None
        write_part(model, part, draft(entry["file"]), data)


def _write(
    folder: Path,
    manifest: Manifest,
    rows: Sequence[_Row],
    sources: Sequence[PathLike],
    write_rest: Callable[[_Draft], object],
) -> None:
    files = [entry[key] for entry in manifest["parts"] for key in _FILE_KEYS if key in entry]
    files += [PARTITION_FILE] if "partition_file" in manifest else []
    prepare_outputs([folder / name for name in (MANIFEST_FILE, PLACEMENT_FILE, *files)], sources)
    stale = _earlier_files(folder, sources) - set(files)

    # No file takes its place until all are written, so a full disk leaves an earlier export whole.
    with ExitStack() as stack:

        def draft(name: str) -> Path:
            return stack.enter_context(replacing(folder / name))

        write_json(draft(MANIFEST_FILE), manifest)
        fill_sheet(draft(PLACEMENT_FILE), ("node", "type", "device", "part"), rows)
        write_rest(draft)
    for name in sorted(stale):
        try:
            (folder / name).unlink(missing_ok=True)
        except OSError as error:
            warn(f"{folder / name} is left over from an earlier export, and cannot be deleted: {error.strerror}")


def _earlier_files(folder: Path, sources: Sequence[PathLike]) -> set[str]:
    """The parts that the folder's manifest lists. Anybody may have written it, so only names like ours count."""
    spared, names = {Path(source).resolve() for source in sources}, set()
    with suppress(InputError, LookupError, TypeError):
        earlier = read_json(folder / MANIFEST_FILE)
        if "partition_file" in earlier and (folder / PARTITION_FILE).resolve() not in spared:
            names.add(PARTITION_FILE)
        for entry in earlier["parts"]:
            own = [entry[key] for key in _FILE_KEYS if key in entry]
            if all(_PART_FILE.fullmatch(name) and (folder / name).resolve() not in spared for name in own):
                names.update(own)
    return names

"""The task graphs that other tools write, each known by its content. docs/task-graphs.md describes them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from hesched.files.reading import PathLike, opened, read_json, read_text, text_start
from hesched.files.xml_text import from_xml, tag_of
from hesched.files.yaml_text import from_yaml
from hesched.formats.task_graphs.dot import read_dot
from hesched.formats.task_graphs.graphml import read_graphml
from hesched.formats.task_graphs.heft_csv import is_heft_csv, read_heft_csv
from hesched.formats.task_graphs.job_shops import is_job_shop, read_job_shop
from hesched.formats.task_graphs.partitioning import is_partitioning, read_partitioning
from hesched.formats.task_graphs.pegasus import read_dax, read_pegasus
from hesched.formats.task_graphs.saga import read_saga
from hesched.formats.task_graphs.stg import read_stg
from hesched.formats.task_graphs.tgff import read_tgff
from hesched.formats.task_graphs.wfformat import read_wfformat
from hesched.formats.task_graphs.work_graph import Loaded, MachineOptions, Repairs, WorkGraph
from hesched.formats.tflite import is_lite_file
from hesched.scheduling.model import Problem
from hesched.support import limits
from hesched.support.errors import InputError, located, warn

Reader = Callable[[PathLike, Repairs], WorkGraph | Problem]

_SHEET_SUFFIXES = (".csv", ".tsv")
_LEADING_COMMENTS = re.compile(r"(?:\s|#[^\r\n]*|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_PEGASUS_YAML = r"""(?ms)(?=[\w%"'-]).*?^["']?((x-)?pegasus|jobs|jobDependencies)["']? *:"""


def load_problem(
    path: PathLike,
    *,
    speeds: Sequence[float] | str | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    unit_costs: bool = False,
    contention: str | None = None,
) -> Problem:
    """Read a problem file, or another tool's task graph.

    That may be WfFormat, Pegasus, STG, DOT, GraphML, TGFF, the JSON of SAGA or of dnn-partitioning, heft's CSV, or a
    flexible job shop.
    A graph that names no machine runs on one device for each of ``speeds``, where a task takes ``work / speed``
    and a transfer ``latency + size / bandwidth``. With ``unit_costs``, every task has the work 1.
    ``contention`` is as in ``Problem.with_contention``, and takes the place of the file's own.
    """
    return read_problem(path, MachineOptions(speeds, bandwidth, latency, unit_costs)).problem.with_contention(
        contention
    )


def read_problem(path: PathLike, machine: MachineOptions) -> Loaded:
    repairs = Repairs()
    with located(path):
        reader = _reader_for(path)
        if reader is None:
            with opened(path):  # If the file cannot be read, that is the better message.
                raise InputError(
                    "not a problem file, nor a task graph in WfFormat, DAX, Pegasus' YAML, STG, DOT, GraphML, TGFF, "
                    "a job shop's text, dnn-partitioning's or SAGA's JSON or heft's CSV "
                    "(whose names end in task_connectivity, task_exe_time and resource_BW)"
                )
        loaded = machine.load(reader(path, repairs), repairs)
    if summary := repairs.summary():
        warn(f"{path}: {summary}")
    return loaded


def may_hold_problem(path: PathLike) -> bool:
    """Whether a file is better read, or refused, as a problem than as a network. Networks are binary."""
    if is_lite_file(path):  # The offset that it starts with may read as "{" or "<".
        return False
    start = "".join(_start(path).split())
    is_text = start != "" and start.isprintable()
    return _reader_for(path) is not None or (is_text and Path(path).suffix.lower() != ".onnx")


def _reader_for(path: PathLike) -> Reader | None:
    """Choose by how the file starts. If it starts like no format, its extension chooses who says what is wrong."""
    suffix = Path(path).suffix.lower()
    start = "" if is_heft_csv(path) and suffix in _SHEET_SUFFIXES else _start(path)  # Its title may be anything.
    readers: list[tuple[str, tuple[str, ...], Reader]] = [
        (r"\{", (".json",), _read_any_json),
        (r"<", (".xml", ".dax", ".graphml"), _read_any_xml),
        (r"(?i)(strict\s+)?(di)?graph\b", (".dot", ".gv"), lambda path, repairs: read_dot(read_text(path), repairs)),
        (r"\d+([ \t]+\d+)?[ \t]*[\r\n#]", (".stg",), lambda path, repairs: read_stg(read_text(path), repairs)),
        (r"@\w", (".tgff",), lambda path, repairs: read_tgff(read_text(path), repairs)),
        (_PEGASUS_YAML, (), _read_yaml),
    ]
    if is_job_shop(start, suffix):
        return read_job_shop
    for pattern, _, reader in readers:
        if re.match(pattern, start):
            return reader
    if is_heft_csv(path):
        return lambda path, _: read_heft_csv(path)
    by_suffix = {suffix: reader for _, suffixes, reader in readers for suffix in suffixes}
    return {**by_suffix, ".fjs": read_job_shop}.get(suffix)


def _start(path: PathLike) -> str:
    return _LEADING_COMMENTS.sub("", text_start(path), count=1)


def _read_any_json(path: PathLike, repairs: Repairs) -> WorkGraph | Problem:
    document = read_json(path)
    if isinstance(document, dict) and "devices" not in document:
        if "workflow" in document:
            return read_wfformat(document, repairs)
        if "pegasus" in document:
            return read_pegasus(document, repairs)
        if "task_graph" in document or "dependencies" in document:
            return read_saga(document, repairs)
        if is_partitioning(document):
            return read_partitioning(document, repairs)
    return Problem.from_document(document)


def _read_any_xml(path: PathLike, repairs: Repairs) -> WorkGraph:
    root = from_xml(read_text(path))
    readers = {"adag": read_dax, "graphml": read_graphml}
    if (tag := tag_of(root)) not in readers:
        raise InputError(f"not a Pegasus DAX or GraphML: its root element is <{tag}>, not <adag> or <graphml>")
    return readers[tag](root, repairs)


def _read_yaml(path: PathLike, repairs: Repairs) -> WorkGraph:
    text = read_text(path)
    # A workflow may be far larger than a config, but its aliases may add no more than a config's.
    limit = limits.Limit(len(text) + limits.SETTINGS_BYTES.most, "bytes in this workflow")
    return read_pegasus(from_yaml(text, limit), repairs)

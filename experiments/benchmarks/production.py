"""Speed, dispatch and memory, against production runtimes. It needs two cores.

    python production.py [NETWORK | FILE.onnx ...] [--only speed | dispatch | memory | compiling | ops]

Every database starts empty, and every plan is made before it first runs. OpenVINO joins the table of speeds if it is
installed. ``ops`` has no target, and runs only when asked for: it sets each kind of op beside ONNX Runtime's profile.
"""

import argparse
import importlib.util
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import dask.threaded
import numpy as np
import onnx
import onnxruntime
from harness import Target, judge, median_times, print_machine, validated
from mobilenet import mobilenet_v2
from workloads import two_cores

import hesched as hs
from hesched.graph.feeds import Feeds, random_feeds
from hesched.graph.rewrites import rewritten
from hesched.runtime.model import Tracing
from hesched.workloads.zoo import zoo_model

NETWORKS = "inception_v1", "inception_v2", "resnet50", "squeezenet", "mobilenet_v2", "minilm"
CHAIN, ALLOWANCE = 5000, 400e6
PROFILED_RUNS, MOST_KINDS = 31, 12
KINDS = {
    "MatMul": "MatMul, Gemm",
    "Gemm": "MatMul, Gemm",
    "Reorder": "Permute",
    "Gelu": "Gelu",
    "LayerNorm": "LayerNorm",
}

Figures = dict[Target, float]

_PEAK = """
import ast, re, sys, hesched as hs
from hesched.backends.numba import products
from hesched.graph.feeds import random_feeds
graph = hs.load_graph(sys.argv[1], ast.literal_eval(sys.argv[2]))
with hs.compile(graph) as model:
    for seed in range(3):
        model.run(random_feeds(graph, seed))
    packed = sum(form.nbytes for form in products._PREPARED.values())
    print(sum(model.arena_bytes.values()), packed, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
_FIRST_DEMO = """
from hesched.cli import main
from hesched.support.compilation import timing_compilation
with timing_compilation() as compilation:
    try:
        main(["demo"])
    finally:
        print(compilation.seconds)
"""


class Network:
    def __init__(self, name: str) -> None:
        self.name = name
        is_in_zoo = not name.endswith(".onnx") and name != "mobilenet_v2"
        self.model = zoo_model(name) if is_in_zoo else mobilenet_v2() if name == "mobilenet_v2" else onnx.load(name)
        for node in self.model.graph.node if name == "inception_v1" else ():
            if node.op_type == "LRN":  # ONNX Runtime's is so slow that it would decide the comparison.
                node.op_type = "Identity"
                node.ClearField("attribute")
        loaded = hs.load_graph(f"zoo:{name}" if is_in_zoo else self.model)
        self.shapes = {tensor.name: tensor.shape for tensor in loaded.inputs}
        self.graph = hs.load_graph(self.model, self.shapes)


def planned(graph: hs.Graph, platform: hs.Platform, schedulers: Sequence[str], split: str = "off") -> list[hs.Plan]:
    with hs.ExecTime(":memory:") as db:
        hs.profile(graph, platform, db, split=split, progress=False)
        problem = hs.build_problem(graph, platform, db, split=split)
    return [hs.schedule(problem, name) for name in schedulers]


def session_options(within_ops: int = 1, across_ops: int = 1) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = within_ops, across_ops, 3
    if across_ops > 1:
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    # Its threads spin at full speed within a run, but must not go on into the next contender's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def onnx_runtime(model: onnx.ModelProto, within_ops: int = 1, across_ops: int = 1) -> Callable[[Feeds], object]:
    options = session_options(within_ops, across_ops)
    return partial(onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run, None)


def open_vino(network: Network, threads: int) -> Callable[[Feeds], object]:
    """In float32, where by default it would take bfloat16 if the processor has it."""
    sys.modules.setdefault("openvino_telemetry", None)  # It then does without, and reports nothing to its makers.
    import openvino

    core = openvino.Core()
    model = core.read_model(network.model.SerializeToString())
    model.reshape({name: list(shape) for name, shape in network.shapes.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    return partial(core.compile_model(model, "CPU", settings).create_infer_request().infer, share_inputs=True)


def speed(networks: Sequence[Network]) -> Figures:
    ratios = []
    for network in networks:
        graph, feeds = network.graph, random_feeds(network.graph)
        runs = {"ORT 1": onnx_runtime(network.model)}
        runs |= {"ORT 2 within": onnx_runtime(network.model, 2), "ORT 2 across": onnx_runtime(network.model, 1, 2)}
        if importlib.util.find_spec("openvino"):
            runs |= {f"OpenVINO {threads}": open_vino(network, threads) for threads in (1, 2)}
        with ExitStack() as stack:
            for name, platform, scheduler, split in (
                ("ours 1", hs.load_platform("single"), "fastest", "off"),
                ("ours 2", two_cores(), "search", "auto"),
            ):
                (result,) = validated(graph, platform, planned(graph, platform, [scheduler], split))
                runs[name] = stack.enter_context(hs.compile(graph, platform, result.plan)).run
            times = median_times({name: partial(run, feeds) for name, run in runs.items()})
        print(f"  {network.name:14}", "  ".join(f"{name}: {seconds * 1e3:.2f} ms" for name, seconds in times.items()))
        theirs = min(times["ORT 2 within"], times["ORT 2 across"])
        ratios.append((times["ours 1"] / times["ORT 1"], times["ours 2"] / theirs, times["ours 1"] / times["ours 2"]))
    one, two, scaling = map(statistics.geometric_mean, zip(*ratios, strict=True))
    return {
        Target("one core / ONNX Runtime on one thread", "<=", 0.9): one,
        Target("the same, on our worst network", "<=", 1.1): max(own[0] for own in ratios),
        Target("two cores / its best on two threads", "<=", 0.9): two,
        Target("our one core / our two", ">=", 1.75): scaling,
    }


def kind_of(op_type: str, weights: Sequence[int]) -> str:
    """The two runtimes fuse and rename ops, so only their kinds can be compared."""
    if "Conv" in op_type:
        return "Conv depthwise" if weights[1] == 1 else f"Conv {'x'.join(map(str, weights[2:]))}"
    return next((kind for name, kind in KINDS.items() if name in op_type), op_type)


def ops(networks: Sequence[Network]) -> Figures:
    for network in networks:
        feeds, single, options = random_feeds(network.graph), hs.load_platform("single"), session_options()
        (plan,) = planned(network.graph, single, ["fastest"])
        with tempfile.TemporaryDirectory() as folder, hs.compile(network.graph, single, plan) as model:
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            session, ours = onnxruntime.InferenceSession(network.model.SerializeToString(), options), []
            for _ in range(PROFILED_RUNS):
                session.run(None, feeds)
                ours.append(model.execute(feeds, Tracing.ON).durations)
            events = json.loads(Path(session.end_profiling()).read_text())

        times, theirs = {"ours": Counter(), "ORT": Counter()}, {}
        for step, seconds in zip(model.program.steps, np.median(ours, axis=0), strict=True):
            times["ours"][kind_of(step.type, step.op.inputs[-1 if step.type != "Conv" else 1].shape)] += seconds
        for event in (each for each in events if each["name"].endswith("_kernel_time")):
            shapes = [shape for operand in event["args"]["input_type_shape"] for shape in operand.values()]
            kind = kind_of(event["args"]["op_name"], shapes[:2][-1])
            theirs.setdefault((event["name"], kind), []).append(event["dur"] / 1e6)
        for (_, kind), seconds in theirs.items():
            times["ORT"][kind] += statistics.median(seconds)
        print(f"  {network.name:24}", *(f"{name:>8}" for name in times), " ms")
        for kind, _ in (times["ours"] | times["ORT"]).most_common(MOST_KINDS):
            print(f"    {kind:22}", *(f"{own[kind] * 1e3:8.2f}" for own in times.values()))
    return {}


def compiling(networks: Sequence[Network]) -> Figures:
    """For how long a first demo is in the compiler. The rest of its time depends on how long it waits for calm."""
    with tempfile.TemporaryDirectory() as folder:
        places = {"NUMBA_CACHE_DIR": f"{folder}/code", "XDG_DATA_HOME": f"{folder}/data"}
        started, command = time.perf_counter(), [sys.executable, "-c", _FIRST_DEMO]
        ended = subprocess.run(command, check=True, capture_output=True, cwd=folder, env=os.environ | places)
    print(f"  the first demo takes {time.perf_counter() - started:.0f} s")
    return {Target("seconds to compile on a first demo", "<=", 60): float(ended.stdout.split()[-1])}


def dispatch(networks: Sequence[Network]) -> Figures:
    make, kinds = onnx.helper, list(itertools.islice(itertools.cycle(["Neg", "Abs"]), CHAIN))
    nodes = [make.make_node(kind, [f"x{n}"], [f"x{n + 1}"]) for n, kind in enumerate(kinds)]
    first, last = (make.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [4]) for n in (0, CHAIN))
    chain = make.make_graph(nodes, "chain", [first], [last])
    model = make.make_model(chain, opset_imports=[make.make_opsetid("", 19)], ir_version=9)
    graph, feeds = hs.load_graph(model), {"x0": np.ones(4, np.float32)}
    tasks = {f"x{n + 1}": (np.negative if kind == "Neg" else np.abs, f"x{n}") for n, kind in enumerate(kinds)}
    runs = {"ORT": onnx_runtime(model), "Dask": lambda given: dask.threaded.get(tasks | given, last.name)}
    with ExitStack() as stack:
        for backend in ("numba", "numpy"):
            compiled = stack.enter_context(hs.compile(graph, "single", hs.ManualScheduler(backend)))
            if len(compiled.program.steps) != CHAIN:
                sys.exit("some of the chain's ops were fused")
            runs[backend] = compiled.run
        times = median_times({name: partial(run, feeds) for name, run in runs.items()})
    print("  an op takes", ", ".join(f"{seconds / CHAIN * 1e6:.3f} µs on {name}" for name, seconds in times.items()))
    return {
        Target("dispatch: native / ONNX Runtime", "<=", 1.0): times["numba"] / times["ORT"],
        Target("dispatch: Dask / numpy kernels", ">=", 10): times["Dask"] / times["numpy"],
    }


def memory(networks: Sequence[Network]) -> Figures:
    """The peak of a process that loads a file, compiles it and runs it. Folded weights count as packed."""
    beyond = []
    for network in networks:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(network.model, path := Path(folder) / "model.onnx")
            command = [sys.executable, "-c", _PEAK, path, repr(network.shapes)]
            arena, packed, peak_kib = map(int, subprocess.run(command, check=True, capture_output=True).stdout.split())
        stored, ops = {x for op in network.graph.ops for x in op.inputs if x.is_constant}, rewritten(network.graph).ops
        folded = {x for op in ops for x in op.inputs if x.is_constant and x not in stored}
        parts = [sum(x.nbytes for x in stored), packed + sum(x.nbytes for x in folded), arena]
        beyond.append(peak_kib * 1024 - sum(parts))
        sizes = zip(("peak", "weights", "packed", "arena"), [peak_kib * 1024, *parts], strict=True)
        print(f"  {network.name:14}", "  ".join(f"{name}: {size / 1e6:.0f} MB" for name, size in sizes))
    return {Target("most MB beyond weights, packed weights and arena", "<=", ALLOWANCE / 1e6): max(beyond) / 1e6}


def main() -> None:
    parts = {part.__name__: part for part in (speed, dispatch, memory, compiling, ops)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=NETWORKS)
    parser.add_argument("--only", action="append", choices=parts)
    options = parser.parse_args()
    print_machine()
    networks, figures = list(map(Network, options.networks)), {}
    for name in options.only or list(parts)[:-1]:
        print(name.capitalize())
        figures |= parts[name](networks)
    judge(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()

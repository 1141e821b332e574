"""Work that cannot fit in memory is refused before any of it is allocated."""

import os
import resource
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import hesched as hs
from hesched.formats.onnx import constants
from hesched.support import limits
from tests.support.models import Builder, inception_block, one_op, saved
from tests.support.plans import random_plan


@pytest.fixture
def small_machine(monkeypatch):
    """One whose cgroup allows 100 MB, so that a refusal which is missing costs this one little."""
    monkeypatch.setattr(limits, "cgroup_limits", lambda: [100_000_000])
    limits.host_capacity.cache_clear()
    yield
    limits.host_capacity.cache_clear()


@contextmanager
def refused(purpose):
    tracemalloc.start()
    try:
        with pytest.raises(hs.InputError, match=f"{purpose} needs at least .* of memory, and .* has 100.0 MB"):
            yield
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/jobs/one", {"jobs/memory.max": "1000\n", "jobs/one/memory.max": "max\n"}, [1000]),
        ("4:memory:/a\n1:cpu:/", {"memory/a/memory.limit_in_bytes": "5", "memory/memory.limit_in_bytes": "7"}, [5, 7]),
        ("0::/outside/the/container", {"memory.max": "9"}, [9]),
        (None, {}, []),
    ],
)
def test_every_enclosing_cgroup_counts(tmp_path, membership, files, expected):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(limits.cgroup_limits(tmp_path, tmp_path / "membership")) == expected


@pytest.mark.usefixtures("small_machine")
def test_a_task_graph_is_refused_before_its_text_or_its_tables_fill_the_memory():
    for text, table in (("1 5000\n1 1 1 1\n", "links"), ("9000 2000\n" + "1 1 1 1\n" * 9000, "costs")):
        Path("shop.fjs").write_text(text)
        with refused(f"shop.fjs: its table of {table}"):
            hs.load_problem("shop.fjs")
    os.truncate("shop.fjs", 60_000_000)
    with refused("shop.fjs: reading it"):
        hs.load_problem("shop.fjs")


def test_this_machine_has_room_for_a_little_and_not_for_a_petabyte():
    limits.require_memory(10**8, "a little")
    with pytest.raises(hs.InputError, match="a petabyte needs at least"):
        limits.require_memory(10**15, "a petabyte")


def test_a_limit_on_the_address_space_counts(monkeypatch, small_machine):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (1000, 1000))
    with pytest.raises(hs.InputError, match=r"ulimit -v, has 1\.0 kB"):
        limits.require_memory(1001, "it")


def swelling(elements):
    """Tiny at both ends."""
    build = Builder()
    wide = build.node("Expand", build.input("x", (1,)), np.array([elements]))
    return hs.load_graph(build.model(build.node("ReduceSum", build.node("Neg", wide))))


@pytest.mark.parametrize("graph", [lambda: swelling(10**8), lambda: hs.load_graph(inception_block(batch=10**5))])
def test_each_verb_refuses_what_it_has_no_room_for(graph, small_machine, db):
    graph, platform = graph(), hs.load_platform("single")
    plan = random_plan(graph, platform, 0)
    for verb in (
        lambda: hs.compile(graph),
        lambda: hs.profile(graph, platform, db),
        lambda: hs.validate(graph, platform, plan),
        lambda: hs.compare(graph, "heft", platform, db),
        lambda: hs.interpret(graph, {x.name: np.broadcast_to(np.float32(0), x.shape) for x in graph.inputs}),
    ):
        with refused("ing test"):
            verb()


def test_a_model_that_can_run_may_be_too_large_to_validate(small_machine):
    graph, platform = swelling(5 * 10**6), hs.load_platform("single")
    plan = random_plan(graph, platform, 0)
    hs.compile(graph, platform, plan).close()
    with refused("validating test"):
        hs.validate(graph, platform, plan)


@pytest.mark.parametrize(
    ("line", "purpose"),
    [
        ("profile wide.onnx --shape batch=1000000", "profiling wide"),
        ("run wide.onnx --shape batch=1000000 --interpret", "interpreting wide"),
        ("run wide.onnx --shape batch=5000", "validating wide"),
        ("compare wide.onnx --shape batch=5000", "validating wide"),
        ("profile zoo:cholesky:size=10000,tile=1000", "profiling cholesky"),
        ("schedule zoo:cholesky:size=1000000,tile=500000", "a tile of zeros"),
    ],
)
def test_a_command_refuses_before_it_profiles(line, purpose, small_machine, hesched):
    saved(inception_block("batch"), "wide.onnx")
    status, _, err = hesched(f"{line} --db times.db")
    assert status == 2
    assert f"{purpose} needs at least" in err
    assert hs.ExecTime("times.db").estimates() == {}


def test_patches_and_scratch_count(small_machine):
    graph = hs.load_graph(one_op("Conv", (1, 1, 1), np.ones((1, 1, 50_000), "f"), pads=[50_000] * 2))
    with refused("interpreting test"):
        hs.interpret(graph, {"x0": [[[1]]]})
    with refused("scratch, it"):
        hs.compile(graph, "single", hs.ManualScheduler("numpy"))


def test_a_shape_that_only_the_run_knows_is_refused_then(small_machine):
    build = Builder()
    graph = hs.load_graph(build.model(build.node("Expand", np.float32(1), build.input("shape", (1,), np.int64))))
    with refused("computing it"):
        hs.interpret(graph, {"shape": [10**8]})


def declaring(*dims):
    model = one_op("Neg", np.float32([1]))
    model.graph.initializer[0].dims[:] = dims
    return model


@pytest.mark.parametrize(
    "model",
    [
        one_op("ConstantOfShape", np.array([10**8])),
        one_op("Expand", np.float32(1), np.array([10**8])),
        one_op("Range", *np.float32([0, 10**8, 1])),
        one_op("Range", *np.float32([[0], [10**8], [1]])),
        one_op("Tile", np.float32([1]), np.int32([10**8])),
        one_op("Dropout", (10**9,), outputs=2),
        one_op("Pad", (10**9,), np.array([1, 1]), ()),
        one_op("MaxPool", np.float32([[[1]]]), kernel_shape=[1], pads=[10**8] * 2),
        declaring(10**9),
    ],
    ids=["ConstantOfShape", "Expand", "Range", "lax Range", "lax Tile", "Dropout", "Pad", "MaxPool", "initializer"],
)
def test_loading_makes_no_constant_that_there_is_no_room_for(model, small_machine):
    with refused(""):
        hs.load_graph(model)


def test_functions_that_would_swell_without_bound_are_not_inlined():
    def calling(depth):
        doubling = (f"F{n} (x) => (y) {{ t = mine.F{n + 1} (x)\n y = mine.F{n + 1} (t) }}" for n in range(depth))
        imports = 'opset_import: ["": 18, "mine": 1]'
        return onnx.parser.parse_model(
            f"<ir_version: 9, {imports}> model (float[2] x) => (float[2] y) {{ y = mine.F0 (x) }}"
            + "".join(f'<domain: "mine", {imports}> {f}' for f in [*doubling, f"F{depth} (x) => (y) {{ y = Neg (x) }}"])
        )

    assert len(hs.load_graph(calling(3)).ops) == 8
    with pytest.raises(hs.InputError, match=r"cannot inline its functions: .* 1,099,511,627,776 tasks"):
        hs.load_graph(calling(40))


def test_external_weights_are_measured_before_any_is_read(small_machine):
    model = one_op("Sum", *[np.float32([1])] * 4)
    for stored in model.graph.initializer:
        onnx.external_data_helper.set_external_data(stored, "weights")
        stored.ClearField("raw_data")
    Path("model.onnx").write_bytes(model.SerializeToString())
    with Path("weights").open("wb") as file:
        file.truncate(30_000_000)
    with refused("its external weights"):
        hs.load_graph("model.onnx")


def test_folds_that_together_would_fill_the_memory_are_left_to_the_run(monkeypatch):
    monkeypatch.setattr(constants, "_FREE_BYTES", 1_000_000)
    build = Builder()
    fills = [build.node("ConstantOfShape", np.array([size])) for size in (100_000, 100_000, 100_000, 100_000, 9)]
    assert len(hs.load_graph(build.model(*fills)).ops) == 2


@pytest.mark.parametrize(
    "load",
    [
        lambda: hs.load_graph(inception_block("batch"), {"batch": 2**62}),
        lambda: hs.load_graph(one_op("ConstantOfShape", np.array([0, 2**62, 2**62]))),
        lambda: hs.load_graph(one_op("Unsqueeze", (1,), np.arange(99))),
        lambda: hs.load_graph(f"zoo:cholesky:size={10**12},tile={10**12}"),
    ],
)
def test_a_tensor_that_no_machine_could_hold_is_refused_on_loading(load):
    with pytest.raises(hs.InputError, match="no machine can hold"):
        load()

from collections import Counter
from dataclasses import replace

import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.program import Permute
from hesched.graph.feeds import random_feeds
from hesched.pipeline.tolerance import relative_error
from hesched.profiling.problems import unmeasured_problem
from hesched.profiling.profiler import ENOUGH_SAMPLES
from hesched.scheduling.model import EXECUTORS
from tests.gpu.conftest import gpu_platform
from tests.support.cupy_stand_in import kernels
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, random_model
from tests.support.plans import assert_streams, policy_plan, random_plan, restless


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("seed", range(25))
def test_no_placement_changes_the_outputs(any_gpu, seed, executor):
    graph, platform = hs.load_graph(random_model(seed)), gpu_platform()
    with hs.compile(graph, platform, random_plan(graph, platform, seed, executor)) as model:
        assert list(find_hazards(model.program)) == []
        for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
            assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))


@pytest.mark.parametrize("seed", range(8))
def test_no_policy_changes_the_outputs(any_gpu, seed):
    graph, platform = hs.load_graph(random_model(seed)), gpu_platform()
    with hs.compile(graph, platform, policy_plan(graph, platform, restless(seed))) as model:
        for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
            assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))


@pytest.mark.parametrize("name", ["eager", "dmdar"])
def test_a_policy_is_validated_and_streams(any_gpu, graph, name):
    plan = policy_plan(graph, platform := gpu_platform(), name)
    assert hs.validate(graph, platform, plan).faults == ()
    with hs.compile(graph, platform, plan) as model:
        assert_streams(model, graph)


def test_the_whole_loop(any_gpu, graph, db):
    comparison = hs.compare(graph, "he,heft,random:seed=1,manual:default=first", gpu_platform(), db)
    for row in comparison.rows:
        assert row.validation.faults == ()
        assert row.validation.trace.bytes_moved == row.plan.bytes_moved
    frame = db.to_frame()
    on_gpu = frame[frame["backend"] == "cupy"]
    assert set(on_gpu[on_gpu["kind"] == "op"]["signature"]) == set(on_gpu[on_gpu["kind"] == "launch"]["signature"])
    assert {"host -> gpu0", "gpu0 -> host"} <= set(frame[frame["kind"] == "link"]["name"])


def test_a_failed_run_leaves_nothing_running(any_gpu, graph, monkeypatch):
    failures = [RuntimeError("no luck")]

    def fail_once(out):
        if failures:
            raise failures.pop()

    tamper(monkeypatch, "wide", fail_once)
    with hs.compile(graph, gpu_platform(), hs.ManualScheduler("first", pool="second")) as model:
        with pytest.raises(hs.KernelError, match=r"'wide' .* on first/cupy failed"):
            model.run(random_feeds(graph, 0))
        assert_close(model.run(feeds := random_feeds(graph, 1)), hs.interpret(graph, feeds))


def diamonds():
    """With no views in it: a view's copy can land on bytes that are already right, and then needs no wait."""
    build = Builder()
    x = build.input("x", (4, 4))
    for _ in range(3):
        x = build.node("Sub", build.node("MatMul", x, build.weights(4, 4)), build.node("Tanh", x))
    return hs.load_graph(build.model(x))


@pytest.mark.parametrize("seed", range(10))
def test_removing_any_one_wait_gives_a_wrong_answer(stand_in, seed):
    graph = diamonds()
    platform, feeds = gpu_platform(), random_feeds(graph)
    (expected,) = hs.interpret(graph, feeds).values()
    stand_in.host_wait_s = 0.003

    with hs.compile(graph, platform, random_plan(graph, platform, seed)) as model:

        def is_right():
            (output,) = model.execute(feeds, poisoned=True).outputs.values()
            model._lanes.seats[0].streams.drain()
            return relative_error(output, expected) < 1e-3

        assert is_right()
        waits = list(stand_in.waits)
        assert {stream is None for stream, _ in waits} == {True, False}
        for stand_in.ignored_wait in waits:
            # A host thread that is held up can hide a race once, but not every time.
            assert not all(is_right() for _ in range(20)), waits.index(stand_in.ignored_wait)


def test_validation_sees_a_missing_wait_between_streams(stand_in, graph, monkeypatch):
    monkeypatch.setattr("tests.support.cupy_stand_in.machine.Stream._wait_event", lambda stream, event: None)
    platform = gpu_platform()
    assert not hs.validate(graph, platform, random_plan(graph, platform, 0)).valid


def test_a_run_uploads_nothing_allocates_nothing_and_blocks_only_for_its_output(stand_in, graph):
    with hs.compile(graph, gpu_platform(), hs.ManualScheduler("first", pool="second")) as model:
        stand_in.calls.clear()
        model.run(random_feeds(graph))
        copies = [(step.name, step.target) for step in model.program.steps if isinstance(step, Permute)]
    assert copies == [("image", "gpu0"), ("softmax_out", "host")]
    # One kernel for each of four convolutions, two pools and the softmax, and one after the Gemm.
    assert +stand_in.calls == {"cublas": 1, "kernel": 4 + 2 + 1 + 1, "bytes copied": 4 * (3 * 12 * 12 + 10)}
    assert sum(stream is None for stream, _ in stand_in.waits) == 1


def test_weights_are_uploaded_once_for_all_streams_of_a_gpu(stand_in):
    build = Builder()
    x, shared = build.input("x", (2, 2)), build.node("Identity", build.weights(2, 2))
    graph = hs.load_graph(build.model(*(build.node("MatMul", x, shared, name=name) for name in "ab")))
    platform = gpu_platform()
    stand_in.calls.clear()
    hs.compile(graph, platform, hs.ManualScheduler("first", b="second")).close()
    assert stand_in.calls["upload"] == 1


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_run_is_not_over_while_an_op_that_nothing_reads_is(stand_in, executor):
    build = Builder()
    x = build.input("x", (4,))
    graph = hs.load_graph(build.model(build.node("Tanh", x), build.node("Exp", build.node("Neg", x))))
    graph, platform = replace(graph, outputs=graph.outputs[:1]), gpu_platform()
    plan = hs.ManualScheduler("first").schedule(unmeasured_problem(graph, platform), executor)
    with hs.compile(graph, platform, plan) as model:
        for feeds in (random_feeds(graph, seed) for seed in range(3)):
            assert_close(model.run(feeds), hs.interpret(graph, feeds))


@pytest.mark.parametrize("failing", ["wide", "Gemm"])
def test_a_failure_in_the_driver_names_the_op_and_the_error(stand_in, graph, failing, monkeypatch):
    """The one is a native step, and the other has Python in it."""
    real = kernels.launch
    with hs.compile(graph, gpu_platform(), hs.ManualScheduler("cpu", **{failing: "first"})) as model:
        monkeypatch.setattr(kernels, "launch", lambda *arguments: 1 / 0)
        with pytest.raises(hs.KernelError, match=r"on first/cupy failed: ZeroDivisionError"):
            model.run(random_feeds(graph, 0))
        monkeypatch.setattr(kernels, "launch", real)
        assert_close(model.run(feeds := random_feeds(graph, 1)), hs.interpret(graph, feeds))


def across_two_gpus():
    build = Builder()
    graph = hs.load_graph(build.model(build.node("Abs", build.node("Neg", build.input("x", (2,))))))
    with hs.compile(graph, gpu_platform(), hs.ManualScheduler("first", Abs="far")) as model:
        return [each.tolist() for each in model.run({"x": [1, -2]}).values()]


def test_gpus_that_exchange_tensors_become_peers(stand_in, graph):
    hs.compile(graph, gpu_platform(), hs.ManualScheduler("first", pool="second")).close()
    assert stand_in.peers == set()
    for _ in range(2):  # The second time, they already are.
        assert across_two_gpus() == [[1, 2]]
        assert stand_in.peers == {(0, 1), (1, 0)}


@pytest.mark.parametrize(("limit", "value"), [("can_be_peers", False), ("most_peers", 0)])
def test_gpus_that_cannot_be_peers_still_exchange_tensors(stand_in, limit, value):
    setattr(stand_in, limit, value)
    assert across_two_gpus() == [[1, 2]]
    assert stand_in.peers == set()


def test_the_stand_in_notices_a_copy_without_peer_access(stand_in, monkeypatch):
    monkeypatch.setattr("hesched.runtime.cuda.streams._enable_peer_access", lambda gpu, peer: None)
    with pytest.raises(hs.KernelError, match="peer access is not enabled"):
        across_two_gpus()


def test_a_lane_sleeps_while_it_waits_for_a_gpu(stand_in):
    assert across_two_gpus() == [[1, 2]]
    (event,) = (event for stream, event in stand_in.waits if stream is None)
    assert event._blocks


def test_a_model_that_outgrows_its_gpu_is_refused(stand_in, graph, monkeypatch):
    monkeypatch.setattr("tests.support.cupy_stand_in.machine.Device.mem_info", (0, 1000))
    with pytest.raises(hs.InputError, match=r"stem.*capacity is 900 bytes"):
        hs.compile(graph, gpu_platform(), hs.ManualScheduler("first", stem="first"))


def test_learning_files_an_op_on_a_gpu_and_its_launch_apart(stand_in, db):
    build, platform = hs.GraphBuilder(), gpu_platform()
    build.output(build.op("Neg", build.input("x", (4,))))
    graph = build.build()
    plan = hs.ManualScheduler("first").schedule(unmeasured_problem(graph, platform))
    assert hs.validate(graph, platform, plan, learn_into=db).valid
    learnt = db.to_frame().query("name == 'Neg'")
    assert dict(zip(learnt["kind"], learnt["samples"], strict=True)) == {"op": ENOUGH_SAMPLES, "launch": ENOUGH_SAMPLES}


def test_a_tensor_inside_a_wider_one_is_copied_by_rows_and_changes_its_layout_on_the_gpu(any_gpu, graph, db):
    platform = gpu_platform()
    hs.profile(graph, platform, db)
    problem = hs.build_problem(graph, platform, db)
    plan = hs.schedule(problem, hs.ManualScheduler("cpu/numba", join="first"))
    assert Counter(slot.device for slot in plan.permutes) == {"first": 3, "cpu": 1}
    assert hs.validate(graph, platform, plan, learn_into=db).valid
    assert problem.costs.layouts.launch[problem.costs.layouts.varies, 1].all()


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("seed", range(6))
def test_no_placement_changes_the_outputs_of_frames_in_flight(any_gpu, seed, executor):
    graph, platform = hs.load_graph(random_model(seed)), gpu_platform()
    with hs.compile(graph, platform, random_plan(graph, platform, seed, executor)) as model:
        assert_streams(model, graph)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_frames_take_turns_on_a_gpu_that_has_room_for_one(any_gpu, executor):
    graph, platform = diamonds(), gpu_platform()
    tight = replace(platform, devices=tuple(replace(x, capacity=900) if x.gpu == 0 else x for x in platform.devices))
    with hs.compile(graph, tight, random_plan(graph, tight, 1, executor)) as model:
        assert_streams(model, graph, 16, 1e-4)
        assert model._lanes.overlaps[0].shared == {"gpu0"}

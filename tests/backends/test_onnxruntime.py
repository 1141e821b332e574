from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import hesched as hs
from hesched.backends import load_backend
from hesched.devices.platform import Device
from hesched.graph.feeds import random_feeds
from hesched.graph.ops import DEFINITIONS
from hesched.graph.ops.integers import INTEGER_OPS
from hesched.graph.rewrites import rewritten
from hesched.profiling.keys import recorded_platform
from tests.support.extras import without_onnxruntime  # noqa: F401
from tests.support.models import assert_close, inception_block, one_op, random_model
from tests.support.op_cases import MODELS, each_op_case, each_residual_model

PLATFORM = hs.Platform("both", (Device("cpu0", ("onnxruntime", "numpy"), "test core"),))
ALONE = '[[devices]]\nname = "cpu0"\nbackends = ["onnxruntime"]\n'


def assert_matches_interpreter(model):
    graph = hs.load_graph(model)
    with hs.compile(graph, PLATFORM, hs.ManualScheduler()) as compiled:
        for feeds in (random_feeds(graph, 0), random_feeds(graph, 1)):
            assert_close(compiled.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))
        return {step.backend for step in compiled.program.steps}


@pytest.mark.slow
@each_op_case
def test_what_it_takes_matches_the_interpreter(model):
    assert_matches_interpreter(model)


@each_residual_model
def test_a_fused_residual(model):
    assert assert_matches_interpreter(model) == {"onnxruntime"}


@pytest.mark.parametrize("seed", range(12))
def test_views_and_joins_in_place(seed):
    assert assert_matches_interpreter(random_model(seed)) == {"onnxruntime"}


def test_it_takes_some_form_of_every_standard_op():
    ops = [op for model in MODELS for op in hs.load_graph(model).ops]
    taken = {op.type for op in filter(load_backend("onnxruntime").takes, ops)}
    assert taken == set(filter(onnx.defs.has, DEFINITIONS)) - set(INTEGER_OPS)


def test_a_platform_file_can_have_it_alone(hesched):
    Path("alone.toml").write_text(ALONE)
    assert hesched("run block.onnx --platform alone.toml --json").json["valid"]
    libraries = hesched("devices --platform alone.toml --json").json["backends"]
    assert libraries == {"onnxruntime": f"onnxruntime {onnxruntime.__version__}, 1 thread"}


def test_it_runs_fallback_ops_too(db):
    Path("alone.toml").write_text(ALONE)
    row = hs.compare(hs.load_graph(one_op("Sin", (8,))), "heft", "alone.toml", db).rows[0]
    assert [(slot.type, slot.backend) for slot in row.validation.trace.tasks] == [("Sin", "onnxruntime")]


def test_each_op_has_one_session_of_one_thread_that_is_opened_before_the_run(monkeypatch):
    graph, threads, real = hs.load_graph(inception_block()), [], onnxruntime.InferenceSession
    assert all(map(load_backend("onnxruntime").takes, rewritten(graph).ops))

    def counted(model, options, **keywords):
        threads.append(options.intra_op_num_threads)
        return real(model, options, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counted)
    with hs.compile(graph, PLATFORM, hs.ManualScheduler()) as model:
        model.run(random_feeds(graph))
    views = [op for op in rewritten(graph).ops if op.type in ("Concat", "Flatten")]
    assert threads == [1] * (len(rewritten(graph).ops) - len(views))


def test_an_index_outside_a_table_fails_the_run():
    graph = hs.load_graph(one_op("Gather", np.float32([1, 2]), (1,), dtype=np.int64))
    with hs.compile(graph, PLATFORM, hs.ManualScheduler()) as model, pytest.raises(hs.KernelError, match="bounds"):
        model.run({"x1": [2]})


def test_without_the_extra_a_platform_file_is_refused_and_its_record_still_plans(db, request):
    Path("alone.toml").write_text(ALONE)
    graph = hs.load_graph(one_op("Tanh", (8,)))
    hs.profile(graph, "alone.toml", db)
    request.getfixturevalue("without_onnxruntime")
    with pytest.raises(hs.InputError, match="device 'cpu0': ONNX Runtime is not installed: pip install 'onnxruntime"):
        hs.load_platform("alone.toml")
    assert hs.build_problem(graph, recorded_platform(db), db).backends == ("onnxruntime",)


def test_a_rule_cannot_name_it_on_a_preset(hesched):
    assert "list it among a platform file's backends" in hesched("run block.onnx -s manual:Conv=onnxruntime").err

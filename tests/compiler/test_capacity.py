"""Capacities and subgraph delays on a platform that really runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import Compute
from hesched.graph.feeds import random_feeds
from hesched.graph.model import total_bytes
from hesched.profiling.problems import unmeasured_problem
from tests.support.models import Builder, assert_close, inception_block, random_model, residual_network
from tests.support.problems import some_executor

pytestmark = pytest.mark.filterwarnings("ignore:.*(share a core|to other devices)")


def with_npu(keys):
    Path("npu.toml").write_text(f'devices = [{{name = "cpu"}}, {{name = "npu", memory = "sram", {keys}}}]')
    return hs.load_platform("npu.toml")


def held_in_sram(program):
    ops = [step.op for step in program.steps if isinstance(step, Compute) and step.device.name == "npu"]
    weights = total_bytes({x for op in ops for x in op.inputs if x.is_constant})
    return weights + program.layout.arena_bytes.get("sram", 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_compiled_plan_keeps_within_the_capacity_and_computes_the_same(seed):
    graph = hs.load_graph([random_model(seed), inception_block(), residual_network()][min(seed % 5, 2)])
    spec, executor = ["priority:prefer=npu", f"random:seed={seed}", "heft"][seed % 3], some_executor(seed)
    roomy = with_npu("capacity = 1e9")
    free = held_in_sram(
        lower_plan(graph, roomy, hs.schedule(unmeasured_problem(graph, roomy), spec, executor=executor))
    )
    capacity = int(free * np.random.default_rng(seed).uniform(0.5, 1))
    platform = with_npu(f"capacity = {capacity}")
    with hs.compile(
        graph, platform, hs.schedule(unmeasured_problem(graph, platform), spec, executor=executor)
    ) as model:
        assert held_in_sram(model.program) <= capacity
        assert list(find_hazards(model.program)) == []
        assert_close(model.run(random_feeds(graph)), hs.interpret(graph, random_feeds(graph)), 1e-4)


def test_a_plan_for_a_larger_memory_is_refused_when_compiled():
    graph = hs.load_graph(residual_network())
    plan = hs.schedule(unmeasured_problem(graph, with_npu("capacity = 1e9")), "priority:prefer=npu")
    with pytest.raises(hs.PlanError, match=r"'sram' has a capacity of 20,000 bytes .* for weights and .* for tensors"):
        hs.compile(graph, with_npu("capacity = 20000"), plan)


def test_an_emulated_device_pays_for_each_subgraph_and_its_profile_does_not(db):
    build = Builder()
    x = build.input("x", (4, 4))
    for op_type in ("Flatten", "Tanh", "Softmax", "Exp", "Neg"):
        x = build.node(op_type, x, name=op_type)
    graph, platform = hs.load_graph(build.model(x)), with_npu('unsupported = ["Softmax"], subgraph_delay = 0.25')
    plan = hs.schedule(unmeasured_problem(graph, platform), "priority:prefer=npu")
    program = lower_plan(graph, platform, plan)
    delays = {step.name: program.stretch_of(step, step.name != "Flatten")[1] for step in program.steps}
    assert {name: delay for name, delay in delays.items() if delay} == {"Flatten": 0.25, "Exp": 0.25}
    with hs.compile(graph, platform, plan) as model:
        assert sorted(model._lanes.state.delay_ns)[-3:] == [0, 250_000_000, 250_000_000]
    assert not lower_plan(graph, platform, replace(plan, subgraphs=())).subgraphs


def test_a_recorded_platform_keeps_the_accelerators_limits(db):
    platform = with_npu('supported = ["Conv"], dtypes = ["float32"], capacity = 9000, subgraph_delay = 1e-5')
    graph = hs.load_graph(residual_network())
    hs.profile(graph, platform, db, progress=False)
    recorded = hs.recorded_platform(db)
    assert recorded.devices == platform.devices
    assert hs.build_problem(graph, recorded, db).to_document() == hs.build_problem(graph, platform, db).to_document()

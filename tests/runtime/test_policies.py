"""Online policies in real runs."""

import copy
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import LayoutChange, Permute
from hesched.graph.feeds import random_feeds
from hesched.profiling.problems import unmeasured_problem
from hesched.runtime.model import Tracing, trace_of
from hesched.scheduling.model.frames import Demand
from hesched.scheduling.model.pools import NoRoomError
from tests.support.faults import tamper
from tests.support.models import Builder, assert_close, inception_block, random_model, residual_network
from tests.support.plans import assert_streams, policy_plan, restless

POLICIES = ["eager", "prio", "ws", "lws", "dm", "dmda", "dmdar", "dmdas", "heteroprio", "reheft"]


@pytest.fixture(autouse=True)
def _forgetting_policies(monkeypatch):
    monkeypatch.setattr("hesched.scheduling.scheduler._USERS", {})


@pytest.fixture(scope="module")
def graph():
    return hs.load_graph(inception_block())


def fan(count, length=1):
    """Independent chains, whose ops are named like ``2.0``."""
    build = Builder()
    x, ends = build.input("x", (64,)), []
    for chain in range(count):
        end = x
        for link in range(length):
            end = build.node("Neg", end, name=f"{chain}.{link}")
        ends.append(end)
    return hs.load_graph(build.model(*ends))


def traced(model, plan, feeds):
    return trace_of(model.execute(feeds, Tracing.ON), model.program, plan)


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_gives_the_interpreters_tensors(graph, islands, name):
    result = hs.validate(graph, islands, policy_plan(graph, islands, name))
    assert result.faults == ()
    assert result.to_dict()["online"]
    assert sum(result.error_breakdown_s) == pytest.approx(result.predicted_s - result.measured_s)


@pytest.mark.parametrize("seed", range(20))
def test_memory_is_safe_whatever_a_policy_does(islands, seed):
    graph = hs.load_graph([inception_block, residual_network][seed]() if seed < 2 else random_model(seed))
    with hs.compile(graph, islands, policy_plan(graph, islands, restless(seed), seed)) as model:
        assert list(find_hazards(model.program)) == []
        for feeds in (random_feeds(graph, number) for number in range(4)):
            assert_close(model.execute(feeds, poisoned=True).outputs, hs.interpret(graph, feeds))


@pytest.mark.parametrize("axis", ["channels", "rows"])
def test_memory_is_safe_for_the_parts_of_split_ops(graph, islands, axis):
    rows = {op.name: {"rows": [2, op.output.shape[2] - 2]} for op in graph.ops if op.name in ("stem", "wide")}
    plan = policy_plan(graph, islands, restless(0), sizes=rows if axis == "rows" else {"stem": [4, 4]})
    with hs.compile(graph, islands, plan) as model:
        assert list(find_hazards(model.program)) == []
        assert_streams(model, graph, in_flight=2)


def test_layouts_are_changed_and_copies_made_on_demand(graph, islands):
    taken, placements = Counter(), set()
    plan = policy_plan(graph, islands, restless(0))
    with hs.compile(graph, islands, plan) as model:
        for _ in range(10):
            run = model.execute(random_feeds(graph), Tracing.ON)
            steps = [model.program.steps[index] for index in run.taken]
            taken.update(map(type, steps))
            placements.add(frozenset((x.name, x.device) for x in trace_of(run, model.program, plan).tasks))
            assert max(Counter(x for step in steps for x in step.writes).values()) == 1
            assert len(steps) < len(model.program.steps) / 2
    assert taken[Permute]
    assert taken[LayoutChange]
    assert len(placements) > 1


def test_bytes_are_reused_but_only_where_every_order_allows(three_lanes):
    chain, wide = fan(1, 12), fan(3, 3)
    assert lower_plan(chain, three_lanes, policy_plan(chain, three_lanes, "ws")).layout.arena_bytes == {"host": 512}

    online = lower_plan(wide, three_lanes, policy_plan(wide, three_lanes, "ws"))
    fixed = lower_plan(wide, three_lanes, hs.ManualScheduler().schedule(unmeasured_problem(wide, three_lanes)))
    offsets = {resident.tensor.name: offset for resident, offset in fixed.layout.offsets.items()}
    borrowed = replace(online.layout, offsets={each: offsets[each.tensor.name] for each in online.layout.offsets})
    assert any("share bytes" in hazard for hazard in find_hazards(replace(online, layout=borrowed)))


@pytest.mark.parametrize("name", ["eager", "prio", "ws", "lws", "heteroprio"])
def test_the_others_take_over_from_a_device_that_is_held_up(three_lanes, monkeypatch, name):
    """A fixed plan would leave a third of the ops waiting behind the one that is stuck."""
    graph, others_ran = fan(9), threading.Semaphore(0)

    def wait_for_the_others(out):
        assert all(others_ran.acquire(timeout=60) for _ in range(8))

    tamper(monkeypatch, "0.0", wait_for_the_others)
    for chain in range(1, 9):
        tamper(monkeypatch, f"{chain}.0", lambda out: others_ran.release())
    plan = policy_plan(graph, three_lanes, name)
    with hs.compile(graph, three_lanes, plan) as model:
        trace = traced(model, plan, random_feeds(graph))
    stuck = next(slot for slot in trace.tasks if slot.name == "0.0")
    assert all(slot.start < stuck.finish for slot in trace.tasks)


def test_dm_deals_independent_tasks_as_it_does_in_the_simulation(three_lanes):
    graph = fan(12)
    plan = policy_plan(graph, three_lanes, "dm", seed=1)
    with hs.compile(graph, three_lanes, plan) as model:
        trace = traced(model, plan, random_feeds(graph))
    for device in plan.devices:
        assert [x.name for x in trace.tasks if x.device == device] == [x.name for x in plan.tasks if x.device == device]


def test_a_python_policy_sees_the_real_clock_and_a_fresh_memo(three_lanes):
    graph, calls = fan(1, 4), []

    @hs.policy("last-core")
    def last_core(problem, state):
        state.memo["calls"] = state.memo.get("calls", 0) + 1
        calls.append((state.memo["calls"], state.now))
        for task in state.ready:
            state.place(task, "cpu2")

    plan = policy_plan(graph, three_lanes, last_core)
    with hs.compile(graph, three_lanes, plan) as model:
        for _ in range(2):
            calls.clear()
            run = model.execute(random_feeds(graph), Tracing.ON)
            assert [count for count, _ in calls] == [1, 2, 3, 4]
            assert 0 <= calls[0][1] < calls[1][1] < calls[3][1] < run.seconds
            assert 0 < run.callback_s < run.seconds
            assert {slot.device for slot in trace_of(run, model.program, plan).tasks} == {"cpu2"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("raises", "ZeroDivisionError"), ("idles", "the run is stuck: nothing runs, and the policy has not placed '0.2'")],
)
def test_a_policy_that_fails_in_a_real_run_leaves_the_model_usable(three_lanes, mistake, message):
    graph, is_faulty = fan(1, 4), []

    @hs.policy("moody")
    def moody(problem, state):
        for task in state.ready:
            if not is_faulty or problem.tasks[task] != "0.2":
                state.place(task, task % 3)
            elif mistake == "raises":
                state.place(task, 1 // 0)

    with hs.compile(graph, three_lanes, policy_plan(graph, three_lanes, moody)) as model:
        is_faulty.append(True)
        with pytest.raises(hs.KernelError, match=f"the policy moody failed: .*{message}"):
            model.run(random_feeds(graph))
        is_faulty.clear()
        assert_close(model.run(feeds := random_feeds(graph, 1)), hs.interpret(graph, feeds))


@pytest.mark.parametrize("name", ["ws", "dmda", "reheft"])
def test_a_failing_kernel_leaves_the_model_usable(graph, islands, monkeypatch, name):
    failures = []

    def fail(out):
        if failures:
            raise failures.pop()

    tamper(monkeypatch, "wide", fail)
    with hs.compile(graph, islands, policy_plan(graph, islands, name)) as model:
        for number in range(5):
            failures.append(RuntimeError("no luck"))
            with pytest.raises(hs.KernelError, match=r"'wide' .* failed: RuntimeError: no luck"):
                list(model.stream([random_feeds(graph)] * 6)) if number % 2 else model.run(random_feeds(graph))
            assert_close(model.run(feeds := random_feeds(graph, number)), hs.interpret(graph, feeds))


def test_validation_names_a_wrong_op_wherever_it_ran(graph, islands, monkeypatch):
    tamper(monkeypatch, "wide", lambda out: np.add(out, 1, out=out))
    assert hs.validate(graph, islands, policy_plan(graph, islands, "ws")).diverged_at == "wide"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eager", "lws", "dmdar", "reheft", None])
def test_a_policy_serves_streams(graph, islands, name):
    with hs.compile(graph, islands, policy_plan(graph, islands, name or restless(3))) as model:
        assert_streams(model, graph)
        next(stream := model.stream([random_feeds(graph)] * 20))
        stream.close()
        assert_streams(model, graph, in_flight=2)


def test_frames_of_a_chain_run_side_by_side(three_lanes, monkeypatch):
    graph, together = fan(1, 3), threading.Barrier(3)
    tamper(monkeypatch, "0.1", lambda out: together.wait(60))
    with hs.compile(graph, three_lanes, policy_plan(graph, three_lanes, "eager")) as model:
        assert len(list(model.stream([random_feeds(graph)] * 3, in_flight=3))) == 3


@pytest.mark.slow
def test_two_models_at_their_own_rates(islands, db):
    graph = hs.join({"a": hs.load_graph(inception_block()), "b": fan(2, 3)})
    hs.profile(graph, islands, db, progress=False)
    problem = hs.build_problem(graph, islands, db)
    result = hs.validate_stream(
        graph, islands, problem, hs.schedule(problem, "ws"), fps={"a": 50, "b": 100}, seconds=0.1
    )
    assert result.valid
    for stream in result.streams:
        assert not (stream.measured.finish < stream.measured.release).any()
        assert np.isfinite(stream.measured.finish[0])


def test_an_emulated_accelerator_pays_for_each_subgraph_that_the_run_opens(three_lanes):
    host, npu, _ = three_lanes.devices
    platform, graph = hs.Platform("board", (host, replace(npu, name="npu", subgraph_delay=0.25))), fan(1, 5)

    @hs.policy("there-and-back")
    def there_and_back(problem, state):
        for task in state.ready:
            state.place(task, "cpu0" if problem.tasks[task] == "0.2" else "npu")

    plan = policy_plan(graph, platform, there_and_back)
    with hs.compile(graph, platform, plan) as model:
        model.run(random_feeds(graph))
        delays = zip(model.program.steps, model._lanes.state.delay_ns, strict=True)
        assert tuple(step.name for step, delay in delays if delay) == plan.subgraphs == ("0.0", "0.3")


def test_a_capacity_holds_under_any_placement(three_lanes):
    host, npu, _ = three_lanes.devices
    platform, graph = hs.Platform("board", (host, replace(npu, memory="small", capacity=1024))), fan(4, 3)
    with hs.compile(graph, platform, policy_plan(graph, platform, "eager")) as model:
        assert 0 < model.arena_bytes["small"] <= 1024
        assert_close(model.run(feeds := random_feeds(graph)), hs.interpret(graph, feeds))
        with pytest.raises(NoRoomError, match="lower in_flight"):
            model.stream([feeds], in_flight=8)


def test_a_saved_plan_keeps_its_decisions(graph, islands):
    policy_plan(graph, islands, "dmda").save("plan.json")
    result = hs.validate(graph, islands, hs.load_plan("plan.json"))
    assert result.valid
    assert not result.to_dict()["online"]
    assert "The policy's decisions were fixed beforehand, as in this plan" in result.notes


def test_a_problem_that_lacks_one_of_the_graphs_edges_is_refused(three_lanes):
    problem = unmeasured_problem(graph := fan(1, 3), three_lanes)
    items = problem.graph.items
    fewer = replace(items, read_item=items.read_item[:-1], read_task=items.read_task[:-1])
    plan = hs.schedule(replace(problem, graph=replace(problem.graph, items=fewer, operands=())), "eager")
    with pytest.raises(hs.PlanError, match=r"other tensors or layouts for .*'0.2'"):
        hs.compile(graph, three_lanes, plan)


@pytest.mark.parametrize("edit", [{"memory": np.array([0, 0, 1, 1])}, {"own_copying": frozenset({3})}])
def test_a_problem_with_other_memories_than_the_platform_is_refused(graph, islands, edit):
    problem = unmeasured_problem(graph, islands)
    plan = hs.schedule(replace(problem, machine=replace(problem.machine, **edit)), "eager")
    with pytest.raises(hs.PlanError, match="another memory or way of copying for cpu2"):
        hs.compile(graph, islands, plan)


def test_a_problem_in_which_an_op_follows_another_operands_layout_is_refused(islands):
    build = Builder()
    x = build.input("x", (1, 4, 6, 6))
    total = build.node("Max", build.node("Conv", x, build.weights(4, 4, 1, 1)), x, name="max")
    graph = hs.load_graph(build.model(build.node("Conv", total, build.weights(4, 4, 1, 1))))
    problem = unmeasured_problem(graph, islands)
    task, leader = problem.graph.index("max"), problem.costs.layouts.leader.copy()
    (leader[task],) = set(problem.graph.reads(task)) - {leader[task]}
    costs = replace(problem.costs, layouts=problem.costs.layouts._replace(leader=leader))
    with pytest.raises(hs.PlanError, match=r"other tensors or layouts for .*'max'"):
        hs.compile(graph, islands, hs.schedule(replace(problem, costs=costs), "eager"))


def test_a_problem_from_its_file_runs_under_a_policy(graph, islands):
    unmeasured_problem(graph, islands).save("problem.json")
    with hs.compile(graph, islands, hs.schedule(hs.load_problem("problem.json"), "eager")) as model:
        assert_close(model.run(feeds := random_feeds(graph)), hs.interpret(graph, feeds))


def test_a_stream_has_as_many_seats_as_its_prediction(graph, islands):
    plan = policy_plan(graph, islands, "dmda")
    with hs.compile(graph, islands, plan) as model:
        list(model.stream([random_feeds(graph)]))
        assert len(model._lanes.seats) == Demand().sources(plan)[0].in_flight == 4 + 3 + 1


def test_a_policy_cannot_copy_its_state(three_lanes):
    with pytest.raises(hs.HeschedError, match="the state of a run cannot be copied"):
        policy_plan(fan(2), three_lanes, hs.policy("copying")(lambda problem, state: copy.deepcopy(state)))


def test_charts_take_a_trace_that_strays_from_its_plan(graph, islands):
    homes = {}

    @hs.policy("fickle")
    def fickle(problem, state):
        for task in state.ready:
            state.place(task, homes.get(problem.tasks[task], "cpu0"))

    plan = policy_plan(graph, islands, fickle)
    homes["wide"] = "cpu2"
    with hs.compile(graph, islands, plan) as model:
        trace = traced(model, plan, random_feeds(graph))
    assert "Left out: 1 of the 10 ops" in hs.plot_predictions(plan, trace).axes[0].get_title("left")
    rows = hs.gantt(plan, trace, problem=plan.policy.problem).axes[0].get_yticklabels()
    assert [row.get_text() for row in rows].count("host → right") == 1
    with pytest.raises(hs.PlanError, match="the trace is not of this plan"):
        hs.plot_predictions(plan, replace(trace, tasks=trace.tasks[1:]))


def test_a_graph_without_ops(three_lanes):
    build = Builder()
    graph = hs.load_graph(build.model(build.input("x", (4,))))
    with hs.compile(graph, three_lanes, policy_plan(graph, three_lanes, "ws")) as model:
        assert_close(model.run(feeds := random_feeds(graph)), feeds)


MINE = """
import hesched as hs

@hs.policy("mine")
def mine(problem, state):
    for task in state.ready:
        state.place(task, min(state.devices(task), key=lambda device: state.earliest_finish(task, device)))
"""


@pytest.mark.slow
def test_the_command_times_a_callback_once_and_predicts_with_it(hesched, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    first, second = (hesched("run block.onnx -s mine.py::mine --platform emulated --json").json for _ in range(2))
    assert first["valid"]
    assert first["online"]
    assert first["callback_s"] > 0
    assert first["predicted_callback_s"] == second["predicted_callback_s"] > 0

    (tmp_path / "mine.py").write_text(MINE.replace("min(", "max("))
    edited = hesched("run block.onnx -s mine.py::mine --platform emulated --json").json
    assert edited["predicted_callback_s"] != first["predicted_callback_s"]


def test_time_policy_lengthens_a_chain_by_one_callback_for_each_link(three_lanes, db):
    hs.profile(graph := fan(1, 5), three_lanes, db, progress=False)
    problem = hs.build_problem(graph, three_lanes, db)
    assert hs.time_policy(graph, three_lanes, problem, "dmda", db) is problem
    free, timed = (hs.schedule(x, "reheft") for x in (problem, hs.time_policy(graph, three_lanes, problem, "reheft")))
    assert timed.callback > 0
    assert timed.makespan >= free.makespan + 4 * timed.callback * (1 - 1e-9)


@pytest.mark.slow
def test_the_command_dumps_and_learns_from_a_policy(hesched):
    result = hesched("run block.onnx -s dmda --platform emulated --listing --learn --json").json
    assert result["valid"]
    assert result["online"]
    assert result["predicted_callback_s"] == result["callback_s"] == 0

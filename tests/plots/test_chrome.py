import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

import hesched as hs
from hesched.scheduling.model import Origin, TaskSlot, TransferSlot
from tests.support.problems import HEFT_PAPER, random_problem


def names(document, kind):
    events = document["traceEvents"]
    return {event["tid"]: event["args"]["name"] for event in events if event["name"] == f"{kind}_name"}


def slices(document):
    return [event for event in document["traceEvents"] if event["ph"] == "X"]


def test_a_plan_beside_its_trace_in_microseconds():
    name, origin = '"合"\\</script>', Origin("net", "", "board", "", (), emulated=True)
    common = {"scheduler": "he", "devices": ("cpu", "npu"), "origin": origin}
    plan = hs.Plan(
        makespan=3e-3,
        tasks=[TaskSlot(name, "npu", 1e-3, 3e-3, "numba", "Conv")],
        transfers=[TransferSlot("x", "host", "card", 64, 0, 1e-3)],
        **common,
    )
    trace = hs.Trace(makespan=4e-3, tasks=[TaskSlot(name, "npu", 1.5e-3, 4e-3)], **common)
    document = hs.to_chrome_trace(plan, trace, path="both.json")

    assert json.loads(Path("both.json").read_text(encoding="utf-8")) == document
    assert list(names(document, "process").values()) == [
        "he, predicted: net on board [emulated]",
        "he, measured: net on board [emulated]",
    ]
    threads = names(document, "thread")
    assert list(threads.values()) == ["cpu", "npu", "host → card", "cpu", "npu"]
    assert [
        (each["pid"], threads[each["tid"]], each["name"], each["ts"], each["dur"]) for each in slices(document)
    ] == [
        (1, "npu", name, 1000, 2000),
        (1, "host → card", "x", 0, 1000),
        (2, "npu", name, 1500, 2500),
    ]
    assert (slices(document)[0]["args"]["backend"], slices(document)[1]["args"]["size"]) == ("numba", 64)


def as_perfetto_reads(document, whole=int):
    """The name, start and finish of each slice that Perfetto's importer keeps, in nanoseconds.

    It multiplies microseconds by 1,000, and makes them ``whole``. A thread's open slices are a stack of at most 255.
    One that starts within another and ends after it is dropped. Slices of no length at one moment nest.
    """
    processes, threads = names(document, "process"), names(document, "thread")
    events = document["traceEvents"]
    assert all(type(event[key]) is int and 0 < event[key] < 2**32 for event in events for key in ("pid", "tid"))
    assert len({(event["pid"], event["tid"]) for event in events}) == len(processes) + len(threads)
    assert processes.keys().isdisjoint(threads)
    assert list(document) == ["traceEvents"]  # Some versions took displayTimeUnit for the unit of the times.

    kept, stacks = [], defaultdict(list)
    for event in sorted(slices(document), key=lambda event: event["ts"]):
        start, length, stack = whole(event["ts"] * 1e3), whole(event["dur"] * 1e3), stacks[event["tid"]]
        assert (event["tid"] in threads, length >= 0) == (True, True)
        while stack and stack[-1][1] <= start and not (length == 0 and stack[-1] == (start, start)):
            stack.pop()
        assert all(begin == end for begin, end in stack), "it would be dropped, or shown as a part of another"
        if len(stack) < 255:
            stack.append((start, start + length))
            kept.append((event["name"], start, start + length))
    return sorted(kept)


def in_nanoseconds(plan):
    return sorted((x.name, round(x.start * 1e9), round(x.finish * 1e9)) for x in (*plan.work, *plan.transfers))


@pytest.mark.parametrize("whole", [int, round])
@pytest.mark.parametrize("seed", range(12))
def test_perfetto_keeps_every_slot_with_its_times(seed, whole):
    plan = hs.schedule(random_problem(seed, 30), "roundrobin")
    assert as_perfetto_reads(json.loads(json.dumps(hs.to_chrome_trace(plan))), whole) == in_nanoseconds(plan)


@pytest.mark.parametrize("length", [1001e-9, 0.0])
def test_perfetto_keeps_slices_that_touch_or_pile_up(length):
    tasks = [TaskSlot(f"t{n}", "cpu", n * length, (n + 1) * length) for n in range(600)]
    trace = hs.Trace(scheduler="any", makespan=600 * length, tasks=tasks)
    assert as_perfetto_reads(hs.to_chrome_trace(trace)) == in_nanoseconds(trace)


@pytest.mark.parametrize(("factor", "unit", "end"), [(1, "1", 80e6), (1e12, "1e+09", 80e9), (1e-9, "1e-06", 80e3)])
def test_a_files_own_unit_is_stated(factor, unit, end):
    plan = hs.schedule(hs.load_problem(HEFT_PAPER), "heft")
    tasks = [task._replace(start=task.start * factor, finish=task.finish * factor) for task in plan.tasks]
    document = hs.to_chrome_trace(replace(plan, makespan=80 * factor, tasks=tasks, transfers=()))
    assert names(document, "process") == {1: f"heft, predicted (1 s stands for {unit} in the file's unit)"}
    assert max(event["ts"] + event["dur"] for event in slices(document)) == pytest.approx(end)


def test_a_path_given_by_position_is_refused():
    with pytest.raises(hs.InputError, match="must be of type Plan or Trace, not str"):
        hs.to_chrome_trace(hs.schedule(random_problem(1), "heft"), "out.json")


def test_times_near_the_smallest_float():
    plan = hs.schedule(hs.Problem.from_arrays([[2e-308]], []), "heft")
    assert [(event["ts"], event["dur"]) for event in slices(hs.to_chrome_trace(plan))] == [(0, 20_000)]

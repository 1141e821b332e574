import io
import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

import hesched as hs
from hesched.plots.bar_labels import BarLabels
from hesched.scheduling.model import TaskSlot
from tests.support.problems import chain_with_layouts
from tests.support.timelines import as_trace, emulated


def test_each_device_has_a_row_with_its_bars_and_predicted_is_above_measured(plan):
    trace = hs.Trace(**{field.name: getattr(plan, field.name) for field in fields(hs.Trace)} | {"transfers": ()})
    ax = Figure().subplots()
    hs.gantt(plan, trace, ax=ax)

    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[:3] == labels[-3:] == ["P1", "P2", "P3"]
    first_row = next(collection for collection in ax.collections if isinstance(collection, PolyCollection))
    assert [tuple(path.get_extents().intervalx) for path in first_row.get_paths()] == [(27, 40), (57, 62)]
    heights = {text.get_text().partition(":")[0]: text.get_window_extent().y0 for text in ax.texts}
    assert heights["Predicted"] > heights["Measured in a traced run"]


@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.PDF", b"%PDF")])
def test_formats(plan, name, magic):
    hs.gantt(plan, path=name)
    assert Path(name).read_bytes().startswith(magic)


def test_labels_do_not_collide_at_500_tasks():
    cost = np.random.default_rng(0).exponential(size=(500, 1)) ** 3 * np.ones(4)
    (ax,) = hs.gantt(hs.schedule(hs.Problem.from_arrays(cost), "heft"), path="many.png").axes
    ax.figure.savefig(io.BytesIO())
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) > 5
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_names_stay_text():
    name = r"$\notmath{$ <b>"
    hs.gantt(hs.schedule(hs.Problem.from_arrays([[1]], tasks=[name], devices=[name]), "heft"), path="a.svg")
    assert Path("a.svg").read_text().count(r"$\notmath{$ &lt;b&gt;") == 2


def test_an_empty_plan_is_drawn():
    assert hs.gantt(hs.schedule(hs.Problem.from_arrays([], devices=["a"]), "heft"), path="a.png").axes


def underlined(ax):
    chains = [each for each in ax.collections if each.get_label() == "critical path"]
    return [[tuple(segment[:, 0]) for segment in chain.get_segments()] for chain in chains]


def headings(ax):
    return [text.get_text() for text in ax.texts if text.get_fontweight() == "bold"]


def test_plans_share_one_axis_and_each_has_its_critical_path(problem, plan, ax):
    hs.gantts([plan, hs.schedule(problem, "cpop")], problem=problem, ax=ax)
    assert headings(ax) == ["heft, predicted: 80", "cpop, predicted: 86"]
    assert 86 < ax.get_xlim()[1] < 88
    # In the paper's figure: T1, a copy, T4, T6, a copy, T8, a copy, T10.
    assert underlined(ax)[0] == [(0, 9), (9, 18), (18, 26), (26, 42), (42, 57), (57, 62), (62, 73), (73, 80)]
    assert underlined(ax)[1][-1][1] == 86


def test_a_path_that_is_inferred_says_so_and_can_be_left_out(plan):
    (inferred,), (plain,) = (hs.gantt(plan, critical=critical, path="a.svg").axes for critical in (True, False))
    assert "inferred" in inferred.get_legend().get_texts()[-1].get_text()
    assert underlined(plain) == [[]]


@pytest.mark.parametrize("is_crowded", [False, True])
def test_no_transfer_hides_another(plan, ax, is_crowded):
    if is_crowded:
        plan = hs.schedule(hs.Problem.from_arrays([[1, None]] + [[None, 1]] * 30, [(0, n, 9) for n in range(1, 31)]))
    hs.gantt(plan, ax=ax)
    bars = [
        bar.get_extents() for each in ax.collections if isinstance(each, PolyCollection) for bar in each.get_paths()
    ]
    assert len(bars) == len(plan.tasks) + len(plan.transfers)
    insides = [bar.padded(-1e-6) for bar in bars]
    assert all(bar.count_overlaps(insides) == 1 for bar in insides)


def test_a_dict_gives_headings_and_a_comparison_all_its_plans(problem, plan):
    assert headings(hs.gantts({"ours": plan}, path="a.svg").axes[0]) == ["ours, predicted: 80"]
    comparison = hs.compare(problem, "heft,cpop")
    assert len(headings(hs.gantts(comparison, path="a.svg").axes[0])) == len(comparison.rows)


def test_of_two_platforms_the_emulated_one_is_marked(problem, ax):
    slowed = hs.schedule(emulated(problem), "heft")
    hs.gantts([slowed, replace(slowed, origin=replace(slowed.origin, emulated=False))], ax=ax)
    assert ["emulated" in heading for heading in headings(ax)] == [True, False]


def test_what_cannot_be_drawn_is_refused(problem, plan, ax):
    in_seconds = hs.schedule(emulated(problem), "heft")
    for plans, cause in (([], "no plan"), (plan, "a list"), ([problem], "not Problem"), ([plan, in_seconds], "unit")):
        with pytest.raises(hs.InputError, match=cause):
            hs.gantts(plans, ax=ax)


def test_the_command_takes_several_files_and_exports_for_perfetto(hesched, problem, plan):
    problem.save("problem.json")
    plan.save("a.json")
    plan.save("b.json")
    as_trace(plan).save("c.json")
    assert hesched("gantt a.json b.json c.json --problem problem.json --out all.svg").status == 0
    chart = Path("all.svg").read_text()
    assert all(words in chart for words in ("a.json, predicted", "b.json, predicted", "c.json, measured"))
    assert "inferred" not in chart

    exported = hesched("gantt a.json --format json --out export --json").json["chart_file"]
    events = json.loads(Path(exported).read_text())["traceEvents"]
    assert {event["name"] for event in events if event.get("cat") == "task"} == set(problem.tasks)


def test_the_command_does_not_write_over_its_plan(hesched, plan):
    plan.save("a.json")
    assert "inputs" in hesched("gantt a.json --out a.json").err
    assert hs.load_plan("a.json") == plan


def test_a_permute_has_a_bar_in_its_devices_row_and_is_on_the_critical_path(ax):
    problem = hs.Problem.from_document(chain_with_layouts([99, 4, 99], 1))
    plan = hs.schedule(problem, "he")
    hs.gantt(plan, problem=problem, ax=ax)
    bars = [bar for each in ax.collections if isinstance(each, PolyCollection) for bar in each.get_paths()]
    spans = [(0, 10), (10, 11), (11, 15), (15, 16), (16, 26)]
    assert sorted(tuple(bar.get_extents().intervalx) for bar in bars) == spans
    (path,) = (each for each in ax.collections if each.get_label() == "critical path")
    assert [tuple(line[:, 0]) for line in path.get_segments()] == spans
    events = hs.to_chrome_trace(plan)["traceEvents"]
    assert [event["cat"] for event in events if "cat" in event] == ["task", "permute"] * 2 + ["task"]


def marks_on(figure):
    return {line.get_label(): list(line.get_xdata()) for line in figure.axes[0].lines}


def legend_of(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_a_problems_releases_and_deadlines_are_marked():
    tasks = [{"name": "a", "cost": [2], "release": 1, "deadline": 4}, {"name": "b", "cost": [3], "deadline": 5}]
    problem = hs.Problem.from_document({"devices": ["cpu"], "tasks": tasks, "edges": [{"source": "a", "target": "b"}]})
    figure = hs.gantt(hs.schedule(problem), problem=problem, path="a.png")
    assert marks_on(figure) == {"release": [1], "deadline": [4], "missed deadline": [5]}
    assert marks_on(hs.gantt(hs.schedule(problem), path="a.png")) == {}


def test_a_stream_is_coloured_by_frame_or_model_and_has_its_frames_marked():
    problem = hs.join({"a": hs.Problem.from_arrays([[3]]), "b": hs.Problem.from_arrays([[1]])})
    asked = {"fps": {"a": 0.5, "b": 0.1}, "seconds": 5, "in_flight": 1}
    frames = hs.simulate_stream(problem, hs.schedule(problem), **asked).plan
    by_frame = hs.gantt(frames, color_by="frame", problem=problem, path="a.png")
    assert legend_of(by_frame)[:2] == ["frame 0", "frame 2"]
    assert legend_of(hs.gantt(frames, color_by="model", path="a.png"))[:2] == ["a", "b"]
    assert [label.get_text() for label in by_frame.axes[0].get_yticklabels()] == ["d0", "a frames", "b frames"]
    assert (marks_on(by_frame)["dropped frame"], marks_on(by_frame)["missed deadline"]) == ([2], [2, 4, 6])


@pytest.mark.parametrize(
    ("name", "op_type", "labels"),
    [
        *((name, "Conv", ["Conv"]) for name in ("n15", "472", "node_3", "n15[0:32]", "n15#2")),
        ("left/n15", "Conv", ["left/Conv", "Conv"]),
        *((name, "Gemm", [name, "Gemm"]) for name in ("fc6", "features/3", "n15_gate", "卷积")),
        ("T1", None, ["T1"]),
    ],
)
def test_a_name_gives_way_to_the_type_if_it_tells_nothing_or_does_not_fit(name, op_type, labels):
    assert BarLabels(None).of(TaskSlot(name, "cpu", 0, 1, type=op_type)) == labels

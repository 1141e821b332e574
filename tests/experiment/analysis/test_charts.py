from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import hesched as hs
from hesched.experiment.analysis.charts import plot_ratios
from tests.support.scores import FAILS, random_results, results_of

CHARTS = [plot_ratios, hs.plot_profile, lambda results, **where: hs.plot_sweep(results, "ccr", **where)]


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def points(ax):
    return {bars.get_label(): np.array(bars.lines[0].get_data(), float) for bars in ax.containers}


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_a_profile_of_a_worked_example(ax):
    hs.plot_profile(results_of({"a": [1, 2, 30, FAILS], "b": [2, 2, 10, 5]}), ax=ax)
    curves = {line.get_label(): line.get_data() for line in ax.lines}

    def shares(name):
        steps, heights = curves[name]
        return heights[np.searchsorted(steps, [1, 1.99, 2.01, 2.99, 3.01, 100], side="right") - 1].tolist()

    assert shares("a") == [0.5, 0.5, 0.5, 0.5, 0.75, 0.75]
    assert shares("b") == [0.75, 0.75, 1, 1, 1, 1]
    assert {line.get_drawstyle() for line in ax.lines} == {"steps-post"}
    assert legend(ax) == ["b", "a (1 failed)"]


def test_each_of_twenty_schedulers_has_its_own_look_in_every_chart():
    results = random_results(9, 20)
    profile, sweep = Figure().subplots(2)
    hs.plot_profile(results, ax=profile)
    hs.plot_sweep(results, "ccr", ax=sweep)
    looks = {line.get_label(): (line.get_marker(), line.get_color()) for line in profile.lines}
    assert len(set(looks.values())) == 20
    assert looks == {bars.get_label(): (bars[0].get_marker(), bars[0].get_color()) for bars in sweep.containers}


def test_the_ranking_shows_the_tables_figures(ax):
    results = random_results(20, 3, step=-0.2)
    table = hs.ratios(results)
    plot_ratios(results, ratio="to_bound", ax=ax)
    dots, _, (bars,) = ax.containers[0].lines
    assert ticks(ax.yaxis) == ["s2", "s1", "s0"]
    assert list(dots.get_xdata()) == pytest.approx(table["to_bound"].tolist())
    assert np.array(bars.get_segments())[:, :, 0] == pytest.approx(table[["to_bound_low", "to_bound_high"]].to_numpy())


@pytest.mark.parametrize("ratio", ["to_best", "to_bound"])
def test_a_sweep_shows_the_tables_figures(ax, ratio):
    results = random_results(30, 2)
    table = hs.ratios(results, by="ccr").query("scheduler == 's1'")
    hs.plot_sweep(results, "ccr", ratio=ratio, ax=ax)
    assert points(ax)["s1"] == pytest.approx(table[["ccr", ratio]].to_numpy().T)
    (bars,) = ax.containers[1].lines[2]
    assert np.array(bars.get_segments())[:, :, 1] == pytest.approx(table[[f"{ratio}_low", f"{ratio}_high"]].to_numpy())
    assert (ax.get_xscale(), ticks(ax.xaxis)) == ("log", ["0.1", "1", "10"])


def test_a_column_is_averaged_and_problems_without_the_parameter_are_not_drawn(ax):
    results = results_of({"a": [1] * 4}, tasks=[20, 10, 10, None], gain=[5, -1, 4, 99])
    hs.plot_sweep(results, "tasks", "gain", ax=ax)
    assert points(ax)["a"].tolist() == [[10, 20], [1.5, 5]]


def test_a_failure_is_not_averaged_away(ax):
    hs.plot_sweep(results_of({"a": [1, 1, FAILS], "b": [2, 2, 8]}, tasks=[1, 2, 2]), "tasks", ratio=None, ax=ax)
    assert np.isnan(points(ax)["a"][1]).tolist() == [False, True]
    assert [list(line.get_xdata()) for line in ax.lines if not line.get_clip_on()] == [[2], []]
    assert legend(ax) == ["a (1 failed)", "b"]


@pytest.mark.parametrize(
    ("values", "shown"),
    [(["out", "in"], ["out", "in"]), ([True, False], ["False", "True"]), ([1e9, np.inf], ["1e9", "inf"])],
)
def test_values_that_are_not_numbers_get_points_and_no_line(ax, values, shown):
    hs.plot_sweep(results_of({"a": [1, 1], "b": [2, 3]}, kind=values), "kind", ax=ax)
    assert ticks(ax.xaxis) == shown
    assert {bars.lines[0].get_linestyle() for bars in ax.containers} == {"None"}


def test_the_variants_of_a_scheduler_are_one_line(ax):
    steps = {"search:steps=10,seed=1": 10, "search:steps=20,seed=1": 20}
    results = results_of({"heft": [8], "search:seed=1": [1]} | {label: [40 / n] for label, n in steps.items()})
    hs.plot_sweep(results.assign(steps=results["scheduler"].map(steps)), "steps", ax=ax)
    assert {name: list(y.round(9)) for name, (_, y) in points(ax).items()} == {
        "heft": [8, 8],
        "search:seed=1": [4, 2],
        "search:seed=1 (default)": [1, 1],
    }


def test_so_are_variants_whose_values_hold_commas(ax):
    weights = {"mine:weights=1,2,deep=true": "1,2", "mine:weights=1,4,deep=true": "1,4"}
    results = results_of({label: [1] for label in weights})
    hs.plot_sweep(results.assign(weights=results["scheduler"].map(weights)), "weights", ax=ax)
    assert legend(ax) == ["mine:deep=true"]


def test_a_rival_at_every_value_of_an_option_has_its_failure_counted_once(ax):
    results = results_of({"exact": [FAILS], "wba:rounds=1": [2], "wba:rounds=3": [1]})
    hs.plot_sweep(results.assign(rounds=[None, 1, 3]), "rounds", ax=ax)
    assert legend(ax) == ["exact (1 failed)", "wba"]


@pytest.mark.parametrize("plot", CHARTS)
def test_names_stay_text_and_emulation_is_stated(plot):
    names = ["<script>", "$\\frac{$", "_hidden", '="任务"', "007"]
    plot(results_of({name: [1, 2] for name in names}, ccr=["$a$", "$b$"], emulated=[True] * 2), path="chart.svg")
    written = {element.text for element in ElementTree.parse("chart.svg").findall(".//{*}text")}
    assert set(names) <= written
    assert any("(emulated)" in text for text in written if text)


@pytest.mark.parametrize("plot", CHARTS)
@pytest.mark.filterwarnings("error")
def test_one_case_of_no_length_is_drawn_and_no_cases_are_refused(plot, tmp_path):
    assert isinstance(plot(results_of({"a": [0]}, ccr=[1]), path="chart.pdf"), Figure)
    assert (tmp_path / "chart.pdf").read_bytes().startswith(b"%PDF")
    for nothing in (pd.DataFrame(), results_of({"a": [FAILS]}, ccr=[1])):
        with pytest.raises(hs.InputError, match=r"no (problem|case) has"):
            plot(nothing, path="chart.pdf")


def test_mistyped_names_get_a_suggestion(ax):
    results = random_results(3, 2)
    with pytest.raises(hs.InputError, match="did you mean 'ccr'"):
        hs.plot_sweep(results, "crr", ax=ax)
    with pytest.raises(hs.InputError, match="did you mean 'to_bound'"):
        hs.plot_sweep(results, "ccr", ratio="tobound", ax=ax)
    with pytest.raises(hs.InputError, match="did you mean 'to_best'"):
        plot_ratios(results, ratio="best", ax=ax)


@pytest.mark.parametrize(("parameter", "said"), [("ccr", "means"), ("bandwidth", "means (emulated)")])
def test_a_sweep_says_emulated_of_the_problems_that_it_draws(ax, parameter, said):
    results = results_of({"a": [1, 2]}, ccr=[1, np.nan], bandwidth=[np.nan, 1e9], emulated=[False, True])
    hs.plot_sweep(results, parameter, ax=ax)
    assert ax.get_title("left").endswith(said)


@pytest.mark.parametrize(
    ("metric", "ratio", "means", "label"),
    [
        ("makespan", "auto", [1, 2], "makespan ÷ the best"),
        ("measured_s", "auto", [1, 2], "measured ÷ the best"),
        ("measured_s", None, [5, 10], "measured (s)"),
        ("slr", "auto", [5, 10], "SLR"),
        ("scheduling_s", "to_best", [1, 2], "scheduling ÷ the best"),
        ("speedup", "to_best", [2, 1], "the best ÷ speedup"),
    ],
)
def test_the_metric_is_a_column_and_the_ratio_says_what_is_drawn_of_it(ax, metric, ratio, means, label):
    results = results_of({"a": [2, 8], "b": [4, 16]}, ccr=[1, 1]).rename(columns={"makespan": metric})
    hs.plot_sweep(results, "ccr", metric, ratio=ratio, ax=ax)
    assert [points(ax)[name][1, 0] for name in "ab"] == pytest.approx(means)
    assert ax.get_ylabel() == label


@pytest.mark.parametrize("call", [plot_ratios, hs.plot_profile, hs.ratios, lambda x, m: hs.plot_sweep(x, "ccr", m)])
def test_a_ratio_given_as_the_metric_is_told_where_it_goes(call):
    with pytest.raises(hs.InputError, match="write ratio='to_bound'"):
        call(random_results(3, 2), "to_bound")


def test_a_failure_is_a_speedup_of_zero(ax):
    results = results_of({"a": [4, FAILS], "b": [3, 3]}, ccr=[1, 1]).rename(columns={"makespan": "speedup"})
    hs.plot_sweep(results, "ccr", "speedup", ax=ax)
    assert [points(ax)[name][1, 0] for name in "ab"] == [2, 3]
    assert legend(ax) == ["a (1 failed)", "b"]


def test_a_scheduler_keeps_its_look_in_every_chart_of_a_study(tmp_path):
    def looks(plot, rows, *arguments):
        ax = Figure().subplots()
        plot(rows, *arguments, ax=ax)
        lines = {line.get_label(): line for line in ax.lines} | {bars.get_label(): bars[0] for bars in ax.containers}
        return {name: (line.get_color(), line.get_marker()) for name, line in lines.items() if name in legend(ax)}

    alphas = {f"a:alpha={n}": n for n in range(7)}
    made = results_of({label: [1, 2] for label in [*alphas, "cpop", "heft"]}, ccr=[1, 2])
    made = made.assign(case="c", workload="w", instance=0, platform="p", predicted_s=1, measured_s=1)
    made.assign(alpha=made["scheduler"].map(alphas)).to_csv(tmp_path / "results.csv")
    results = hs.load_results(tmp_path)

    by_ccr, by_alpha = (looks(hs.plot_sweep, results, name) for name in ("ccr", "alpha"))
    assert by_alpha == {"a": by_ccr["a:alpha=0"], "cpop": by_ccr["cpop"], "heft": by_ccr["heft"]}
    assert len({colour for colour, _ in by_alpha.values()}) == 3
    only_heft = results[results["scheduler"] == "heft"]
    for plot, *arguments in ([hs.plot_profile], [hs.plot_sweep, "ccr"], [hs.plot_predictions]):
        assert looks(plot, only_heft, *arguments)["heft"] == by_ccr["heft"]


@pytest.mark.parametrize("plot", [hs.plot_ratios, hs.plot_profile, partial(hs.plot_sweep, parameter="ccr")])
def test_a_figure_for_a_column_has_all_its_words_inside_at_seven_points_or_more(plot):
    names = ["heft", "$1_$", "search:seconds=10.0,seed=3", *(f"mine:alpha={n}" for n in range(5))]
    results = pd.DataFrame(
        {"problem": p, "scheduler": name, "ccr": 10.0 ** (p % 3), "makespan": 1 + (p * n) % 5, "emulated": True}
        for p in range(12)
        for n, name in enumerate(names)
    )
    figure = plot(results, width="column", path="column.pdf")
    figure.draw_without_rendering()
    (ax,), whole = figure.axes, figure.get_tightbbox()
    assert figure.get_figwidth() == 3.3
    assert min(whole.x0, whole.y0, 3.3 - whole.x1, figure.get_figheight() - whole.y1) >= 0
    assert {text.get_fontsize() for text in figure.findobj(Text) if text.get_text()} == {7, 8}
    assert ax.get_position().width > 0.45
    for legend in figure.legends:
        assert {text.get_text() for text in legend.get_texts()} == set(names)
        assert legend.get_window_extent().y1 <= ax.get_tightbbox().y0
    for bad in ({"width": "wide"}, {"width": 240}, {"width": 3, "ax": ax}):
        with pytest.raises(hs.InputError, match="width"):
            plot(results, **bad)

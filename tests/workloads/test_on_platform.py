"""Generated graphs with the costs of an imported platform."""

from pathlib import Path

import pytest

import hesched as hs

ROOT = Path(__file__).parents[2]
MIRAGE, TILE = ROOT / "data" / "mirage" / "mirage.toml", 960 * 960 * 4


def test_cholesky_has_the_published_times():
    problem = hs.generate("cholesky", tiles=4, platform=MIRAGE, item_bytes=TILE)
    assert problem.devices == (*(f"core{n}" for n in range(9)), "gpu0", "gpu1", "gpu2")
    on_core = 4 * 18_849.69 + 6 * 45_646.76 + 6 * 43_890.10 + 4 * 87_780.20
    assert hs.schedule(problem, "fastest:device=core0").makespan == pytest.approx(on_core / 1e6)
    assert problem.cost[problem.tasks.index("gemm_0_2_1"), -1] == pytest.approx(2_805.49e-6)
    assert problem.origin.imported


def test_each_tile_goes_to_a_gpu_once_and_comes_back_once():
    plan = hs.schedule(hs.generate("cholesky", tiles=4, platform=MIRAGE, item_bytes=TILE), "fastest:device=gpu0")
    times = {"host": 10e-6 + TILE / 6.0e9, "gpu0": 10e-6 + TILE / 6.5e9}
    assert sorted(copy.source for copy in plan.transfers) == ["gpu0"] * 10 + ["host"] * 10
    assert [copy.finish - copy.start for copy in plan.transfers] == pytest.approx(
        [times[x.source] for x in plan.transfers]
    )


def test_rows_may_name_tasks_and_drawn_edges_keep_their_proportions():
    Path("times.csv").write_text("node,type,ms\n,t,2\nt3,,5\n")
    Path("one.toml").write_text('devices = [{name = "cpu", costs = "times.csv"}]')
    problem = hs.generate("layered", tasks=6, platform="one.toml", item_bytes=100)
    assert (problem.cost[:, 0] * 1e3).tolist() == [2, 2, 2, 5, 2, 2]
    drawn = hs.generate("layered", tasks=6).graph.items.size
    assert problem.graph.items.size == pytest.approx(drawn * 100 / drawn.mean())


@pytest.mark.filterwarnings("ignore:.*match no task")
@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("fft", {"points": 2, "platform": MIRAGE, "item_bytes": 1}, r"has a time for 'call_0' \(call\)"),
        ("cholesky", {"tiles": 2, "platform": MIRAGE}, "it needs item_bytes"),
        ("cholesky", {"tiles": 2, "platform": MIRAGE, "item_bytes": 1, "ccr": 2}, "takes no ccr"),
        ("cholesky", {"tiles": 2, "platform": "single"}, "these devices need costs: cpu0"),
        ("cholesky", {"tiles": 2, "item_bytes": 1}, "goes with a platform"),
    ],
)
def test_what_does_not_fit_is_named(name, parameters, message):
    with pytest.raises(hs.InputError, match=message):
        hs.generate(name, **parameters)


@pytest.mark.slow
def test_a_sweep_follows_an_edited_table(hesched):
    Path("one.toml").write_text('devices = [{name = "cpu", costs = "times.csv"}]')
    Path("sweep.toml").write_text(
        'schedulers = ["heft"]\nworkloads = [{generator = "tree", tasks = [3, 4], platform = "one.toml"}]'
    )
    for ms in (1, 2):
        Path("times.csv").write_text(f"type,ms\nt,{ms}\n")
        assert hesched("experiment sweep.toml --out sweep").status == 0
        results = hs.load_results("sweep")
        assert (results["makespan"] * 1e3).tolist() == pytest.approx([3 * ms, 4 * ms])
        assert results["imported"].all()

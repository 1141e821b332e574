"""How schedulers rank, and which differences are more than chance.

Results first become ``Scores``, a problem × scheduler table, from which every statistic and chart starts.
A failed case scores infinity and is never dropped: a scheduler that gave up on the hard problems would otherwise
be judged on the easy ones alone. A case that is simply not in the results scores NaN. In energy, a plan that misses
its deadline has failed too, since slowness is the easiest way to save it.

The repeats of a problem under noise, and a scheduler's seeds, are averaged first. So a problem always counts once.

Everything works on the logarithms of ratios within one problem. So a problem counts the same whatever its size or
unit of time, twice as slow cancels twice as fast, and the order of two schedulers does not depend on what they are
both divided by. An arithmetic mean of ratios has neither of the last two properties.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from hesched.experiment.results import DRAWN, has_draws, objectives_of
from hesched.scheduling.labels import label_among
from hesched.scheduling.model.objectives import FIGURES, MAKESPAN
from hesched.support.errors import InputError, require, require_type, unknown

Floats = NDArray[np.float64]

NOISE = 1e-9
"""Times that differ by a smaller share than this are the same sum, added up in another order."""
HIGHER_IS_BETTER = ("speedup", "efficiency", "throughput")
OWN_FIGURE = "objective's figure"
"""As a metric: in each row, the figure of that row's objective."""
RATIOS = {"to_best": "the best", "to_bound": "the lower bound"}
"""By the name of each ratio, what it divides by."""
CONFIDENCE, SEED = 0.95, 0

_SAME_FIGURE = {"predicted_s": "makespan", "throughput": "period"}
"""A bound on the second is one on the first, as it is scored. It says nothing certain of a measured time."""
_RATIO_COLUMNS = (
    *("scheduler", "problems", "left_out", "failed", "best", "median_to_best"),
    *("to_best", "to_best_low", "to_best_high", "to_bound", "to_bound_low", "to_bound_high"),
)
_PAIR_COLUMNS = ("scheduler", "rival", "wins", "ties", "losses", "failed", "rival_failed", "p", "p_holm", "better")
_DIGITS_ABOVE_NOISE = 9
_RESAMPLES, _FEWEST_TO_RESAMPLE = 2000, 10
_MOST_DRAWS_AT_ONCE = 2**20
_MOST_FOR_AN_EXACT_TEST = 50


class _Unchosen(str):
    """The released default of ``metric``, which can be told from a caller's own ``"makespan"``."""


BY_OBJECTIVE = _Unchosen("makespan")


def metric_of(results: pd.DataFrame, metric: str) -> str:
    """The metric that the caller chose, or else the figure of the results' objective."""
    require_type("results", results, pd.DataFrame)
    if metric is not BY_OBJECTIVE:
        return metric
    objectives = objectives_of(results).unique()
    return OWN_FIGURE if len(objectives) > 1 else FIGURES[next(iter(objectives), MAKESPAN)]


@dataclass(frozen=True)
class Scores:
    problems: NDArray[np.intp]
    """Their numbers, which are the same in every group."""
    schedulers: list[str]
    values: Floats
    """Problem × scheduler. Lower is better."""
    best: Floats
    """For each problem, the lowest value in any group; infinite if no scheduler solved it."""
    bound: Floats
    """For each problem, the tightest lower bound that any scheduler gave, as a mean over its draws."""
    ids: NDArray[np.object_]
    """For each problem, what the results call it."""

    @property
    def failures(self) -> NDArray[np.int64]:
        return np.asarray(np.isinf(self.values).sum(axis=0))

    def comparable(self) -> "Scores":
        """Only the problems that every scheduler was given and some scheduler solved."""
        kept = ~np.isnan(self.values).any(axis=1) & np.isfinite(self.best)
        by_problem = self.values[kept], self.best[kept], self.bound[kept], self.ids[kept]
        return Scores(self.problems[kept], self.schedulers, *by_problem)

    def worst_first(self, scheduler: int) -> NDArray[np.intp]:
        """The places of the problems, by that scheduler's ratio to the best. The larger value settles a tie."""
        values = self.values[:, scheduler]
        return np.lexsort((-values, -_log_ratio(values, self.best)))

    def to_best(self) -> Floats:
        return _log_ratio(self.values, self.best[:, None])

    def to_bound(self) -> Floats:
        """Without the problems whose bound is unknown, or is a zero that nobody reaches."""
        telling = (self.bound > 0) | (self.bound == self.best)
        return _log_ratio(self.values[telling], self.bound[telling, None])

    def ranked(self) -> Self:
        """The schedulers by their mean ratio to the best, and those whose mean is infinite by how often it is.

        A ratio to a best of zero is infinite too, but a failure is worse.
        """
        comparable = self.comparable()
        logs = comparable.to_best()
        lost = np.isinf(logs)
        order = np.lexsort((np.where(lost, 0, logs).sum(axis=0), lost.sum(axis=0), comparable.failures))
        return replace(self, schedulers=[self.schedulers[n] for n in order], values=self.values[:, order])


def _log_ratio(values: Floats, reference: Floats) -> Floats:
    """Logarithms of ratios, in which noise, two zeros and two failures all come to exactly 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(values / reference)
    return np.where((values == reference) | (np.abs(logs) <= NOISE), 0.0, logs)


def grouped_scores(
    results: pd.DataFrame, metric: str, by: Sequence[str] = (), *, for_ratios: bool = True
) -> Iterator[tuple[tuple[Any, ...], Scores]]:
    """Each combination of values of the ``by`` columns, with its scores. Neither depends on the order of rows.

    ``for_ratios``, a metric in which higher is better is turned upside down, so that the lowest score is the best.
    """
    metric = metric_of(results, metric)
    require_type("metric", metric, str)
    require("scheduler" not in by, "results are always split by scheduler; name other columns, or none")
    if not results.empty:
        _require_columns(results, metric, by)
        results = _with_shared_draws(results)
    if results.empty:
        return

    schedulers, labels = pd.factorize(results["scheduler"].map(str), sort=True)
    cases = pd.DataFrame({"problem": pd.factorize(results["problem"], sort=True)[0], "scheduler": schedulers})
    cases["value"], cases["bound"] = values_and_bounds(results, metric)
    require((cases["problem"] >= 0).all(), "some rows have no problem, so there is nothing to pair them with")
    require(not for_ratios or not (cases["value"] < 0).any(), f"{metric!r} has negative values, which have no ratios")
    draw = pd.factorize(results["noise_seed"], sort=True)[0] if has_draws(results) else np.zeros(len(cases), int)
    if {*DRAWN} & {*by}:  # Each draw then has a best of its own.
        cases["problem"] = cases.groupby([cases["problem"], draw]).ngroup()
    # What a solver proved without duplication is no bound where a plan that duplicates has beaten it.
    by_draw = cases["value"].replace(np.inf, np.nan).groupby([cases["problem"], draw])
    least = 1 / by_draw.transform("max") if metric in HIGHER_IS_BETTER else by_draw.transform("min")
    cases["bound"] = cases["bound"].mask(cases["bound"] > least * (1 + NOISE))
    # Each draw has its own bound, and only their mean bounds the mean of the draws.
    bound = cases.pop("bound").groupby([cases["problem"], draw]).max().groupby(level=0).mean().to_numpy()
    ids = np.empty(len(bound), object)
    ids[cases["problem"].to_numpy()] = results["problem"].to_numpy()

    keys = [f"by{n}" for n in range(len(by))]
    levels = []
    for key, name in zip(keys, by, strict=True):
        cases[key], values = _coded(results[name])
        levels.append(values)
    cases = _measured(cases)
    for key, values in zip(keys, levels, strict=True):
        cases = _shared_out(cases, key, absent=len(values) - 1)

    # Repeats of a case are one observation. Their mean is taken apart from failures, where pandas would give NaN.
    repeats = cases.assign(failed=np.isinf(cases["value"])).groupby([*keys, "problem", "scheduler"])
    cells = repeats["value"].mean().mask(repeats["failed"].any(), np.inf).reset_index()
    if for_ratios and metric in HIGHER_IS_BETTER:
        cells["value"] = (1 / cells["value"]).mask(np.isinf(cells["value"]), np.inf)
    best = cells.groupby("problem")["value"].min().reindex(range(len(bound))).to_numpy()
    if cells.empty:
        return

    # The cells are sorted by group, so each group is one stretch of them.
    problem, scheduler, value, codes = (cells[name].to_numpy() for name in ("problem", "scheduler", "value", keys))
    starts = np.flatnonzero((codes[1:] != codes[:-1]).any(axis=1)) + 1
    for members in np.split(np.arange(len(cells)), starts):
        problems, row = np.unique(problem[members], return_inverse=True)
        present, column = np.unique(scheduler[members], return_inverse=True)
        table = np.full((len(problems), len(present)), np.nan)
        table[row, column] = value[members]
        group = tuple(values[code] for values, code in zip(levels, codes[members[0]], strict=True))
        yield (
            group,
            Scores(problems, [labels[n] for n in present], table, best[problems], bound[problems], ids[problems]),
        )


def _with_shared_draws(results: pd.DataFrame) -> pd.DataFrame:
    """Without the draws that some of a problem's schedulers lack, or their means would be over different luck."""
    if not has_draws(results):
        return results
    in_draw, in_problem = (
        results.groupby(keys, dropna=False)["scheduler"].transform("nunique")
        for keys in (["problem", "noise_seed"], ["problem"])
    )
    return results[np.array(in_draw == in_problem, bool)]


def values_and_bounds(results: pd.DataFrame, metric: str) -> tuple[Floats, Floats]:
    """Each row's value, which is infinite for a failure, and its lower bound, if that is a bound on this metric."""
    figures = objectives_of(results).map(FIGURES).to_numpy()
    columns = figures if metric == OWN_FIGURE else np.full(len(results), metric, object)
    values, bounds = np.full((2, len(results)), np.nan)
    for column in set(columns):
        values = np.where(columns == column, _numbers(results, column), values)
        if "lower_bound" in results:
            is_bounded = (columns == column) & (figures == _SAME_FIGURE.get(column, column))
            bounds[is_bounded] = _numbers(results[is_bounded], "lower_bound")
    if (is_tardiness := columns == "tardiness").any() and "makespan" in results:
        # A tardiness is a difference of times. Their rounding would be infinitely worse than an exact zero.
        noise = np.where(is_tardiness, NOISE * _numbers(results, "makespan"), 0)
        values, bounds = (np.where(np.abs(each) <= noise, 0.0, each) for each in (values, bounds))
    return np.where(_failed(results) | (columns == "energy") & missed_deadlines(results), np.inf, values), bounds


def missed_deadlines(results: pd.DataFrame) -> NDArray[np.bool_]:
    if "misses_deadline" not in results:
        return np.zeros(len(results), bool)
    return results["misses_deadline"].isin([True]).to_numpy() | _says(results["misses_deadline"], "true")


def on_time(results: pd.DataFrame) -> dict[str, int]:
    """By scheduler, the cases with no tardiness. Ratios cannot show those, nor by how much the others are late."""
    values, _ = values_and_bounds(results, "tardiness")
    return {
        str(name): int(count)
        for name, count in pd.Series(values == 0).groupby(results["scheduler"].to_numpy()).sum().items()
    }


def _require_columns(results: pd.DataFrame, metric: str, by: Sequence[str]) -> None:
    require(
        metric in results or metric not in RATIOS,
        f"metric is a column of the results, such as 'makespan', and {metric!r} is a ratio: "
        f"write ratio={metric!r} in plot_ratios and plot_sweep, and leave it out elsewhere",
    )
    for name in ("problem", "scheduler", metric, *by):
        if name not in results and name != OWN_FIGURE:
            raise unknown("column", str(name), map(str, results.columns))


def _numbers(results: pd.DataFrame, column: str) -> Floats:
    try:
        return results[column].to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise InputError(f"the column {column!r} does not hold numbers") from None


def _failed(results: pd.DataFrame) -> NDArray[np.bool_]:
    failed = np.zeros(len(results), bool)
    if "status" in results:
        failed |= ~_says(results["status"], "ok")
    if "valid" in results:
        failed |= results["valid"].isin([False]).to_numpy() | _says(results["valid"], "false")
    return failed


def _says(column: pd.Series, word: str) -> NDArray[np.bool_]:
    """A frame may have come through a spreadsheet, which changes the case of words."""
    return np.array([str(cell).strip().lower() == word for cell in column], bool)


def _coded(column: pd.Series) -> tuple[NDArray[np.intp], list[Any]]:
    """Numbers ascending, text as it first appears, which is the config's order, and last NaN for no value."""
    is_ordered = pd.api.types.is_numeric_dtype(column.infer_objects()) or column.dtype == "category"
    codes, values = pd.factorize(column, sort=is_ordered)
    return np.where(codes < 0, len(values), codes), [*values.tolist(), np.nan]


def _measured(cases: pd.DataFrame) -> pd.DataFrame:
    """Without the problems that the metric does not apply to, as a measured time does not to a simulated one."""
    problem, value = cases["problem"], cases["value"]
    applies = problem.isin(problem[np.isfinite(value)]) | ~problem.isin(problem[value.isna()])
    return cases[applies & value.notna()]


def _shared_out(cases: pd.DataFrame, key: str, absent: int) -> pd.DataFrame:
    """A scheduler that lacks another's option is a rival at each of that option's values."""
    lacking = cases[key] == absent
    offered = cases.loc[~lacking, ["problem", key]].drop_duplicates()
    copies = cases[lacking].drop(columns=key).merge(offered, how="left", on="problem")
    return pd.concat([cases[~lacking], copies.fillna({key: absent}).astype({key: np.intp})])


def ratios(
    results: pd.DataFrame,
    metric: str = BY_OBJECTIVE,
    *,
    by: str | Sequence[str] = (),
    confidence: float = CONFIDENCE,
    seed: int = SEED,
) -> pd.DataFrame:
    """A row for each scheduler, best first, in each group of the ``by`` columns.

    Unless it is given, ``metric`` is the figure of each row's objective. A lower one is better, except for ``speedup``,
    ``efficiency`` and ``throughput``, whose ratio is the best over the value.
    ``to_best`` and ``to_bound`` are geometric means of the ratio to the problem's best value and to its lower bound,
    with intervals over problems in ``_low`` and ``_high``. All of a group's means are over the same
    ``problems``; one that some scheduler lacks, or that none solved, is ``left_out``. ``best`` counts those on which
    no scheduler did better. A case that ``failed`` has an infinite ratio, and so then has the mean.
    """
    require(0 < confidence < 1, f"confidence must be between 0 and 1, such as 0.95, not {confidence}")
    require(seed >= 0, f"seed must not be negative, but is {seed}")
    by = _grouping(by, _RATIO_COLUMNS)
    rows = [
        (*group, *row)
        for group, scores in grouped_scores(results, metric, by)
        for row in _ratio_rows(scores.ranked(), confidence, seed)
    ]
    return pd.DataFrame(rows, columns=[*by, *_RATIO_COLUMNS])


def pairwise(
    results: pd.DataFrame,
    metric: str = BY_OBJECTIVE,
    *,
    by: str | Sequence[str] = (),
    scheduler: str | None = None,
    tolerance: float = NOISE,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """A row for each pair of schedulers, or for ``scheduler`` against each rival, in each group of ``by``.

    ``wins``, ``ties`` and ``losses`` are over the problems that both were given. Values within ``tolerance`` of each
    other, as a share, tie; a failure loses to any result. ``p`` is the two-sided Wilcoxon signed-rank test's on log
    ratios, and ``p_holm`` is corrected for all rows of the table. ``better`` names the winner if that is at most
    ``alpha``.
    """
    require(0 < alpha < 1, f"alpha must be between 0 and 1, such as 0.05, not {alpha}")
    require(0 <= tolerance < np.inf, f"tolerance must be a share from 0 up, such as 0.02, not {tolerance}")
    by = _grouping(by, _PAIR_COLUMNS)
    groups = list(grouped_scores(results, metric, by))
    known = sorted({name for _, scores in groups for name in scores.schedulers})
    if groups and scheduler is not None:
        scheduler = label_among(str(scheduler), known)
    rows = [(*group, *row) for group, scores in groups for row in _pair_rows(scores.ranked(), scheduler, tolerance)]
    table = pd.DataFrame(rows, columns=[*by, *_PAIR_COLUMNS])
    table["p_holm"] = holm(table["p"].to_numpy(dtype=float))
    table["better"] = table["better"].where(table["p_holm"] <= alpha)
    return table


def _grouping(by: str | Sequence[str] | None, own_columns: Sequence[str]) -> list[str]:
    if by is None:
        return []
    names = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    for name in names:
        require(name not in own_columns[1:], f"the table has a column {name!r} of its own; rename that of the results")
    return names


def _ratio_rows(scores: Scores, confidence: float, seed: int) -> Iterator[tuple[Any, ...]]:
    comparable = scores.comparable()
    logs = comparable.to_best()
    problems, left_out = len(logs), len(scores.values) - len(logs)
    medians = np.exp(np.median(logs, axis=0)) if problems else np.full(len(scores.schedulers), np.nan)
    means = np.vstack([ratio_with_interval(each, confidence, seed) for each in (logs, comparable.to_bound())])
    wins = (logs == 0).sum(axis=0)
    for name, *figures in zip(scores.schedulers, scores.failures, wins, medians, *means, strict=True):
        yield name, problems, left_out, *figures


def _pair_rows(scores: Scores, chosen: str | None, tolerance: float) -> Iterator[tuple[Any, ...]]:
    columns = dict(zip(scores.schedulers, scores.values.T, strict=True))
    if chosen is None:
        pairs = list(combinations(columns, 2))
    else:
        pairs = [(chosen, rival) for rival in columns if rival != chosen and chosen in columns]
    for name, rival in pairs:
        shared = ~np.isnan(columns[name]) & ~np.isnan(columns[rival])
        ours, theirs = columns[name][shared], columns[rival][shared]
        leads = _log_ratio(theirs, ours)
        # Rounded, so that noise does not choose which of two equal leads ranks higher.
        decided = leads[np.abs(leads) > np.log1p(tolerance)].round(_DIGITS_ABOVE_NOISE)
        balance, p = signed_rank_test(decided)
        counts = (decided > 0).sum(), len(leads) - len(decided), (decided < 0).sum()
        failures = np.isinf(ours).sum(), np.isinf(theirs).sum()
        leader = name if balance > 0 else rival
        yield name, rival, *counts, *failures, p, p, leader  # The second p is corrected once all rows are known.


def mean_with_interval(samples: Floats, confidence: float = CONFIDENCE, seed: int = SEED) -> Floats:
    """Three rows: each column's mean, and the two ends of its interval. Rows of ``samples`` are resampled whole.

    The interval is the expanded percentile bootstrap's. Plain percentiles are too close together on a small sample,
    by the factor that sets Student's interval apart from the normal one, so they are taken that much further out.
    No resample's mean lies beyond the samples, and for two that range holds the truth half the time. So a handful get
    Student's interval itself. One sample or an infinite mean has no interval.
    """
    count = len(samples)
    estimates = np.full((3, samples.shape[1]), np.nan)
    if count:
        estimates[0] = samples.mean(axis=0)
    finite = np.isfinite(estimates[0])
    if count > 1 and finite.any():
        mean, student = estimates[0, finite], special.stdtrit(count - 1, (1 - confidence) / 2)
        deviations = samples[:, finite] - mean
        if count < _FEWEST_TO_RESAMPLE:
            shifts = np.outer([student, -student], deviations.std(axis=0, ddof=1) / np.sqrt(count))
        else:
            tail = special.ndtr(np.sqrt(count / (count - 1)) * student)
            shifts = np.quantile(_resampled_means(deviations, seed), [tail, 1 - tail], axis=0)
        estimates[1:, finite] = mean + shifts
    return estimates


def ratio_with_interval(logs: Floats, confidence: float = CONFIDENCE, seed: int = SEED) -> Floats:
    """The same for geometric means of ratios to a best value or a bound, given as logarithms. None is below 1."""
    estimates = mean_with_interval(logs, confidence, seed)
    estimates[1] = np.maximum(estimates[1], np.minimum(estimates[0], 0))
    return np.exp(estimates)


def _resampled_means(samples: Floats, seed: int) -> Floats:
    """The columns' means in each resample. Counting how often each row is drawn serves them all with one product.

    ``scipy.stats.bootstrap`` gives the same means, but copies the table for each resample and is several times slower.
    """
    random, count = np.random.default_rng(seed), len(samples)
    step = max(1, _MOST_DRAWS_AT_ONCE // count)
    means = []
    for done in range(0, _RESAMPLES, step):
        batch = min(step, _RESAMPLES - done)
        draws = random.integers(count, size=(batch, count)) + count * np.arange(batch)[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        means.append(times_drawn.astype(float) @ samples / count)
    return np.concatenate(means)


def signed_rank_test(differences: Floats) -> tuple[float, float]:
    """Wilcoxon's test on differences that are not zero: the sum of their signed ranks, and its two-sided p-value."""
    if not len(differences):
        return 0.0, 1.0
    ranks = stats.rankdata(np.abs(differences))
    signed = np.copysign(ranks, differences)
    if len(ranks) > _MOST_FOR_AN_EXACT_TEST:
        return float(signed.sum()), float(stats.wilcoxon(signed).pvalue)

    # scipy's exact test is wrong for shared ranks, which every two failures have. Doubled, those are whole numbers.
    chances = np.ones(1)
    for rank in (2 * ranks).astype(int):
        grown = np.zeros(len(chances) + rank)
        grown[:-rank] = chances / 2
        grown[rank:] += chances / 2
        chances = grown
    lesser_side = round(ranks.sum() - abs(signed.sum()))
    return float(signed.sum()), min(1.0, 2 * float(chances[: lesser_side + 1].sum()))


def holm(p_values: Floats) -> Floats:
    """Holm's correction, which bounds the chance of even one false finding however the tests depend on each other."""
    order = np.argsort(p_values)
    corrected = np.empty_like(p_values)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)

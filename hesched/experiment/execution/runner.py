"""The sweep: profile the networks, schedule what is missing, execute what is missing, and write it all up.

The steps never overlap, so that whatever is timed has the machine to itself.
"""

import json
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hesched.devices.cpu import usable_cores
from hesched.experiment import provenance, results, store
from hesched.experiment.analysis.report import write_report
from hesched.experiment.bundle.archive import unpacked
from hesched.experiment.config.contenders import Contender
from hesched.experiment.config.design import Design, load_design
from hesched.experiment.config.instances import Instance
from hesched.experiment.config.metrics import Metric
from hesched.experiment.config.settings import ConfigLike
from hesched.experiment.execution import bundling, networks
from hesched.experiment.execution.submissions import Submission, connect, on_cluster, on_cores
from hesched.experiment.execution.worker import Worker
from hesched.experiment.store import Execution, Outcome, Store
from hesched.files.reading import PathLike, read_json, require_version
from hesched.files.writing import require_replaceable
from hesched.scheduling.specs import Aim
from hesched.support.display import TAGS
from hesched.support.errors import InputError, located, require, require_type, warn
from hesched.support.progress import tracked
from hesched.support.units import printable
from hesched.workloads.generators import require_count


def run_experiment(
    config: ConfigLike,
    out: PathLike,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    retry: bool = False,
    progress: bool = True,
    objective: str | Sequence[str] | None = None,
    deadline: float | Sequence[float] | None = None,
    bundle: bool = False,
) -> pd.DataFrame:
    """Run the cases of a config that ``out`` does not hold yet, and return the results of all of them.

    ``config`` is a TOML or YAML file, or a dict with the same keys, which may also list problems and schedulers
    themselves. Cases are scheduled by ``workers`` processes, by default one a core, or on the Dask cluster at the
    address ``cluster``. A case that fails becomes a row with its reason, and runs again only with ``retry``.
    ``objective`` and ``deadline`` replace the config's. With ``bundle``, ``out`` also gets ``bundle.zip``, which
    another machine takes as its ``config``.
    """
    require_type("bundle", bundle, bool)
    aim = Aim(objective, deadline)
    with unpacked(config) as source:
        design = load_design(source.config, out, lambda text: print(printable(text), file=sys.stderr), aim)
        table, _, _ = run_design(
            design, Path(out), workers=workers, cluster=cluster, retry=retry, progress=progress, bundle=bundle
        )
    if source.original is not None and aim == Aim() and (count := source.differing_rows(table)):
        warn(f"{count:,} of {len(table):,} rows differ from the bundle's own results. {' '.join(source.caveats)}")
    return table


def run_design(
    design: Design,
    out: Path,
    *,
    workers: int | None,
    cluster: str | None,
    retry: bool,
    progress: bool,
    bundle: bool = False,
) -> tuple[pd.DataFrame, int, list[list[str]]]:
    """The results, how many of their cases an earlier sweep had finished, and the doubts about each run."""
    require(workers is None or cluster is None, "give workers or a cluster, not both")
    require_count("workers", 1 if workers is None else workers)
    _require_room(out)
    if bundle:
        bundling.require_bundleable(design)
        require_replaceable(out / results.BUNDLE_FILE)
    with ExitStack() as stack:
        client = None if cluster is None else stack.enter_context(closing(connect(cluster)))
        stack.enter_context(store.locked(out))
        cases = stack.enter_context(store.opened(out, create=True))
        saved = "the networks were still being profiled, and nothing that was stored is lost"
        stack.enter_context(_noting_on_interrupt(lambda: f"Stopped: {saved}."))
        draws = design.config.settings.draws
        design = replace(design, instances=networks.profiled(design.instances, design.config.db, draws, progress))
        sweep = _Sweep(design, cases, retry, progress)
        try:
            sweep.schedule(workers or len(usable_cores()), client)
            sweep.execute()
        finally:
            # Even after Ctrl-C, the folder shows this config's rows, and no other's.
            (out / results.REPORT_FILE).unlink(missing_ok=True)
            rows = list(sweep.rows())
            saved = f"{len(rows):,} of {len(design):,} cases are saved in {out}"
            if waiting := len(sweep.outcomes) - len(rows):
                saved += f", and so are the plans of {waiting:,} that are yet to be executed"
            results.write_results(out, sweep.about(len(design) - len(rows)), rows)
        write_report(out, out / results.REPORT_FILE)
        if bundle:
            bundling.write_bundle(design, out)
        table, doubts = results.load_results(out), cases.doubts()
        return table, len(design) - len(sweep.fresh), [doubts[case] for case in table["case"] if case in doubts]


@contextmanager
def _noting_on_interrupt(text: Callable[[], str]) -> Iterator[None]:
    """A traceback shows the note, and the command line prints it."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(text())
        raise


def _require_room(out: Path) -> None:
    """Refuse a folder that is somebody else's, or a later hesched's, before anything is written into it."""
    for name in (results.TABLE_FILE, results.ABOUT_FILE, results.REPORT_FILE):
        require_replaceable(out / name)
    about = None
    with suppress(InputError):  # Beside a store, one that is damaged is simply written again.
        about = read_json(out / results.ABOUT_FILE)
    is_about_ours = isinstance(about, dict) and {"version", "swept"} <= about.keys()
    is_new = not any((out / name).exists() for name in (results.TABLE_FILE, results.ABOUT_FILE))
    require(
        store.is_in(out) or is_new or is_about_ours,
        f"{out}: it holds files that no experiment wrote, and that would be replaced; use another",
    )
    with located(out / results.ABOUT_FILE):
        require_version(about, results.VERSION)


def _cells(outcome: Outcome) -> dict[str, Any]:
    misses = None if outcome.misses_deadline is None else bool(outcome.misses_deadline)
    derived = {"throughput": 1 / outcome.period if outcome.period else None, "misses_deadline": misses}
    figures = {name: value for name, value in outcome._asdict().items() if name in results.COLUMNS}
    return figures | derived | dict(json.loads(outcome.metrics or "{}"))


class _Round(NamedTuple):
    """An instance in one repeat, with the cases that meet it there."""

    instance: Instance
    repeat: int
    cases: dict[str, Contender]


def _documents(rounds: Sequence[_Round]) -> Iterator[tuple[str, object]]:
    for instance, own in _by_instance(rounds):
        yield instance.id, instance.document()
        for each in own:
            if actual_id := instance.actual_id(each.repeat):
                yield actual_id, instance.actual_document(each.repeat)


def _submissions(rounds: Sequence[_Round], limit: float, metrics: tuple[Metric, ...]) -> Iterator[Submission]:
    for instance, own in _by_instance(rounds):
        believed = instance.problem()
        problem = pickle.dumps(believed)
        for _, repeat, cases in own:
            actual_id = instance.actual_id(repeat)
            actual = pickle.dumps(instance.actual(believed, repeat)) if actual_id else None
            for case, contender in cases.items():
                yield Submission(case, instance.id, problem, contender, limit, instance.aim, actual_id, actual, metrics)


def _by_instance(rounds: Sequence[_Round]) -> Iterator[tuple[Instance, list[_Round]]]:
    for _, group in groupby(rounds, lambda each: each.instance.id):
        own = list(group)
        yield own[0].instance, own


class _Sweep:
    """The cases of one design, set against what the store already holds of them."""

    def __init__(self, design: Design, cases: Store, retry: bool, progress: bool) -> None:
        self._design, self._store, self._progress = design, cases, progress
        self._settings = settings = design.config.settings
        self._rounds = [_Round(x, n, design.cases(x, n)) for x in design.instances for n in range(settings.draws)]
        self.fresh: set[str] = set()
        """The cases that this sweep has scheduled or executed."""
        self._conditions: dict[str, str] = {}
        """For each case that is to be executed: what a stored run must have been made under."""
        for instance, _, own in self._rounds:
            if instance.network and design.is_executed(instance):
                self._conditions |= dict.fromkeys(own, networks.conditions(instance.network, settings))
        wanted = {case for each in self._rounds for case in each.cases}
        self.outcomes = {x.case: x for x in cases.outcomes().values() if x.case in wanted and self._stands(x, retry)}
        runs = [run for run in cases.runs().values() if run.conditions == self._conditions.get(run.case)]
        self._runs = {run.case: run for run in runs if run.status == "ok" or not retry}

    def _stands(self, outcome: Outcome, retry: bool) -> bool:
        """Whether a stored case is what running it now would give. Its id has vouched for all but the time limit."""
        if outcome.status == "ok":
            return (outcome.scheduling_s or 0.0) <= self._settings.time_limit
        is_timeout = outcome.status.startswith("timeout")
        return not retry and (outcome.time_limit == self._settings.time_limit or not is_timeout)

    def _cases_where(self, is_chosen: Callable[[str], bool]) -> Iterator[_Round]:
        """Each round that has such cases, with those cases."""
        for each in self._rounds:
            if chosen := {case: contender for case, contender in each.cases.items() if is_chosen(case)}:
                yield each._replace(cases=chosen)

    def schedule(self, workers: int, client: Any) -> None:
        limit = self._settings.time_limit
        for instance, _, cases in self._rounds:
            if instance.fault:
                unsent = [Submission(case, instance.id, b"", each, limit, instance.aim) for case, each in cases.items()]
                self._add([each.outcome(instance.fault) for each in unsent])
        missing = list(self._cases_where(lambda case: case not in self.outcomes))
        if not missing:
            return
        total = sum(len(each.cases) for each in missing)
        submissions = _submissions(missing, limit, self._design.metrics)
        self._store.add_problems(_documents(missing))
        pool = on_cluster(submissions, client) if client else on_cores(submissions, min(workers, total))
        with closing(pool):
            for outcomes in tracked(pool, total, f"Scheduling {total:,} cases", self._progress, len):
                self._add(outcomes)

    def _add(self, outcomes: list[Outcome]) -> None:
        self._store.add_outcomes(outcomes)
        for outcome in outcomes:
            self.outcomes[outcome.case] = outcome._replace(placement=None)
            self._runs.pop(outcome.case, None)
            self.fresh.add(outcome.case)

    def execute(self) -> None:
        missing = list(self._cases_where(self._awaits_run))
        if not missing:
            return
        total = sum(len(each.cases) for each in missing)
        title = f"Executing {total:,} cases"
        if any("emulated" in each.instance.tags for each in missing):
            title += " [emulated]"
        with closing(Worker(is_alone=True)) as worker:
            groups = (self._executed(worker, each.instance, each.cases) for each in missing)
            for runs in tracked(groups, total, title, self._progress, len):
                self._store.add_runs(runs)
                self._runs |= {run.case: run._replace(trace=None) for run in runs}
                self.fresh.update(run.case for run in runs)
        for message in worker.warnings:
            warn(message)

    def _executed(self, worker: Worker, instance: Instance, cases: dict[str, Contender]) -> list[Execution]:
        assert instance.network
        problem, executor = instance.problem(), instance.parameters.get("executor")
        plans = {
            case: networks.Unplanned(contender, executor, instance.aim)
            if contender.is_online
            else self._store.outcome(case).plan(problem)
            for case, contender in cases.items()
        }
        return networks.executed(worker, instance.network, plans, self._settings, self._conditions[next(iter(cases))])

    def _awaits_run(self, case: str) -> bool:
        return case in self._conditions and self.outcomes[case].status == "ok" and case not in self._runs

    def rows(self) -> Iterator[dict[str, Any]]:
        """The finished cases, in the config's order."""
        options = {contender.id: self._design.option_cells(contender) for contender in self._design.contenders}
        for instance, repeat, cases in self._rounds:
            shared = (
                {"objective": instance.objective}
                | self._design.parameter_cells(instance)
                | {
                    "workload": instance.workload,
                    "instance": instance.number,
                    "platform": instance.platform,
                    **{tag: tag in instance.tags for tag in TAGS},
                }
            )
            if self._design.is_drawn:
                shared |= {"repeat": repeat, "noise_seed": instance.seed(repeat)}
            for case, contender in cases.items():
                if (outcome := self.outcomes.get(case)) and not self._awaits_run(case):
                    row = _cells(outcome) | shared | options[contender.id] | {"scheduler": str(contender.label)}
                    if run := self._runs.get(case):
                        valid = None if run.valid is None else bool(run.valid)
                        row.update(status=run.status, valid=valid)
                        row.update(predicted_s=run.predicted_s or outcome.makespan, measured_s=run.measured_s)
                        row.update(second_opinion=run.second_opinion, second_opinion_reason=run.second_opinion_reason)
                    yield row

    def about(self, unfinished: int) -> results.About:
        design = self._design
        cells = [*map(design.parameter_cells, design.instances), *map(design.option_cells, design.contenders)]
        machines = {outcome.hardware for outcome in self.outcomes.values()}
        if self._conditions:
            machines.add(provenance.hardware())
        platforms = [each.network.platform for each in design.instances if each.network]
        gpus = {device.hardware for platform in platforms for device in platform.devices if device.gpu is not None}
        return results.About(
            name=design.config.name,
            unfinished=unfinished,
            is_drawn=design.is_drawn,
            swept=design.swept,
            scenario=design.scenario_columns,
            further=design.further_columns,
            text_columns=[column for column in design.swept if any(isinstance(x.get(column), str) for x in cells)],
            versions=provenance.versions(),
            hardware="; ".join([*sorted(machines), *sorted(gpus)]),
            config=design.config.text,
        )

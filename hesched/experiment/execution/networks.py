"""The steps that networks add to an experiment: profiling before it, and executing after it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hesched.exectime import ExecTime
from hesched.experiment.config.contenders import Contender
from hesched.experiment.config.instances import Instance, Network
from hesched.experiment.config.settings import Settings
from hesched.experiment.documents import perturbed
from hesched.experiment.execution.submissions import as_new
from hesched.experiment.execution.worker import SETTING_UP_S, CallError, Clock, Worker, fault_of
from hesched.experiment.provenance import hardware, running_code, versions
from hesched.experiment.store import Execution, packed
from hesched.formats.tflite import is_lite_file
from hesched.graph.model import Graph
from hesched.pipeline.loading import Setup
from hesched.pipeline.loop import plan_network, problem_of
from hesched.pipeline.validating import validate_in_turns
from hesched.scheduling.model import Plan
from hesched.scheduling.specs import Aim
from hesched.support.digests import digest, file_digest
from hesched.support.errors import HeschedError
from hesched.workloads.loading import load_graph


class Unplanned(NamedTuple):
    """An online policy's case. A plan loses its policy when it is pickled, so it is made where it is to run."""

    contender: Contender
    executor: str | None
    aim: Aim


@lru_cache(maxsize=1)  # Weights are large, and a network's platforms follow one another.
def _graph(source: str, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Graph:
    return load_graph(source, dict(shapes))


def profiled(instances: Sequence[Instance], db_path: Path | None, draws: int, progress: bool) -> list[Instance]:
    """The instances, with a problem for each network, or else with the reason that it has none."""
    done = list(instances)
    networks = {index: each.network for index, each in enumerate(done) if each.network}
    if not networks:
        return done

    def settle(index: int) -> bool:
        """Give an instance its problem, and say whether anything had to be measured for it."""
        network = networks[index]
        try:
            setup = Setup(network.platform, network.granularity, progress=progress)
            problem, report = problem_of(_graph(network.source, network.shapes), setup, db)
        except (HeschedError, MemoryError) as error:
            done[index] = replace(instances[index], fault=fault_of(error))
            return False
        done[index] = replace(instances[index], source=problem, network=network._replace(db=db.path))
        return report.measured > 0

    try:
        with ExecTime(db_path) as db:
            last_measured = 0
            for index in networks:
                if settle(index):
                    last_measured = index
            # A later profile adds sizes to a link's curve, and takes doubtful times again. A resumed sweep and a
            # bundle would see those, so this sweep must.
            for index in networks:
                if index < last_measured and not done[index].fault:
                    settle(index)
            return [_with_samples(each, db, draws) for each in done]
    finally:
        _graph.cache_clear()


def _with_samples(instance: Instance, db: ExecTime, draws: int) -> Instance:
    if instance.fault or not (scenario := instance.scenario) or not scenario.is_sampled:
        return instance
    believed, how = instance.problem(), scenario.arguments | {"noise": scenario.noise | {"costs": db}}
    try:
        drawn = tuple(perturbed(believed, how | {"seed": instance.seed(repeat)}) for repeat in range(draws))
    except HeschedError as error:  # Imported times have no samples.
        return replace(instance, fault=fault_of(error))
    return replace(instance, sampled=drawn)


def conditions(network: Network, settings: Settings) -> str:
    """The file counts, since a problem says nothing of the weights, and those decide whether a run is valid.

    So do ONNX Runtime's version and LiteRT's: installing one must get the second opinions that were missing.
    """
    weights = file_digest(path) if (path := Path(network.source)).is_file() else None
    judge = versions().get("ai-edge-litert" if is_lite_file(path) else "onnxruntime")
    return digest([weights, settings.repeats, settings.seed, running_code(), hardware(), judge])


def executed(
    worker: Worker, network: Network, plans: dict[str, Plan | Unplanned], settings: Settings, under: str
) -> list[Execution]:
    """Run one problem's plans, by case, in turns. One that fails is found and left out, and the rest run again."""

    def together(cases: Sequence[str]) -> list[Execution]:
        try:
            return worker.call(_executions, network, {case: plans[case] for case in cases}, settings, under)
        except CallError as fault:
            return [Execution(case, under, str(fault)) for case in cases]

    runs = together(list(plans))
    if len(runs) == 1 or runs[0].valid is not None:
        return runs
    by_case = {case: together([case])[0] for case in plans}
    sound = [case for case, run in by_case.items() if run.valid is not None]
    if len(sound) > 1:
        by_case.update(zip(sound, together(sound), strict=True))
    return list(by_case.values())


def _executions(
    clock: Clock, network: Network, plans: dict[str, Plan | Unplanned], settings: Settings, under: str
) -> list[Execution]:
    graph = _graph(network.source, network.shapes)
    setup = Setup(network.platform, seed=settings.seed, rounds=settings.repeats, progress=False)
    with clock.limited((settings.time_limit + SETTING_UP_S) * len(plans)):
        made = [x if isinstance(x, Plan) else _planned(x, graph, network, setup, clock.scratch) for x in plans.values()]
        validations = validate_in_turns(graph, made, setup)
    runs = []
    for case, validation in zip(plans, validations, strict=True):
        status = "ok" if validation.valid else f"invalid: {validation.faults[0]}"
        trace = packed(validation.trace.to_dict())
        opinion = validation.second_opinion, validation.second_opinion_reason
        run = Execution(case, under, status, validation.measured_s, validation.valid, trace, *opinion)
        runs.append(run._replace(predicted_s=validation.plan.makespan, doubts="\n".join(validation.doubts)))
    return runs


def _planned(case: Unplanned, graph: Graph, network: Network, setup: Setup, scratch: Path) -> Plan:
    policy, _ = as_new(case.contender, case.aim, scratch)
    setup = replace(setup, granularity=network.granularity, executor=case.executor, aim=case.aim)
    with ExecTime(network.db) as db:
        return plan_network(graph, policy, setup, db)[1]

"""The proof, held to a plain one that compares every pair, on programs that have been spoilt at random."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import hesched as hs
from hesched.compiler.hazards import find_hazards
from hesched.compiler.lowering import lower_plan
from hesched.compiler.program import Resident
from hesched.compiler.subtensors import Subtensors
from hesched.scheduling.model import EXECUTORS
from tests.compiler.test_ordering import plain_pasts
from tests.support.models import random_model
from tests.support.plans import random_plan


def buffers_of(program):
    """The residents, in groups that lie in one tensor."""
    subtensors, groups = Subtensors(program.graph), defaultdict(list)
    for resident, offset in program.layout.offsets.items():
        place = subtensors[resident.form]
        if resident.tensor.nbytes:
            groups[resident.memory, place.owner, offset - place.offset].append(resident)
    return list(groups.values())


class PlainProof:
    def __init__(self, program):
        self.program, self.offsets = program, program.layout.offsets
        self.pasts = plain_pasts(program.lanes, program.waits, program.ranks is not None)
        self.writer = {resident: index for index, step in enumerate(program.steps) for resident in step.writes}

    def early_reads(self):
        steps = self.program.steps
        return [
            f"{step} may read {read.tensor.name!r} before {steps[self.writer[read]]} has written it"
            for index, step in enumerate(steps)
            for read in step.reads
            if read in self.writer and self.writer[read] not in self.pasts[index]
        ]

    def span(self, resident):
        tensor, pitch = resident.tensor, self.program.layout.places[resident].pitch
        return ((tensor.size // tensor.shape[1] - 1) * pitch + tensor.shape[1]) * 4 if pitch else tensor.nbytes

    def clash(self, one, other):
        """Whether two lists of residents overlap, with neither over before the other."""
        ends = [max(self.offsets[each] + self.span(each) for each in side) for side in (one, other)]
        starts = [min(self.offsets[each] for each in side) for side in (one, other)]
        overlap = one[0].memory == other[0].memory and max(starts) < min(ends)
        return overlap and not self.is_over_before(one, other) and not self.is_over_before(other, one)

    def is_over_before(self, first, second):
        if any(Resident(tensor) in first for tensor in self.program.graph.outputs):
            return False
        uses = {index for index, step in enumerate(self.program.steps) if set(first) & {*step.reads, *step.writes}}
        return all(each in self.writer and uses <= self.pasts[self.writer[each]] for each in second)


def without_a_wait(program, random):
    waits = list(program.waits)
    step = random.choice([step for step, awaited in enumerate(waits) if awaited] or [0])
    waits[step] = tuple(random.permutation(waits[step]).tolist()[1:])
    return replace(program, waits=tuple(waits))


def moved(program, residents, random):
    """To where another tensor starts or ends, or to a byte beside that."""
    offsets = dict(program.layout.offsets)
    target = list(offsets)[random.integers(len(offsets))]
    start = offsets[target] + int(random.choice([0, 1, target.tensor.nbytes - 1, target.tensor.nbytes]))
    shift = start - min(offsets[each] for each in residents)
    offsets.update({each: offsets[each] + shift for each in residents})
    return replace(program, layout=replace(program.layout, offsets=offsets))


def with_a_buffer_moved(program, random):
    buffers = buffers_of(program)
    return moved(program, buffers[random.integers(len(buffers))], random)


def with_a_tensor_moved(program, random):
    residents = list(program.layout.offsets)
    return moved(program, [residents[random.integers(len(residents))]], random)


def with_a_lane_cut_in_two(program, random):
    lanes = list(program.lanes)
    lane = lanes.pop(random.integers(len(lanes)))
    cut = random.integers(len(lane.steps))
    halves = (lane._replace(steps=lane.steps[:cut]), lane._replace(steps=lane.steps[cut:]))
    return replace(program, lanes=(*lanes, *halves))


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_proof_agrees_with_one_that_compares_every_pair(executor, islands):
    verdicts = Counter()
    for seed in range(20):
        graph, random = hs.load_graph(random_model(seed)), np.random.default_rng(seed)
        sound = lower_plan(graph, islands, random_plan(graph, islands, seed, executor))
        assert list(find_hazards(sound)) == []
        for spoil in 3 * [without_a_wait, with_a_buffer_moved, with_a_tensor_moved, with_a_lane_cut_in_two]:
            program = spoil(sound, random)
            found, plain = list(find_hazards(program)), PlainProof(program)
            assert [hazard for hazard in found if "may read" in hazard] == plain.early_reads()

            named = [{hazard.split("'")[1], hazard.split("'")[3]} for hazard in found if "share bytes" in hazard]
            pairs = list(combinations(buffers_of(program), 2))
            clashes = [{each.tensor.name for each in one + other} for one, other in pairs if plain.clash(one, other)]
            assert bool(named) == bool(clashes)
            assert all(any(names <= clash for clash in clashes) for names in named)
            if not named:  # What is proved of whole buffers holds of the tensors in them.
                assert not any(plain.clash([a], [b]) for one, other in pairs for a in one for b in other)
            verdicts[bool(plain.early_reads()), bool(clashes)] += 1
    assert min(verdicts[False, False], verdicts[False, True], verdicts[True, False] + verdicts[True, True]) >= 20

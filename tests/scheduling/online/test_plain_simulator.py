"""Every time of every task and copy, against the simulator in plain Python."""

from fractions import Fraction

import pytest

import hesched as hs
from hesched.scheduling.specs import make_scheduler
from tests.support.policies import BY_PRIORITY, STARPU, PlainRun, random_setting, slots


@pytest.fixture(scope="module")
def settings():
    return [(each, each.problem(each.believed), each.problem(each.true)) for each in map(random_setting, range(90))]


@pytest.mark.parametrize(
    ("name", "weights"),
    [*((name, {}) for name in STARPU), ("dmda", {"beta": 0}), ("dmdas", {"alpha": Fraction(1, 2), "beta": 3})],
    ids=str,
)
def test_the_plans_are_equal(settings, name, weights):
    for seed, (setting, believed, true) in enumerate(settings):
        options = {key: float(value) for key, value in weights.items()}
        if name in BY_PRIORITY:
            options["priority"] = lambda problem, own=setting.priority: own
        plan, plain = (
            hs.simulate(believed, make_scheduler(name, **options), actual=true),
            PlainRun(setting, name, **weights),
        )
        assert slots(plan) == {
            f"t{task}": (f"d{device}", pytest.approx(start), pytest.approx(finish))
            for task, (device, start, finish) in plain.slots.items()
        }, seed
        assert {(copy.name, copy.target): (copy.start, copy.finish) for copy in plan.transfers} == {
            (f"x{datum}", f"m{memory}"): pytest.approx(times) for (datum, memory), times in plain.copies.items()
        }, seed
        assert plan.makespan == pytest.approx(plain.makespan), seed


def test_the_settings_tell_every_two_policies_apart(settings):
    outcomes = {
        str([sorted(PlainRun(setting, name).slots.items()) for setting, _, _ in settings[:30]]) for name in STARPU
    }
    assert len(outcomes) == len(STARPU)

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling.model import Item, Items
from tests.learning.agents import erratic, fingerprint, greedy, heedless, play, timeline
from tests.support.problems import changed

gymnasium = pytest.importorskip("gymnasium")

# The mean cost is 4, and so is the lower bound. An edge's size is its time.
FORK = hs.Problem.from_arrays(
    [[2, 6], [2, None], [10, 2]],
    [("a", "b", 1), ("a", "c", 3)],
    tasks=["a", "b", "c"],
    devices=["cpu", "gpu"],
)
A_CPU, A_GPU, B_CPU, B_GPU, C_CPU, C_GPU, WAIT = range(7)


def layered(tasks=12, devices=3, seed=0):
    return hs.generate("layered", tasks=tasks, devices=devices, seed=seed)


def drawn(random):
    return layered(int(random.integers(1, 13)), int(random.integers(1, 4)), int(random.integers(1000)))


KINDS = {
    "one task": lambda: hs.SchedulingEnv(hs.Problem.from_arrays([[0]])),
    "several": lambda: hs.SchedulingEnv([FORK, layered(), layered(5, 4)], noise=0.3, render_mode="ansi"),
    "drawn": lambda: hs.SchedulingEnv(drawn, max_tasks=12, max_devices=3, noise=hs.Noise(0.1, 0.2, 0.3, 0.4)),
    "without edges": lambda: hs.SchedulingEnv(layered(), max_edges=0),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def column(observation, name):
    return observation["tasks"][:, hs.SchedulingEnv.task_features.index(name)].tolist()


def test_an_episode_worked_by_hand():
    env = hs.SchedulingEnv(FORK, max_edges=3, render_mode="ansi")
    seen, info = env.reset()
    assert info["action_mask"].tolist() == [1, 1, 0, 0, 0, 0, 0]
    assert (seen["cost"] * 4).tolist() == [[2, 6], [2, -4], [10, 2]]
    assert (seen["links"] * 4).tolist() == [[0, 2], [2, 0]]
    assert (seen["edges"].tolist(), (seen["transfers"] * 4).tolist()) == ([[0, 1], [0, 2], [-1, -1]], [1, 3, 0])
    assert column(seen, "rank") == pytest.approx([1, 2 / 13, 6 / 13])
    assert [column(seen, name) for name in ("successors", "ready")] == [[1, 0, 0]] * 2
    assert [column(seen, name) for name in ("waiting", "blocked")] == [[0, 1, 1]] * 2

    seen, reward, *_ = env.step(A_CPU)
    assert (reward, np.flatnonzero(env.action_masks()).tolist()) == (-2 / 4, [B_CPU, C_CPU, C_GPU])
    assert (column(seen, "done"), column(seen, "turn")) == ([1, 0, 0], [0, 0, 0.5])
    assert (seen["fetch"] * 4).tolist() == [[0, 0], [0, 0], [0, 3]]
    assert (seen["finish"] * 4).tolist() == [[0, 0], [2, 0], [10, 5]]

    seen, reward, *_ = env.step(C_GPU)
    assert (reward, np.flatnonzero(env.action_masks()).tolist()) == (0, [B_CPU, WAIT])
    assert (seen["location"].tolist(), column(seen, "queued")) == ([[1, 0], [0, 0], [0, 1]], [0, 0, 1])
    assert seen["devices"] == pytest.approx(np.array([[1, 1, 0, 0, 0], [1, 0, 0, 5 / 4, 1 / 3]]))
    assert env.render().splitlines() == [
        "time 2: 1 of 3 tasks done",
        "cpu runs nothing, then nothing",
        "gpu runs nothing, then c",
        "ready: b",
    ]

    assert env.step(WAIT)[1:3] == (-5 / 4, False)
    assert np.flatnonzero(env.action_masks()).tolist() == [B_CPU]
    seen, reward, is_over, _, info = env.step(B_CPU)
    assert (reward, is_over, info["makespan"], column(seen, "done")) == (-2 / 4, True, 9, [1, 1, 1])
    slots = [(slot.name, slot.device, slot.start, slot.finish) for slot in env.plan().tasks]
    assert slots == [("a", "cpu", 0, 2), ("c", "gpu", 5, 7), ("b", "cpu", 7, 9)]
    assert np.flatnonzero(env.action_masks()).tolist() == [WAIT]
    assert env.step(A_CPU)[1:3] == (0, True)


def test_releases_outputs_and_running_tasks_are_shown():
    problem = hs.Problem.from_arrays([[4, 4], [1, 1], [1, 1]])
    items = Items.of([Item(3, 0, [], is_output=True), Item(1, None, [1])])
    env = hs.SchedulingEnv(changed(problem, items=items, release={1: 1.0, 2: 5.0}))
    seen, _ = env.reset()
    assert (column(seen, "release"), column(seen, "output")) == ([0, 0.5, 2.5], [1.5, 0, 0])
    seen, *_ = env.step(1)
    assert (column(seen, "release"), column(seen, "running")) == ([0, 0, 2], [1, 0, 0])
    assert (seen["devices"][1].tolist(), seen["fetch"][1].tolist()) == ([1, 0, 1.5, 1.5, 0], [0, 0.5])


@pytest.mark.parametrize(
    ("actions", "meant"),
    [
        ([WAIT, B_CPU, C_CPU], [A_CPU, B_CPU, C_CPU]),
        ([C_GPU, B_GPU, A_GPU], [A_GPU, B_CPU, C_GPU]),
        ([A_CPU, C_GPU, C_CPU], [A_CPU, C_GPU, B_CPU]),
    ],
)
def test_a_masked_action_keeps_what_it_can(actions, meant):
    env, plans, flags = hs.SchedulingEnv(FORK), [], []
    for each in (actions, meant):
        env.reset()
        flags.append([env.step(action)[4]["was_masked"] for action in each])
        plans.append(timeline(env.plan()))
    assert plans[0] == plans[1]
    assert flags == [[one != other for one, other in zip(actions, meant, strict=True)], [False] * 3]


@each_kind
@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_has_nothing_to_say(make):
    from gymnasium.utils.env_checker import check_env

    check_env(make())


@each_kind
def test_any_actions_end_an_episode_and_stay_in_the_space(make):
    env = make()
    env.action_space.seed(0)
    for seed in range(10):
        played = play(env, lambda *_: env.action_space.sample(), seed=seed)
        assert len(env.problem.tasks) <= len(played.rewards) <= 2 * len(env.problem.tasks)
        assert all(observation in env.observation_space for observation in played.observations)
        hs.check(env.actual, env.plan())


@each_kind
def test_a_seed_settles_all_the_episodes_that_follow(make):
    def history(env, seed):
        episodes = play(env, erratic, seed=seed), play(env, heedless), play(env, erratic)
        return [(list(map(fingerprint, each.observations)), each.rewards) for each in episodes]

    env = make()
    first, other = history(env, 1), history(env, 2)
    assert history(env, 1) == first == history(make(), 1)
    assert (other != first) == (make in (KINDS["several"], KINDS["drawn"]))


@each_kind
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
def test_a_copy_goes_its_own_way_from_any_step(make, clone):
    def rest(env):
        steps = [env.step(0)]
        while not steps[-1][2]:
            steps.append(env.step(erratic(steps[-1][0], env.action_masks())))
        return [(fingerprint(step[0]), step[1]) for step in steps], timeline(env.plan()), play(env, erratic).rewards

    env = clone(make())
    env.reset(seed=3)
    for _ in range(3):
        env.step(env.action_space.n - 1)
    twin = clone(env)
    assert rest(env) == rest(twin)
    assert timeline(clone(env).plan()) == timeline(env.plan())


def test_what_is_handed_out_is_the_callers_own():
    env, at_the_time = hs.SchedulingEnv(layered()), []

    def noting(observation, mask):
        at_the_time.append(fingerprint(observation))
        return erratic(observation, mask)

    def scribbling(observation, mask):
        action = noting(observation, mask)
        for array in (*observation.values(), mask):
            array.fill(1)
        return action

    kept = list(map(fingerprint, play(env, noting).observations[:-1]))
    play(env, scribbling)
    assert at_the_time == kept * 2


def test_vector_environments_carry_the_masks():
    envs = gymnasium.make_vec(KINDS["several"]().spec, 3, "sync")
    (_, info), makespans = envs.reset(seed=0), []
    envs.single_action_space.seed(0)
    for _ in range(60):
        assert np.array_equal(info["action_mask"], envs.call("action_masks"))
        info = envs.step([envs.single_action_space.sample(mask) for mask in info["action_mask"]])[4]
        assert not np.any(info.get("was_masked"))
        makespans += list(info["makespan"][info["_makespan"]]) if "makespan" in info else []
    assert len(set(makespans)) == len(makespans) > 6


def test_padding_changes_nothing_but_the_shapes():
    tight = play(hs.SchedulingEnv(FORK), greedy)
    env = hs.SchedulingEnv([layered(), FORK], max_devices=5)
    padded = play(env, greedy, options={"problem": 1})
    assert padded.rewards == tight.rewards == play(env, greedy, options={"problem": FORK}).rewards
    for small, large in zip(tight.observations, padded.observations, strict=True):
        for key, array in small.items():
            expected = np.full_like(large[key], -1 if key in ("cost", "links", "edges") else 0)
            expected[tuple(map(slice, array.shape))] = array
            assert np.array_equal(large[key], expected), key


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_the_unit_of_time_does_not_show(unit):
    problem = layered()
    items = replace(problem.graph.items, size=problem.graph.items.size * unit)
    rescaled = changed(problem, table=problem.costs.table * unit, items=items)
    one, other = (play(hs.SchedulingEnv(each), erratic) for each in (problem, rescaled))
    assert one.rewards == other.rewards
    assert max(each[key].max() for each in other.observations for key in each if key != "edges") < 20


def test_the_truth_shows_only_once_it_has_happened():
    """Up to the GPU's dropping out at 6, nothing tells of that, or of how long its running task really takes."""
    env = hs.SchedulingEnv(FORK)
    doomed = hs.perturb(FORK, slowdowns=[("gpu", 0, 9)], dropouts={"gpu": 6})
    true, other = (play(env, greedy, options={"problem": each}).observations for each in (FORK, doomed))
    assert list(map(fingerprint, true[:3])) == list(map(fingerprint, other[:3]))
    assert (other[3]["cost"][:, 1].tolist(), other[3]["devices"][1].any()) == ([-1] * 3, False)
    assert (env.plan().makespan, env.problem.machine.slowdowns) == (16, ())

    noisy = hs.SchedulingEnv(FORK, noise=hs.Noise(1, 1, 1, 1))
    for seed in range(5):
        seen = play(noisy, greedy, seed=seed).observations
        assert list(map(fingerprint, seen[:3])) == list(map(fingerprint, true[:3]))
        assert noisy.plan().makespan != 7


def test_a_task_that_has_lost_its_devices_is_an_error():
    env = hs.SchedulingEnv(hs.perturb(FORK, dropouts={"cpu": 3}))
    with pytest.raises(hs.PlanError, match="every device that may run 'b' has dropped out"):
        play(env, greedy)
    with pytest.raises(hs.PlanError, match="dropped out"):
        env.step(B_CPU)


def test_names_stay_text_when_rendered():
    env = hs.SchedulingEnv(hs.Problem.from_arrays([[1]], tasks=["a\nb\x1b[2J"]), render_mode="ansi")
    env.reset()
    assert env.render().splitlines()[-1] == r"ready: a\nb\x1b[2J"


def started(*problems, **options):
    env = hs.SchedulingEnv(*problems, **options)
    env.reset()
    return env


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: started("fork.json"), "open a file with load_problem"),
        (lambda: started([]), "at least one problem"),
        (lambda: started([FORK, 3]), r"problems\[1\]: a problem must be of type Problem, not int"),
        (lambda: started(hs.Problem.from_arrays([], devices=["cpu"])), "without tasks"),
        (lambda: started(drawn, max_tasks=12), "give max_tasks and max_devices"),
        (lambda: started(lambda _: None, max_tasks=1, max_devices=1), "must be of type Problem, not NoneType"),
        (
            lambda: started(lambda _: FORK, max_tasks=3, max_devices=1),
            "2 devices, .* room for 1; raise its max_devices",
        ),
        (lambda: hs.SchedulingEnv(FORK, max_tasks=2), "raise its max_tasks"),
        (lambda: hs.SchedulingEnv(FORK, max_edges=1), "raise its max_edges"),
        (lambda: hs.SchedulingEnv(FORK, max_tasks=3.5), "max_tasks must be a whole number"),
        (lambda: hs.SchedulingEnv(FORK, max_tasks=10**12), "past a limit"),
        (lambda: hs.SchedulingEnv(FORK, noise=-1), "the noise on costs"),
        (lambda: hs.SchedulingEnv(FORK, render_mode="human"), "unknown render mode"),
        (lambda: hs.SchedulingEnv(FORK).step(0), "call reset first"),
        (lambda: started(FORK).reset(seed=-1), "the seed must be a whole number"),
        (lambda: started(FORK).reset(options={"problems": 0}), "did you mean 'problem'"),
        (lambda: started(FORK).reset(options={"problem": 1}), "there is no problem 1"),
        (lambda: started(FORK).plan(), "until it has ended"),
        *((lambda x=x: started(FORK).step(x), "from 0 to 6, not") for x in (-1, 7, 10**30, 1.0, None, (0, None))),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(hs.InputError, match=message):
        misuse()


def test_the_name_loads_without_gymnasium():
    script = """
import sys
sys.modules["gymnasium"] = None
from hesched import InputError, SchedulingEnv
for _ in range(2):
    try:
        SchedulingEnv([])
    except InputError as error:
        print(error)
    sys.modules.pop("gymnasium")
"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    missing, installed_since = printed.splitlines()
    assert missing.endswith("pip install 'gymnasium>=1.0'")
    assert installed_since.endswith("restart Python")

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import hesched as hs
from hesched.scheduling import scheduler as registry
from hesched.scheduling.online.openings import open_devices
from hesched.scheduling.online.policy import Online
from hesched.scheduling.simulation import dispatcher
from tests.learning.agents import erratic, fingerprint, greedy, heedless, play, timeline
from tests.support.problems import (
    HEFT_PAPER,
    changed,
    random_problem,
    random_problem_with_layouts,
    random_profiled_problem,
)

pytest.importorskip("gymnasium")

NOISE = hs.Noise(0.3, 0.3, 0.1, 0.1)


def constrained_problem(seed):
    problem, random = random_problem(seed), np.random.default_rng(seed)
    anywhere = np.flatnonzero(np.isfinite(problem.cost).all(axis=1)).tolist()
    release = {task: float(random.integers(6)) for task in range(0, len(problem.tasks), 3)}
    return changed(problem, release=release, colocate=dict.fromkeys(anywhere[:2], "pair"))


def failing_problem(seed):
    problem = hs.generate("layered", tasks=14, devices=3, seed=seed)
    return hs.perturb(problem, slowdowns=[(0, 100, 3)], dropouts={1 + seed % 2: 40 * seed})


def problems_of(family):
    return [problem for problem in map(family, range(20)) if problem.tasks]


each_family = pytest.mark.parametrize(
    "family",
    [random_problem, random_profiled_problem, random_problem_with_layouts, constrained_problem, failing_problem],
)


@pytest.mark.slow
@each_family
@pytest.mark.parametrize(("agent", "noise"), [(erratic, None), (erratic, NOISE), (heedless, NOISE)])
def test_an_episode_is_its_schedulers_plan_and_its_rewards_sum_to_the_makespan(family, agent, noise):
    problems = problems_of(family)
    env = hs.SchedulingEnv(problems, noise=noise)
    for seed, problem in enumerate(problems):
        played = play(env, agent, seed=seed, options={"problem": seed})
        plan = hs.simulate(problem, env.scheduler(agent), noise=noise, seed=seed)
        assert timeline(env.plan()) == timeline(plan)
        hs.check(env.actual, env.plan())
        assert played.info["makespan"] == plan.makespan
        assert sum(played.rewards) == pytest.approx(-plan.makespan / (hs.lower_bound(problem) or 1), rel=1e-12)
        assert all(observation in env.observation_space for observation in played.observations)


@each_family
def test_the_greedy_agent_is_dmda(family):
    problems = problems_of(family)
    env = hs.SchedulingEnv(problems, noise=NOISE)
    for seed, problem in enumerate(problems):
        play(env, greedy, seed=seed, options={"problem": seed})
        assert timeline(env.plan()) == timeline(hs.simulate(problem, "dmda:beta=0", noise=NOISE, seed=seed))


def test_an_agent_that_waits_is_the_same_policy_written_by_hand(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})

    @hs.policy("cheapest-idle")
    def by_hand(problem, state):
        while pairs := [(state.cost(task, device), task, device) for task in state.ready for device in state.idle]:
            state.place(*min(pairs)[1:])

    def agent(observation, mask):
        is_open = mask[:-1].reshape(-1, 3) & (observation["devices"][:, env.device_features.index("idle")] == 1)
        return np.where(is_open, observation["cost"], np.inf).argmin() if is_open.any() else len(mask) - 1

    env = hs.SchedulingEnv(partial(_layered, 30), max_tasks=30, max_devices=3, noise=0.3)
    for seed in range(5):
        assert len(play(env, agent, seed=seed).rewards) > 30
        assert timeline(env.plan()) == timeline(hs.simulate(env.problem, by_hand, noise=0.3, seed=seed))


def _layered(tasks, random):
    return hs.generate("layered", tasks=tasks, devices=3, seed=int(random.integers(2**32)))


def test_an_agent_is_scheduled_compared_and_pickled_under_its_name():
    problem = hs.load_problem(HEFT_PAPER)
    scheduler = pickle.loads(pickle.dumps(hs.SchedulingEnv(problem).scheduler(greedy, name="My agent")))
    plan = hs.schedule(problem, scheduler)
    assert (plan.scheduler, plan.policy.policy) == ("My agent", scheduler)
    rows = {row.plan.scheduler: row.plan.makespan for row in hs.compare(problem, [scheduler, "dmda:beta=0"]).rows}
    assert rows["My agent"] == plan.makespan == hs.schedule(problem, "dmda:beta=0").makespan


@pytest.mark.slow
def test_agents_take_part_in_an_experiment():
    problem = hs.load_problem(HEFT_PAPER)
    env = hs.SchedulingEnv(problem)
    schedulers = [env.scheduler(greedy, "greedy"), env.scheduler(erratic, "erratic"), "dmda:beta=0.0"]
    results = hs.run_experiment({"workloads": [problem], "schedulers": schedulers}, "out", workers=1, progress=False)
    makespan = results.set_index("scheduler")["makespan"]
    assert makespan["greedy"] == makespan["dmda:beta=0.0"] < makespan["erratic"]


def test_an_agent_in_a_file_still_decides_during_the_run():
    Path("mine.py").write_text(
        "import hesched as hs\nfrom tests.learning.agents import greedy\n"
        "mine = hs.SchedulingEnv(hs.generate('layered', tasks=30)).scheduler(greedy)\n"
    )
    problem = hs.generate("layered", tasks=25, seed=1)
    mine, dmda = (hs.simulate(problem, each, noise=1.0) for each in ("mine.py::mine", "dmda:beta=0"))
    assert (mine.scheduler, timeline(mine)) == ("mine", timeline(dmda))


def test_a_frame_in_any_seat_is_seen_as_an_episode_is():
    problem, seen = hs.load_problem(HEFT_PAPER), []
    env = hs.SchedulingEnv(problem)

    def noting(observation, mask):
        seen.append(fingerprint(observation))
        return greedy(observation, mask)

    policy = env.scheduler(noting)
    knowledge = Online.of(policy, problem, open_devices(problem)).knowledge(seats=3)
    call = policy.caller(problem, knowledge, 2)
    dispatcher.begin(knowledge, 2, 0, np.ones(len(problem.tasks), bool))
    dispatcher.push_fresh(knowledge)
    call()
    assert (seen, knowledge.tasks[2, 0]["device"]) == ([fingerprint(env.reset()[0])], 2)


@pytest.mark.parametrize(
    ("agent", "tasks", "message"),
    [
        (lambda observation, mask: 1 / 0, 5, "scheduler agent: it raised ZeroDivisionError at test_agents.py"),
        (lambda observation, mask: (np.array(0), None), 5, "scheduler agent: an action is a whole number"),
        (greedy, 6, "6 tasks, and the environment has room for 5; raise its max_tasks"),
        ("greedy", 5, "an agent is a function of an observation and a mask, not str"),
    ],
)
def test_an_agents_faults_are_named(agent, tasks, message):
    env = hs.SchedulingEnv(hs.generate("layered", tasks=5))
    with pytest.raises(hs.InputError, match=message):
        hs.schedule(hs.generate("layered", tasks=tasks), env.scheduler(agent))


def test_the_cross_entropy_method_learns_to_beat_the_random_agent():
    def linear(weights, observation, mask):
        score = sum(weight * observation[key] for weight, key in zip(weights, ("cost", "fetch", "finish"), strict=True))
        return np.where(mask[:-1], score.ravel(), -np.inf).argmax()

    def mean_return(env, agent):
        return np.mean([sum(play(env, agent, seed=index, options={"problem": index}).rewards) for index in range(4)])

    random = np.random.default_rng(0)
    training, unseen = (hs.SchedulingEnv([_layered(20, random) for _ in range(4)], noise=0.1) for _ in range(2))
    mean, spread = np.zeros(3), np.ones(3)
    for _ in range(4):
        population = random.normal(mean, spread, (12, 3))
        elite = population[np.argsort([mean_return(training, partial(linear, each)) for each in population])[-3:]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.1

    at_random = mean_return(unseen, lambda observation, mask: random.choice(np.flatnonzero(mask[:-1])))
    assert -mean_return(unseen, partial(linear, mean)) < -0.8 * at_random

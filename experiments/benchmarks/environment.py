"""How many steps a second does the Gymnasium environment take, on 100 tasks?

The agent picks at random among the actions that the mask allows. Its time counts, and so do the resets.
"""

import random
from collections.abc import Callable

import numpy as np
from harness import Target, judge, median_times, print_machine

import hesched as hs

TASKS = 100
STEPS = 2000
TARGETS = (Target("steps a second, the slowest of the stored problems", ">=", 20_000),)


def layered(seed: int, devices: int = 4) -> hs.Problem:
    return hs.generate("layered", tasks=TASKS, devices=devices, seed=seed)


def stepper(env: hs.SchedulingEnv) -> Callable[[], None]:
    """Each call takes ``STEPS`` steps, and goes on where the last one stopped."""
    choose = random.Random(0).choice
    env.reset(seed=0)

    def take_steps() -> None:
        for _ in range(STEPS):
            _, _, is_over, _, _ = env.step(choose(env.action_masks().nonzero()[0]))
            if is_over:
                env.reset()

    take_steps()  # Compiles, or loads from the cache.
    return take_steps


def new_problem(generator: np.random.Generator) -> hs.Problem:
    return layered(int(generator.integers(2**32)))


def environments() -> dict[str, hs.SchedulingEnv]:
    """The last also times the generator, and so has no target."""
    return {
        "one problem, 4 devices": hs.SchedulingEnv(layered(0)),
        "50 problems, 4 devices, noise 0.3": hs.SchedulingEnv(map(layered, range(50)), noise=0.3),
        "50 problems, 12 devices, noise 0.3": hs.SchedulingEnv([layered(seed, 12) for seed in range(50)], noise=0.3),
        "a new problem each episode, 4 devices": hs.SchedulingEnv(new_problem, max_tasks=TASKS, max_devices=4),
    }


def main() -> None:
    print_machine()
    times = median_times({name: stepper(env) for name, env in environments().items()})
    rates = [STEPS / seconds for seconds in times.values()]
    for name, rate in zip(times, rates, strict=True):
        print(f"  {name:40} {rate:8,.0f} steps a second")
    judge(TARGETS, [[min(rates[:-1])]])


if __name__ == "__main__":
    main()

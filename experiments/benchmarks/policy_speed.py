"""How long does it take to simulate an online policy, beside planning with heft?

Each is timed from the problem to a plan that has been checked and bounded.
"""

from functools import partial

from harness import Target, judge, median_times, print_machine

import hesched as hs
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import known_schedulers

TASKS, DEVICES, TRIALS = 100_000, 12, 3
TARGETS = (Target(f"dmda / heft, {TASKS:,} tasks on {DEVICES} devices", "<=", 5),)


def against_heft(problem: hs.Problem, names: list[str]) -> dict[str, float]:
    times = median_times({name: partial(hs.schedule, problem, name) for name in ["heft", *names]})
    for name, seconds in times.items():
        print(f"  {name:12} {seconds:6.3f} s {seconds / times['heft']:6.2f}x")
    return {name: times[name] / times["heft"] for name in names}


def main() -> None:
    print_machine()
    policies = [name for name, kind in known_schedulers().items() if issubclass(kind, Policy)]
    for name in ["heft", *policies]:
        hs.schedule(hs.generate("layered", tasks=20, devices=DEVICES), name)  # Compiles, or loads from the cache.
    trials = []
    for seed in range(TRIALS):
        print(f"A layered graph, seed {seed}")
        problem = hs.generate("layered", tasks=TASKS, devices=DEVICES, seed=seed)
        trials.append([against_heft(problem, policies if seed == 0 else ["dmda"])["dmda"]])
    judge(TARGETS, trials)


if __name__ == "__main__":
    main()

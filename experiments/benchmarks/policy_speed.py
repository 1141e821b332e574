"""How long does it take to simulate an online policy, beside planning with heft?

Each is timed from a layered graph to a plan that has been checked and bounded. They take turns, and a figure
is the median of their rounds.
"""

from collections.abc import Sequence
from functools import partial

from harness import Target, judge, medians_in_turns, print_machine, seconds

import hesched as hs
from hesched.scheduling.online.policy import Policy
from hesched.scheduling.scheduler import known_schedulers

DEVICES, TRIALS, ROUNDS = 12, 3, 5
TARGETS = (Target(f"dmda / heft, 100,000 tasks on {DEVICES} devices", "<=", 5),)


def against_heft(names: Sequence[str], tasks: int, seed: int = 0) -> list[float]:
    problem = hs.generate("layered", tasks=tasks, devices=DEVICES, seed=seed)
    timers = {name: partial(seconds, partial(hs.schedule, problem, name)) for name in ("heft", *names)}
    times = medians_in_turns(timers, ROUNDS)
    print(f"{tasks:,} tasks, seed {seed}")
    for name, taken in times.items():
        print(f"  {name:12} {taken * 1e3:7.1f} ms {taken / times['heft']:6.2f}x")
    return [times[name] / times["heft"] for name in names]


def main() -> None:
    print_machine()
    policies = [name for name, kind in known_schedulers().items() if issubclass(kind, Policy)]
    for name in ("heft", *policies):
        hs.schedule(hs.generate("layered", tasks=20, devices=DEVICES), name)  # Compiles, or loads from the cache.
    against_heft(policies, 10_000)
    judge(TARGETS, [against_heft(["dmda"], 100_000, seed) for seed in range(TRIALS)])


if __name__ == "__main__":
    main()

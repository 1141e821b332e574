"""StarPU's policies in plain Python, with lists for queues and exact fractions for times, and problems to try them on.

It follows the table in docs/policies.md, and shares no code with the package.
"""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from statistics import mean

import hesched as hs

STARPU = ("eager", "prio", "ws", "lws", "dm", "dmda", "dmdar", "dmdas", "heteroprio")
POLICIES = (*STARPU, "reheft")
BY_PRIORITY = ("prio", "lws", "dmdas")


@dataclass
class Datum:
    size: Fraction
    producer: int | None
    consumers: list
    is_output: bool


@dataclass
class Setting:
    """Costs are by task, and then by each device that can run it. Memory 0 is the host's."""

    believed: list
    true: list
    types: list
    priority: list
    data: list
    memory: list
    latency: dict
    bandwidth: dict
    exclusive: bool

    def link_time(self, source, target, size):
        return 0 if source == target else self.latency[source, target] + size / self.bandwidth[source, target]

    def problem(self, costs):
        devices = range(len(self.memory))
        return hs.Problem.from_document(
            {
                "devices": [f"d{device}" for device in devices],
                "memories": ["m0", "m1", "m2"],
                "device_memories": [f"m{memory}" for memory in self.memory],
                "latency": [[float(self.latency[a, b]) for b in range(3)] for a in range(3)],
                "bandwidth": [[float(self.bandwidth[a, b]) for b in range(3)] for a in range(3)],
                "exclusive_links": self.exclusive,
                "tasks": [
                    {"name": f"t{n}", "type": kind, "cost": [float(own[x]) if x in own else None for x in devices]}
                    for n, (own, kind) in enumerate(zip(costs, self.types, strict=True))
                ],
                "items": [
                    {
                        "name": f"x{n}",
                        "size": float(datum.size),
                        "producer": None if datum.producer is None else f"t{datum.producer}",
                        "consumers": [f"t{task}" for task in datum.consumers],
                        "output": datum.is_output,
                    }
                    for n, datum in enumerate(self.data)
                ],
            }
        )


def random_setting(seed):
    """Its times are small numbers of tenths, so that many tie on paper and few do in floating point."""
    draw = random.Random(seed)
    tasks, devices, least = draw.randint(1, 22), range(draw.randint(1, 5)), 0 if seed % 5 == 0 else 1

    def tenths(low, high):
        return Fraction(draw.randint(low, high), 10)

    able = [[x for x in devices if draw.random() < 0.8] or [draw.choice(devices)] for _ in range(tasks)]
    believed = [{device: tenths(least, 6) for device in own} for own in able]
    true = [{device: tenths(least, 9) for device in own} for own in able] if seed % 3 else believed
    order = draw.sample(range(tasks), tasks)
    data = [Datum(tenths(0, 6), None, sorted(draw.sample(order, min(tasks, 3))), False) for _ in range(seed % 3)]
    for place, task in enumerate(order):
        for _ in range(draw.randint(0, 2)):
            consumers = sorted(later for later in order[place + 1 :] if draw.random() < 0.12)
            data.append(Datum(tenths(0, 6), task, consumers, not consumers))
    pairs = list(itertools.product(range(3), repeat=2))
    return Setting(
        believed,
        true,
        [draw.choice(["a", "b", "c", None]) for _ in range(tasks)],
        [draw.randint(0, 2) for _ in range(tasks)],
        data,
        [draw.randrange(3) for _ in devices],
        {pair: tenths(0, 2) for pair in pairs},
        {pair: draw.choice([Fraction(1, 2), 1, 2]) for pair in pairs},
        exclusive=seed % 2 == 1,
    )


class PlainRun:
    """``slots`` has each task's device, start and finish, and ``copies`` those times by datum and target memory."""

    def __init__(self, setting, policy, alpha=1, beta=1):
        self.setting, self.policy, self.alpha, self.beta = setting, policy, alpha, beta
        self.devices, tasks = range(len(setting.memory)), range(len(setting.true))
        self.inputs = [[n for n, datum in enumerate(setting.data) if task in datum.consumers] for task in tasks]
        self.now, self.slots, self.copies, self.link_free = 0, {}, {}, defaultdict(int)
        self.shared, self.queues, self.turns = [], [[] for _ in self.devices], itertools.cycle(self.devices)
        self.running, self.due, self.length = {}, {}, {}

        waits_for = [{setting.data[n].producer for n in self.inputs[task]} - {None} for task in tasks]
        ready = [(task, None) for task in tasks if not waits_for[task]]
        while ready or self.running or self.shared or any(self.queues):
            for task, releaser in ready:
                self.push(task, releaser)
            self.start_tasks()
            self.now, ready = min(self.slots[task][2] for task in self.running.values()), []
            for ended in sorted(task for task in self.running.values() if self.slots[task][2] == self.now):
                del self.running[device := self.slots[ended][0]]
                for n, datum in enumerate(setting.data):
                    if datum.producer == ended and datum.is_output:
                        self.bring(n, 0)
                ready += [(task, device) for task in tasks if waits_for[task] == {ended}]
                waits_for = [producers - {ended} for producers in waits_for]
        self.makespan = max([self.now, *(finish for _, finish in self.copies.values())])

    def can_run(self, task, device):
        return device in self.setting.believed[task]

    def home(self, n):
        producer = self.setting.data[n].producer
        return 0 if producer is None else self.setting.memory[self.slots[producer][0]]

    def bring(self, n, memory):
        """When the datum will be there."""
        link = self.home(n), memory
        if link[0] != memory and (n, memory) not in self.copies:
            start = max(self.now, self.link_free[link]) if self.setting.exclusive else self.now
            self.link_free[link] = start + self.setting.link_time(*link, self.setting.data[n].size)
            self.copies[n, memory] = start, self.link_free[link]
        return self.copies.get((n, memory), (0, 0))[1]

    def push(self, task, releaser):
        if self.policy in ("eager", "prio", "heteroprio"):
            self.shared.append(task)
        elif self.policy in ("ws", "lws"):
            device = releaser if self.can_run(task, releaser) else next(x for x in self.turns if self.can_run(task, x))
            self.queues[device].append(task)
        else:
            device = min((x for x in self.devices if self.can_run(task, x)), key=lambda x: self.fitness(task, x))
            self.length[task] = self.end(task, device) - self.queue_done(device)
            self.queues[device].append(task)
            for n in self.inputs[task]:
                self.bring(n, self.setting.memory[device])

    def queue_done(self, device):
        current = max(self.now, self.due[device]) if device in self.running else self.now
        return current + sum(self.length[task] for task in self.queues[device])

    def fetch(self, task, device):
        memory = self.setting.memory[device]
        lacking = [] if self.policy == "dm" else [n for n in self.inputs[task] if (n, memory) not in self.copies]
        return sum(self.setting.link_time(self.home(n), memory, self.setting.data[n].size) for n in lacking)

    def end(self, task, device):
        return max(self.queue_done(device), self.now + self.fetch(task, device)) + self.setting.believed[task][device]

    def fitness(self, task, device):
        return self.alpha * self.end(task, device) + self.beta * self.fetch(task, device)

    def start_tasks(self):
        taken = {}
        for take in (self.take_own, self.steal):
            for device in self.devices:
                if device not in self.running and (task := take(device)) is not None:
                    self.running[device] = taken[device] = task
        for device, task in sorted(taken.items()):
            start = max([self.now, *(self.bring(n, self.setting.memory[device]) for n in self.inputs[task])])
            self.slots[task] = device, start, start + self.setting.true[task][device]
            self.due[device] = self.now + self.length.get(task, 0)

    def urgency(self, task):
        return self.setting.priority[task] if self.policy in BY_PRIORITY else 0

    def take_own(self, device):
        def preference(task):
            if self.policy == "heteroprio":
                return self.share_of_speed(task, device)
            return self.urgency(task), -self.missing(task, device) if self.policy in ("dmdar", "dmdas") else 0

        queue = self.shared or self.queues[device]
        return self.take_from(queue, [task for task in queue if self.can_run(task, device)], preference)

    def steal(self, thief):
        def distance(victim):
            size = mean(datum.size for datum in self.setting.data) if self.setting.data else 0
            memory = self.setting.memory
            return self.setting.link_time(memory[victim], memory[thief], size), abs(victim - thief)

        victims = [x for x in self.devices if any(self.can_run(task, thief) for task in self.queues[x])]
        if self.policy not in ("ws", "lws") or not victims:
            return None
        queue = self.queues[min(victims, key=distance if self.policy == "lws" else lambda x: -len(self.queues[x]))]
        return self.take_from(queue, [task for task in reversed(queue) if self.can_run(task, thief)], self.urgency)

    @staticmethod
    def take_from(queue, candidates, preference):
        if (task := max(candidates, key=preference, default=None)) is not None:
            queue.remove(task)
        return task

    def missing(self, task, device):
        memory = self.setting.memory[device]
        away = [n for n in self.inputs[task] if self.home(n) != memory and self.copies[n, memory][1] > self.now]
        return sum(self.setting.data[n].size for n in away)

    def share_of_speed(self, task, device):
        kind, costs = self.setting.types[task], self.setting.believed
        bucket = [own for own, other in zip(costs, self.setting.types, strict=True) if other == kind]
        bucket = bucket if kind else [costs[task]]
        means = {x: mean(own[x] for own in bucket if x in own) for x in self.devices if any(x in own for own in bucket)}
        speeds = {x: Fraction(time == 0) if 0 in means.values() else 1 / time for x, time in means.items()}
        return speeds[device] / sum(speeds.values())


def problem_of(costs, edges="", devices="cpu gpu", **more):
    """``costs`` is by task: a list by device, or the task's entry in a problem file. ``edges`` is like ``"ab3 ac0"``.

    Each device has a memory of its own, and an edge's size is its time.
    """
    tasks = [{"name": name, **(own if isinstance(own, dict) else {"cost": own})} for name, own in costs.items()]
    listed = [{"source": edge[0], "target": edge[1], "size": float(edge[2:])} for edge in edges.split()]
    return hs.Problem.from_document({"devices": devices.split(), "tasks": tasks, "edges": listed} | more)


def slots(plan):
    return {slot.name: (slot.device, slot.start, slot.finish) for slot in plan.tasks}


def copies(plan):
    return [(copy.name, copy.target, copy.start, copy.finish) for copy in plan.transfers]

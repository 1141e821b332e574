"""Small problems with releases, deadlines and powers, and their figures in plain Python."""

import itertools
import math
from collections import Counter

import numpy as np


def small_document(seed, tasks=5, devices=2, is_whole=True, is_constrained=False):
    random = np.random.default_rng(seed)

    def amount(low, high):
        return int(random.integers(low, high + 1)) if is_whole else float(random.uniform(low, high))

    listed = [{"name": f"t{n}", "cost": [amount(1, 9) for _ in range(devices)]} for n in range(tasks)]
    for task in listed:
        task |= {"release": amount(0, 8)} if random.random() < 0.4 else {}
        task |= {"deadline": amount(3, 14)} if random.random() < 0.7 or task is listed[0] else {}
    pairs = (pair for pair in itertools.combinations(listed, 2) if random.random() < 0.3)
    document = {
        "devices": [f"d{n}" for n in range(devices)],
        "power": [{"busy": amount(2, 9), "idle": amount(0, 2)} for _ in range(devices)],
        "tasks": listed,
        "edges": [{"source": a["name"], "target": b["name"], "size": amount(0, 6)} for a, b in pairs],
    }
    if is_constrained:
        for task in listed:
            task["memory"] = amount(1, 4)
        listed[1]["colocate"] = listed[-1]["colocate"] = "pair"
        document["capacity"] = [None] + [6] * (devices - 1)
    return document


def figures_by_hand(document, order, fetch=None):
    """``order`` has (task, device) pairs. It is ``None`` if they break a dependency, a capacity or a colocation.

    Data leaves when it is made or, with a policy's ``fetch``, only once its reader is ready or has been taken.
    """
    tasks, ends, free, busy, held, homes = document["tasks"], {}, Counter(), Counter(), Counter(), {}
    links = Counter()
    for number, device in order:
        task = tasks[number]
        start = max(free[device], task.get("release", 0))
        inputs = [edge for edge in document["edges"] if edge["target"] == task["name"]]
        if any(edge["source"] not in ends for edge in inputs):
            return None
        ready = max([task.get("release", 0), *(ends[edge["source"]][1] for edge in inputs)])
        asked = {"ready": ready, "taken": max(ready, free[device])}.get(fetch, 0)
        for edge in inputs:
            source, finish = ends[edge["source"]]
            start = max(start, max(finish, asked) + edge["size"] * (source != device))
            links[source, device] += edge["size"] * (source != device)
        free[device] = start + task["cost"][device]
        ends[task["name"]] = device, free[device]
        busy[device] += task["cost"][device]
        held[device] += task.get("memory", 0)
        if homes.setdefault(task.get("colocate", number), device) != device:
            return None
    if any(most is not None and held[device] > most for device, most in enumerate(document.get("capacity", ()))):
        return None
    makespan = max(free.values())
    return {
        "makespan": makespan,
        "period": max([*busy.values(), *links.values()]),
        "tardiness": sum(max(ends[task["name"]][1] - task.get("deadline", math.inf), 0) for task in tasks),
        "energy": sum(
            power["busy"] * busy[device] + power["idle"] * (makespan - busy[device])
            for device, power in enumerate(document["power"])
        ),
    }


def all_figures(document):
    count = len(document["tasks"])
    for order in itertools.permutations(range(count)):
        for devices in itertools.product(range(len(document["devices"])), repeat=count):
            if figures := figures_by_hand(document, list(zip(order, devices, strict=True))):
                yield figures


def best_by_brute_force(document, figure, deadline=math.inf):
    return min(each[figure] for each in all_figures(document) if each["makespan"] <= deadline * (1 + 1e-12))

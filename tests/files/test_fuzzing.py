"""Seeded damage to files: a reader gives a result or an InputError. HESCHED_FUZZ_ROUNDS makes the search longer."""

import json
import os
import random
import re
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import pytest

import hesched as hs
from hesched.scheduling.scheduler import known_schedulers
from hesched.scheduling.specs import make_scheduler, split_specs
from tests.files.samples import SAMPLES, read
from tests.formats.test_task_graphs import contents

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::hesched.support.errors.HeschedWarning")]

ROUNDS = int(os.environ.get("HESCHED_FUZZ_ROUNDS", 120))
TOKEN = re.compile(r'"[^"\n]*"|[\w.+-]+|\s+|.', re.DOTALL)
NUMBERS = ["0", "-1", "2", "0.5", "1e308", "1e-320", "1e999", "9" * 20, "9" * 400, "9" * 5000, "0x" + "f" * 4000]
WORDS = [
    "nan",
    "NaN",
    "inf",
    "Infinity",
    "null",
    "true",
    "[]",
    "{}",
    "[[]]",
    '""',
    '"a"',
    '"²"',
    '"\\u0000"',
    "x" * 300,
]
MARKS = [*"{}[]<>\"',;:=#&*!?\\\n\r\t\0 ²", "->", "/*", "<<", "!!set", "subgraph", "\ufeff"]


def damaged(text, choices):
    tokens = TOKEN.findall(text)
    for _ in range(choices.choice([1, 1, 2, 3])):
        values = [place for place, token in enumerate(tokens) if re.match(r'[\w"]', token)]
        place, other = choices.randrange(len(tokens)), choices.randrange(len(tokens))
        match choices.randrange(6):
            case 0 if len(tokens) > 9:
                del tokens[place : place + choices.randint(1, 8)]
            case 1:
                tokens[place:place] = tokens[other : other + choices.randint(1, 20)]
            case 2:
                tokens.insert(place, choices.choice(MARKS))
            case 3 if values:
                tokens[choices.choice(values)] = tokens[choices.choice(values)]
            case _ if values:
                tokens[choices.choice(values)] = choices.choice(NUMBERS + WORDS)
    return "".join(tokens)


def reshaped(document, choices):
    """Still JSON, but with one part left out, doubled, or of another kind."""
    if isinstance(document, dict | list) and document and choices.random() < 0.85:
        key = choices.choice(list(document) if isinstance(document, dict) else range(len(document)))
        if choices.random() < 0.1:
            del document[key]
        else:
            document[key] = reshaped(document[key], choices)
        return document
    others = [None, True, -1, 0, 10**30, 10**400, 1e308, 1e-320, float("nan"), float("inf"), "", "a", [], {}, [[]]]
    return choices.choice([*others, [document], [document, document], {"a": document}])


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(name):
    text, refused = SAMPLES[name].text, 0
    for seed in range(ROUNDS):
        choices = random.Random(seed)
        is_reshaped = name.endswith(".json") and seed % 2
        changed = json.dumps(reshaped(json.loads(text), choices)) if is_reshaped else damaged(text, choices)
        try:
            read(name, changed)
        except hs.InputError:
            refused += 1
    assert 0 < refused < ROUNDS


def test_a_damaged_list_of_schedulers_is_made_or_refused():
    specs = ["he,heft", "search:seconds=1,steps=5,seed=2", "list:priority=upward,insertion=false", "manual:a:0=d0"]
    made = 0
    for seed in range(5 * ROUNDS):
        choices = random.Random(seed)
        name, listed = choices.choice(sorted(known_schedulers())), choices.choice(specs)
        with suppress(hs.InputError):
            made += len(list(map(make_scheduler, split_specs([damaged(f"{name},{listed}", choices)]))))
    assert made


def as_dot(work, sizes):
    nodes = [f'"{task}" [size={amount!r}]' for task, amount in work.items()]
    edges = [f'{source} -> {target} [size="{size!r}"];' for (source, target), size in sizes.items()]
    return "\n".join(["digraph {", *nodes, *edges, "}"])


def as_dax(work, sizes):
    def uses(task):
        links = (
            (edge, link) for edge in sizes for end, link in zip(edge, ("output", "input"), strict=True) if end == task
        )
        return "".join(f'<uses file="{edge}" link="{link}" size="{sizes[edge]!r}"/>' for edge, link in links)

    jobs = [f'<job id="{task}" runtime="{amount!r}">{uses(task)}</job>' for task, amount in work.items()]
    edges = [f'<child ref="{target}"><parent ref="{source}"/></child>' for source, target in sizes]
    return "\n".join(["<adag>", *jobs, *edges, "</adag>"])


def as_wfformat(work, sizes):
    def files(task, end):
        return [str(edge) for edge in sizes if edge[end] == task]

    tasks = [
        {"id": x, "parents": [a for a, b in sizes if b == x], "inputFiles": files(x, 1), "outputFiles": files(x, 0)}
        for x in work
    ]
    specification = {"tasks": tasks, "files": [{"id": str(edge), "sizeInBytes": size} for edge, size in sizes.items()]}
    execution = {"tasks": [{"id": task, "runtimeInSeconds": amount} for task, amount in work.items()]}
    return json.dumps({"schemaVersion": "1.5", "workflow": {"specification": specification, "execution": execution}})


def as_stg(work, sizes):
    def row(task, time, before):
        return " ".join(map(str, [task, time, len(before), *before]))

    rows = [row(task, time, [a for a, b in sizes if b == task] or [0]) for task, time in work.items()]
    return "\n".join([str(len(work)), "0 0 0", *rows, row(len(work) + 1, 0, list(work))])


@pytest.mark.parametrize("written", [as_dot, as_dax, as_wfformat, as_stg])
def test_a_random_graph_comes_back_as_it_was_written(written):
    for seed in range(ROUNDS // 4):
        choices = random.Random(seed)
        work = {str(task + 1): 10 ** choices.uniform(-20, 20) for task in range(choices.randint(1, 9))}
        edges = [edge for edge in combinations(work, 2) if choices.random() < 0.3]
        sizes = {edge: 0 if written is as_stg else 10 ** choices.uniform(-20, 20) for edge in edges}
        Path("graph").write_text(written(work, sizes))
        expected = work, {" -> ".join(edge): size for edge, size in sizes.items()}
        assert contents(hs.load_problem("graph", speeds=[1])) == expected

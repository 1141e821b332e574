"""Holding what hesched makes of a stored file against what a plain reader finds in it."""

import csv
import json
import math
from pathlib import Path

import hesched as hs


def stored(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def cut_to(old, new, rel):
    """The new document less what later formats have added, for comparing with the old one."""
    if isinstance(old, dict):
        return {key: value if key == "version" else cut_to(value, new[key], rel) for key, value in old.items()}
    if isinstance(old, list):
        return [cut_to(*pair, rel) for pair in zip(old, new, strict=True)]
    return old if isinstance(old, float) and math.isclose(old, new, rel_tol=rel) else new


def assert_written_again(name, write, rel=0.0):
    """``rel`` is for numbers that are computed again, whose last bit depends on the CPU."""
    write("again.json")
    assert cut_to(stored(name), stored("again.json"), rel) == stored(name)


def assert_rows_as_written(folder):
    """Returns them, as text."""
    with Path(folder, "results.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    results = hs.load_results(folder)
    assert results.attrs["config"] == stored(f"{folder}/experiment.json")["config"]
    for row, loaded in zip(rows, results.to_dict("records"), strict=True):
        for column, text in row.items():
            if text and isinstance(loaded[column], float):
                assert loaded[column] == float(text)
            elif text:
                assert str(loaded[column]) == text
    return rows

"""How near does search come to the best known makespans of flexible job shops?

python experiments/benchmarks/job_shops.py FOLDER [--seconds 10] [--only 'mk*'] [--seed 0]

The folder holds the job shops, and best-known.csv with the columns file, lower and upper. A file's family is the
letters that its name starts with.
"""

import argparse
import csv
import re
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

from harness import Target, judge, print_machine

import hesched as hs

TARGETS = [
    Target("geometric mean of search / best known", "<=", 1.007),
    Target("the same for the worst family", "<=", 1.015),
]


def against_best_known(path: Path, lower: float, upper: float, search: str) -> float:
    makespan = hs.schedule(hs.load_problem(path), search).makespan
    print(f"  {path.name:16} {makespan:8g}  best known {upper:6g}  {makespan / upper:.4f}", flush=True)
    if makespan < lower:
        raise SystemExit(f"{path.name}: that is below the proven bound of {lower:g}")
    return makespan / upper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="for each job shop")
    parser.add_argument("--only", default="*", help="a pattern for the names of the files")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (table := options.folder / "best-known.csv").is_file():
        parser.error(f"there is no {table}")
    rows = [row for row in csv.DictReader(table.read_text().splitlines()) if fnmatch(row["file"], options.only)]
    if not rows:
        parser.error(f"{table} lists no file like {options.only!r}")

    print_machine()
    search, families = f"search:seconds={options.seconds},seed={options.seed}", defaultdict(list)
    for row in rows:
        ratio = against_best_known(options.folder / row["file"], float(row["lower"]), float(row["upper"]), search)
        families[re.split("[^A-Za-z]", row["file"])[0]].append(ratio)
    print()
    for family, ratios in families.items():
        print(f"  {family:16} {len(ratios):3} files  {geometric_mean(ratios):.4f}")
    overall = geometric_mean(ratio for ratios in families.values() for ratio in ratios)
    judge(TARGETS, [[overall, max(map(geometric_mean, families.values()))]])


if __name__ == "__main__":
    main()

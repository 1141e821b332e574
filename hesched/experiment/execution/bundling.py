"""Writing a finished experiment's bundle.

It is put together in a temporary folder, and its config is loaded there. Only if that gives the very problems that were
scheduled does it become an archive, so that what it lacks comes to light on the author's machine.
"""

import csv
import json
import os
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from hesched.experiment import provenance, results
from hesched.experiment.bundle.archive import MANIFEST_FILE, ORIGINAL_FOLDER, TIMINGS_FILE, Manifest
from hesched.experiment.bundle.inputs import BundledInputs
from hesched.experiment.bundle.timings import write_timings
from hesched.experiment.config.design import Design, load_design
from hesched.experiment.config.instances import Instance
from hesched.experiment.config.settings import as_list, is_scheduler_itself
from hesched.experiment.execution import networks
from hesched.files.sqlite import IN_MEMORY
from hesched.files.writing import replacing, write_json, write_text
from hesched.scheduling.model import Problem
from hesched.scheduling.specs import scheduler_class
from hesched.support import limits
from hesched.support.digests import digest, is_library
from hesched.support.errors import HeschedWarning, InputError, listing, located, require
from hesched.workloads.zoo import MINILM, ZOO_PREFIX

_README = """\
This is the hesched experiment "{name}". To repeat it, give the archive to hesched as it is:

    hesched experiment {archive} --out again

Or run its config from this folder:

    hesched experiment {config} --out again

Either runs the Python files that the config names. {original}/ has the results to expect, and requirements.txt the
versions of the libraries beside hesched {hesched} and Python {python}.

What may differ:

{caveats}
"""


def require_bundleable(design: Design) -> None:
    """Before any case is run."""
    settings = design.config.settings
    with located("bundle"):
        for entry in settings.workloads:
            require(not isinstance(entry, Problem), "it cannot hold a script's Problem; save that, and list its file")
        advice = "lives in a script; put it in a file, and name it as FILE.py::NAME"
        for entry in settings.schedulers:
            for given in as_list(entry["name"] if isinstance(entry, dict) else entry):
                if is_scheduler_itself(given):
                    raise InputError(f"the scheduler {given.name} {advice}")
        for name, package in _packages(design).items():
            require(is_library(package), f"the scheduler {name} {advice}")
        has_networks = any(each.network for each in design.instances)
        require(not has_networks or settings.db != IN_MEMORY, "it needs the networks' times, so db must be a file")


def _packages(design: Design) -> dict[str, str]:
    """By scheduler, for those that are neither built in nor in a file that the config names."""
    return {x.name: scheduler_class(x.name).__module__.partition(".")[0] for x in design.contenders if x.pickled}


def caveats(design: Design) -> list[str]:
    """What a bundle of this experiment cannot promise."""
    found = ["scheduling_s depends on the machine, and so does whether a case ends within time_limit."]
    if timed := dict.fromkeys(str(each.label) for each in design.contenders if each.values.get("seconds")):
        found.append(f"A search that is stopped by its seconds may find other plans: {listing(timed)}.")
    if any(map(design.is_executed, design.instances)):
        found.append("Plans are not executed again. The measured times are only in the original results.")
    if any(each.workload.startswith(ZOO_PREFIX + MINILM) for each in design.instances):
        found.append(f"{ZOO_PREFIX}{MINILM} is downloaded again.")
    found += [f"The scheduler {name} needs the package {package}." for name, package in _packages(design).items()]
    return found


def write_bundle(design: Design, out: Path) -> None:
    """``design`` has its networks' problems, and ``out`` its results."""
    with TemporaryDirectory(prefix="hesched-") as name, located("bundle"), warnings.catch_warnings():
        warnings.simplefilter("ignore", HeschedWarning)  # The sweep has given them all.
        folder = Path(name)
        try:
            config = _fill(folder, design, out)
        except OSError as error:
            raise InputError(f"cannot gather its files: {error}") from error
        members = sorted(folder.rglob("*"))  # The trial leaves Python's caches behind.
        limits.ARCHIVE_FILES.check(len(members))
        limits.BUNDLE_BYTES.check(sum(path.stat().st_size for path in members))
        _require_same_problems(design, folder / config, folder / "out")
        with replacing(out / results.BUNDLE_FILE) as draft, ZipFile(draft, "w", ZIP_DEFLATED) as archive:
            for path in members:
                archive.write(path, path.relative_to(folder))


def _fill(folder: Path, design: Design, out: Path) -> Path:
    """Return the config's place in it."""
    config, inputs = design.config, BundledInputs(design)
    inputs.copy_to(folder)
    document = config.settings.model_dump(exclude_unset=True, exclude={"db", "recorded"}) | {"name": config.name}
    if any(each.network for each in design.instances):
        document["db"] = os.path.relpath(TIMINGS_FILE, inputs.config_folder)
        document["recorded"] = write_timings(design.instances, config.db, folder / TIMINGS_FILE)
    else:
        document.pop("platforms", None)  # They need not fit the other machine.
    place = inputs.config_folder / "bundled-config.json"
    text = json.dumps(inputs.rewritten(document), indent=1, ensure_ascii=False) + "\n"
    write_text(folder / place, text)

    original = folder / ORIGINAL_FOLDER
    about = results.read_about(out).model_copy(update={"config": text})
    write_json(original / results.ABOUT_FILE, about.model_dump())
    _copy_table(out / results.TABLE_FILE, original / results.TABLE_FILE, inputs)
    has_absolute_paths = inputs.rewritten(document) != document or Path(config.settings.db or "").expanduser().root
    if config.file and not has_absolute_paths:
        write_text(original / f"config{config.file.suffix}", config.text)

    manifest = Manifest(config=place.as_posix(), code=provenance.planning_code(), caveats=caveats(design))
    write_json(folder / MANIFEST_FILE, manifest.model_dump())
    libraries = dict(about.versions)
    own = {name: libraries.pop(name) for name in ("hesched", "python")}
    write_text(folder / "requirements.txt", "".join(f"{name}=={version}\n" for name, version in libraries.items()))
    words = {"name": config.name, "archive": results.BUNDLE_FILE, "config": place, "original": ORIGINAL_FOLDER}
    write_text(
        folder / "README.txt", _README.format(caveats="\n".join(f"- {x}" for x in manifest.caveats), **words, **own)
    )
    return place


def _copy_table(source: Path, target: Path, inputs: BundledInputs) -> None:
    """Without the reasons for failures, which can quote any path."""
    with source.open(encoding="utf-8", newline="") as old, target.open("w", encoding="utf-8", newline="") as new:
        header, *rows = csv.reader(old)
        status = header.index("status")
        for row in rows:
            row[status] = row[status].partition(":")[0]
        csv.writer(new).writerows([header, *map(inputs.rewritten, rows)])


def _require_same_problems(design: Design, config: Path, out: Path) -> None:
    try:
        again = load_design(config, out, lambda text: None)
    except InputError as error:
        advice = "If your code reads files that the config does not name, list them in include"
        raise InputError(f"it would not load elsewhere: {str(error).removeprefix(f'{config}: ')}. {advice}") from error
    require(len(again) == len(design), f"it would have {len(again):,} cases, and not {len(design):,}")
    theirs = networks.profiled(again.instances, again.config.db, again.config.settings.draws, progress=False)
    for ours, copy in zip(design.instances, theirs, strict=True):
        cause = copy.fault or "a generator must repeat itself for a seed, and inputs must not change during the run"
        is_same = ours.fault or (not copy.fault and _contents(ours) == _contents(copy))
        require(is_same, f"{ours.workload} on {ours.platform} would be another problem elsewhere; {cause}")


def _contents(instance: Instance) -> str:
    return digest([instance.document(), instance.chance, [each.costs.table.tolist() for each in instance.sampled]])

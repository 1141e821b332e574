"""The words of a report, explained. A page ends with those that it uses, and with a line on each of its schedulers."""

import re
from collections.abc import Mapping

from hesched.reports import wording
from hesched.scheduling.labels import Label
from hesched.scheduling.model.frames import PERCENTILES
from hesched.scheduling.scheduler import registered
from hesched.support.errors import InputError

_PART_OF_ERROR = "The part of the error that comes from {} along the critical path. The three parts add up to it."

HEADINGS = {
    "scheduler": "What made the plan. Any options follow its name after a colon.",
    "makespan": "The time from the start until the last task has ended and its results are delivered.",
    "period": "The time between one finished frame and the next, once frames overlap steadily.",
    "tardiness": "By how much the tasks, and the whole plan, finish after their deadlines, in total.",
    "energy": "What the devices would draw, from their stated powers. It is modelled, and not measured.",
    "predicted": "The makespan that the simulator gives the plan.",
    "predicted makespan": "The makespan that the simulator gives the plan, which was judged by another figure.",
    "measured": "The median time of the untraced runs. A Gantt chart shows one further, traced run.",
    "spread": "How much the runs vary: a standard deviation that outliers do not move, as a share of their median.",
    "error": "Predicted ÷ measured, less 1. It is negative where the prediction was too low.",
    "planned copies": "The bytes that the plan moves between memories.",
    "real copies": "The bytes that the run moved between memories.",
    "arenas": "The bytes set aside for the tensors of one run, in all memories together. Weights are not among them.",
    "predicted speed-up": "The best single device's predicted time ÷ this plan's.",
    "speed-up": "The best single device's time ÷ this plan's. Both are measured, if the plans were run.",
    "valid": "Whether the plan keeps every constraint and, if it was run, computed what the interpreter does.",
    "second opinion": "Whether ONNX Runtime, or LiteRT, gets the same outputs from the model.",
    "predicted interval": "Where the measured time should lie nine times in ten, as known before the run.",
    "lies": "Whether the measured time is inside the predicted interval.",
    "from ops": _PART_OF_ERROR.format("the ops"),
    "from transfers": _PART_OF_ERROR.format("copies and changes of layout"),
    "from waiting": _PART_OF_ERROR.format("launches, handoffs and the executor's overheads"),
    "stream": "The model whose frames these are.",
    "frames": "How many frames the stream had. A frame is one run of the whole graph.",
    "fps": "The frames that are due each second.",
    "frame rate": "The frames that are finished in a second, or in a task graph's own unit of time: 1 ÷ the period.",
    "deadline": "How long after it is due a frame must be finished.",
    **{
        f"latency {name}": f"The time from when a frame is due, or taken, until it is finished, that {share}% of the "
        "finished frames stay within."
        for name, share in PERCENTILES.items()
    },
    "missed": "The share of the frames that were late or dropped.",
    "dropped": "The share of the frames that were never run, since too many were in flight when they were due.",
    "resource": "What serves one frame at a time: a device, a link, a memory's port, or a thread that launches work.",
    "time a frame": "For how long each frame occupies the resource.",
    "device": "What runs tasks, one at a time: a core, a GPU or an accelerator.",
    "while busy": "The device's busy power × the time for which it runs tasks.",
    "while idle": "The device's idle power × the rest of the makespan.",
    "memory": "Where devices keep their data. The CPU's is called host.",
    "resident": "The bytes that stay for the whole run, such as weights.",
    "peak": "The most bytes that are in use at one time, the resident ones included.",
    "capacity": "The most bytes that the memory can hold.",
    "most ready": "The most tasks at one time whose predecessors had ended, and that had not started.",
    "mean wait": "The mean time from when a task is ready until it starts.",
    "policy's time": "What a policy's Python code takes for each task. A dash is for compiled rules, or for no timing.",
    "problem": "One workload on one machine, with one value of each swept parameter.",
    "÷ the best": "The scheduler's figure ÷ the best that any scheduler had on the same problem, so 1 is the best. "
    "Repeats are averaged first. A ranking gives its geometric mean over the problems.",
    "measured ÷ the best": "The same ratio as ÷ the best, for measured times.",
    "median": "The middle one of the problems' ratios to the best.",
    "÷ the lower bound": "The geometric mean of the scheduler's figure ÷ the problem's lower bound.",
    "best on": "The problems on which no scheduler did better.",
    "on time": "The cases with no tardiness.",
    "failed": "The problems on which it gave no plan, an invalid one or, under the objective energy, a late one.",
    "its figure": "What the ranking goes by. A network's is in seconds or joules, and a task graph's in its own unit.",
    "winner": "The scheduler with the best figure on that problem.",
    "winner's figure": "The best figure on that problem.",
    "behind": "By how much the figure exceeds the winner's, as a share of the winner's.",
    "open": "A link to the Gantt chart or, if the page does not hold the plan, the command that writes it out.",
    "status": "ok, or why the case failed.",
    "reason": "Why the cases failed.",
    "first on": "The first problem on which that happened.",
    "cases": "How many cases. A case is one scheduler on one problem, and one row of results.csv.",
    "lower bound": "A figure that no plan of the problem can beat.",
}
"""Of the tables' columns."""

_WORDS = {
    **{word: HEADINGS[word] for word in ("makespan", "lower bound")},
    "plan": "A scheduler's decisions, which are each task's device and place in the order, with the times that follow.",
    "op": "One operation of a network, such as a convolution. Each is a task.",
    "backend": "A set of kernels that a device can run ops with, such as numpy or numba.",
    "critical path": "The chain of tasks and transfers, each held up by the one before, that ends at the makespan.",
    "best single device": "The best of the plans that keep to one device. It is the one to beat.",
    "parallel executor": "Every device and link works at once, and each device follows the plan's order.",
    "parallel-rank executor": "Every device and link works at once, and a device takes tasks as they become ready.",
    "linear executor": "One thread runs all tasks, in the graph's order.",
    "dataflow executor": "One thread runs all tasks, and always takes the ready one of highest rank.",
    "emulated": "CPU cores stood in for other hardware, slowed or delayed on purpose. No such device was timed.",
    "imported": "The times come from tables, and hesched did not measure them.",
    "machine factor": "How many times as long the graph's ops take now as when they were profiled.",
    "profiled": "Each op was timed by itself, and predictions are made from those times.",
    "lane": "A device or one direction of a link. It does one thing at a time.",
    "seat": "The memory for one frame in flight.",
    "in flight": "Of a frame: begun, and not yet finished.",
    "policy": "A scheduler that decides during the run, as tasks end. That is also called online.",
    "ready and waiting": "A task waits until it is released and its predecessors have ended, and is then ready until "
    "it starts.",
    "geometric mean": "The mean that suits ratios: twice as slow on one problem cancels twice as fast on another.",
    "95% interval": "In square brackets, or as a bar: where the mean would probably lie over many such problems.",
    "performance profile": "For each factor, the share of problems on which a scheduler is within it of the best.",
    "traced": "Of one further run, in which every step was timed. Its time need not be the measured one.",
    "instance": "Which of a workload's random draws a problem is.",
    "repeat": "Which draw of the true times a case met.",
    "drawn": "The true times were drawn at random around the estimates that the schedulers saw.",
    "ccr": "The ratio of communication to computation: the mean transfer's time ÷ the mean task's.",
}
"""Those that sentences and charts use."""

_UNSEEN = re.compile(r"<script.*?</script>|<[^>]*>", re.DOTALL)
_LIKENED = re.compile(r"\b[Aa]s ([a-z-]+), but")
_NAMESAKE = re.compile(r" \(\d+\)$")


class Glossary:
    """Notes the headings while a page is rendered."""

    def __init__(self) -> None:
        self._headings: dict[str, str] = {}

    def explain(self, heading: str) -> str:
        if heading in HEADINGS:
            self._headings[heading] = HEADINGS[heading]
        return HEADINGS.get(heading, "")

    def entries(self, html: str) -> list[tuple[str, str]]:
        """The headings, and the words in that part of a page, in alphabetical order."""
        text = " ".join(_UNSEEN.sub(" ", html).lower().split())
        used = {word: said for word, said in _WORDS.items() if re.search(rf"\b{re.escape(word)}s?\b", text)}
        return sorted((used | self._headings).items())


def described(schedulers: Mapping[str, str]) -> dict[str, str]:
    """By label, from the name that its plans carry. Variants share a line, and what one is likened to gets its own."""
    lines: dict[str, str] = {}
    pending = [[Label.parse(_NAMESAKE.sub("", each)).name for each in pair] for pair in schedulers.items()]
    for shown, real in pending:
        if shown not in lines:
            said = _summary(real)
            lines[shown] = ("" if real == shown else f"The scheduler {real}. ") + (said or "No description is known.")
            pending += [[other, other] for other in _LIKENED.findall(said) if _summary(other)]
    return lines


def _summary(name: str) -> str:
    try:
        return wording.summary(registered(name))
    except InputError:  # It is a user's, and its file has not been run in this process.
        return ""

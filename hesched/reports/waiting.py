"""What a slot waited for, in the words that a report's chart shows.

Thousands of bars share each sentence, so the page's script fills in what is a bar's own: ``{on}``, the bar that it
waited for, and the times ``{duration}``, ``{handoff}``, ``{unexplained}`` and ``{start}``. No user's text is in them.
"""

from collections.abc import Container, Sequence

from hesched.scheduling.analysis.causes import AnySlot, Cause, place_of
from hesched.scheduling.model import NONE, Plan, TaskSlot, Trace, TransferSlot

_UNEXPLAINED = {
    Trace: "Then {unexplained} passed that the trace does not explain. It may have gone on a handoff, a launch, a "
    "policy's decision or another process.",
    Plan: "Then {unexplained} passed whose cause is not recorded. It may have gone on an overhead, a launch, a "
    "policy's decision or another frame's turn in a memory.",
}


def wait_in_words(
    slot: AnySlot, cause: Cause, slots: Sequence[AnySlot], timeline: Plan | Trace, duplicated: Container[str]
) -> str:
    on = None if cause.on == NONE else slots[cause.on]
    sentences = [_reason(slot, on, cause)]
    if cause.reason == "input" and isinstance(on, TaskSlot) and on.name in duplicated:
        sentences.append("That is one of several runs of a duplicated task.")
    if cause.handoff and cause.reason == "input":
        is_copy = isinstance(slot, TransferSlot)
        sentences.append(f"{'Waking the link' if is_copy else 'The handoff between the lanes'} took {{handoff}}.")
    if cause.unexplained:
        sentences.append(_UNEXPLAINED[Trace if isinstance(timeline, Trace) else Plan])
    return " ".join(sentences)


def _reason(slot: AnySlot, on: AnySlot | None, cause: Cause) -> str:
    match cause.reason:
        case "input":
            return _input(slot, on, cause)
        case "lane":
            return f"It waited {{duration}} for {_lane(slot, on)}, behind {{on}}."
        case "launch":
            return "It waited {duration} for its launch" + (", which had to follow {on}." if on else ".")
        case "decision":
            how_long = "" if isinstance(slot, TransferSlot) else " {duration}"
            when = ", which it did {handoff} after {on} ended." if cause.handoff else ", which it did when {on} ended."
            return f"It waited{how_long} for the policy to decide{when if on else '.'}"
        case "release":
            return "It waited {duration} for its release."
        case "frame":
            return "It waited {duration} for its frame to arrive."
        case "guess":
            return "Its inputs are not known here. The last step to finish before it began was {on}."
    if cause.unexplained:
        return "No other step held it back."
    return "It waited only for the run to begin, which takes {start}." if slot.start else "It waited for nothing."


def _input(slot: AnySlot, on: AnySlot | None, cause: Cause) -> str:
    if isinstance(slot, TransferSlot):  # Its duration would only say for how long the link had been idle.
        return "It could leave as soon as it had its data, from {on}."
    if not cause.duration:
        return "It could start as soon as its device was free and it had its input, from {on}."
    if isinstance(on, TaskSlot) and on.is_permute:
        return "It waited {duration} for its input to change its layout, in {on}."
    return "It waited {duration} for its input, from {on}."


def _lane(slot: AnySlot, ahead: AnySlot | None) -> str:
    assert ahead
    if place_of(slot) == place_of(ahead):
        return "its device" if isinstance(slot, TaskSlot) else "its link"
    if isinstance(slot, TransferSlot) and isinstance(ahead, TransferSlot):
        return "a port or a thread that it shares"
    return "the thread that it shares"

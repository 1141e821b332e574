"""Setting a policy up for real runs: the dealer's tables, and the Python code that it calls."""

from collections.abc import Callable, Sequence

import numpy as np

from hesched.compiler.program import Compute, Lane, LayoutChange, Program
from hesched.runtime.dealing import CALLBACK_NS, CLOCKS, Dealer
from hesched.runtime.signals import Queues, SharedState
from hesched.runtime.system import clock_ns
from hesched.runtime.tables import own_words, padded, words
from hesched.scheduling.model import NONE, Index
from hesched.scheduling.model.layouts import LAYOUTS
from hesched.scheduling.online.policy import Online, require_all_done
from hesched.scheduling.simulation import timing
from hesched.support.references import held


class LivePolicy:
    """One policy decides for the frames in all seats."""

    def __init__(self, online: Online, programs: Sequence[Program]) -> None:
        self._online, self._programs, self._clocks = online, programs, own_words(len(CLOCKS))
        knowledge = online.knowledge(len(programs))
        # As in any real run, a task's release holds nothing up.
        self._knowledge = knowledge._replace(model=knowledge.model._replace(release=np.zeros(0)))
        self._callers: dict[int, Callable[[], object]] = {}
        self._preparing_ns = 0

    @property
    def name(self) -> str:
        return f"the policy {self._online.policy.label}"

    @property
    def callback_s(self) -> float:
        """A running total of the time that its Python code has taken."""
        return float(self._clocks[CALLBACK_NS] + self._preparing_ns) / 1e9

    def prepare(self, seat: int) -> None:
        """For a new frame."""
        if self._online.policy.rules.is_called:
            started = clock_ns()
            self._callers[seat] = self._online.policy.caller(self._online.problem, self._knowledge, seat)
            self._preparing_ns += clock_ns() - started

    def call(self, seat: int) -> None:
        if seat < 0:
            require_all_done(self._online.problem, self._knowledge, ~seat)
        else:
            self._callers[seat]()

    def dealer(self, state: SharedState, queues: Queues, lanes: Sequence[Lane], callback: int) -> Dealer:
        """``callback`` is the address through which compiled code reaches ``call``."""
        problem, knowledge, steps = self._online.problem, self._knowledge, len(state.kernel)
        (seats, items, memories), (tasks, devices) = knowledge.is_sent.shape, knowledge.cost.shape
        device, memory = Index("device", problem.devices), Index("memory", problem.machine.links.memories)
        item = {problem.graph.item_name(index): index for index in range(items)}
        op_step = np.full((seats, tasks, devices, 2), NONE)
        change_step = np.full((seats, items, devices, 2), NONE)
        copy_step = np.full((seats, items, 2, memories, memories), NONE)
        ends_task, cargo = np.zeros(steps, np.bool_), np.full((steps, 2), NONE)

        seated = ((seat, step) for seat, program in enumerate(self._programs) for step in program.steps)
        for at, (seat, step) in enumerate(seated):
            if isinstance(step, LayoutChange):
                change_step[seat, item[step.op.output.name], device(step.queue), LAYOUTS.index(step.layout.writes)] = at
            elif isinstance(step, Compute):
                layouts = LAYOUTS.index(step.layout.reads) if step.layout.leader else slice(None)
                op_step[seat, problem.graph.index(step.name), device(step.queue), layouts], ends_task[at] = at, True
            else:
                own, target = cargo[at] = item[step.name], memory(step.target)
                copy_step[seat, own, LAYOUTS.index(step.layout), memory(step.source), target] = at

        dealer = Dealer(
            knowledge,
            state,
            queues,
            lock=own_words(1),
            tries=padded(len(lanes), 2),
            clocks=self._clocks,
            callback=callback if self._online.policy.rules.is_called else 0,
            device=words([NONE if lane.is_link else device(lane.name) for lane in lanes]),
            begun=np.zeros(seats, np.int64),
            is_member=np.asarray((op_step != NONE).any(axis=(2, 3))),
            op_step=op_step,
            change_step=change_step,
            copy_step=copy_step,
            ends_task=ends_task,
            cargo=cargo,
            usual_delay_ns=state.delay_ns.copy(),
            sent_for=np.full(knowledge.is_sent.shape, NONE),
            changed_by=np.full(knowledge.is_sent.shape, NONE),
            turns=np.tile(timing.no_times(knowledge.model, np.full(tasks, NONE)).turns, (seats, 1)),
        )
        return held(dealer)

"""A program loaded into memory, with its kernels bound and its threads waiting.

Loading does all that can be done once: it checks that there is room, allocates the arenas, and binds each step
to a call on its own buffers. A run then only copies the inputs in, starts the lanes, and copies the outputs out.
The first stream adds a seat for each further frame in flight, and those stay for the next.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hesched.compiler.overlap import FrameOverlap, overlaps_of
from hesched.compiler.program import Compute, LayoutChange, Program, Resident
from hesched.graph.feeds import Feeds
from hesched.graph.model import Array, Tensor, total_bytes
from hesched.runtime.arenas import Memory
from hesched.runtime.binding import Seat
from hesched.runtime.cuda.memory import GpuMemory
from hesched.runtime.lanes import Lanes, is_a_lanes_thread
from hesched.runtime.signals import ACCOUNTED, TRACED, UNTRACED
from hesched.runtime.streaming import Flight, checked_stream
from hesched.runtime.system import clock_ns
from hesched.runtime.timing import Entrant, Result
from hesched.scheduling.model import Plan, TaskSlot, Trace, TransferSlot
from hesched.scheduling.model.frames import default_in_flight
from hesched.support.errors import require
from hesched.support.forks import ForkSafeLock
from hesched.support.jit import require_compiler

Inspector = Callable[[int, Resident, Array], object]
"""Is given a copy of each step's result, taken before anything can overwrite it, on the step's own thread."""


class Tracing(Enum):
    OFF = auto()
    ON = auto()
    """When each step really started and finished, be it on a core or a GPU."""
    NET = auto()
    """As ``ON``, and how much of each step was lost to other threads. Finding that out delays the next step."""
    LAUNCHES = auto()
    """When each step occupied its lane's thread. For a GPU's step, that is the cost of launching it."""
    HELD = auto()
    """As ``ON``, but a GPU is kept busy while each op is launched, so its time has no gaps spent waiting for Python."""


class RunRecord(NamedTuple):
    """What one run computed, and how long it took."""

    outputs: dict[str, Array]
    seconds: float
    """From the call to its return, copying of inputs and outputs included."""
    start: NDArray[np.float64]
    finish: NDArray[np.float64]
    """By step, in seconds since the call, or NaN if a policy did not take it. Empty unless the run was traced."""
    copied: Mapping[int, int]
    """The bytes that each Permute moved, by step."""
    preempted: NDArray[np.float64] | float = 0.0
    """By step, under ``Tracing.NET``: the part of its time in which something else had its core."""
    callback_s: float = 0.0
    """How long a policy's Python code took, in all."""

    @property
    def taken(self) -> list[int]:
        """The steps of a traced run, in the order that they started."""
        return list(self.start.argsort(kind="stable")[: np.count_nonzero(~np.isnan(self.start))].tolist())

    @property
    def durations(self) -> NDArray[np.float64]:
        return np.maximum(self.finish - self.start - self.preempted, 0.0)


class CompiledModel:
    """Runs one plan, again and again. Calls from several threads take turns."""

    def __init__(self, program: Program) -> None:
        require_compiler()
        program.platform.require_runnable()
        require_room([program], f"running {program.graph.name}")
        self.program = program
        self._lanes = Lanes([Seat.first(program)], [FrameOverlap()])
        self._flight: Flight | None = None
        """The stream whose frames the lanes may still have."""
        self._lock = ForkSafeLock()
        self._is_closed = False

    @property
    def arena_bytes(self) -> dict[str, int]:
        """By memory: the peak that its tensors take, constants and kernels' scratch aside."""
        return dict(self.program.layout.arena_bytes)

    def run(self, inputs: Feeds) -> dict[str, Array]:
        """The outputs by name, in the graph's order. They are the caller's to keep."""
        return self.execute(inputs).outputs

    def stream(self, frames: Iterable[Feeds], *, in_flight: int | None = None) -> Iterator[dict[str, Array]]:
        """What ``run`` gives for each of the frames, in order, while the lanes work on the next ones.

        Frames are taken only as they are needed, and at most ``in_flight`` are held at a time. The default is one more
        than the plan has lanes. An error is raised in its frame's turn, and ends the stream but not the model.
        """
        source = checked_stream(frames, in_flight)
        lanes = self.program.online.lanes() if self.program.online else len(self.program.lanes)
        (overlap,) = overlaps_of([self.program], [in_flight or default_in_flight(lanes)])
        require(not self._is_closed, "this model is closed")
        require_room([self.program], f"streaming {self.program.graph.name}", overlaps=[overlap])
        return self._streamed(source, Flight(overlap))

    def execute(
        self,
        inputs: Feeds,
        tracing: Tracing = Tracing.OFF,
        *,
        poisoned: bool = False,
        inspector: Inspector | None = None,
    ) -> RunRecord:
        """``run``, with its times, and with the instruments that profiling and validation need."""

        def observe(step: int) -> None:
            assert inspector
            for resident in self.program.steps[step].writes:
                seat.streams.finish(step)
                inspector(step, resident, seat.arenas.memory(resident.memory).download(seat.arenas[resident]))

        with self._lock.current:
            self._claim(None)
            seat = self._lanes.seats[0]
            if poisoned:
                seat.arenas.poison()
            seat.streams.prepare(
                is_timed=tracing not in (Tracing.OFF, Tracing.LAUNCHES), is_held=tracing is Tracing.HELD
            )
            detail = {Tracing.OFF: UNTRACED, Tracing.NET: ACCOUNTED}.get(tracing, TRACED)
            preempted_before = self._lanes.preempted_s() if tracing is Tracing.NET else 0.0
            policy = self._lanes.policy
            callbacks_before = policy.callback_s if policy else 0.0

            called = clock_ns()
            seat.fill(inputs)
            self._lanes.run(detail, observe if inspector else None)
            outputs = seat.outputs()
            seconds = (clock_ns() - called) / 1e9

            times = (np.empty(0), np.empty(0)) if tracing is Tracing.OFF else self._lanes.times_since(called, 0)
            callback_s = policy.callback_s - callbacks_before if policy else 0.0
            run = RunRecord(outputs, seconds, *times, seat.copied, callback_s=callback_s)
            return run._replace(preempted=self._preempted_since(preempted_before)) if tracing is Tracing.NET else run

    def entrant(self, run: Callable[[int], Result]) -> Entrant[Result]:
        """For ``in_turns``. ``run`` is to execute this model once."""
        return Entrant(run, {lane.core for lane in self.program.lanes}, self.preempted_s)

    def preempted_s(self) -> float:
        """A running total of the time for which its lanes were kept from their cores."""
        return self._lanes.preempted_s()

    def close(self) -> None:
        """End the threads."""
        with self._lock.current:
            self._is_closed = True
            self._lanes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        program, emulated = self.program, ", emulated" if self.program.platform.emulated else ""
        work = (
            f"{program.online.policy.label}, deciding as it runs," if program.online else f"{len(program.steps)} steps"
        )
        return f"<CompiledModel {program.graph.name}: {work} in {len(program.lanes)} lanes{emulated}>"

    def _streamed(self, frames: Iterator[Feeds], flight: Flight) -> Iterator[dict[str, Array]]:
        """The lock is never held while the caller's code runs, be it the loop's body or the source of the frames."""
        try:
            while flight.is_open or flight.frames:
                inputs = flight.take_from(frames)
                with self._lock.current:
                    self._claim(flight)
                    outputs = flight.advance(self._lanes, inputs)
                del inputs
                if outputs is not None:
                    yield outputs
                    del outputs
        finally:
            # The garbage collector may end a stream on any thread and at any moment, even in the middle of ``_claim``.
            if not is_a_lanes_thread():
                with self._lock.current:
                    if self._flight is flight and not flight.is_set_aside:
                        self._flight = None
                        self._lanes.settle()

    def _claim(self, flight: Flight | None) -> None:
        """Get the lanes ready for a stream, or for a single run. Another stream's frames are finished first."""
        require(not self._is_closed, "this model is closed")
        lanes = self._lanes = self._lanes.in_this_process()
        if flight is None or flight is not self._flight or flight.is_set_aside:
            if self._flight:
                self._flight.set_aside(lanes)
            self._flight = None
            lanes.settle()
            if flight:
                if lanes.overlaps[0] != flight.overlap:
                    seats = lanes.seats[0].for_frames(flight.overlap)
                    self._lanes = Lanes(seats, [flight.overlap] * len(seats))
                    lanes.close()
                self._lanes.seats[0].streams.prepare(is_timed=False, is_held=False)
                flight.is_set_aside, self._flight = False, flight

    def _preempted_since(self, before: float) -> NDArray[np.float64]:
        """A kernel may also sleep of its own accord, so no more is put down to others than they really took."""
        state, taken = self._lanes.state, max(self._lanes.preempted_s() - before, 0.0)
        steps = len(self.program.steps)
        off_core = state.off_core_ns[:steps] / 1e9
        total = float((off_core / state.slowdown[:steps]).sum())
        return off_core if total <= taken else off_core * (taken / total)


def trace_of(run: RunRecord, program: Program, plan: Plan) -> Trace:
    """The time stamps of a traced run, in the same form as the plan that it followed."""
    tasks, permutes, transfers = [], [], []
    for index in run.taken:
        step, start, finish = program.steps[index], float(run.start[index]), float(run.finish[index])
        if isinstance(step, LayoutChange):
            permutes.append(TaskSlot(step.name, step.device.name, start, finish, type=step.type))
        elif isinstance(step, Compute):
            tasks.append(TaskSlot(step.plain_name, step.device.name, start, finish, step.backend, step.type))
        else:
            transfers.append(TransferSlot(step.name, step.source, step.target, run.copied[index], start, finish))
    return Trace(
        scheduler=plan.scheduler,
        makespan=run.seconds,
        executor=plan.executor,
        devices=tuple(device.name for device in program.platform.devices),
        origin=plan.origin,
        tasks=tuple(tasks),
        transfers=tuple(transfers),
        permutes=tuple(permutes),
        duplicates=plan.duplicates,
    )


def require_room(
    programs: Sequence[Program], purpose: str, besides: int = 0, overlaps: Sequence[FrameOverlap] | None = None
) -> None:
    """Refuse, before anything is allocated, programs that cannot all be loaded at once.

    ``besides`` is what else the host must hold meanwhile, in bytes. Kernels' scratch is not known yet.
    """
    needs = Counter[int | None]({None: besides})
    constants: set[Tensor] = set()
    for program, overlap in zip(programs, overlaps or [FrameOverlap()] * len(programs), strict=True):
        needs[None] += total_bytes(program.graph.inputs + program.graph.outputs)  # The caller's own copies.
        for name, size in program.layout.arena_bytes.items():
            needs[program.platform.gpu_of(name)] += size * (1 if name in overlap.shared else overlap.in_flight)
        computes = (step for step in program.steps if isinstance(step, Compute))
        for tensor, gpu in {(x, step.device.gpu) for step in computes for x in step.op.inputs if x.is_constant}:
            constants.add(tensor)
            if gpu is not None:
                needs[gpu] += tensor.nbytes
    needs[None] += total_bytes(constants)
    for gpu, size in needs.items():
        memory = Memory() if gpu is None else GpuMemory(gpu)
        memory.capacity().require(size, purpose)

"""The GPU side of a program: a stream for each device and each link, ordered by events.

A lane's thread only launches a GPU's step, and the step's flag then means "launched". Whatever must
come after it waits for its event as well. Another stream does that on the GPU, so that no thread stops:

    thread of gpu0         launch b, record B, set flag ─┐
    thread of gpu0 → host                                └▶ stream waits for B, launch copy, block, set flag ─┐
    thread of cpu0                                                                                            └▶ c

Only a copy to the host blocks a thread, and only if somebody is waiting for it. The thread then sleeps. Under an
online policy every step blocks, since the policy acts on what has really ended. All of this is done by native calls of
the driver, so a step needs Python only if its kernel does.

In a traced run, two more events surround each step, and a ``GpuClock`` turns them into times on the host's clock.
"""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hesched.backends.backend import Call
from hesched.backends.cupy.launching import bound_launch, current_context, driver_call, error_name
from hesched.backends.native import NativeCall, chain, in_order, when
from hesched.compiler.overlap import FrameOverlap
from hesched.compiler.program import Compute, Permute, Program
from hesched.devices.gpu import cupy
from hesched.runtime.system import clock_ns

HOLD_SOURCE = """
extern "C" __global__ void hold(const long long cycles) {
    const long long end = clock64() + cycles;
    while (clock64() < end) {}
}
"""
_NATIVE_HOLD_CYCLES, _PYTHON_HOLD_CYCLES = 100_000, 1_000_000
"""Several times what launching an op takes, natively and through Python. A million is about half a millisecond."""
_QUEUE_LENGTH = 17
_REPEATS = 9
_UNIFIED_MEMORY = 4
_PEER_ACCESS_ALREADY_ENABLED, _TOO_MANY_PEERS = 704, 711
"""Values of ``cudaError_t``, for which CuPy has no names."""


class _GpuStep:
    """A step that runs on a stream. If it ``blocks``, its lane's thread waits until it is really done."""

    def __init__(self, gpu: int, stream: Any, blocks: bool) -> None:
        cuda = cupy().cuda
        self.gpu, self.device, self.stream, self.blocks = gpu, cuda.Device(gpu), stream, blocks
        self.context = current_context()
        self.is_followed = np.array([blocks], np.int64)
        """Whether anything waits for ``done``. It is an array because native calls read it."""
        self.done = cuda.Event(block=True, disable_timing=True)
        """Without ``block``, a thread that waits for it would spin, on a core that the plan has given other work."""
        self.started, self.finished = cuda.Event(), cuda.Event()
        """Nothing waits for these during a run."""

    def recording(self, event: Any) -> NativeCall:
        return driver_call("cuEventRecord", event.ptr, self.stream.ptr)

    def use(self) -> None:
        """For CuPy's own routines, which keep a current stream for each thread."""
        self.device.use()
        self.stream.use()


class Streams:
    """The streams and events of one frame. A program that uses no GPU has none.

    Frames that are in flight ``beside`` each other share the streams, which is what lets them share a device's scratch.
    """

    def __init__(self, program: Program, beside: "Streams | None" = None, overlap: FrameOverlap | None = None) -> None:
        self._program = program
        self._is_timed, self._is_held = np.zeros((2, 1), np.int64)
        self._streams: dict[str, Any] = beside._streams if beside else {}
        self._clocks: dict[int, GpuClock] = beside._clocks if beside else {}
        self._gpu_steps: dict[int, _GpuStep] = {}
        self._before = [list(waits) for waits in program.waits]
        if program.has_fixed_order:
            for lane in program.lanes:
                for earlier, later in pairwise(lane.steps):
                    self._before[later].append(earlier)

        awaited = {step for waits in program.waits for step in waits}
        read = {resident for step in program.steps for resident in step.reads}
        # The next frame knows only the flags of this one, and not its events.
        hands_over = {step for waits in overlap.waits for step in waits} if overlap else set()
        for index, step in enumerate(program.steps):
            if (gpu := program.gpu_of(step)) is not None:
                lands_on_host = program.platform.gpu_of(step.writes[0].memory) is None
                # What no step reads, only the caller can be waiting for, and the run is not over before it is.
                blocks = (lands_on_host and index in awaited) or read.isdisjoint(step.writes) or index in hands_over
                self._gpu_steps[index] = self._new_step(gpu, step.queue, blocks or bool(program.online))
        copies = (step for step in program.steps if isinstance(step, Permute))
        for memories in {(step.source, step.target) for step in copies}:
            sender, receiver = map(program.platform.gpu_of, memories)
            if sender is not None and receiver is not None and sender != receiver:
                _enable_peer_access(sender, receiver)
                _enable_peer_access(receiver, sender)

    def _new_step(self, gpu: int, queue: str, blocks: bool) -> _GpuStep:
        cuda = cupy().cuda
        with cuda.Device(gpu):
            if queue not in self._streams:
                self._streams[queue] = cuda.Stream(non_blocking=True)
            if gpu not in self._clocks:
                self._clocks[gpu] = GpuClock(gpu, self._streams[queue])
            return _GpuStep(gpu, self._streams[queue], blocks)

    @contextmanager
    def selected(self, step: int) -> Iterator[None]:
        """To be held while a step is bound: its launches go to the stream that is current then."""
        if own := self._gpu_steps.get(step):
            with own.device, own.stream:
                yield
        else:
            yield

    def ordered(self, step: int, call: Call | None) -> Call | None:
        """The step's call, made to wait for the GPU work that precedes it, and to record its own events."""
        own = self._gpu_steps.get(step)
        earlier = [self._gpu_steps[each] for each in self._before[step] if each in self._gpu_steps]
        # A step that blocks is done before its flag is set, and a stream keeps its own steps in order.
        earlier = [each for each in earlier if not each.blocks and not (own and each.stream is own.stream)]
        for each in earlier:
            each.is_followed[0] = True
        if not own:  # Under a one-thread executor, a core's op can come straight after a GPU's step.
            return in_order([*(driver_call("cuEventSynchronize", each.done.ptr) for each in earlier), call])

        is_python = call is not None and not isinstance(call, NativeCall)
        before = [driver_call("cuCtxSetCurrent", own.context)]
        before += [driver_call("cuStreamWaitEvent", own.stream.ptr, each.done.ptr, 0) for each in earlier]
        if call and isinstance(self._program.steps[step], Compute):
            with self.selected(step):
                before.append(when(self._is_held, _hold(_PYTHON_HOLD_CYCLES if is_python else _NATIVE_HOLD_CYCLES)))
        before.append(when(self._is_timed, own.recording(own.started)))
        after = [when(self._is_timed, own.recording(own.finished)), when(own.is_followed, own.recording(own.done))]
        if own.blocks:
            after.append(driver_call("cuEventSynchronize", own.done.ptr))
        return in_order([chain(before), own.use if is_python else None, call, chain(after)])

    def prepare(self, is_timed: bool, is_held: bool) -> None:
        """Before a run, say whether the GPUs time their steps, and whether they are kept busy during each launch."""
        self._is_timed[0], self._is_held[0] = is_timed, is_held
        if is_timed:
            for clock in self._clocks.values():
                clock.set()

    def correct(self, started_ns: NDArray[np.int64], finished_ns: NDArray[np.int64]) -> None:
        """After a timed run, put the GPUs' own times in place of those of the launches."""
        if self._is_timed[0]:
            for step, own in self._gpu_steps.items():
                if finished_ns[step]:
                    started_ns[step], finished_ns[step] = self._clocks[own.gpu].span_ns(own.started, own.finished)

    def finish(self, step: int) -> None:
        """Wait until a step that has been launched is really done."""
        if step in self._gpu_steps:
            self._gpu_steps[step].stream.synchronize()

    def drain(self) -> None:
        """Wait for whatever a run that was called off had already launched."""
        for stream in self._streams.values():
            stream.synchronize()

    def describe_failure(self, status: int) -> str:
        """The name of a status that a native call returned. Only those of the GPU's driver can fail."""
        return error_name(status)


def _enable_peer_access(gpu: int, peer: int) -> None:
    """Let a GPU reach another's memory, if the hardware can. Otherwise CUDA takes copies through the host's."""
    cuda = cupy().cuda
    if cuda.runtime.deviceCanAccessPeer(gpu, peer):
        with cuda.Device(gpu):
            try:
                cuda.runtime.deviceEnablePeerAccess(peer)
            except cuda.runtime.CUDARuntimeError as error:
                if error.status not in (_PEER_ACCESS_ALREADY_ENABLED, _TOO_MANY_PEERS):
                    raise


def gpu_copy(target: int, source: int, size: int) -> NativeCall:
    """A bound copy between two addresses, on the current stream.

    All arenas are pinned or on a GPU, so CUDA can tell the direction from the addresses.
    """
    return driver_call("cuMemcpyAsync", target, source, size, cupy().cuda.get_current_stream().ptr)


def gpu_copy_rows(target: int, source: int, width: int, pitch: int, rows: int) -> NativeCall:
    """``gpu_copy`` for rows of ``width`` bytes, which start ``pitch`` bytes apart at both ends."""
    # CUDA_MEMCPY2D has a word for each field. An end is its x, y, type of memory, host, device, array and pitch.
    ends = [(0, 0, _UNIFIED_MEMORY, 0, start, 0, pitch) for start in (source, target)]
    fields = np.array([*ends[0], *ends[1], width, rows], np.int64)
    return driver_call("cuMemcpy2DAsync_v2", fields.ctypes.data, cupy().cuda.get_current_stream().ptr, owned=fields)


def _hold(cycles: int) -> NativeCall:
    """A launch that keeps the current stream busy for so many cycles."""
    return bound_launch(cupy(), HOLD_SOURCE, "hold", 1, 1, [np.int64(cycles)])


class GpuClock:
    """Turns the times of one GPU's events into times on the host's clock."""

    def __init__(self, gpu: int, stream: Any) -> None:
        self._cuda = cupy().cuda
        self._device, self._stream = self._cuda.Device(gpu), stream
        self._origin, self._origin_ns, self._excess_ns = self._cuda.Event(), 0, 0

    def set(self) -> None:
        """Before a traced run. Events time only each other, so one of them is tied to the host's clock."""
        self._excess_ns = self._cost_of_timing_ns
        with self._device:
            self._origin.record(self._stream)
            self._origin.synchronize()  # This one must spin: the time to wake would shift the whole trace.
        self._origin_ns = clock_ns()

    def span_ns(self, started: Any, finished: Any) -> tuple[int, int]:
        """When the work between two events started, and when it would have finished without them."""
        with self._device:
            finished.synchronize()
            start = self._origin_ns + self._between_ns(self._origin, started)
            return start, start + max(self._between_ns(started, finished) - self._excess_ns, 0)

    def _between_ns(self, earlier: Any, later: Any) -> int:
        return int(self._cuda.get_elapsed_time(earlier, later) * 1e6)

    @cached_property
    def _cost_of_timing_ns(self) -> int:
        """Two events read more than the kernel between them takes in a queue, by as much as a small op takes.

        Queues of empty kernels, of two lengths, tell the events' share from the kernels'.
        """
        with self._device, self._stream:
            hold, empty = _hold(_PYTHON_HOLD_CYCLES), _hold(0)
            started, finished = self._cuda.Event(), self._cuda.Event()

            def timed(length: int) -> int:
                queue = chain([empty] * length)
                assert queue
                hold()
                started.record()
                queue()
                finished.record()
                finished.synchronize()
                return self._between_ns(started, finished)

            one, many = (statistics.median(timed(length) for _ in range(_REPEATS)) for length in (1, _QUEUE_LENGTH))
        return max(round(one - (many - one) / (_QUEUE_LENGTH - 1)), 0)

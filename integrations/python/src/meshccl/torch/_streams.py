"""Calls on CUDA tensors. The library runs them in stream order; this chooses the streams."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import Communicator, _core
from .._communicator import CLOSING_GRACE, close_handle
from ._call import Call

# Each queue costs a thread and pinned memory, so tags that are equal modulo this share one.
_QUEUES_PER_DIRECTION = 16


class Enqueued:
    """Calls on a stream. A receive from any rank is given its stream once it has been matched."""

    __slots__ = ("_handles", "event", "stream", "waited")
    stream: torch.cuda.Stream

    def __init__(self, handle: _core.Handle) -> None:
        self._handles = [handle]
        self.event: torch.cuda.Event | None = None  # A call on the caller's own stream needs none.
        self.waited = False

    def check(self) -> None:
        for handle in self._handles:
            handle.check_streams()

    def is_done(self) -> bool:
        done = bool(self.stream.query() if self.event is None else self.event.query())
        self.check()  # The stream also goes on after an abort.
        return done

    def precede_current_stream(self) -> None:
        self.check()
        self.waited = True
        current = torch.cuda.current_stream(self.stream.device)
        if self.event is not None:
            current.wait_event(self.event)
        elif current != self.stream:
            current.wait_stream(self.stream)


class _Queue:
    """A communicator, whose calls run one after another, and a stream for those that overlap."""

    def __init__(self, communicator: Communicator, device: torch.device) -> None:
        self.communicator, self._device = communicator, device
        # PyTorch hands out streams from small pools. Programs seldom draw on this one.
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.last: Enqueued | None = None

    def run(self, calls: Sequence[Call], stream: torch.cuda.Stream) -> None:
        """`stream` must be the current one, since any copies go on that."""
        scalar = self._take_factor(calls)
        packed = [call.pack(self._device) for call in calls]
        self.communicator._handle.enqueue(
            self._device.index,
            stream.cuda_stream,
            [call.arguments(*pair) for call, pair in zip(calls, packed, strict=True)],
            0 if scalar is None else scalar.data_ptr(),
        )
        for _, target in packed:
            if target:
                target.store()

    def run_aside(self, calls: Sequence[Call], ready: torch.cuda.Event, result: Enqueued) -> None:
        self.stream.wait_event(ready)
        for call in calls:
            for tensor in (*call.tensors, call.factor):
                # Otherwise the allocator would reuse a dropped tensor while the call still runs.
                if isinstance(tensor, Tensor) and tensor.device == self._device:
                    tensor.record_stream(self.stream)
        with torch.cuda.stream(self.stream):
            self.run(calls, self.stream)
        result.stream, result.event = self.stream, self.stream.record_event()
        self.last = result

    def _take_factor(self, calls: Sequence[Call]) -> Tensor | None:
        """The calls' one PREMUL_SUM factor, if the GPU can read it when they run."""
        factor = calls[0].factor
        if not isinstance(factor, Tensor) or factor.device != self._device:
            return None
        if factor.is_complex() or any(t.dtype != factor.dtype for c in calls for t in c.tensors):
            return None
        for call in calls:
            call.factor = 1.0
        return factor


class Streams:
    """A process group's calls on one GPU. Tensors that lie elsewhere are copied there.

    Collectives share one queue. A send or a receive may wait for long, so each direction between
    two ranks has queues of its own, and holds up nothing else.
    """

    def __init__(self, communicator: Communicator, device: torch.device) -> None:
        self._communicator, self._device = communicator, device
        self._collectives = _Queue(communicator, device)
        self._transfers: dict[tuple[int, int, int], _Queue] = {}
        self._lock = threading.Lock()

    def here(self) -> Enqueued:
        """Stands for all that the current stream holds so far."""
        result = Enqueued(self._communicator._handle)
        result.stream = torch.cuda.current_stream(self._device)
        return result

    def ready(self) -> torch.cuda.Event:
        event: torch.cuda.Event = torch.cuda.current_stream(self._device).record_event()
        return event

    def is_capturing(self) -> bool:
        with torch.cuda.device(self._device):
            return bool(torch.cuda.is_current_stream_capturing())

    def collectives(self, calls: Sequence[Call], asynchronous: bool) -> Enqueued:
        result = self.here()
        if asynchronous:
            self._collectives.run_aside(calls, self.ready(), result)
        else:
            self.join()
            self._collectives.run(calls, result.stream)
        return result

    def join(self) -> None:
        """Makes the current stream wait for the asynchronous collectives, and their copies."""
        queue = self._collectives
        if queue.last is None:
            return
        with torch.cuda.stream(queue.stream):
            captured = torch.cuda.is_current_stream_capturing()
        if captured == self.is_capturing():  # No wait may cross the edge of a capture.
            queue.last = None
            torch.cuda.current_stream(self._device).wait_stream(queue.stream)

    def transfer(self, call: Call, peer: int, ready: torch.cuda.Event, result: Enqueued) -> None:
        rank, sends = self._communicator.rank, call.collective == "send"
        ends = (rank, peer) if sends else (peer, rank)
        key = (*ends, call.tag % _QUEUES_PER_DIRECTION)
        with self._lock:
            if key not in self._transfers:
                pair = self._communicator.subgroup(ends, f"CUDA transfers {key[2]}")
                self._transfers[key] = _Queue(pair, self._device)
            queue = self._transfers[key]
        call.peer = 1 if sends else 0
        result._handles.append(queue.communicator._handle)
        queue.run_aside([call], ready, result)

    def _transfer_queues(self) -> list[_Queue]:
        with self._lock:
            return list(self._transfers.values())

    def set_timeout(self, seconds: float) -> None:
        for queue in self._transfer_queues():
            queue.communicator.set_timeout(seconds)

    def abort(self, reason: str) -> None:
        for queue in self._transfer_queues():
            queue.communicator.abort(reason)

    def close(self, patient: bool) -> None:
        """A transfer that the program has waited for is done in its eyes, so it must finish."""
        for queue in self._transfer_queues():
            awaited = patient and queue.last is not None and queue.last.waited
            close_handle(queue.communicator._handle, None if awaited else CLOSING_GRACE)

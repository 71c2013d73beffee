"""The Work that each call returns, and the thread that completes futures."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import Error, TimedOutError, _core
from ._any_source import AnySource
from ._packing import Packed
from ._streams import Enqueued

_POLL_SECONDS = 0.001


class Transfer(NamedTuple):
    """One call on the host. `target` is copied back into its tensors when the call has ended."""

    flight: _core.Flight | AnySource
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    target: Packed | None
    uses_copies: bool


def _gated_future(
    tensors: Sequence[Tensor], outcome: Callable[[], list[Tensor]]
) -> tuple[Future[None], Future[list[Tensor]]]:
    """A gate, and the future that takes the outcome once the gate is set.

    Future.set_exception would hand C++ callers, such as DDP's reducer, the exception as a value.
    A callback that raises is the only way from Python to a future that has really failed.
    """
    devices: list[Any] = list({tensor.device for tensor in tensors if tensor.is_cuda})
    gate: Future[None] = Future(devices=devices)
    return gate, gate.then(lambda _: outcome())


class _Done(dist.Work):
    """A call that had ended by the time it returned."""

    tensors: list[Tensor]

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def result(self) -> list[Tensor]:
        return self.tensors

    def get_future(self) -> Future[list[Tensor]]:
        gate, future = _gated_future(self.tensors, self.result)
        gate.set_result(None)
        return future


def done(tensors: list[Tensor]) -> dist.Work:
    work = _Done()  # An __init__ written in Python would double the cost of this.
    work.tensors = tensors
    return work


class Work(dist.Work):
    """Calls in flight.

    Whichever thread first sees those on the host end copies their results into place. For those
    on a CUDA stream, wait() only makes the waiter's current stream follow them.
    """

    def __init__(
        self,
        parts: Sequence[Transfer | Enqueued],
        tensors: list[Tensor],
        completer: Completer | None,
        source: Callable[[], int | None] = lambda: None,
    ) -> None:
        super().__init__()
        self.transfers: Sequence[Transfer] = [part for part in parts if isinstance(part, Transfer)]
        self._enqueued = [part for part in parts if isinstance(part, Enqueued)]
        self.on_end: Callable[[], object] | None = None
        self._tensors = tensors
        self._completer = completer
        self._source = source
        self._ended = not self.transfers  # On the host.
        self._future: Future[list[Tensor]] | None = None

    @classmethod
    def of_all(cls, works: Sequence[Work]) -> Work:
        parts: list[Transfer | Enqueued] = []
        for work in works:
            parts += [*work.transfers, *work._enqueued]
        return cls(parts, [tensor for work in works for tensor in work._tensors], None)

    def _settle(self, seconds: float | None) -> bool:
        deadline = None if seconds is None else time.monotonic() + seconds
        transfers = self.transfers
        try:
            for transfer in transfers:
                left = None if deadline is None else deadline - time.monotonic()
                if not transfer.flight.wait(left):
                    return False
            for transfer in transfers:
                if transfer.target:
                    transfer.target.store()
        except RuntimeError:  # It stays this work's error, and must not become a later call's.
            self._forget()
            raise
        self._ended = True
        self.transfers = ()  # Frees the copies.
        self._forget()
        return True

    def _forget(self) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Given a timeout it waits for a GPU too, and raises at its end. The call carries on."""
        seconds = timeout.total_seconds() if timeout else 0
        if seconds <= 0:
            self._settle(None)
        elif not self._ends_within(seconds):
            raise TimedOutError(f"timed out: the call is still in flight after {seconds:g} s")
        for enqueued in self._enqueued:
            enqueued.precede_current_stream()
        return True

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        if not self._settle(seconds):
            return False
        while not all(enqueued.is_done() for enqueued in self._enqueued):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def exception(self) -> RuntimeError | None:
        try:
            self._ends_within(0)
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def is_completed(self) -> bool:
        try:
            return self._ends_within(0)
        except RuntimeError:
            return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def source_rank(self) -> int:
        if (peer := self._source()) is None:
            raise Error("only a receive that has been matched has a source rank")
        return peer

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            gate, self._future = _gated_future(self._tensors, self.result)
            # A callback may wait for a call of its own, which its thread could then never finish.
            if self._ended or Completer.is_current():
                gate.set_result(None)
            elif self._completer:
                self._completer.add(gate)
            else:  # A receive may wait for long, so it must not hold up the futures behind it.
                threading.Thread(target=gate.set_result, args=(None,), daemon=True).start()
        return self._future


class Completer:
    """Completes a group's futures in order, so that callbacks run in one order on every rank."""

    _thread_state = threading.local()

    def __init__(self) -> None:
        self._gates: queue.SimpleQueue[Future[None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @classmethod
    def is_current(cls) -> bool:
        return hasattr(cls._thread_state, "completing")

    def add(self, gate: Future[None]) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="meshccl", daemon=True)
                self._thread.start()
        self._gates.put(gate)

    def stop(self) -> None:
        """Returns once every future that was added is complete."""
        with self._lock:
            thread, self._thread = self._thread, None
        if thread:
            self._gates.put(None)
            if thread is not threading.current_thread():
                thread.join()

    def _run(self) -> None:
        self._thread_state.completing = True
        while (gate := self._gates.get()) is not None:
            gate.set_result(None)  # Its callback waits for the call, without the GIL.
            del gate

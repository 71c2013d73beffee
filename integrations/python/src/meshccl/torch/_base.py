"""What every call of a process group shares, and the questions that PyTorch asks of a group."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from multiprocessing.util import Finalize
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from .. import Communicator, Error, InvalidArgumentError, _core
from .._codes import COLLECTIVES, SUM, Collective
from .._communicator import close_handle
from ._any_source import AnySource
from ._call import Call
from ._packing import CPU, may_overlap, needs_copy
from ._streams import Enqueued, Streams
from ._types import BYTE
from ._work import Completer, Transfer, Work

NO_TIME = timedelta(0)
# Oldest first. This also keeps each group's Python half alive while only C++ refers to it.
open_groups: list[GroupBase] = []


def _profiled(call: Call) -> contextlib.AbstractContextManager[object]:
    if profiler._is_profiler_enabled:
        name = "recv" if call.collective == "receive" else call.collective
        span: contextlib.AbstractContextManager[object] = profiler.record_function(
            f"meshccl:{name}"
        )
        return span
    return contextlib.nullcontext()


class GroupBase(dist.ProcessGroup):
    """A Python ProcessGroup needs no libtorch, so one build serves every PyTorch release.

    It has no C++ Backend behind it, and answers PyTorch's questions about the backend itself.
    """

    supports_coalescing = False  # Sends never block, so batch_isend_irecv needs no batching.
    supports_splitting = True
    supports_shrinking = False
    _supports_time_estimate = False

    def __init__(
        self,
        communicator: Communicator,
        global_ranks: Sequence[int],
        store: c10d.Store,
        timeout: timedelta,
    ) -> None:
        super().__init__(communicator.rank, communicator.size)
        self._rank, self._size = communicator.rank, communicator.size
        self.communicator = communicator
        self.global_ranks = list(global_ranks)
        self._handle = communicator._handle
        self._store = store
        self._process = os.getpid()
        self._name = self._description = ""
        self._completer = Completer()
        self._pending: dict[int, Work] = {}  # Collectives that have not ended, oldest first.
        # Under Join, DDP hands C++ the work that counts the active ranks, and drops it. PyTorch
        # does not keep a Work's Python half alive, and C++ alone would wait on it for ever.
        self._kept_for_ddp: deque[Work] = deque(maxlen=256)
        self._batch: list[Work] | None = None
        self._matching = threading.Lock()
        self._streams: Streams | None = None
        self._opening = threading.Lock()
        self.set_timeout(timeout)
        open_groups.append(self)
        # Registered after the communicator's own exit handler, so that it runs before it.
        atexit.register(self._exit)
        # A process that multiprocessing has forked ends without running those handlers.
        self._worker_exit = Finalize(None, self._exit, exitpriority=1)

    def _collective(
        self,
        collective: Collective,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        options: Any,
        **details: Any,
    ) -> Work:
        return self._run([Call(collective, inputs, outputs, **details)], outputs or inputs, options)

    def _run(
        self,
        calls: Sequence[Call],
        tensors: Sequence[Tensor],
        options: Any,
        earlier: Sequence[Transfer] = (),
    ) -> Work:
        """Starts collectives. `tensors` is the value of the work's future."""
        if not calls:
            return Work([], [], None)
        with _profiled(calls[0]):
            if gpu := next((call.gpu for call in calls if call.gpu), None):
                enqueued = self._streams_on(gpu).collectives(calls, options.asyncOp)
                return self._batched(Work([enqueued], list(tensors), None))
            with self._call_timeout(options):
                transfers = [self._start(call) for call in calls]
            return self._work([*earlier, *transfers], tensors, options)

    def _start(self, call: Call) -> Transfer:
        uses_copies = needs_copy(call.inputs, CPU) or needs_copy(call.outputs, CPU)
        if self._pending:
            self._wait_for_hazards(call.inputs, call.outputs, uses_copies)
        source, target = call.pack(CPU)
        flight = self._handle.start((source, target), call.arguments(source, target))
        return Transfer(flight, call.inputs, call.outputs, target, uses_copies)

    def _transfer(self, call: Call, tensors: list[Tensor], any_source: bool = False) -> Work:
        """Starts a send or a receive."""
        named = call.peer
        with _profiled(call):
            # A stream cannot hold a send to itself until the receive comes, but the host can.
            if call.gpu and (any_source or named != self._rank):
                parts = self._transfer_on_stream(call, self._streams_on(call.gpu), any_source)
            else:
                source, target = call.pack(CPU)

                def start(peer: int) -> _core.Flight:
                    call.peer = peer
                    return self._handle.start((source, target), call.arguments(source, target))

                flight = self._match(call, start, any_source)
                parts = [Transfer(flight, call.inputs, call.outputs, target, False)]

        def source_rank() -> int | None:
            if call.collective == "send":
                return None
            return cast(AnySource, cast(Transfer, parts[0]).flight).peer if any_source else named

        return self._batched(Work(parts, tensors, None, source_rank))

    def _transfer_on_stream(
        self, call: Call, streams: Streams, any_source: bool
    ) -> list[Transfer | Enqueued]:
        """An empty message on the host announces each send to any receive from any rank."""
        ready, enqueued = streams.ready(), Enqueued(self._handle)
        if streams.is_capturing():
            if any_source:
                raise InvalidArgumentError("a receive from any rank cannot be captured; name one")
            streams.transfer(call, call.peer, ready, enqueued)
            return [enqueued]

        def start(peer: int) -> _core.Flight:
            kind = COLLECTIVES[call.collective]
            notice = (kind, 0, 0, 0, 0, BYTE, SUM, 1.0, peer, call.tag, None, None, False)
            flight = self._handle.start((), notice)
            streams.transfer(call, peer, ready, enqueued)
            return flight

        flight = self._match(call, start, any_source)
        return [Transfer(flight, (), (), None, False), enqueued] if any_source else [enqueued]

    def _match(
        self, call: Call, start: Callable[[int], _core.Flight], any_source: bool
    ) -> _core.Flight | AnySource:
        if any_source:
            seconds = self._timeout.total_seconds()
            return AnySource(self._handle, call.tag, start, self._matching, seconds)
        with self._matching:
            return start(call.peer)

    def _streams_on(self, gpu: torch.device) -> Streams:
        with self._opening:
            if self._streams is None:
                self._check_cuda_is_ours()
                self._streams = Streams(self.communicator, gpu)
            return self._streams

    def _check_cuda_is_ours(self) -> None:
        # A Python group replaces the whole group, so PyTorch drops any other backend in silence.
        config = dist.distributed_c10d._world.pg_backend_config.get(self, "")
        if "cuda:" in config and "cuda:meshccl" not in config:
            raise InvalidArgumentError(
                f"meshccl cannot share a group with another backend ({config}); "
                "make a group for each with new_group(backend=...)"
            )

    def _wait_for_hazards(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], uses_copies: bool
    ) -> None:
        """The library orders calls on the same memory, but cannot see through a packed copy."""
        for work in list(self._pending.values()):
            if any(
                (uses_copies or earlier.uses_copies)
                and (
                    may_overlap(earlier.outputs, [*inputs, *outputs])
                    or may_overlap(earlier.inputs, outputs)
                )
                for earlier in work.transfers
            ):
                work.wait()

    def _batched(self, work: Work) -> Work:
        if self._batch is not None:
            self._batch.append(work)
        return work

    def _work(self, transfers: Sequence[Transfer], tensors: Sequence[Tensor], options: Any) -> Work:
        # Lets go of the works that nobody waited for.
        while oldest := next(iter(self._pending.copy().values()), None):
            if not oldest.is_completed():
                break
            self._pending.pop(id(oldest), None)
        work = Work(transfers, list(tensors), self._completer)
        key, pending = id(work), self._pending
        pending[key] = work
        work.on_end = lambda: pending.pop(key, None)
        if not options.asyncOp:
            work.wait()
        return self._batched(work)

    def _drain(self) -> None:
        for work in list(self._pending.values()):
            work.wait()

    @contextlib.contextmanager
    def _call_timeout(self, options: Any) -> Iterator[None]:
        """Calls started inside keep the timeout of `options`, if it has one."""
        if options.timeout <= NO_TIME:
            yield
            return
        self.communicator.set_timeout(options.timeout.total_seconds())
        try:
            yield
        finally:
            self.communicator.set_timeout(self._timeout.total_seconds())

    def set_timeout(self, timeout: timedelta) -> None:
        self.communicator.set_timeout(timeout.total_seconds())
        if self._streams:
            self._streams.set_timeout(timeout.total_seconds())
        self._timeout = timeout

    def abort(self) -> None:
        if self in open_groups:
            reason = "its process group was aborted"
            self.communicator.abort(reason)
            if self._streams:
                self._streams.abort(reason)
            self._leave(patient=False)

    def shutdown(self) -> None:
        self._leave(patient=True)

    def _exit(self) -> None:
        if os.getpid() != self._process:  # A forked child has no part in the calls.
            return
        # After an uncaught exception, the other ranks may never make the matching calls.
        # A worker of multiprocessing gets here while its exception is still on its way out.
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        self._leave(patient=error is None or (isinstance(error, SystemExit) and not error.code))

    def _leave(self, patient: bool) -> None:
        """If patient, it finishes every collective, however late the other ranks are."""
        if patient and self in open_groups:
            with contextlib.suppress(Error):  # The works keep their errors.
                self._drain()
                self._handle.synchronize()
        if self in open_groups:
            open_groups.remove(self)
            atexit.unregister(self._exit)
            self._worker_exit.cancel()
            if self._streams:
                self._streams.close(patient)
            close_handle(self._handle)
            self._completer.stop()
            self._kept_for_ddp.clear()

    def split_group(
        self,
        new_ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> GroupBase | None:
        if self._rank not in new_ranks:
            return None
        part = type(self)(
            self.communicator.subgroup(new_ranks, "split"),
            [self.global_ranks[rank] for rank in new_ranks],
            c10d.PrefixStore(f"{group_name}/", self._store),
            self._timeout if timeout is None else timeout,
        )
        part.setGroupName(group_name or "")
        part.setGroupDesc(group_desc or "")
        return part

    def start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def end_coalescing(self, device: torch.device) -> dist.Work:
        works, self._batch = self._batch or [], None
        return Work.of_all(works)

    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing

    def getBackendName(self) -> str:
        return "meshccl"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> c10d.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # While it makes a group that has devices, PyTorch attaches hooks that need a C++ Backend.
        if self not in dist.distributed_c10d._world.pg_map:
            return []
        return [torch.device("cpu"), torch.device("cuda")]

    def get_backend(self, device: torch.device) -> Any:
        return self

    _get_backend = get_backend

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("meshccl", self._timeout)

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device | None) -> None:
        """Nothing is left to connect once the group has joined."""

    def perform_nocolor_split(self, device: torch.device | None) -> None:
        """Ranks outside a new group take no part in making it."""

    def __repr__(self) -> str:
        return f"<meshccl process group {self._name!r}: rank {self._rank} of {self._size}>"

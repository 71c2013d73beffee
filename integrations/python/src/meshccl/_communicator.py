"""Joining a job, and making, inspecting and closing its communicators."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.util import Finalize
from types import TracebackType
from typing import Protocol, TypeVar

from . import _core
from ._blocking import interruptibly
from ._calls import Arguments, Calls, Request
from ._codes import COLLECTIVES, DATA_TYPES, Collective, DataType, look_up
from ._errors import InvalidArgumentError
from ._streams import StreamCalls

# How long calls in flight may delay a close that nobody asked for: enough for a last send to be
# taken, while a receive that nobody will match does not hold the process for its whole timeout.
CLOSING_GRACE = 5.0
# Longer timeouts mean "for ever", and would overflow a clock that counts nanoseconds.
_LONGEST_TIMEOUT = 1e9

T = TypeVar("T")


class Store(Protocol):
    """A key-value store that every rank can reach. Its keys must be fresh for each job."""

    def set(self, key: str, value: bytes, /) -> object: ...

    def get(self, key: str, /) -> bytes:
        """Blocks until the key is set; raises on a timeout."""
        ...


@dataclass(frozen=True)
class Link:
    """One link of this rank. Byte counts include headers and relayed frames."""

    peer: int
    port: str
    peer_port: str
    transport: str
    gbps: float
    up: bool
    standby: bool
    bytes_sent: int
    bytes_received: int
    frames_sent: int
    frames_received: int
    frames_relayed: int
    frames_resent: int
    failures: int


@dataclass(frozen=True)
class Explanation:
    """How a call would run: its simulated rate, and the best that the wiring allows."""

    algorithm: str
    steps: int
    algbw_gbps: float
    bound_gbps: float


def unique_id() -> bytes:
    """128 bytes to hand to every rank for Communicator.from_id. This process must be a rank."""
    return _core.unique_id()


def checked_timeout(seconds: float) -> float:
    if not seconds >= 0:
        raise InvalidArgumentError(f"a timeout must be zero or more seconds, not {seconds}")
    return min(seconds, _LONGEST_TIMEOUT)


def _optional_timeout(seconds: float | None) -> float | None:
    return None if seconds is None else checked_timeout(seconds)


def close_handle(handle: _core.Handle, grace: float | None = CLOSING_GRACE) -> None:
    interruptibly(lambda: handle.close(grace))


class _Starter(Calls[Request]):
    def __init__(self, owner: Communicator) -> None:
        self._owner = owner  # Which closes when its last reference goes.
        self._handle = owner._handle

    def _submit(
        self, call: Arguments, source: _core.Array | None, target: _core.Array | None
    ) -> Request:
        return Request(self._handle.start((source, target), call), target)


class Communicator(Calls[None]):
    """A group of ranks. Every rank must make the same collective calls in the same order.

    A `timeout` is how many seconds to wait for a rank that is alive but late; 0 waits for ever.
    """

    def __init__(self, handle: _core.Handle) -> None:
        """Not for direct use: see from_env, from_id and from_store."""
        self._handle = handle
        self.rank: int = handle.rank
        self.size: int = handle.size
        closer = weakref.finalize(self, close_handle, handle)
        # A process that multiprocessing has forked ends without running that.
        Finalize(self, closer, exitpriority=0)

    @classmethod
    def from_env(cls, *, timeout: float | None = None) -> Communicator:
        """Joins from the variables of `meshccl run`, torchrun, mpirun or srun."""
        return cls(interruptibly(lambda: _core.from_env(_optional_timeout(timeout))))

    @classmethod
    def from_id(
        cls, id: bytes, rank: int, size: int, *, timeout: float | None = None
    ) -> Communicator:
        """Joins the job of the process that called unique_id()."""
        seconds = _optional_timeout(timeout)
        return cls(interruptibly(lambda: _core.from_id(id, rank, size, seconds)))

    @classmethod
    def from_store(
        cls, store: Store, rank: int, size: int, *, timeout: float | None = None
    ) -> Communicator:
        """Joins through a store, which is not used afterwards."""
        seconds = _optional_timeout(timeout)
        return cls(interruptibly(lambda: _core.from_store(store, rank, size, seconds)))

    @property
    def start(self) -> Calls[Request]:
        """The same calls without the wait: `request = world.start.all_reduce(array)`."""
        return _Starter(self)

    def on_stream(self, stream: object = 0) -> StreamCalls:
        """The same calls on GPU arrays: `world.on_stream(stream).all_reduce(array)`.

        `stream` is one of PyTorch or CuPy, or an address; 0 is CUDA's null stream.
        """
        return StreamCalls(self, stream)

    def _submit(
        self, call: Arguments, source: _core.Array | None, target: _core.Array | None
    ) -> None:
        Request(self._handle.start((source, target), call), target).wait()

    def probe(self, tag: int = 0) -> int | None:
        """A rank whose send with this tag has arrived and has no receive yet. Never blocks."""
        peer = self._handle.probe(tag)
        return None if peer < 0 else peer

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Collective. Ranks with one color form a communicator, ordered by key, then by rank."""
        part = self._wait_for(lambda: self._handle.split(-1 if color is None else color, key))
        return None if part is None else Communicator(part)

    def _wait_for(self, collective: Callable[[], T]) -> T:
        try:
            return interruptibly(collective)
        except KeyboardInterrupt:
            self.abort("a wait was interrupted by a signal")
            raise

    def subgroup(self, ranks: Iterable[int], name: str = "") -> Communicator:
        """The communicator of these ranks, in this order. Only they call, and nobody waits."""
        return Communicator(self._handle.subgroup(list(ranks), name))

    def shrink(self, excluded: Iterable[int] | None = None) -> Communicator:
        """The communicator of all ranks but `excluded`. It works after a failure.

        With no list it is collective, and the living ranks agree on who they are.
        """
        if excluded is None:
            return Communicator(self._wait_for(self._handle.shrink_to_living))
        return Communicator(self._handle.shrink(list(excluded)))

    def failed_ranks(self) -> list[int]:
        """The ranks that this rank knows to be dead."""
        return self._handle.failed_ranks()

    def abort(self, reason: str = "") -> None:
        """Fails the calls in flight and all later ones, on every rank, and frees their streams."""
        self._handle.abort(reason)

    def check(self) -> None:
        """Raises the error that has ended this communicator, if there is one."""
        self._handle.check()

    def set_timeout(self, seconds: float) -> None:
        """Sets the timeout of this communicator, and of those later made from it."""
        self._handle.set_timeout(checked_timeout(seconds))

    def register(self, array: object) -> object:
        """Lets RDMA links move `array` with no copy, for as long as the result is kept."""
        borrowed = self._borrow(array, True)
        if borrowed.is_strided:
            raise InvalidArgumentError("only a C-contiguous array can be registered")
        return self._handle.register(borrowed)

    def explain(
        self, collective: Collective, nbytes: int, dtype: DataType = "float32", peer: int = 0
    ) -> Explanation:
        """`nbytes` is the size as nccl-tests counts it; `peer` is the root or the other rank."""
        call = look_up(COLLECTIVES, collective, "collective")
        element = look_up(DATA_TYPES, dtype, "dtype")
        return Explanation(*self._handle.explain(call, nbytes, element, peer))

    def topology(self) -> str:
        """The job's wiring, as the text of a topology file."""
        return self._handle.topology()

    def links(self) -> list[Link]:
        """This rank's links, which all communicators of the job share."""
        return [Link(*row) for row in self._handle.links()]

    def close(self) -> None:
        """Finishes the calls in flight. The job's last communicator then relays while needed."""
        close_handle(self._handle, None)

    def __enter__(self) -> Communicator:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        close_handle(self._handle, None if error is None else 0)

    def __repr__(self) -> str:
        return f"<meshccl.Communicator: rank {self.rank} of {self.size}>"

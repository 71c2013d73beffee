"""The collective and point-to-point calls on arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from . import _core
from ._codes import (
    COLLECTIVES,
    DATA_TYPES,
    LINEAR_OPS,
    OPS,
    PREMUL_SUM,
    SUM,
    Collective,
    DataType,
    Op,
    look_up,
)
from ._errors import InvalidArgumentError

Result = TypeVar("Result")
Counts = Sequence[int] | None
# A call as the native module takes it: the collective; the input's address and count; the output's;
# type, operator and scalar; peer and tag; the input's and the output's blocks; and `at_most`.
Arguments = tuple[int, int, int, int, int, int, int, float, int, int, Counts, Counts, bool]


class _View(NamedTuple):
    array: object
    type: int


def view(array: object, dtype: DataType) -> object:
    """The bytes of `array`, to be read as `dtype`: the way to pass bfloat16 or fp8 from NumPy."""
    return _View(array, look_up(DATA_TYPES, dtype, "dtype"))


def unwrap(array: object) -> tuple[Any, int | None]:
    """The array itself, and the type that view() gave it."""
    return array if isinstance(array, _View) else (array, None)


def _op_code(op: Op, scale: float | None, is_complex: bool) -> int:
    code = look_up(OPS, op, "operator")
    if is_complex and code not in LINEAR_OPS:
        raise InvalidArgumentError(f"complex numbers can only be summed or averaged, not {op!r}")
    if scale is None:
        return code
    if code != SUM:
        raise InvalidArgumentError(f"scale goes only with op='sum', not with {op!r}")
    return PREMUL_SUM


def _real_counts(counts: Counts, parts: int, size: int) -> Counts:
    if counts is None:
        return None
    if len(counts) != size or min(counts) < 0:
        raise InvalidArgumentError(
            f"counts needs {size} numbers, none of them negative; got {list(counts)}"
        )
    return [int(count) * parts for count in counts]


class Request:
    """A call in flight. Its arrays belong to meshccl until it is done, even if it is dropped."""

    __slots__ = ("_flight", "_parts", "_target")

    def __init__(self, flight: _core.Flight, target: _core.Array | None) -> None:
        self._flight = flight
        self._target = target
        self._parts = 2 if target and target.is_complex else 1

    def wait(self, timeout: float | None = None) -> bool:
        """False if the call is still in flight after `timeout` seconds; it carries on."""
        if not self._flight.wait(timeout):
            return False
        if target := self._target:
            target.write_back()
            self._target = None
        return True

    def test(self) -> bool:
        """Whether the call is done. Never blocks."""
        return self.wait(0)

    @property
    def count(self) -> int:
        """The number of elements that a finished receive took."""
        return self._flight.count // self._parts


class Calls(ABC, Generic[Result]):
    """The calls of a communicator, which block, and those of its `start` and `on_stream()`.

    An array is any object with DLPack or the buffer protocol, read flat in C order. `counts` gives
    each rank's block in elements where they differ; if one rank passes it, all must. `scale`
    multiplies this rank's input before a sum.
    """

    _handle: _core.Handle

    @abstractmethod
    def _submit(
        self, call: Arguments, source: _core.Array | None, target: _core.Array | None
    ) -> Result: ...

    def _borrow(self, array: object, writable: bool) -> _core.Array:
        source, data_type = unwrap(array)
        return _core.Array(source, writable, data_type, False)

    def _borrow_pair(
        self, array: object, out: object
    ) -> tuple[_core.Array | None, _core.Array | None]:
        target = None if out is None else self._borrow(out, True)
        if array is out:
            return target, target
        source = None if array is None else self._borrow(array, False)
        if source and target and source.type != target.type:
            names = list(DATA_TYPES)
            raise InvalidArgumentError(
                f"the input is {names[source.type]} but the output is {names[target.type]}"
            )
        return source, target

    def all_reduce(
        self, array: object, out: object = None, *, op: Op = "sum", scale: float | None = None
    ) -> Result:
        """Reduces every rank's `array` into `out`, or else in place."""
        return self._call("all_reduce", array, array if out is None else out, op=op, scale=scale)

    def all_gather(self, array: object, out: object, *, counts: Counts = None) -> Result:
        """Fills `out` with every rank's `array`, in rank order."""
        return self._call("all_gather", array, out, out_counts=counts)

    def reduce_scatter(
        self,
        array: object,
        out: object,
        *,
        op: Op = "sum",
        scale: float | None = None,
        counts: Counts = None,
    ) -> Result:
        """Reduces every rank's `array`, and leaves block r of the result in rank r's `out`."""
        return self._call("reduce_scatter", array, out, op=op, scale=scale, counts=counts)

    def broadcast(self, array: object, *, root: int = 0) -> Result:
        """Copies the root's `array` into that of every other rank."""
        return self._call("broadcast", array, array, peer=root)

    def reduce(
        self,
        array: object,
        out: object = None,
        *,
        root: int = 0,
        op: Op = "sum",
        scale: float | None = None,
    ) -> Result:
        """Reduces every rank's `array` into the root's `out`, or else in place there."""
        out = self._at(root, array if out is None else out)
        return self._call("reduce", array, out, peer=root, op=op, scale=scale)

    def gather(
        self, array: object, out: object = None, *, root: int = 0, counts: Counts = None
    ) -> Result:
        """Fills the root's `out` with every rank's `array`, in rank order."""
        return self._call("gather", array, self._at(root, out), peer=root, out_counts=counts)

    def scatter(
        self, array: object, out: object, *, root: int = 0, counts: Counts = None
    ) -> Result:
        """Copies block r of the root's `array` into rank r's `out`."""
        return self._call("scatter", self._at(root, array), out, peer=root, counts=counts)

    def all_to_all(
        self, array: object, out: object, *, counts: Counts = None, out_counts: Counts = None
    ) -> Result:
        """Copies block j of rank i's `array` into block i of rank j's `out`."""
        return self._call("all_to_all", array, out, counts=counts, out_counts=out_counts)

    def barrier(self) -> Result:
        """Is done once every rank has called it."""
        return self._call("barrier", None, None)

    def send(self, array: object, peer: int, *, tag: int = 0) -> Result:
        """Sends and receives with the same peer and tag match in order."""
        return self._call("send", array, None, peer=peer, tag=tag)

    def receive(self, out: object, peer: int, *, tag: int = 0, at_most: bool = False) -> Result:
        """With `at_most`, the message may be shorter than `out`; Request.count has its length."""
        return self._call("receive", None, out, peer=peer, tag=tag, at_most=at_most)

    def _at(self, root: int, array: object) -> object:
        return array if self._handle.rank == root else None

    def _call(
        self,
        collective: Collective,
        array: object,
        out: object,
        *,
        op: Op = "sum",
        scale: float | None = None,
        peer: int = 0,
        tag: int = 0,
        counts: Counts = None,
        out_counts: Counts = None,
        at_most: bool = False,
    ) -> Result:
        source, target = self._borrow_pair(array, out)
        either = source or target
        if either is None and collective != "barrier":
            raise InvalidArgumentError(f"{collective} needs an array, not None")
        if not 0 <= tag < 2**32:
            raise InvalidArgumentError(f"tag {tag} is not between 0 and 2**32 - 1")
        parts = 2 if either and either.is_complex else 1
        handle = self._handle
        call = (
            COLLECTIVES[collective],
            source.address if source else 0,
            source.count if source else 0,
            target.address if target else 0,
            target.count if target else 0,
            either.type if either else DATA_TYPES["uint8"],
            _op_code(op, scale, parts == 2),
            1.0 if scale is None else scale,
            peer,
            tag,
            _real_counts(counts, parts, handle.size),
            _real_counts(out_counts, parts, handle.size),
            at_most,
        )
        return self._submit(call, source, target)

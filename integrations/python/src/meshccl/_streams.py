"""Calls on GPU arrays, in the order of a CUDA stream."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from . import _core
from ._calls import Arguments, Calls, unwrap
from ._errors import InvalidArgumentError

# DLPack's types for device and managed memory, and its number for CUDA's null stream.
_ON_GPU = (2, 13)
_LEGACY_STREAM = 1


def _address_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    for attribute in ("cuda_stream", "ptr"):  # PyTorch's and CuPy's.
        stream = getattr(stream, attribute, stream)
    if not isinstance(stream, int) or not 0 <= stream < 2**64:
        raise InvalidArgumentError(
            f"{stream!r} is no CUDA stream; pass one of PyTorch or CuPy, or its address"
        )
    return stream


class StreamCalls(Calls[None]):
    """Calls that are put on a CUDA stream, and return at once. They can be captured in a graph.

    The caller keeps the arrays alive until the stream has passed the call. In a `with` block the
    calls form one group, whose sends and receives advance together.
    """

    def __init__(self, owner: Calls[None], stream: object) -> None:
        self._owner = owner  # Which closes when its last reference goes.
        self._handle = owner._handle
        self._stream = _address_of(stream)
        self._device = -1
        self._group: list[tuple[Arguments, object]] | None = None

    def synchronize(self) -> None:
        """Waits for this communicator's calls on all streams, and raises as soon as one fails."""
        self._handle.synchronize()

    def _borrow(self, array: object, writable: bool) -> _core.Array:
        source, data_type = unwrap(array)
        kind, device = getattr(source, "__dlpack_device__", lambda: (0, 0))()
        if kind in _ON_GPU:
            self._device = device
            try:  # The array's owner makes this stream wait for whatever still writes it.
                source = source.__dlpack__(stream=self._stream or _LEGACY_STREAM)
            except (BufferError, RuntimeError) as error:
                raise InvalidArgumentError(
                    f"cannot use this {type(source).__name__}: {error}"
                ) from error
        return _core.Array(source, writable, data_type, True)

    def _submit(
        self, call: Arguments, source: _core.Array | None, target: _core.Array | None
    ) -> None:
        if self._group is None:
            self._handle.enqueue(self._device, self._stream, [call], 0)
        else:
            self._group.append((call, (source, target)))

    def __enter__(self) -> StreamCalls:
        if self._group is not None:
            raise InvalidArgumentError("this group has begun already; groups do not nest")
        self._group = []
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        group, self._group = self._group, None
        if group and error is None:
            self._handle.enqueue(self._device, self._stream, [call for call, _ in group], 0)

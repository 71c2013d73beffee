"""Puts tensors into the flat memory that a call needs, and its results back."""

import threading
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import InvalidArgumentError

CPU = torch.device("cpu")


def is_flat(tensor: Tensor) -> bool:
    """Whether a call on the tensor's device can use its own memory."""
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def is_expanded(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and any(
        size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )


def needs_copy(tensors: Sequence[Tensor], device: torch.device) -> bool:
    return len(tensors) > 1 or any(t.device != device or not is_flat(t) for t in tensors)


def plain(tensor: Tensor) -> Tensor:
    """The dense CPU or CUDA tensor behind `tensor`."""
    if type(tensor) is not Tensor:
        if hasattr(tensor, "trigger_wait"):  # The pending result of a functional collective.
            return plain(tensor.trigger_wait())
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise InvalidArgumentError(
                f"meshccl cannot use a {type(tensor).__name__}; pass the plain tensor inside it"
            )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidArgumentError(
            f"meshccl takes CPU and CUDA tensors, not one on device {tensor.device}"
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "a nested tensor" if tensor.is_nested else f"layout {tensor.layout}"
        raise InvalidArgumentError(f"meshccl cannot use {kind} in this call; make it dense")
    if tensor.is_quantized:
        raise InvalidArgumentError(f"meshccl cannot use dtype {tensor.dtype}; pass int_repr()")
    if tensor.data_ptr() == 0 and tensor.numel():
        raise InvalidArgumentError("meshccl cannot use a tensor whose storage has been freed")
    return tensor


def _span(tensor: Tensor) -> tuple[int, int]:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in axes)
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def may_overlap(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    spans = [_span(tensor) for tensor in those if tensor.numel()]
    return any(
        begin < other_end and other_begin < end
        for begin, end in (_span(tensor) for tensor in these if tensor.numel())
        for other_begin, other_end in spans
    )


class Packed:
    """Tensors of one dtype, back to back on one device: the only tensor itself, if it is flat.

    On a GPU, the copies go on the current stream.
    """

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._tensors = tensors
        self._lock = threading.Lock()
        self._is_pending_copy = needs_copy(tensors, device)
        self.flat = tensors[0]
        if self._is_pending_copy:
            count = sum(tensor.numel() for tensor in tensors)
            self.flat = torch.empty(count, dtype=tensors[0].dtype, device=device)

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        parts = self.flat.split_with_sizes([tensor.numel() for tensor in self._tensors])
        for tensor, part in zip(self._tensors, parts, strict=True):
            # Through `data`, autograd sees no write, as with any other backend.
            yield tensor.data, part.view(tensor.shape)

    def load(self) -> None:
        if self._is_pending_copy:
            for tensor, part in self._pairs():
                part.copy_(tensor)

    def store(self) -> None:
        """Copies the result into the tensors, once, from any thread."""
        with self._lock:
            if not self._is_pending_copy:
                return
            # The tensors may have been made in inference mode, and this thread may not be in it.
            with torch.inference_mode():
                for tensor, part in self._pairs():
                    tensor.copy_(part)
            self._is_pending_copy = False

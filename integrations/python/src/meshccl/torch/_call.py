"""One call of a process group: checked, and put in the native module's terms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import InvalidArgumentError
from .._calls import Arguments
from .._codes import COLLECTIVES, SUM, Collective
from ._packing import Packed, is_expanded, plain
from ._types import BYTE, element, reduction


class Call:
    """A call on the concatenated tensors; in place if both lists are one object.

    Whatever can be refused is refused here, before any rank has started.
    """

    def __init__(
        self,
        collective: Collective,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        *,
        op: Any = None,
        peer: int = 0,
        tag: int = 0,
        counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
    ) -> None:
        self.collective, self.peer, self.tag = collective, peer, tag & 0xFFFFFFFF
        self.inputs = [plain(tensor) for tensor in inputs]
        self.outputs = self.inputs if inputs is outputs else [plain(tensor) for tensor in outputs]
        self.tensors = self.inputs if inputs is outputs else [*self.inputs, *self.outputs]
        self._check()
        self.gpu = next((tensor.device for tensor in self.tensors if tensor.is_cuda), None)
        self.factor: float | Tensor
        code, self.factor = (None, 1.0) if op is None else reduction(op)
        self._op = SUM if code is None else code
        self._type, self._parts = (
            element(self.tensors[0].dtype, code) if self.tensors else (BYTE, 1)
        )
        if collective in ("send", "receive"):  # The two ends may differ in dtype.
            self._type, self._parts = BYTE, self.tensors[0].element_size()
        self._counts, self._out_counts = counts, out_counts

    def _check(self) -> None:
        for tensor in self.tensors:
            if tensor.dtype is not self.tensors[0].dtype:
                raise InvalidArgumentError(
                    f"one call cannot mix dtypes {self.tensors[0].dtype} and {tensor.dtype}"
                )
        if any(map(is_expanded, self.outputs)):
            raise InvalidArgumentError(
                "an expanded tensor cannot take a result, since its elements share memory; "
                "pass tensor.contiguous()"
            )

    def pack(self, device: torch.device) -> tuple[Packed | None, Packed | None]:
        """The loaded input and the output, each flat on that device."""
        source = Packed(self.inputs, device) if self.inputs else None
        if source:
            source.load()
        if self.outputs is self.inputs:
            return source, source
        return source, Packed(self.outputs, device) if self.outputs else None

    def arguments(self, source: Packed | None, target: Packed | None) -> Arguments:
        parts = self._parts
        # A broadcast has one buffer, which the root reads and the others write.
        written = target or (source if self.collective == "broadcast" else None)
        return (
            COLLECTIVES[self.collective],
            source.flat.data_ptr() if source else 0,
            source.flat.numel() * parts if source else 0,
            written.flat.data_ptr() if written else 0,
            written.flat.numel() * parts if written else 0,
            self._type,
            self._op,
            float(self.factor),
            self.peer,
            self.tag,
            None if self._counts is None else [count * parts for count in self._counts],
            None if self._out_counts is None else [count * parts for count in self._out_counts],
            False,
        )

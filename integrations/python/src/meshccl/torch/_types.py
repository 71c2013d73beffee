"""PyTorch's dtypes and operators, in meshccl's terms."""

from typing import Any

import torch

from .. import InvalidArgumentError
from .._codes import DATA_TYPES, LINEAR_OPS, OPS, PREMUL_SUM

BYTE = DATA_TYPES["uint8"]
REAL_TYPES: dict[torch.dtype, int] = {getattr(torch, name): c for name, c in DATA_TYPES.items()}
# Indexed by the value of ReduceOp.RedOpType.
OP_CODES = (
    *(OPS[name] for name in ("sum", "avg", "prod", "min", "max", "band", "bor", "bxor")),
    PREMUL_SUM,
)


def element(dtype: torch.dtype, op: int | None) -> tuple[int, int]:
    """The type that carries `dtype` through `op`, and how many of it make one element."""
    if dtype in REAL_TYPES:
        return REAL_TYPES[dtype], 1
    if dtype.is_complex and dtype.to_real() in REAL_TYPES and (op is None or op in LINEAR_OPS):
        return REAL_TYPES[dtype.to_real()], 2
    if op is None:
        return BYTE, dtype.itemsize
    if dtype.is_complex:
        raise InvalidArgumentError(f"meshccl can only sum or average tensors of dtype {dtype}")
    raise InvalidArgumentError(f"meshccl cannot reduce tensors of dtype {dtype}; convert them")


def reduction(op: Any) -> tuple[int, float | torch.Tensor]:
    """The operator and factor of a torch.distributed.ReduceOp."""
    code = OP_CODES[int(op.op)]
    return code, op.__getstate__()[1] if code == PREMUL_SUM else 1.0

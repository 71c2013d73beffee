"""The calls of torch.distributed.ProcessGroup. Several have one name per PyTorch release."""

# PyTorch declares overloads that _short_forms supplies, and other names for the arguments.
# mypy: disable-error-code="override, assignment"
from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import profiler

from .. import InvalidArgumentError
from .._codes import PREMUL_SUM, SUM, Collective
from ._base import NO_TIME, GroupBase
from ._call import Call
from ._packing import is_flat
from ._types import OP_CODES, REAL_TYPES, reduction
from ._work import Work, done

Tensors = list[Tensor]
Item = TypeVar("Item")
Method = TypeVar("Method", bound=Callable[..., Any])


def _short_forms(options_type: type) -> Callable[[Method], Method]:
    """Keeps overloads such as `group.broadcast(tensor, 0)`, which an override would hide.

    PyTorch's own method turns those into the full form, and then calls the override.
    """

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if type(args[-1] if args and not kwargs else kwargs.get("opts")) is options_type:
                return method(self, *args, **kwargs)
            return getattr(dist.ProcessGroup, method.__name__)(self, *args, **kwargs)

        return cast(Method, call)

    return decorate


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise InvalidArgumentError(f"meshccl takes one tensor for each rank, not {len(items)}")
    return items[0]


def _sizes(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _sizes_if_uneven(tensors: Tensors) -> list[int] | None:
    sizes = _sizes(tensors)
    return sizes if len(set(sizes)) > 1 else None


class ProcessGroupMeshccl(GroupBase):
    """`communicator` is the meshccl.Communicator behind the group."""

    def _one_per_rank(self, tensors: Tensors) -> Tensors:
        if len(tensors) != self._size:
            raise InvalidArgumentError(
                f"a group of {self._size} ranks needs as many tensors, not {len(tensors)}"
            )
        return tensors

    def _equal_blocks(self, tensors: Tensors) -> Tensors:
        if _sizes_if_uneven(tensors):
            raise InvalidArgumentError(f"the tensors must be equal in size, not {_sizes(tensors)}")
        return self._one_per_rank(tensors)

    @_short_forms(c10d.AllreduceOptions)
    def allreduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        tensor = _only(tensors)
        # Tensor-parallel decoding makes this call a hundred times a token. When it needs no copy
        # and no Work, it goes straight to the library.
        if (
            not (opts.asyncOp or self._pending or self._batch is not None)
            and type(tensor) is Tensor
            and tensor.layout is torch.strided
            and (data_type := REAL_TYPES.get(tensor.dtype)) is not None
            and tensor.is_cpu
            and is_flat(tensor)
            and (op := OP_CODES[int(opts.reduceOp.op)]) != PREMUL_SUM
            and opts.timeout <= NO_TIME
            and not profiler._is_profiler_enabled
        ):
            self._handle.all_reduce(tensor.data_ptr(), tensor.numel(), data_type, op)
            return done(tensors)
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts)
        work = self._collective("all_reduce", tensors, tensors, opts, op=opts.reduceOp)
        if opts.asyncOp and tensor.numel() == 1:
            self._kept_for_ddp.append(work)
        return work

    def _allreduce_sparse(self, tensor: Tensor, opts: Any) -> dist.Work:
        """Gathers every rank's entries, and adds them up in rank order."""
        if reduction(opts.reduceOp)[0] != SUM:
            raise InvalidArgumentError("meshccl can only sum sparse tensors")
        blocking = c10d.AllgatherOptions()
        blocking.asyncOp, blocking.timeout = False, opts.timeout
        mine = tensor.detach().coalesce()
        counts = torch.empty(self._size, dtype=torch.int64, device="cpu")
        self.all_gather_single(counts, counts.new_tensor([mine._nnz()]), blocking)

        def gathered(rows: Tensor) -> Tensor:
            out = rows.new_empty(int(counts.sum()), *rows.shape[1:])
            sizes = (counts * math.prod(rows.shape[1:])).tolist()
            self._collective("all_gather", [rows], [out], blocking, out_counts=sizes)
            return out

        indices, values = gathered(mine.indices().T).T, gathered(mine.values())
        total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        if tensor.is_cuda:
            return Work([self._streams_on(tensor.device).here()], [tensor], None)
        return done([tensor])

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        opts = opts or c10d.AllreduceCoalescedOptions()
        return self._collective("all_reduce", tensors, tensors, opts, op=opts.reduceOp)

    @_short_forms(c10d.BroadcastOptions)
    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        buffer, root = [_only(tensors)], opts.rootRank
        if root == self._rank:
            return self._collective("broadcast", buffer, [], opts, peer=root)
        return self._collective("broadcast", [], buffer, opts, peer=root)

    @_short_forms(c10d.ReduceOptions)
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        inputs, root = [_only(tensors)], opts.rootRank
        outputs = inputs if root == self._rank else []
        return self._collective("reduce", inputs, outputs, opts, op=opts.reduceOp, peer=root)

    @_short_forms(c10d.AllgatherOptions)
    def allgather(self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Any) -> Work:
        outputs = self._one_per_rank(_only(output_tensors))
        sizes = _sizes_if_uneven(outputs)
        return self._collective(
            "all_gather", [_only(input_tensors)], outputs, opts, out_counts=sizes
        )

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._collective("all_gather", [input], [output], opts or c10d.AllgatherOptions())

    def allgather_coalesced(
        self, output_lists: list[Tensors], input_list: Tensors, opts: Any = None
    ) -> Work:
        if [_sizes(row) for row in output_lists] != [_sizes(input_list)] * self._size:
            raise InvalidArgumentError("each rank needs a list of outputs sized like the inputs")
        outputs = [tensor for row in output_lists for tensor in row]
        return self._collective("all_gather", input_list, outputs, opts or c10d.AllgatherOptions())

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        return self._each("all_gather", outputs, inputs, opts or c10d.AllgatherOptions(), None)

    @_short_forms(c10d.ReduceScatterOptions)
    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Any
    ) -> Work:
        inputs, outputs = self._one_per_rank(_only(input_tensors)), [_only(output_tensors)]
        sizes = _sizes_if_uneven(inputs)
        return self._collective(
            "reduce_scatter", inputs, outputs, opts, op=opts.reduceOp, counts=sizes
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        opts = opts or c10d.ReduceScatterOptions()
        return self._each("reduce_scatter", outputs, inputs, opts, opts.reduceOp)

    def _each(
        self, collective: Collective, outputs: Tensors, inputs: Tensors, opts: Any, op: Any
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        calls = [Call(collective, [input], [output], op=op) for output, input in pairs]
        return self._run(calls, outputs, opts)

    @_short_forms(c10d.GatherOptions)
    def gather(self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Any) -> Work:
        root = opts.rootRank
        outputs = self._equal_blocks(_only(output_tensors)) if root == self._rank else []
        return self._collective("gather", [_only(input_tensors)], outputs, opts, peer=root)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        opts = opts or c10d.GatherOptions()
        outputs = [output] if opts.rootRank == self._rank else []
        return self._collective("gather", [input], outputs, opts, peer=opts.rootRank)

    @_short_forms(c10d.ScatterOptions)
    def scatter(self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Any) -> Work:
        root = opts.rootRank
        inputs = self._equal_blocks(_only(input_tensors)) if root == self._rank else []
        return self._collective("scatter", inputs, [_only(output_tensors)], opts, peer=root)

    @_short_forms(c10d.AllToAllOptions)
    def alltoall(self, output_tensors: Tensors, input_tensors: Tensors, opts: Any) -> Work:
        inputs, outputs = self._one_per_rank(input_tensors), self._one_per_rank(output_tensors)
        return self._collective(
            "all_to_all", inputs, outputs, opts, counts=_sizes(inputs), out_counts=_sizes(outputs)
        )

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        blocks = {
            "counts": self._split_counts(input, input_split_sizes),
            "out_counts": self._split_counts(output, output_split_sizes),
        }
        if not (output_split_sizes or input_split_sizes):
            blocks = {}
        opts = opts or c10d.AllToAllOptions()
        return self._collective("all_to_all", [input], [output], opts, **blocks)

    def _split_counts(self, tensor: Tensor, rows: list[int]) -> list[int]:
        length = tensor.shape[0] if tensor.dim() else 1
        rows = rows or [length // self._size] * self._size
        if len(rows) != self._size or sum(rows) != length or min(rows) < 0:
            raise InvalidArgumentError(
                f"split sizes {rows} do not divide {length} rows among {self._size} ranks"
            )
        return [int(count) * math.prod(tensor.shape[1:]) for count in rows]

    @_short_forms(c10d.BarrierOptions)
    def barrier(self, opts: Any) -> Work:
        """Ends only after this rank's earlier collectives, as Gloo's does."""
        earlier = [t for work in list(self._pending.values()) for t in work.transfers]
        if self._streams:
            self._streams.join()
        return self._run([Call("barrier", [], [])], [], opts, earlier)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        opts = c10d.BarrierOptions()
        # Here a timeout of zero is no time at all, where elsewhere it is the group's.
        opts.asyncOp, opts.timeout = False, max(timeout, timedelta(milliseconds=1))
        self.barrier(opts)

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self._transfer(Call("send", [_only(tensors)], [], peer=dstRank, tag=tag), tensors)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self._transfer(Call("receive", [], [_only(tensors)], peer=srcRank, tag=tag), tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        call = Call("receive", [], [_only(tensors)], tag=tag)
        return self._transfer(call, tensors, any_source=True)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

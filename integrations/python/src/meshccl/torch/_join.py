"""Gives each new process group a communicator, on the links of an earlier one where it can."""

import os
import time
import uuid
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch._C import _distributed_c10d as c10d

from .. import Communicator, TimedOutError, _core
from ._base import open_groups
from ._group import ProcessGroupMeshccl

_POLL_SECONDS = 0.005


def create_process_group(options: Any) -> ProcessGroupMeshccl:
    """PyTorch calls this on the members of each new group, in the same order on all of them."""
    store, rank, size = options.store, options.group_rank, options.group_size
    ranks = list(options.global_ranks_in_group) or list(range(size))
    communicator = _subgroup(ranks, options.group_id)
    if communicator is None:
        fresh: Any = c10d.PrefixStore(_name_job(store, rank, size, options.timeout), store)
        seconds = options.timeout.total_seconds()
        # MESHCCL_ROOT names a port on the host of the whole job's first rank.
        root = os.environ.get("MESHCCL_ROOT")
        if root and ranks[0] != 0 and rank == 0:
            warnings.warn(
                f"MESHCCL_ROOT is on rank 0's host, so ranks {ranks} meet at a free port instead; "
                "to use it, first make a meshccl group of all ranks",
                stacklevel=1,
            )
        if root and ranks[0] == 0:
            communicator = Communicator.from_id(_core.id_at(root), rank, size, timeout=seconds)
        else:
            communicator = Communicator.from_store(fresh, rank, size, timeout=seconds)
    return ProcessGroupMeshccl(communicator, ranks, store, options.timeout)


def _subgroup(ranks: Sequence[int], name: str) -> Communicator | None:
    # A group that holds all these ranks is open on each of them, so they all pick the same one.
    for group in open_groups:
        if set(ranks) <= set(group.global_ranks):
            return group.communicator.subgroup(map(group.global_ranks.index, ranks), name)
    return None


def _name_job(store: c10d.Store, rank: int, size: int, timeout: timedelta) -> str:
    """Agrees on a fresh key prefix.

    torchrun's store outlives its workers, so any fixed key may hold what an earlier attempt left.
    Each rank therefore asks under a random name, and rank 0 answers until it hears back.
    """
    name = uuid.uuid4().hex
    if rank != 0:
        store.set(f"meshccl/ask/{rank}", name)
        job: str = store.get(f"meshccl/answer/{name}").decode()
        store.set(f"{job}/heard/{rank}", "1")
        return job

    job = f"meshccl/{name}"
    deadline = time.monotonic() + timeout.total_seconds()
    missing = list(range(1, size))
    while missing := [peer for peer in missing if not store.check([f"{job}/heard/{peer}"])]:
        if timeout and time.monotonic() > deadline:
            raise TimedOutError(
                f"ranks {missing} did not join within {timeout.total_seconds():g} s; "
                "check that they were started, or pass a longer timeout"
            )
        for peer in missing:
            if store.check([f"meshccl/ask/{peer}"]):
                store.set(f"meshccl/answer/{store.get(f'meshccl/ask/{peer}').decode()}", job)
        time.sleep(_POLL_SECONDS)
    return job

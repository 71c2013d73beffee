"""usage: workers.py FOLDER. Starts its own two ranks, neither of which destroys its group."""

import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from checks import raises, run_checks


def join(rank, name):
    dist.init_process_group("meshccl", f"file://{sys.argv[1]}/{name}", rank=rank, world_size=2)


def return_early(rank):
    join(rank, "early")
    time.sleep(rank)
    work = dist.all_reduce(values := torch.arange(1000) + rank, async_op=True)
    if rank == 1:
        work.wait()
        assert values.equal(2 * torch.arange(1000) + 1)


def crash(rank):
    join(rank, "crash")
    if rank == 0:
        dist.all_reduce(torch.ones(1000), async_op=True)
        raise ValueError("a fault of its own")
    time.sleep(3600)


def check_a_worker_finishes_its_calls():
    mp.start_processes(return_early, nprocs=2, start_method="fork")


def check_a_worker_that_crashes_does_not_wait():
    with raises(mp.ProcessRaisedException, "a fault of its own"):
        mp.start_processes(crash, nprocs=2, start_method="fork")


run_checks(globals())

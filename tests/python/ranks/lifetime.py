"""Joining and leaving through PyTorch, on two ranks."""

import os
import socket
import time
import warnings
import weakref
from datetime import timedelta

import torch
import torch.distributed as dist
from checks import raises, run_checks

STORE, RANK, SIZE = next(dist.rendezvous("env://"))


def join(backend, prefix, **options):
    store = dist.PrefixStore(prefix, STORE)
    dist.init_process_group(backend, store=store, rank=RANK, world_size=SIZE, **options)


def assert_works(group=None):
    dist.all_reduce(values := torch.arange(3) + RANK, group=group)
    assert values.tolist() == [1, 3, 5]


def check_joining_past_the_keys_of_a_failed_attempt():
    if RANK == 0:
        with raises(TimeoutError, r"ranks \[1\] did not join"):
            join("meshccl", "same", timeout=timedelta(milliseconds=100))
        dist.distributed_c10d._world.group_count = 0  # As in a restarted process.
        STORE.set("failed", "1")
    STORE.get("failed")
    for late in range(SIZE):
        time.sleep(0.1 * (late == RANK))
        join("meshccl", "same")
        assert_works()
        group = weakref.ref(dist.group.WORLD)
        dist.destroy_process_group()
        assert group() is None


def check_groups_under_gloo():
    join("gloo", "under gloo")
    for group in [dist.new_group(backend="meshccl") for _ in range(2)]:
        assert_works(group)
    dist.destroy_process_group()


def check_a_backend_for_each_device():
    join("cpu:meshccl,cuda:meshccl", "each device")
    assert_works()
    dist.destroy_process_group()


def check_the_root_is_where_meshccl_root_says():
    if RANK == 0:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            STORE.set("port", str(probe.getsockname()[1]))
    os.environ["MESHCCL_ROOT"] = f"127.0.0.1:{STORE.get('port').decode()}"
    for attempt in ("root", "root again"):
        join("meshccl", attempt)
        assert_works()
        dist.destroy_process_group()
    os.environ["MESHCCL_ROOT"] = "no port"
    with raises(ValueError, "no port"):
        join("meshccl", "bad root")
    dist.distributed_c10d._world.group_count = 0
    del os.environ["MESHCCL_ROOT"]


def check_a_group_that_cannot_use_meshccl_root_says_so():
    join("gloo", "no root")
    os.environ["MESHCCL_ROOT"] = "127.0.0.1:1"
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        dist.new_group([1], backend="meshccl")
    assert any("free port" in str(warning.message) for warning in seen) == (RANK == 1)
    del os.environ["MESHCCL_ROOT"]
    dist.destroy_process_group()


def check_exit_with_a_call_in_flight():
    join("meshccl", "exit")
    time.sleep(6 * RANK)  # Longer than a communicator's own grace at exit.
    future = dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future()
    future.then(lambda done: print(f"the last sum is {done.value()[0].sum().item():.0f}"))


run_checks(globals())

"""CUDA tensors in stream order, on two ranks: on a GPU, or with stand-ins on the fake driver."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from checks import raises, run_checks

FAKE = bool(os.environ.get("FAKE_CUDA_PROFILE"))
if FAKE:
    import stand_ins

    stand_ins.install()


def data(rank, count=300_000):
    return (torch.arange(count, device="cuda") * (rank + 2) % 251).float()


def check_no_call_or_wait_blocks_the_host():
    """Rank 1 makes its calls only after rank 0 has made and waited for all of its own."""
    whole, strided, inbox = data(RANK), data(RANK)[::2], data(RANK)
    # A GPU may wait for running kernels when it first loads another.
    strided.copy_(strided.contiguous())
    torch.cuda.synchronize()
    if RANK == 1:
        dist.barrier(GO)
    dist.all_reduce(whole)
    works = [dist.all_reduce(strided, async_op=True)]
    works.append(dist.irecv(inbox, 1) if RANK == 0 else dist.isend(inbox, 0))
    for work in works:
        work.wait()
    if RANK == 0:
        assert not any(work.is_completed() for work in works)
        assert not torch.cuda.current_stream().query()
        dist.barrier(GO)
    assert torch.equal(whole, data(0) + data(1))
    assert torch.equal(strided, whole[::2])
    assert torch.equal(inbox, data(1))
    assert all(work.is_completed() for work in works)


def check_a_call_follows_its_stream_and_precedes_the_waiters():
    for finish in (lambda work: work.wait(), lambda work: work.get_future().wait()):
        values, mine, gate = data(0), data(RANK), data(0, 1)
        torch.cuda.synchronize()
        if RANK == 1:
            dist.barrier(GO)
        with torch.cuda.stream(torch.cuda.Stream()):
            dist.all_reduce(gate, group=OTHER)  # This holds rank 0's stream for now.
            values.copy_(mine)
            work = dist.all_reduce(values[::2], async_op=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            finish(work)
            if RANK == 0:
                dist.barrier(GO)
            assert torch.equal(values[::2], (data(0) + data(1))[::2])


def check_a_blocking_call_runs_on_the_current_stream():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        dist.all_reduce(values := data(RANK))
        assert torch.equal(values, data(0) + data(1))
    assert not FAKE or stand_ins.streams_of(values) == {stream}


def check_the_allocator_is_told_of_the_calls_stream():
    source, out = data(RANK), data(0, 600_000)
    work = dist.all_gather_into_tensor(out, source, async_op=True)
    assert not FAKE or len(stand_ins.streams_of(source) & stand_ins.streams_of(out)) == 2
    del source
    torch.zeros(300_000, device="cuda")  # It would take the memory of `source`.
    work.wait()
    assert torch.equal(out, torch.cat([data(0), data(1)]))


def check_calls_replay_in_a_graph():
    values, inbox, factor = data(0), data(0), torch.ones(1, device="cuda")
    scaled = dist._make_nccl_premul_sum(factor)
    dist.all_reduce(values, async_op=True)  # Nobody waits for it before the capture.
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(values, scaled)
        dist.all_reduce(values[::2], async_op=True).wait()
        swap = [dist.P2POp(dist.irecv, inbox, 1 - RANK), dist.P2POp(dist.isend, values, 1 - RANK)]
        for work in dist.batch_isend_irecv(swap):
            work.wait()
        with raises(ValueError, "cannot be captured"):
            dist.irecv(inbox)
    for step in range(1, 5):
        values.copy_(data(RANK + step))
        factor.fill_(step)
        graph.replay()
        dist.all_reduce(eager := data(RANK, 3))
        expected = step * (data(step) + data(1 + step))
        expected[::2] *= 2
        assert torch.equal(inbox, expected)
        assert torch.equal(eager, data(0, 3) + data(1, 3))


def check_a_failure_reaches_the_work_and_holds_the_stream():
    group = dist.new_group()
    work = dist.all_reduce(data(RANK, 4 + RANK), group=group, async_op=True)
    with raises(RuntimeError, "disagree"):
        work.wait(timedelta(minutes=1))
    with raises(RuntimeError, "disagree"):
        work.get_future().wait()
    dist.barrier(GO)
    dist.destroy_process_group(group)
    torch.cuda.synchronize()
    with raises(RuntimeError, "disagree"):
        work.wait()


def check_exit_finishes_the_calls_that_have_returned():
    values = data(RANK)
    if RANK == 0:
        dist.all_reduce(values)
        dist.send(values, 1)
        dist.barrier(GO)
    else:
        dist.barrier(GO)
        dist.all_reduce(values)
        dist.recv(inbox := data(0), 0)
        assert torch.equal(inbox, data(0) + data(1))


dist.init_process_group("meshccl")
RANK = dist.get_rank()
GO, OTHER = dist.new_group(), dist.new_group()
run_checks(globals())

"""The backend as PyTorch's users and libraries see it. The argument is the tensors' device."""

import os
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from against_gloo import check_results_equal_gloo  # noqa: F401
from checks import raises, run_checks
from torch.distributed import ReduceOp

MINUTE = timedelta(minutes=1)


def data(rank, device, count=12):
    return (torch.arange(count, device=device) * (rank + 2) % 7 + rank).float()


def total(device, count=12, ranks=None):
    return sum(data(rank, device, count) for rank in ranks or range(SIZE))


def check_calls_that_gloo_lacks(device):
    outs = [torch.zeros(rank, device=device) for rank in range(SIZE)]
    dist.all_gather(outs, data(RANK, device, RANK))
    assert all(torch.equal(out, data(rank, device, rank)) for rank, out in enumerate(outs))
    dist.reduce_scatter(outs[RANK], [data(RANK, device, rank) for rank in range(SIZE)])
    assert torch.equal(outs[RANK], total(device, RANK))
    dist.all_to_all(outs, [data(RANK + 10 * peer, device, RANK) for peer in range(SIZE)])
    assert all(torch.equal(out, data(r + 10 * RANK, device, r)) for r, out in enumerate(outs))
    dist.all_reduce(values := data(RANK, device), dist._make_nccl_premul_sum(0.25))
    assert torch.equal(values, total(device) / 4)
    dist.all_reduce(torch.empty(0, device=device))
    whole = data(RANK, device, 4 * SIZE)
    dist.all_gather_into_tensor(whole, whole[4 * RANK : 4 * RANK + 4])
    assert torch.equal(
        whole, torch.cat([data(r, device, 4 * SIZE)[4 * r :][:4] for r in range(SIZE)])
    )
    if hasattr(dist, "gather_single"):
        dist.gather_single(data(RANK, device, 4), whole if RANK == 1 else None, dst=1)
        assert RANK != 1 or torch.equal(whole, torch.cat([data(r, device, 4) for r in range(SIZE)]))
        dist.monitored_barrier(timeout=timedelta(seconds=60))


def check_odd_tensors(device):
    weight = torch.nn.Parameter(data(RANK, device).view(3, 4).T)
    loss = (weight * weight).sum()
    dist.all_reduce(weight)
    loss.backward()
    assert torch.equal(weight, total(device).view(3, 4).T)
    with torch.inference_mode():
        values = data(RANK, device)
        dist.all_reduce(values[::2], async_op=True).get_future().wait()
    assert torch.equal(values[::2], total(device)[::2])
    assert torch.equal(values[1::2], data(RANK, device)[1::2])
    dist.reduce(values := (data(RANK, device) * 1j).conj(), 0)
    assert RANK != 0 or torch.equal(values, total(device) * -1j)
    sparse = data(RANK, device).view(6, 2).mul(torch.arange(6, device=device)[:, None] < 2 * RANK)
    dist.all_reduce(dense := sparse.clone())
    dist.all_reduce(sparse := sparse.to_sparse(1))
    assert torch.equal(sparse.to_dense(), dense)


def check_work_and_futures(device):
    tensors = [data(RANK, device, 20_000) + step for step in range(20)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    futures = [work.get_future().then(lambda f: f.value()[0] / SIZE) for work in works]
    for step, future in reversed(list(enumerate(futures))):
        torch.testing.assert_close(future.wait(), total(device, 20_000) / SIZE + step)
    assert all(work.is_completed() for work in works)

    def twice(future):  # As DDP's PowerSGD hook does.
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(data(RANK, device), async_op=True).get_future().then(twice)
    assert torch.equal(future.wait(), total(device) * SIZE)

    # Calls on one tensor take effect in order, staged or not, and a barrier finishes them all.
    values = data(RANK, device)
    for view in (values[::2], values, values[::2], values[::2]):
        dist.all_reduce(view, async_op=True)
    dist.barrier()
    assert torch.equal(values[::2], total(device)[::2] * SIZE**3)

    tensors = [data(RANK, device), data(RANK, device, 5)]
    with dist._coalescing_manager(device=torch.device(device), async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    assert torch.equal(tensors[1], total(device, 5))
    dist.group.WORLD.allreduce(values := data(RANK, device), op=ReduceOp.SUM).wait()
    dist.group.WORLD.broadcast(values, 1).wait()
    dist.group.WORLD.barrier().wait()
    assert torch.equal(values, total(device))


def check_point_to_point(device):
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    inbox = torch.zeros(100_000, 2, device=device)
    work = dist.irecv(inbox[:, 0], before, tag=2)
    assert not work.is_completed()
    with raises(RuntimeError, "timed out"):
        work.wait(timedelta(milliseconds=10))
    dist.barrier()
    for tag in (1, 2):
        dist.isend(data(RANK + tag, device, 100_000), after, tag=tag)  # Never waited for.
    work.wait()
    assert dist.recv(inbox[:, 1], before, tag=1) == before
    assert torch.equal(inbox[:, 0], data(before + 2, device, 100_000))
    assert torch.equal(inbox[:, 1], data(before + 1, device, 100_000))

    # A receive that waits holds up none from another rank, nor one from this rank itself.
    late = dist.irecv(inbox[:3, 0], after)
    for peer, source in ((after, before), (RANK, RANK)):
        dist.isend(data(RANK, device, 3), peer)
        dist.irecv(inbox[:3, 1], source).wait()
        assert torch.equal(inbox[:3, 1], data(source, device, 3))
    dist.send(data(RANK, device, 3), before)
    late.wait()
    assert torch.equal(inbox[:3, 0], data(after, device, 3))


def check_receiving_from_any_rank(device):
    inboxes = torch.zeros(SIZE - 1, 100_000, device=device)
    works = [dist.irecv(inbox, tag=5) for inbox in inboxes] if RANK == 0 else []
    dist.barrier()
    if RANK != 0:
        dist.send(data(RANK, device, 100_000), 0, tag=5)
        dist.send(data(RANK, device, 2), 0, tag=6)
    dist.barrier()  # So the sends were taken before anybody waited for the receives.
    if RANK == 0:
        for work, inbox in zip(works, inboxes, strict=True):
            work.wait()
            assert torch.equal(inbox, data(work._source_rank(), device, 100_000))
        sources = {dist.recv(inbox[:2], tag=6) for inbox in inboxes}
        assert sources == {work._source_rank() for work in works} == set(range(1, SIZE))


def check_objects(device):
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": "x" * RANK})
    assert objects == [{"rank": "x" * rank} for rank in range(SIZE)]
    dist.gather_object(RANK, objects if RANK == 1 else None, dst=1)
    dist.broadcast_object_list(objects, src=1)
    assert objects == list(range(SIZE))
    dist.scatter_object_list(mine := [None], [f"for {rank}" for rank in objects], src=0)
    assert mine == [f"for {RANK}"]
    if RANK == 0:
        dist.send_object_list(mine, dst=1)
    elif RANK == 1:
        dist.recv_object_list(mine, src=0)
        assert mine == ["for 0"]


def check_groups_share_the_links(device):
    def sockets_and_sent():
        sent = sum(link.bytes_sent for link in dist.group.WORLD.communicator.links())
        return len(os.listdir("/proc/self/fd")), sent

    descriptors, sent = sockets_and_sent()
    members = [0, SIZE - 1]
    groups = [dist.new_group(members) for _ in range(20)]
    if RANK in members:
        for group in groups:
            dist.all_reduce(values := data(RANK, device, 10_000), group=group)
            assert torch.equal(values, total(device, 10_000, members))
        assert sockets_and_sent()[0] < descriptors + 10
        assert sockets_and_sent()[1] >= sent + 20 * 40_000
        assert dist.get_backend(groups[0]) == groups[0].name() == "meshccl"
        for group in groups:
            dist.destroy_process_group(group)
    if torch.__version__ >= "2.16":  # Earlier releases split only a group bound to a device.
        part = dist.split_group(split_ranks=[[0], list(range(1, SIZE))])
        dist.all_reduce(values := data(RANK, device), group=part)
        assert torch.equal(values, total(device, ranks=range(1, SIZE) if RANK else [0]))


def check_dtensor(device):
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    mesh = dist.init_device_mesh(device, (SIZE,))
    whole = data(0, device, 35).view(7, 5)
    rows = distribute_tensor(whole + RANK, mesh, [Shard(0)])
    assert torch.equal(rows.redistribute(mesh, [Shard(1)]).full_tensor(), whole)
    assert torch.equal((rows.T @ rows).full_tensor(), whole.T @ whole)
    partial = DTensor.from_local(data(RANK, device), mesh, [Partial()])
    for placement in (Replicate(), Shard(0)):
        assert torch.equal(partial.redistribute(mesh, [placement]).full_tensor(), total(device))
    with raises(RuntimeError, "DTensor"):
        dist.group.WORLD.allreduce([rows], dist.AllreduceOptions())

    dist.all_reduce(pending := functional.all_reduce(data(RANK, device), "sum", mesh))
    assert torch.equal(pending, total(device) * SIZE)
    swapped = functional.all_to_all_single(data(RANK, device, SIZE), None, None, mesh)
    assert swapped.tolist() == [data(rank, device)[RANK].item() for rank in range(SIZE)]


def check_ddp_with_unused_and_sparse_parameters(device):
    def gradients(wrap, inputs):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.Linear(4, 2))
        model.unused = torch.nn.Parameter(torch.ones(3))
        wrapped = wrap(model.to(device))
        wrapped(torch.tensor(inputs, device=device)).square().mean().backward()
        return [model[0].weight.grad.to_dense(), model[1].weight.grad]

    def ddp(model):
        return torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    alone = gradients(lambda model: model, [[rank, 8] for rank in range(SIZE)])
    torch.testing.assert_close(gradients(ddp, [[RANK, 8]]), alone)


def check_ddp_with_uneven_inputs(device):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, device=device))
    with model.join(divide_by_initial_world_size=False):
        for step in range(RANK + 1):
            model.zero_grad()
            model(torch.full((1, 2), 6.0 * RANK, device=device)).sum().backward()
            active = range(step, SIZE)
            assert model.module.weight.grad.tolist() == [[6 * sum(active) / len(active)] * 2]


def check_the_profiler_sees_each_call(device):
    values = data(RANK, device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        dist.all_reduce(values)
        dist.broadcast(values, 0, async_op=True).wait()
        work = dist.isend(values, (RANK + 1) % SIZE)
        dist.recv(torch.empty_like(values), (RANK - 1) % SIZE)
        work.wait()
        dist.barrier()
    seen = [event.name for event in trace.events() if event.name.startswith("meshccl:")]
    assert seen == [
        f"meshccl:{name}" for name in ("all_reduce", "broadcast", "send", "recv", "barrier")
    ]


def check_refusals_name_the_cause(device):
    values = data(RANK, device)
    for call, pattern in [
        (lambda: dist.all_reduce(torch.empty(3, device="meta")), "device meta"),
        (lambda: dist.all_reduce(values.to(torch.float8_e4m3fnuz)), "float8_e4m3fnuz"),
        (lambda: dist.all_reduce(values, ReduceOp.BAND), "float"),
        (lambda: dist.reduce(values * 1j, 0, ReduceOp.MAX), "complex64"),
        (lambda: dist.all_reduce(values[:1].expand(4), async_op=True), "expanded"),
        (lambda: dist.irecv(values[:1].expand(4), (RANK + 1) % SIZE), "expanded"),
        (lambda: dist.broadcast(values.to_sparse(), 0), "sparse"),
        (lambda: dist.all_gather([values], values), f"{SIZE} ranks"),
        (lambda: dist.all_gather_into_tensor(values.long(), values), "float32.*int64"),
        (lambda: dist.all_to_all_single(values, values, [1] * SIZE, [1] * SIZE), "12 rows"),
    ]:
        with raises((RuntimeError, ValueError), pattern):
            call()
    dist.all_reduce(values)
    assert torch.equal(values, total(device))


def check_timeouts(device):
    group = dist.new_group(timeout=timedelta(milliseconds=200))
    patient, options = dist.new_group(), dist.BarrierOptions()
    options.timeout = timedelta(milliseconds=200)
    hasty = dist.new_group()
    if RANK == 0:
        with raises(TimeoutError, "rank"):
            hasty.monitored_barrier(timedelta(0))
        with raises(TimeoutError, "ranks? [12]"):
            dist.all_reduce(data(RANK, device), group=group, async_op=True).wait(MINUTE)
        dist.destroy_process_group(group)  # A failed call holds its CUDA stream until then.
        with raises(TimeoutError, "rank"):
            patient.barrier(options).wait()
    dist.barrier()


def check_a_dead_peer_is_named(device):
    last = SIZE - 1
    if device == "cuda":
        device = "cpu"  # On a stream no call raises; streams.py has that case.
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(12, 1, device=device))
    if last == RANK:
        for peer in range(last):
            dist.recv(torch.zeros(1), peer)
        print("passed check_a_dead_peer_is_named", flush=True)
        os._exit(0)
    loss = model(data(RANK, device)).sum()
    dist.isend(torch.zeros(1), last)
    with raises(RuntimeError, f"rank {last}"):
        loss.backward()  # The error reaches DDP through a future.
    with raises(RuntimeError, f"rank {last}"):
        dist.all_reduce(data(RANK, device))


warnings.simplefilter("ignore", FutureWarning)  # Deprecated calls are tested too.
torch.set_num_threads(1)
if os.environ.get("FAKE_CUDA_PROFILE"):
    import stand_ins

    stand_ins.install()
    # These run in PyTorch's C++, where a stand-in is a CPU tensor.
    del check_dtensor, check_ddp_with_unused_and_sparse_parameters, check_ddp_with_uneven_inputs
assert "meshccl" not in sys.modules
dist.init_process_group("meshccl")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
run_checks(globals(), sys.argv[1])

"""The package's calls on GPU arrays, in stream order."""

import ctypes
import time
from ctypes import c_size_t, c_void_p

import driver
import meshccl
import numpy as np
from checks import raises, run_checks

CUDA = 2
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuArray:
    """Device memory, which the processor cannot touch, behind DLPack."""

    def __init__(self, values, step=1):
        self.host, self.step = np.array(values), step
        self.address = driver.make("cuMemAlloc_v2", c_size_t(max(1, self.host.nbytes)))
        self.write(values)

    def _copy(self, to, source):
        driver.call("cuMemcpyAsync", to, source, c_size_t(self.host.nbytes), STREAM.handle)

    def write(self, values):
        self.host[:] = values
        self._copy(self.address, c_void_p(self.host.ctypes.data))

    def read(self):
        self._copy(c_void_p(self.host.ctypes.data), self.address)
        STREAM.synchronize()
        return self.host.tolist()

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream=None, **_):
        self.asked_for = stream
        capsule = self.host[:: self.step].__dlpack__()
        # A DLTensor starts with the data's address and the device's type.
        tensor = capsule_pointer(capsule, b"dltensor")
        c_void_p.from_address(tensor).value = self.address.value
        ctypes.c_int.from_address(tensor + 8).value = CUDA
        return capsule


def data(rank, count=12):
    return ((np.arange(count) * (rank + 2) + rank) % 251).astype("float32")


def of_all(world, count=12):
    return np.stack([data(rank, count) for rank in range(world.size)])


def check_each_collective(world):
    gpu, rank, size = world.on_stream(STREAM), world.rank, world.size
    for block in (0, 4, 200_001):
        everyone = of_all(world, block * size)
        blocks = everyone.reshape(size, size, block)
        mine, whole, part = (GpuArray(data(rank, n * block)) for n in (size, size, 1))
        gpu.all_reduce(mine, whole, op="max")
        assert whole.read() == everyone.max(0).tolist()
        gpu.all_to_all(mine, whole)
        assert whole.read() == blocks[:, rank].ravel().tolist()
        gpu.reduce_scatter(mine, part, scale=2)
        gpu.all_gather(part, whole)
        assert whole.read() == (2 * everyone.sum(0)).tolist()
        gpu.scatter(mine, part, root=1)
        gpu.gather(part, whole, root=2)
        gpu.broadcast(whole, root=2)
        assert whole.read() == everyone[1].tolist()
        gpu.reduce(mine, root=0)
        gpu.barrier()
        assert mine.read() == (everyone.sum(0) if rank == 0 else everyone[rank]).tolist()
    counts = list(range(size))
    gpu.all_gather(GpuArray(data(rank, rank)), out := GpuArray(data(0, sum(counts))), counts=counts)
    assert out.read() == np.concatenate([data(r, r) for r in counts]).tolist()


def check_a_call_returns_at_once_and_runs_in_stream_order(world):
    values = GpuArray(data(0))
    with STREAM.held():
        values.write(data(world.rank))
        world.on_stream(STREAM.cuda_stream).all_reduce(values)
    assert values.asked_for == STREAM.cuda_stream
    world.on_stream().synchronize()
    assert values.read() == of_all(world).sum(0).tolist()


def check_a_group_sends_round_a_ring(world):
    before = (world.rank - 1) % world.size
    out, inbox = (GpuArray(data(world.rank, 500_000)) for _ in range(2))
    with world.on_stream(STREAM) as group:
        group.receive(inbox, before, tag=3)
        group.send(out, (world.rank + 1) % world.size, tag=3)
    assert inbox.read() == data(before, 500_000).tolist()


def check_a_first_call_can_be_captured(world):
    values, graph = GpuArray(data(0)), driver.Graph()
    with world.subgroup(range(world.size)) as fresh:
        with graph.capturing(STREAM):
            fresh.on_stream(STREAM).all_reduce(values)
        for step in range(5):
            values.write(data(world.rank) + step)
            graph.launch(STREAM)
            assert values.read() == (of_all(world) + step).sum(0).tolist()


def check_refusals_name_the_cause(world):
    gpu, values = world.on_stream(STREAM), GpuArray(data(world.rank))
    for call, pattern in [
        (lambda: world.all_reduce(values), "on_stream"),
        (lambda: gpu.all_reduce(data(0)), "cannot reach"),
        (lambda: gpu.all_reduce(GpuArray(data(0), step=2)), "C-contiguous"),
        (lambda: world.on_stream("main"), "no CUDA stream"),
    ]:
        with raises(meshccl.InvalidArgumentError, pattern):
            call()
    gpu.all_reduce(values)
    assert values.read() == of_all(world).sum(0).tolist()


def check_a_mismatch_holds_the_stream_until_an_abort(world):
    with world.subgroup(range(world.size)) as doomed:
        gpu = doomed.on_stream(STREAM)
        gpu.all_reduce(GpuArray(data(0, 4 + world.rank)))
        with raises(meshccl.InvalidUsageError, "disagree"):
            gpu.synchronize()
        time.sleep(0.05)
        assert not STREAM.query()
        world.barrier()
        doomed.abort()
        STREAM.synchronize()


STREAM = driver.Stream()
with meshccl.Communicator.from_env() as communicator:
    run_checks(globals(), communicator)

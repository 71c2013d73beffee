"""The package's calls, on NumPy arrays and other buffers."""

import array
import gc
import os
import signal
import sys
import threading
import time
import weakref

import meshccl
import numpy as np
from checks import raises, run_checks


def data(rank, count=12, dtype="float32"):
    return ((np.arange(count) * (rank + 2) + rank) % 5 + 1).astype(dtype)


def of_all(world, *arguments):
    return np.stack([data(rank, *arguments) for rank in range(world.size)])


def check_every_dtype_and_operator(world):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    ops = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    bitwise = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
    for dtype in [*integers, "float16", "float32", "float64"]:
        for op, function in (ops | bitwise if dtype in integers else ops).items():
            values = data(world.rank, 1001, dtype)
            world.all_reduce(values, op=op)
            assert (values == function.reduce(of_all(world, 1001, dtype))).all(), (dtype, op)

    out = np.empty(12, "complex64")
    world.all_reduce(data(world.rank, 12, "complex64") * (1 + 2j), out, op="avg")
    assert np.allclose(out, of_all(world).mean(0) * (1 + 2j))
    values = data(world.rank)
    world.all_reduce(values, scale=world.rank)
    assert (values == np.arange(world.size) @ of_all(world)).all()

    def bfloat16_bits(floats):
        return (floats.view("uint32") >> 16).astype("uint16")

    bits = bfloat16_bits(data(world.rank))
    world.all_reduce(meshccl.view(bits, "bfloat16"))
    assert (bits == bfloat16_bits(of_all(world).sum(0))).all()


def check_every_collective(world):
    rank, size, root = world.rank, world.size, world.size - 1
    mine, everyone = data(rank, 4 * size), of_all(world, 4 * size)
    block = slice(4 * rank, 4 * rank + 4)

    def result(call, shape, **options):
        out = np.zeros(shape, "float32")
        call(mine, out, **options)
        return out

    assert (result(world.all_gather, everyone.shape) == everyone).all()
    assert (result(world.reduce_scatter, 4) == everyone.sum(0)[block]).all()
    assert (result(world.all_to_all, (size, 4)) == everyone[:, block]).all()
    assert (result(world.scatter, 4, root=root) == everyone[root, block]).all()
    assert (result(world.gather, everyone.shape, root=root) == everyone * (rank == root)).all()
    assert (result(world.reduce, 4 * size, root=root) == everyone.sum(0) * (rank == root)).all()
    world.broadcast(mine, root=root)
    assert (mine == everyone[root]).all()
    world.barrier()


def check_uneven_blocks(world):
    rank, counts = world.rank, np.arange(world.size)
    joined = np.concatenate([data(r, r, "complex128") for r in counts])
    out, part = np.zeros_like(joined), np.zeros(rank, "complex128")
    world.all_gather(data(rank, rank, "complex128"), out, counts=counts)
    assert (out == joined).all()
    world.reduce_scatter(joined, part, counts=counts)
    assert (part == data(rank, rank) * world.size).all()
    world.scatter(joined if rank == 1 else None, part, root=1, counts=counts)
    assert (part == data(rank, rank)).all()
    out[:] = 0
    world.gather(part, out if rank == 1 else None, root=1, counts=counts)
    assert (out == joined * (rank == 1)).all()
    rows = np.zeros((world.size, rank), "complex128")
    world.all_to_all(joined + rank, rows, counts=counts, out_counts=[rank] * world.size)
    assert (rows == data(rank, rank) + counts[:, None]).all()


def check_other_kinds_of_array(world):
    class OnlyDlpack:
        def __dlpack__(self, **options):
            return values.__dlpack__(**options)

        def __dlpack_device__(self):
            return values.__dlpack_device__()

    values, total = data(world.rank), of_all(world).sum(0)
    world.all_reduce(OnlyDlpack())
    assert (values == total).all()
    builtin = array.array("f", data(world.rank))
    world.all_reduce(builtin)
    assert builtin.tolist() == total.tolist()
    letters = bytearray(world.size)
    world.all_gather(bytes([65 + world.rank]), letters)
    assert letters == b"ABCDEFGH"[: world.size]

    for pick in (lambda a: a.T, lambda a: a[::-1, 1:3], lambda a: a[:, 2], lambda a: a[1, 2, ...]):
        grid = data(world.rank).reshape(3, 4)
        expected = grid.copy()
        pick(expected)[...] = pick(total.reshape(3, 4))
        world.all_reduce(pick(grid))
        assert (grid == expected).all()


def check_requests(world):
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    inbox = np.zeros(300_000, "float32")
    receiving = world.start.receive(inbox, before, tag=7, at_most=True)
    assert not receiving.test()
    assert not receiving.wait(0.01)
    world.barrier()
    # Neither the request nor its array is kept, and dropping them must not block.
    message = data(world.rank, 250_000)
    alive = weakref.ref(message)
    world.start.send(message, after, tag=7)
    del message
    assert receiving.wait()
    assert receiving.count == 250_000
    assert (inbox[:250_000] == data(before, 250_000)).all()
    while alive() is not None:
        world.start.send(b"x", world.rank)
        world.receive(bytearray(1), world.rank)


def check_no_copy_and_no_gil(world):
    values, done = data(world.rank, 1000), threading.Event()
    registration = world.register(values)
    request = world.start.all_reduce(values)
    # With no wait() to copy it back, the result can only have been written in place.
    while not (values == of_all(world, 1000).sum(0)).all():
        time.sleep(0.001)
    request.wait()
    del registration

    waiter = threading.Thread(target=lambda: (world.receive(values, world.rank), done.set()))
    waiter.start()
    assert not done.wait(0.05)
    world.send(data(9, 1000), world.rank)
    waiter.join()
    assert (values == data(9, 1000)).all()


def check_bad_arguments_leave_it_usable(world):
    values = data(world.rank)
    for call, pattern in [
        (lambda: world.all_reduce([1, 2]), "list"),
        (lambda: world.all_reduce(None), "None"),
        (lambda: world.all_reduce(b"abcd"), "read-only"),
        (lambda: world.all_reduce(np.broadcast_to(values, (2, 12))), "read-only"),
        (lambda: world.all_reduce(np.array(["a"])), "U1"),
        (lambda: world.all_reduce(np.zeros(2, ">f4")), ">f4"),
        (lambda: world.all_reduce(np.zeros(2, "longdouble")), "float128"),
        (lambda: world.all_reduce(values, np.zeros(12, "int32")), "float32.*int32"),
        (lambda: world.all_reduce(values, op="mean"), "mean.*avg"),
        (lambda: world.all_reduce(values, op="max", scale=2), "scale"),
        (lambda: world.all_reduce(values.view("complex64"), op="max"), "complex"),
        (lambda: world.all_reduce(meshccl.view(bytearray(3), "float16")), "3 bytes"),
        (lambda: world.all_reduce(values, op="bxor"), ""),
        (lambda: world.all_gather(values, np.zeros(5, "float32")), "5"),
        (lambda: world.all_gather(values, values, counts=[-1]), "negative"),
        (lambda: world.all_gather(values, np.zeros(12 * world.size, "f"), counts=[]), "counts"),
        (lambda: world.broadcast(values, root=99), "99"),
        (lambda: world.send(values, 0, tag=-1), "tag"),
        (lambda: world.set_timeout(float("nan")), "timeout"),
        (lambda: meshccl.Communicator.from_id(b"short", 0, 1), "128"),
    ]:
        with raises(meshccl.InvalidArgumentError, pattern):
            call()
    world.all_reduce(values)
    assert (values == of_all(world).sum(0)).all()


def check_groups_and_reports(world):
    part = world.split(world.rank % 2 if world.rank else None, key=-world.rank)
    assert (part is None) == (world.rank == 0)
    if part:
        members = np.zeros(part.size, "int64")
        with part:
            part.all_gather(np.array([world.rank]), members)
        assert (
            members.tolist() == [r for r in range(1, world.size) if r % 2 == world.rank % 2][::-1]
        )
        with raises(meshccl.InvalidUsageError, "closed"):
            part.barrier()
    plan = world.explain("all_reduce", 1 << 24)
    assert 0 < plan.algbw_gbps <= plan.bound_gbps * 1.001
    assert "version" in world.topology()
    assert sum(link.bytes_sent for link in world.links()) > 1_000_000


def check_joining_by_id_and_store(world):
    id = bytearray(meshccl.unique_id() if world.rank == 0 else 128)
    world.broadcast(id)
    with meshccl.Communicator.from_id(bytes(id), world.rank, world.size) as second:
        check_every_collective(second)

    class BrokenStore:
        def set(self, *_):
            raise OSError("the disk is full")

        get = set

    with raises(meshccl.Error, "the disk is full"):
        meshccl.Communicator.from_store(BrokenStore(), world.rank, world.size)


def check_a_forked_child_leaves_quietly(world):
    part = world.subgroup(range(world.size))
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    part.barrier()
    del part
    gc.collect()


def check_ctrl_c(world):
    part = world.subgroup(range(world.size))
    world.broadcast(pid := np.array([os.getpid()]))
    if world.rank == 0:
        with raises(KeyboardInterrupt):
            part.send(bytes(10_000_000), 1)  # Too large to end before it is received.
        return
    if world.rank == 1:
        while part.probe() != 0:
            time.sleep(0.001)
        time.sleep(0.2)
        os.kill(pid[0], signal.SIGINT)
    with raises(meshccl.InvalidUsageError, "rank 0.*interrupted"):
        part.receive(bytearray(1), 0, tag=1)


def check_timeout(world):
    part = world.subgroup(range(world.size))
    if world.rank == 0:
        part.set_timeout(0.2)
        with raises(TimeoutError, "rank"):
            part.barrier()
    world.barrier()


def check_survivors_shrink(world):
    last = world.size - 1
    world.barrier()
    if world.rank == last:
        for peer in range(last):
            world.receive(bytearray(1), peer)
        print("passed check_survivors_shrink", flush=True)
        os._exit(0)
    with raises(meshccl.RemoteError, f"rank {last}"):
        world.send(b"x", last)
        world.barrier()
    assert world.failed_ranks() == [last]
    for excluded in ([last], None):
        with world.shrink(excluded) as survivors:
            assert (survivors.rank, survivors.size) == (world.rank, last)
            check_every_collective(survivors)


signal.signal(signal.SIGINT, signal.default_int_handler)
assert "torch" not in sys.modules
run_checks(globals(), meshccl.Communicator.from_env())

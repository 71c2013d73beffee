"""One rank of a job that knows only MLX. `ranks.py NAME...` runs those checks, or else all."""

import os
import signal
import sys

import mlx.core as mx
import mlx.nn as nn
import numpy as np

# Under the launcher of jaccl, a program need not name the backend.
world = mx.distributed.init(
    strict=True, backend="any" if "MLX_IBV_DEVICES" in os.environ else "mpi"
)
RANK, SIZE = world.rank(), world.size()
TYPES = (mx.float32, mx.float16, mx.bfloat16, mx.int32)
COUNTS = (1, 7, 70_001)


def values(rank, count, dtype):
    """Small whole numbers, so that every type holds their sums exactly."""
    return mx.array(np.random.default_rng([rank, count]).integers(-30, 30, count)).astype(dtype)


def assert_same(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    assert mx.array_equal(got, wanted).item(), (got, wanted)


def check_collectives():
    for dtype in (*TYPES, mx.int8, mx.uint16, mx.int64):
        for count in COUNTS:
            every = mx.stack([values(rank, count, dtype) for rank in range(SIZE)])
            mine = every[RANK]
            assert_same(mx.distributed.all_sum(mine), every.sum(0).astype(dtype))
            assert_same(mx.distributed.all_max(mine), every.max(0))
            assert_same(mx.distributed.all_min(mine), every.min(0))
            assert_same(mx.distributed.all_gather(mine), every.reshape(-1))
            # MLX reduces a temporary in place.
            assert_same(mx.distributed.all_sum(mine + 1), (every + 1).sum(0).astype(dtype))


def check_halves_use_our_kernels():
    # Ours pass a NaN on, whichever rank has it. MLX's own functions drop it on one side.
    for dtype in (mx.float16, mx.bfloat16):
        mine = mx.where(mx.arange(SIZE) == RANK, mx.nan, 1).astype(dtype)
        assert mx.isnan(mx.distributed.all_max(mine)).all().item()
        assert mx.isnan(mx.distributed.all_min(mine)).all().item()
    # As fp16, these would be NaNs.
    huge = mx.array([2.0 ** (123 + rank % 4) for rank in range(SIZE)], mx.bfloat16)
    assert_same(mx.distributed.all_max(huge[RANK]), huge.max())
    assert_same(mx.distributed.all_min(huge[RANK]), huge.min())


def check_complex_and_bool():
    count = 140_000  # More than one slice of a reduction by MLX's own function.
    parts = [
        (values(r, count, mx.float32), values(r + SIZE, count, mx.float32)) for r in range(SIZE)
    ]
    every = mx.stack([real + 1j * imaginary for real, imaginary in parts])
    in_order = np.sort(np.array(every), axis=0)
    assert_same(mx.distributed.all_sum(every[RANK]), every.sum(0))
    assert_same(mx.distributed.all_max(every[RANK]), mx.array(in_order[-1]))
    assert_same(mx.distributed.all_min(every[RANK]), mx.array(in_order[0]))
    flags = mx.stack([values(rank, 50, mx.int32) > 15 for rank in range(SIZE)])
    assert_same(mx.distributed.all_sum(flags[RANK]), flags.any(0))


def check_send_and_receive():
    # On a ring of four, this partner is the one with no cable to this rank.
    partner = (RANK + SIZE // 2) % SIZE
    for dtype in TYPES:
        for count in COUNTS:
            for sends in (partner > RANK, partner < RANK):
                if sends:
                    mx.eval(mx.distributed.send(values(RANK, count, dtype), partner))
                else:
                    got = mx.distributed.recv((count,), dtype, partner)
                    assert_same(got, values(partner, count, dtype))


def check_split():
    members = [rank for rank in reversed(range(SIZE)) if rank % 2 == RANK % 2]
    half = world.split(RANK % 2, SIZE - RANK)
    assert (half.rank(), half.size()) == (members.index(RANK), len(members))
    every = mx.stack([values(rank, 999, mx.bfloat16) for rank in members])
    assert_same(mx.distributed.all_sum(every[half.rank()], group=half), every.sum(0))
    assert_same(mx.distributed.all_gather(every[half.rank()], group=half), every.reshape(-1))
    kept_until_exit.append(half)


def check_tensor_parallel_layer():
    mx.random.seed(5)
    up, down, tokens = nn.Linear(64, 256), nn.Linear(256, 64), mx.random.normal((9, 64))
    sharded_up = nn.layers.distributed.shard_linear(up, "all-to-sharded", group=world)
    sharded_down = nn.layers.distributed.shard_linear(down, "sharded-to-all", group=world)
    assert sharded_up.weight.shape == (256 // SIZE, 64)
    wanted = down(nn.relu(up(tokens)))
    assert mx.allclose(sharded_down(nn.relu(sharded_up(tokens))), wanted, atol=1e-5).item()


def one_rank_is_killed():
    for step in range(10**6):
        if (RANK, step) == (2, 20):
            os.kill(os.getpid(), signal.SIGKILL)
        mx.eval(mx.distributed.all_sum(values(RANK, 1000, mx.float16)))


def shapes_differ():
    mx.eval(mx.distributed.all_sum(values(RANK, 10 + RANK, mx.float32)))


kept_until_exit = []
for name in sys.argv[1:] or [name for name in list(globals()) if name.startswith("check_")]:
    globals()[name]()
    os.write(1, f"passed {name}\n".encode())

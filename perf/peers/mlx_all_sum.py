"""One rank of perf/mlx_backends.py: `mlx_all_sum.py BYTES ROUNDS`. Rank 0 prints median seconds."""

import ipaddress
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import mlx.core as mx

MOST_PORTS = 64


def cable_addresses() -> list[int]:
    """This node's ends of the lab's cables, each of which is a /31."""
    listing = json.loads(subprocess.check_output(["ip", "-json", "-4", "address"]))
    found = [each for device in listing for each in device["addr_info"] if each["prefixlen"] == 31]
    return [int(ipaddress.IPv4Address(each["local"])) for each in found]


def start_ring(world: mx.distributed.Group) -> mx.distributed.Group:
    """MLX's ring needs each rank's address on the cable from the rank before it."""
    mine = (cable_addresses() + [0] * MOST_PORTS)[:MOST_PORTS]
    every = mx.distributed.all_gather(mx.array([mine], mx.uint32), group=world).tolist()
    hosts = [
        [f"{ipaddress.IPv4Address(one)}:32323" for one in own if one ^ 1 in every[rank - 1]]
        for rank, own in enumerate(every)
    ]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(hosts, file)
        file.flush()
        os.environ.update(MLX_HOSTFILE=file.name, MLX_RANK=str(world.rank()))
        return mx.distributed.init(strict=True, backend="ring")


def main() -> None:
    size, rounds = map(int, sys.argv[1:])
    world = mx.distributed.init(strict=True, backend="mpi")
    groups = {"mpi": world, "ring": start_ring(world)}
    pattern = (mx.arange(size // 4) % 1021).astype(mx.float32)
    mine = pattern * (world.rank() + 1)
    wanted = pattern * sum(range(1, world.size() + 1))
    mx.eval(mine, wanted)
    times: dict[str, list[float]] = {name: [] for name in groups}
    for _ in range(1 + rounds):
        for name, group in groups.items():
            mx.eval(mx.distributed.all_sum(mx.array(0), group=world))
            start = time.perf_counter()
            result = mx.distributed.all_sum(mine, group=group)
            mx.eval(result)
            took = mx.array(time.perf_counter() - start)
            times[name].append(mx.distributed.all_max(took, group=world).item())
            if not mx.array_equal(result, wanted).item():
                sys.exit(f"the {name} backend gave a wrong sum")
    if world.rank() == 0:
        print(json.dumps({name: statistics.median(each[1:]) for name, each in times.items()}))


if __name__ == "__main__":
    main()

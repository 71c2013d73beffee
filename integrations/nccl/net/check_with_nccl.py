"""One rank of a check of the plugin under real NCCL, by way of PyTorch. It needs a GPU.

scripts/check-nccl-plugin starts it on one host. On a cluster, start it with torchrun.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

COUNTS = (1, 1021, 12 << 10, 1 << 20, 16 << 20)


def values_of(rank: int, count: int) -> torch.Tensor:
    """Whole numbers, so that every order of summing gives the same bits."""
    return ((torch.arange(count, device="cuda") * (2 * rank + 1) + rank) % 4093).float()


def expect(name: str, got: torch.Tensor, wanted: torch.Tensor) -> None:
    if not torch.equal(got, wanted):
        sys.exit(f"rank {dist.get_rank()}: {name} of {got.numel()} elements is wrong")


def check_collectives(count: int, group: dist.ProcessGroup | None) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    everyone = torch.stack([values_of(each, count) for each in range(size)])

    data = everyone[rank].clone()
    dist.all_reduce(data, group=group)
    expect("allreduce", data, everyone.sum(0))

    gathered = torch.empty_like(everyone)
    dist.all_gather_into_tensor(gathered, everyone[rank], group=group)
    expect("allgather", gathered, everyone)

    data = everyone[rank].clone()
    dist.broadcast(data, size - 1, group=group)
    expect("broadcast", data, everyone[-1])

    # NCCL makes this of sends and receives, on connections of their own.
    dist.all_to_all_single(gathered, everyone + rank, group=group)
    senders = torch.arange(size, device="cuda").unsqueeze(1)
    expect("all-to-all", gathered, everyone[rank] + senders)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU, so real NCCL cannot run here")
    rank = int(os.environ["RANK"])
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "nccl.log"
        # With a host id each, ranks use the network even where they share a GPU.
        os.environ.update(
            NCCL_HOSTID=f"meshccl-check-{rank}",
            NCCL_NET="meshccl",
            NCCL_DEBUG="INFO",
            NCCL_DEBUG_FILE=str(log),
        )
        os.environ.setdefault("NCCL_NET_PLUGIN", "meshccl")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        try:
            dist.init_process_group("nccl")
            for group in (None, dist.new_group()):
                for count in COUNTS:
                    check_collectives(count, group)
            dist.destroy_process_group()
        finally:
            lines = log.read_text(errors="replace").splitlines() if log.exists() else []
            for line in lines:
                if "WARN" in line or "NET/meshccl :" in line:
                    print(line, file=sys.stderr)
    if not any("via NET/meshccl" in line for line in lines):
        sys.exit(f"rank {rank}: NCCL's log shows no connection through the plugin")
    print(f"rank {rank}: passed, through the plugin")


if __name__ == "__main__":
    main()

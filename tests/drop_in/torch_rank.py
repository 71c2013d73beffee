"""One rank of PyTorch's stock nccl backend. It needs a GPU, which the ranks may share."""

import os

import torch
import torch.distributed as dist

from integrations.nccl.net.check_with_nccl import COUNTS, check_collectives, expect, values_of

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
for group in (None, dist.new_group()):
    for count in COUNTS:
        check_collectives(count, group)

data = values_of(rank, 4096)
graph = torch.cuda.CUDAGraph()
torch.cuda.synchronize()
with torch.cuda.graph(graph):
    dist.all_reduce(data)
for replay in range(20):
    data.copy_(values_of(rank + replay, 4096))
    graph.replay()
    expect("a replay", data, sum(values_of(each + replay, 4096) for each in range(size)))

del graph
dist.destroy_process_group()
print(f"rank {rank} passed torch")

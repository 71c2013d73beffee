"""Runs a small tensor-parallel model, and prints the collectives of a prefill and of a decode step.

The first argument is a folder to save the model in, and the second the prompt's length. The calls
are recorded as PyTorch dispatches them, so they are the same with any backend.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import GPT2Config, GPT2LMHeadModel

sys.path.insert(0, str(Path(__file__).parents[3] / "examples" / "pytorch"))
from generate import load_share


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "c10d":
            # The first argument is the result, whose size is what nccl-tests counts.
            size = sum(tensor.nbytes for tensor in tree_leaves(args[0]))
            self.calls[function.__name__.split(".")[0].strip("_"), size] += 1
        return function(*args, **(kwargs or {}))


def step(model, tokens, cache):
    """One pass as a server makes it, which gathers all the logits so that it can sample."""
    output = model(tokens, past_key_values=cache, use_cache=True)
    mine = output.last_hidden_state[:, -1] @ model.wte.weight.T
    parts = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, mine)
    return torch.cat(parts, 1), output.past_key_values


folder, length = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)
dist.init_process_group("gloo")
torch.manual_seed(0)
whole = GPT2LMHeadModel(GPT2Config(vocab_size=96, n_embd=48, n_layer=3, n_head=4)).eval()
if dist.get_rank() == 0:
    whole.save_pretrained(folder)
dist.barrier()
model = load_share(folder, "cpu")
prompt = torch.arange(length).unsqueeze(0)
with torch.no_grad():
    with Trace() as prefill:
        logits, cache = step(model, prompt, None)
    torch.testing.assert_close(logits, whole(prompt).logits[:, -1], rtol=1e-4, atol=1e-4)
    with Trace() as decode:
        step(model, logits.argmax(1, keepdim=True), cache)
if dist.get_rank() == 0:
    traces = {"prefill": prefill, "decode": decode}
    calls = {
        name: [{"collective": c, "bytes": b, "count": n} for (c, b), n in trace.calls.items()]
        for name, trace in traces.items()
    }
    print("traced", json.dumps(calls))
dist.destroy_process_group()

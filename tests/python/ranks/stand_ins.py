"""Stand-ins for CUDA tensors and streams, on the fake driver.

A stand-in is a CPU tensor whose storage is marked, and which says that it is on cuda:0. Its copy_()
runs in the order of the current stream, as a kernel would. Any other use of its values first waits
for the current stream, and for no other: so a missing wait between streams gives a wrong value.
"""

import contextlib
import ctypes
import re
import threading

import driver
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
BASE = torch._C.TensorBase
# These read no values, so they do not wait for the stream.
NO_WAIT = re.compile(
    r"__get__|__getitem__|data_ptr|dim|element_size|empty(_like)?|numel|size|split_with_sizes"
    r"|is_(complex|conj|contiguous|neg)|stride|untyped_storage|view"
)
# The memory of stand-ins is never freed, so none is reused while a stream still needs it.
_marked = []
_thread = threading.local()


class Stream(driver.Stream):
    device = GPU

    def __init__(self, device=None, priority=0, handle=None):
        super().__init__(handle)


NULL_STREAM = Stream(handle=ctypes.c_void_p())


def current_stream(device=None):
    return getattr(_thread, "stream", NULL_STREAM)


@contextlib.contextmanager
def use_stream(stream):
    before, _thread.stream = current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = before


class Graph(driver.Graph):
    def replay(self):
        self.launch(current_stream())


@contextlib.contextmanager
def capture(graph):
    with use_stream(stream := Stream()), graph.capturing(stream):
        yield


def _holder(tensor):
    with torch._C.DisableTorchFunction():
        return BASE.untyped_storage(tensor) if tensor.layout is torch.strided else tensor


def streams_of(tensor):
    """The streams that the allocator would know to use the tensor; None for a CPU tensor."""
    return getattr(_holder(tensor), "streams", None)


def _is_cuda(tensor):
    return streams_of(tensor) is not None


def _is_gpu(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _mark(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor) and not _is_cuda(tensor):
            _holder(tensor).streams = {current_stream()}
            _marked.append(_holder(tensor))
    return result


def _copy(target, source, non_blocking=False):
    def copy():
        with torch._C.DisableTorchFunction(), torch.inference_mode(target.layout is torch.strided):
            BASE.copy_(target, source)

    stream = current_stream()
    if _is_cuda(target) and _is_cuda(source) and target.layout is torch.strided:
        stream.run(copy)
    else:
        if _is_cuda(target) or _is_cuda(source):
            stream.synchronize()
        copy()
    return target


class OnTheGpu(TorchFunctionMode):
    """Gives the results of calls on stand-ins, and of those with device="cuda", their mark."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        leaves = tree_leaves((arguments, options))
        reads = any(isinstance(leaf, torch.Tensor) and _is_cuda(leaf) for leaf in leaves)
        if reads and not NO_WAIT.fullmatch(name):
            current_stream().synchronize()
        if name == "cpu" or (name == "to" and _is_gpu(arguments[-1])):
            copy = arguments[0].clone()
            return copy if name == "cpu" else _mark(copy)
        on_gpu = reads if options.get("device") is None else _is_gpu(options["device"])
        if _is_gpu(options.get("device")):
            options["device"] = "cpu"
        result = function(*arguments, **options)
        return _mark(result) if on_gpu else result


def install():
    torch.Tensor.is_cuda = property(_is_cuda)
    torch.Tensor.is_cpu = property(lambda t: BASE.is_cpu.__get__(t) and not _is_cuda(t))
    torch.Tensor.device = property(lambda t: GPU if _is_cuda(t) else BASE.device.__get__(t))
    torch.Tensor.record_stream = lambda tensor, stream: streams_of(tensor).add(stream)
    torch.Tensor.copy_ = _copy
    torch.futures.Future.__init__ = lambda self, devices=None: torch._C.Future.__init__(self, [])
    torch.cuda.Stream, torch.cuda.stream = Stream, use_stream
    torch.cuda.current_stream = current_stream
    torch.cuda.device = lambda _: contextlib.nullcontext()
    torch.cuda.get_device_capability = lambda _=None: (12, 1)
    torch.cuda.is_current_stream_capturing = lambda: current_stream().is_capturing()
    torch.cuda.synchronize = lambda: driver.call("cuCtxSynchronize")
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, capture
    # Otherwise each collective would count as one call of the mode, and run with the mode off.
    torch.distributed.distributed_c10d.has_torch_function = lambda _: False
    OnTheGpu().__enter__()
    # A mode holds for one thread, and the backend's own threads allocate too.
    threading.Thread.run = _in_mode(threading.Thread.run)


def _in_mode(run):
    def run_in_mode(thread):
        with OnTheGpu():
            run(thread)

    return run_in_mode

"""CUDA's driver API through ctypes: just the streams, events and graphs that the tests need."""

import contextlib
import ctypes
import threading
from ctypes import byref, c_void_p

_LIBRARY = ctypes.CDLL("libcuda.so.1")
_HOST_FUNCTION = ctypes.CFUNCTYPE(None, c_void_p)
_NOT_READY = 600
_context = c_void_p()
assert _LIBRARY.cuInit(0) == _LIBRARY.cuDevicePrimaryCtxRetain(byref(_context), 0) == 0
# A graph may call a host function again at any time.
_host_functions = []


def call(name, *arguments):
    """True unless the answer is "not ready". The thread is left with no context."""
    _LIBRARY.cuCtxPushCurrent_v2(_context)
    result = getattr(_LIBRARY, name)(*arguments)
    _LIBRARY.cuCtxPopCurrent_v2(None)
    assert result in (0, _NOT_READY), f"{name} gave {result}"
    return result == 0


def make(name, *arguments):
    call(name, byref(made := c_void_p()), *arguments)
    return made


class Event:
    def __init__(self, stream):
        self.handle = make("cuEventCreate", 2)
        call("cuEventRecord", self.handle, stream.handle)

    def query(self):
        return call("cuEventQuery", self.handle)


class Stream:
    def __init__(self, handle=None):
        self.handle = make("cuStreamCreate", 1) if handle is None else handle
        self.cuda_stream = self.handle.value or 0

    def query(self):
        return call("cuStreamQuery", self.handle)

    def synchronize(self):
        call("cuStreamSynchronize", self.handle)

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def is_capturing(self):
        call("cuStreamIsCapturing", self.handle, byref(status := ctypes.c_int()))
        return status.value != 0

    def run(self, function):
        """Calls `function` in stream order, on a thread of the driver."""
        _host_functions.append(wrapped := _HOST_FUNCTION(lambda _: function()))
        call("cuLaunchHostFunc", self.handle, wrapped, None)

    @contextlib.contextmanager
    def held(self):
        """Nothing that is put on the stream inside the block starts before the block ends."""
        self.run((released := threading.Event()).wait)
        try:
            yield
        finally:
            released.set()


class Graph:
    @contextlib.contextmanager
    def capturing(self, stream):
        call("cuStreamBeginCapture_v2", stream.handle, 0)
        yield
        call("cuStreamEndCapture", stream.handle, byref(graph := c_void_p()))
        self.handle = make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        call("cuGraphDestroy", graph)

    def launch(self, stream):
        call("cuGraphLaunch", self.handle, stream.handle)

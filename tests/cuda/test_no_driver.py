"""What a program sees that asks for a CUDA stream on a machine with no driver."""

import sys

from tests.support.jobs import run_local
from tests.support.rigs import built

PROGRAM = """
import ctypes, sys
lib, comm = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
lib.meshcclGetLastError.restype = ctypes.c_char_p
assert lib.meshcclCommInitFromEnv(ctypes.byref(comm)) == 0
lib.meshcclGroupStart()
lib.meshcclBarrier(comm)
print(lib.meshcclGroupEndOnStream(None), lib.meshcclGetLastError(None).decode())
assert lib.meshcclBarrier(comm) == 0
lib.meshcclCommDestroy(comm)
"""


def test_it_says_so_and_host_calls_go_on(tmp_path):
    # A file that cannot be loaded hides any driver that this machine has.
    (tmp_path / "libcuda.so.1").touch()
    command = [sys.executable, "-c", PROGRAM, built("libmeshccl.so")]
    output = run_local(1, command, env={"LD_LIBRARY_PATH": tmp_path}).stdout
    assert output.startswith("2 ")
    assert "need NVIDIA's driver" in output

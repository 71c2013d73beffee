"""The package without PyTorch."""

import signal

import pytest

from tests.python.environments import FAKE_CUDA, RANKS, assert_all_checks_passed
from tests.support.jobs import Job, run_lab, run_local

pytestmark = pytest.mark.python


def test_calls_on_arrays(python):
    program = RANKS / "arrays.py"
    assert_all_checks_passed(program, run_local(3, [python, program]).stdout, 3)


def test_calls_on_gpu_arrays(python):
    program = RANKS / "gpu_arrays.py"
    result = run_local(3, [python, program], env=FAKE_CUDA)
    assert_all_checks_passed(program, result.stdout, 3)
    assert "fake CUDA" not in result.stderr


def test_a_store_leads_to_a_root_whose_one_routed_address_is_among_many(python, tmp_path):
    """That address is on the loopback device, as in a routed fabric."""
    setup = """
        ip link set mgmt0 down
        own=$(ip -4 -o addr show routed | awk '{print $4}')
        for i in $(seq 30); do ip addr add 10.99.$MESHCCL_LAB_INDEX.$i/32 dev lo; done
        ip addr add $own dev lo; ip addr del $own dev routed"""
    program = f"""
import meshccl, os, pathlib, time
class Store:
    path = pathlib.Path({str(tmp_path / "id")!r})
    def set(self, key, value):
        self.path.with_name("new").write_bytes(value)
        self.path.with_name("new").rename(self.path)
    def get(self, key):
        while not self.path.exists():
            time.sleep(0.01)
        return self.path.read_bytes()
os.environ["MASTER_ADDR"] = "n0"
with meshccl.Communicator.from_store(Store(), int(os.environ["RANK"]), 3, timeout=60) as world:
    world.barrier()
    print("joined")
"""
    options = ["--routes", "--unlimited", "--setup", setup]
    assert run_lab("line:3", [python, "-c", program], options=options).stdout.count("joined") == 3


def test_ctrl_c_interrupts_joining(python):
    program = """
import meshccl, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, print, ["waiting"], {"flush": True}).start()
meshccl.Communicator.from_id(meshccl.unique_id(), 0, 2)
"""
    with Job([python, "-c", program]) as job:
        job.wait_for("waiting")
        job.process.send_signal(signal.SIGINT)
        result = job.finish(timeout=30, check=False)
    assert result.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in result.stderr


def test_exit_delivers_sends_and_gives_up_on_receives(python):
    program = """
import meshccl
world = meshccl.Communicator.from_env()
if world.rank == 0:
    world.start.send(b"x" * 5_000_000, 1)
else:
    world.receive(inbox := bytearray(5_000_000), 0)
    print(inbox.count(b"x"))
    world.start.receive(inbox, 1)
"""
    result = run_local(2, [python, "-c", program], timeout=60)
    assert (result.stdout, result.stderr) == ("5000000\n", "")

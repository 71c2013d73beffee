"""Runs the scenarios of drop_in_driver."""

from tests.support.jobs import meshccl
from tests.support.rigs import BUILD, built

FAKE = {"LD_LIBRARY_PATH": BUILD / "lib/fake_cuda"}
CALLERS = ("vllm", "pytorch", "sglang", "llama.cpp", "nccl-tests")


def drop_in():
    return meshccl("nccl-path").stdout.strip()


def driver(folder, *scenarios):
    return [built("drop_in_driver"), folder, *scenarios]


def assert_passed(result, ranks, *scenarios):
    counts = {name: result.stdout.count(f"passed {name}\n") for name in scenarios}
    assert counts == dict.fromkeys(scenarios, ranks), result.stdout + result.stderr

"""The distributed tests that PyTorch's wheel carries, on the meshccl backend."""

import json

import pytest

from tests.python.environments import RANKS
from tests.support.jobs import run, run_lab
from tests.support.rigs import BUILD

pytestmark = pytest.mark.long

# These assert Gloo's wording. Ours, which they must still get, names the ranks that are late.
OUR_WORDING = {
    "test_monitored_barrier_failure_order": "not arrived: rank 2 ",
    "test_monitored_barrier_wait_all_ranks": "not arrived: rank 1 on n0, rank 2 ",
    "test_monitored_barrier_gloo": "not arrived: rank 1 ",
    "test_monitored_barrier_gloo_rank_0_timeout": "not arrived: rank 1 ",
    "test_monitored_barrier_gloo_subgroup": "not arrived: rank 1 ",
}


@pytest.fixture
def outcomes(python, tmp_path):
    uv = BUILD / "python/tools/bin/uv"
    run([uv, "--quiet", "--system-certs", "pip", "install", "--python", python, "expecttest"])

    def run_suite(backend, posing_as, *patterns):
        results = tmp_path / f"{backend}.json"
        command = [python, RANKS / "pytorch_suite.py", backend, posing_as, results, *patterns]
        run_lab("pair", command, options=["--once"], env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=1800)
        return json.loads(results.read_text())

    return run_suite


def test_all_that_passes_on_gloo_passes(outcomes):
    wanted = [name for name, outcome in outcomes("gloo", "gloo").items() if outcome == "passed"]
    assert len(wanted) > 100
    ours = outcomes("meshccl", "gloo")
    failed = {name: ours[name] for name in wanted if ours[name] != "passed"}
    print(f"{len(wanted) - len(failed)} of Gloo's {len(wanted)} passed")
    assert failed.keys() == OUR_WORDING.keys(), failed
    for name, wording in OUR_WORDING.items():
        assert wording in failed[name].partition('" does not match "')[2]


def test_the_all_to_all_tests_of_mpi_pass(outcomes):
    ours = outcomes("meshccl", "mpi", "test_all_to_all*")
    assert set(ours.values()) <= {"passed", "skipped"}, ours
    assert list(ours.values()).count("passed") >= 12

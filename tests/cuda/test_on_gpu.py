"""The Catch2 suite of this folder on the machine's own driver, in place of the fake."""

import pytest

from tests.rdma.bench import bench, report_in
from tests.support.gpu import require_driver
from tests.support.jobs import run, run_local
from tests.support.rigs import built

pytestmark = pytest.mark.gpu

# Each part has a process of its own, since a trap ends CUDA for the whole process.
PARTS = {
    "results": "[#results_test]~[fake]",
    "groups": "[#groups_test]",
    "failures": "[#failures_test]",
    **{f"rule {number}": f"~[traps]rule {number}*" for number in range(1, 10)},
    "rule 6 trap": "[traps]",
}


@pytest.mark.parametrize("part", PARTS)
def test_streams(part):
    preload = {"LD_PRELOAD": require_driver().path}
    result = run([built("test_cuda"), "-#", PARTS[part]], env=preload, timeout=900)
    assert "All tests passed" in result.stdout


def test_benchmark_of_two_processes(record_property):
    require_driver()
    command = bench("all", "8,48K,8M", "--device", "cuda", "-G", 2, iterations=2)
    report = report_in(run_local(2, command, timeout=900).stdout)
    record_property("note", f"{len(report['results'])} rows right on {report['gpu']}")

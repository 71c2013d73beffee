"""meshccl bench --device cuda, on the fake driver."""

import re

import pytest

from tests.rdma.bench import bench, report_in
from tests.support.jobs import run_lab, run_local, start_lab
from tests.support.rigs import BUILD, built

FAKE = {"LD_LIBRARY_PATH": BUILD / "lib/fake_cuda"}
CUDA = ("--device", "cuda")


def checked_report(result):
    assert "fake CUDA" not in result.stderr
    report = report_in(result.stdout)
    assert (report["device"], report["gpu"]) == ("cuda", "fake GPU")
    return report


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "flags", ["-G 0 -u 1 -y 1", "-G 2 -m 2 -c 2 --split mod:1", "-G 2 -R 1 -d half -o mulsum"]
)
def test_every_collective(flags):
    command = bench("all", "0,8,1M", *CUDA, *flags.split(), iterations=2)
    report = checked_report(run_local(3, command, env=FAKE))
    assert len({row["collective"] for row in report["results"]}) == 15


@pytest.mark.parametrize("each", [0, 1])
def test_a_median_needs_each_iteration_to_be_timed(each):
    command = bench("allreduce", 8, *CUDA, "-I", each, iterations=3)
    (row,) = checked_report(run_local(2, command, env=FAKE))["results"]
    assert (row["in_place"]["median_us"] is not None) == bool(each)


@pytest.mark.parametrize("graphs", [0, 1])
def test_a_wrong_result_on_the_gpu_is_counted(graphs):
    # Both make the same number of calls, but from different data, since rank 1 pairs them.
    script = 'exec "$@" -m $((1 + RANK)) -c $((2 - RANK)) -n $((2 - RANK)) -w 0'
    flags = ["--sizes", "4K", "--placement", "out", *CUDA, "-G", graphs]
    command = ["sh", "-c", script, "-", built("meshccl"), "bench", "allreduce", *flags]
    result = run_local(2, command, env=FAKE, check=False)
    assert result.returncode == 1
    assert re.search(r"# Out of bounds values : [1-9]\d* FAILED", result.stdout)


def test_no_gpu_is_a_clear_error():
    env = FAKE | {"FAKE_CUDA_DEVICES": 0}
    result = run_local(1, bench("allreduce", 8, *CUDA), env=env, check=False)
    assert result.returncode == 1
    assert "CUDA finds no GPU" in result.stderr


@pytest.mark.lab
def test_graph_replays_on_a_ring_from_8_bytes_to_32_mib():
    command = bench("allreduce", "8,256,8K,256K,4M,32M", *CUDA, "-G", 2)
    report = checked_report(run_lab("ring:4", command, options=["--unlimited"], env=FAKE))
    assert (report["graph_launches"], len(report["results"])) == (2, 6)


@pytest.mark.lab
def test_a_cable_is_pulled_between_and_during_replays():
    flags = ["--sizes", "2M", "-n", 2, "-G", 2, "-N", 5, "-w", 0, "--placement", "out", *CUDA]
    with start_lab("ring:4", [built("meshccl"), "bench", "allreduce", *flags], env=FAKE) as job:
        job.wait_for(r"^ +2097152 ")
        job.labctl("pull", 0)
        result = job.finish()
    assert result.stdout.count(" 2097152 ") >= 5
    assert "# Out of bounds values : 0 OK" in result.stdout
    assert re.search(r"eth\d", result.stderr), "no rank noticed the pulled cable"


@pytest.mark.lab
def test_over_the_fake_verbs():
    env = {
        "LD_LIBRARY_PATH": f"{BUILD}/lib/fake_cuda:{BUILD}/lib/fake_verbs",
        "FAKE_VERBS_INTERFACES": "eth*",
    }
    command = bench("allreduce,alltoall", "8,48K,8M", *CUDA, "-G", 2)
    report = checked_report(run_lab("ring:4", command, options=["--unlimited"], env=env))
    assert report["transports"] == ["verbs"]

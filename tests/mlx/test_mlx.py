"""Stock MLX from PyPI, on libmeshccl-mpi.so."""

import json
import re
import socket
from pathlib import Path

import pytest

from tests.python.environments import assert_all_checks_passed
from tests.support.jobs import run, run_lab, run_local
from tests.support.rigs import BUILD, ROOT, built

pytestmark = pytest.mark.python

RANKS = Path(__file__).parent / "ranks.py"


@pytest.fixture(scope="module")
def python():
    command = [ROOT / "scripts/venv", "mlx", RANKS.with_name("requirements.txt")]
    return Path(run(command, env={"MESHCCL_BUILD": BUILD}, timeout=900).stdout.strip()) / "python"


def library():
    return {"MLX_MPI_LIBNAME": built("libmeshccl-mpi.so")}


def test_everything_on_a_ring_with_no_routes(python):
    result = run_lab("ring:4", [python, RANKS], env=library())
    assert_all_checks_passed(RANKS, result.stdout, 4)


def test_a_killed_rank_ends_the_others_with_its_name(python):
    # The shell outlives its rank, so that the lab does not end the others first.
    command = ["sh", "-c", '"$@"; echo "status $?"', "sh", python, RANKS, "one_rank_is_killed"]
    result = run_lab("ring:4", command, env=library())
    assert sorted(re.findall(r"status (\d+)", result.stdout)) == ["1", "1", "1", "137"]
    causes = re.findall(r"MPI_Allreduce failed, so this rank ends: (.*)", result.stderr)
    assert len(causes) == 3
    assert all("rank 2" in cause for cause in causes), causes


def test_ranks_that_disagree_end_with_both_calls(python):
    result = run_local(2, [python, RANKS, "shapes_differ"], env=library(), check=False)
    assert result.returncode == 1
    assert re.search(r"this rank ends: (?=.*\b10\b)(?=.*\b11\b)", result.stderr)
    assert "passed" not in result.stdout


def test_a_program_outside_a_job_is_told_how_to_start_one(python):
    result = run([python, RANKS], env=library(), check=False)
    assert result.returncode == 1
    assert "MPI_Init failed" in result.stderr
    assert "describes no job" in result.stderr


@pytest.mark.parametrize("backend", ["ring", "jaccl"])
def test_it_joins_under_mlx_launch(python, backend, tmp_path):
    hosts = [
        {"ssh": "127.0.0.1", "ips": ["127.0.0.1"], "rdma": devices}
        for devices in ([None, "rdma_en5"], ["rdma_en5", None])
    ]
    (tmp_path / "hosts.json").write_text(json.dumps(hosts))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [python.with_name("mlx.launch"), "--backend", backend, "--starting-port", port]
    launch += ["--hostfile", tmp_path / "hosts.json", "--python", python]
    launch += [word for pair in library().items() for word in ("--env", "=".join(pair))]
    result = run([*launch, RANKS, "check_send_and_receive"])
    assert result.stdout.count("passed check_send_and_receive") == 2, result.stderr


def test_only_what_mlx_looks_up_is_exported():
    listing = run(["nm", "-D", "--defined-only", built("libmeshccl-mpi.so")]).stdout
    names = [line.split()[-1] for line in listing.splitlines()]
    assert len(names) == 30
    assert all(name.startswith(("MPI_", "ompi_mpi_")) for name in names)

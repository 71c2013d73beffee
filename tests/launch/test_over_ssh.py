"""meshccl run --hosts, through a real sshd on each host of a lab."""

import json
import os
import signal
import uuid
from pathlib import Path

import pytest

from tests.launch.cluster import all_end, processes_with, ssh_cluster

pytestmark = pytest.mark.lab

RUN = ["run", "--hosts", "n0,n1,n2,n3"]
# A rank that ignores polite signals, with a child in its group and one that has left it.
STUBBORN = 'trap "" INT TERM HUP; sleep 600 & setsid sleep 600 & echo ready; wait'


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    with ssh_cluster("ring:4", tmp_path_factory.mktemp("ssh")) as cluster:
        yield cluster


def launcher_of(mark):
    """Of the processes that labctl leaves between a test and the launcher, the innermost."""
    (pid,) = [
        pid
        for pid in processes_with(mark)
        if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1] == b"run"
    ]
    return pid


def start_stubborn(cluster):
    mark = f"MARK={uuid.uuid4()}"
    job = cluster.start(*RUN, "-x", mark, "--grace", 0, "--", "sh", "-c", STUBBORN)
    job.wait_for("ready", count=4)
    assert len(processes_with(mark)) > 4 * 3
    return job, mark


def test_bench_runs_from_one_shell(ring):
    bench = ["meshccl", "bench", "allreduce", "--sizes", "1M", "-n", 2, "-w", 1]
    lines = ring.start(*RUN, "--", *bench).finish().stdout.splitlines()
    assert all(line.startswith("[0] ") for line in lines)
    assert any("Out of bounds values : 0 OK" in line for line in lines)


@pytest.mark.parametrize("command", ["doctor", "topo"])
def test_the_doctor_and_topo_see_the_ring(ring, command):
    job = ring.start(*RUN, "--no-labels", "--", "meshccl", command, "--json", host="n2")
    report = json.loads(job.finish().stdout)
    assert [host["name"] for host in report["hosts"]] == ["n0", "n1", "n2", "n3"]
    assert sum(not cable["standby"] for cable in report["cables"]) == 4


def test_awkward_arguments_arrive_as_typed(ring):
    words = ["", "a b", "it's", '"$HOME" `id` $(id)', "*", "; exit 9", "\\", "é\n!", "--", "[a,b]"]
    script = 'printf "%s|" "$@" "$VALUE" | od -An -v -tx1 | tr -d " \n"'
    job = ring.start(*RUN, "-x", f"VALUE={words[3]}", "--", "sh", "-c", script, "-", *words)
    expected = "".join(word + "|" for word in [*words, words[3]]).encode().hex()
    assert sorted(job.finish().stdout.splitlines()) == [f"[{rank}] {expected}" for rank in range(4)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_launcher(ring, number):
    job, mark = start_stubborn(ring)
    with job:
        os.kill(launcher_of(mark), number)
        assert job.finish(check=False).returncode == 128 + number
        assert all_end(mark, timeout=0 if number == signal.SIGINT else 20)


def test_a_refused_login_is_named_and_no_rank_starts(ring):
    result = ring.start("run", "--hosts", "n1,stranger@n2", "--", "echo", "ran").finish(check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "stranger@n2: cannot log in" in result.stderr
    assert "Permission denied" in result.stderr


def test_a_host_that_falls_silent_ends_the_job_at_both_ends(ring):
    job, mark = start_stubborn(ring)
    with job:
        ring.lab.labctl("pull", "--silent", "n2")
        try:
            result = job.finish(check=False)
            assert result.returncode == 1
            assert "n2: lost the connection" in result.stderr
            assert all_end(mark)
        finally:
            ring.lab.labctl("plug", "n2")

"""meshccl top. Each job has a lab to itself, so that no other job on this machine shows."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.join.networks import NETWORKS
from tests.support.jobs import Job, run_lab, start_lab
from tests.support.packages import unpacked_program
from tests.support.rigs import built

pytestmark = pytest.mark.lab

LOAD = [built("meshccl"), "bench", "allreduce", "--sizes", "4M", "-n", 100000, "-c", 0]


def top(lab, host, *flags, check=True):
    return lab.labctl("enter", host, "--", built("meshccl"), "top", *flags, check=check)


def view_when(lab, host, condition):
    deadline = time.monotonic() + 60
    while True:
        result = top(lab, host, "--json", check=False)
        if result.returncode == 0:
            (job,) = json.loads(result.stdout)["jobs"]
            if condition(job):
                return job
        assert time.monotonic() < deadline, result.stdout + result.stderr
        time.sleep(0.1)


def states(job):
    return {" ".join(cable["ends"]): cable["state"] for cable in job["cables"]}


def is_busy(job):
    busy = [cable["state"] for cable in job["cables"] if min(cable["rate_gbps"]) > 0.01]
    return busy == ["up"] * 4


def test_cables_show_their_use_and_a_pull():
    with start_lab("ring:4", LOAD) as lab:
        job = view_when(lab, "n2", is_busy)
        assert sorted(states(job).values()) == ["standby"] * 4 + ["up"] * 4
        for cable in job["cables"]:
            expected = min(1, max(cable["rate_gbps"]) / cable["speed_gbps"])
            assert cable["share"] == pytest.approx(expected)
            assert (cable["state"] == "standby") == (max(cable["bytes"]) < 1 << 19)

        lab.labctl("pull", "--silent", "n0:eth0")
        job = view_when(lab, "n2", lambda job: states(job)["n0:eth0 n1:eth0"] == "down")
        assert "n0:eth0 to n1:eth0 is down." in top(lab, "n3").stdout
        lab.labctl("plug", "n0:eth0")
        view_when(lab, "n0", lambda job: "down" not in states(job).values())


def test_a_slow_cable_is_marked():
    network = NETWORKS["slow-cable"]
    with start_lab(network.wiring, LOAD, options=["--setup", network.setup]) as lab:
        job = view_when(lab, "n2", lambda job: "slow" in states(job).values())
        assert states(job)["n0:eth0 n1:eth0"] == "slow"


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    """Rank 0 of a copy is held up, writing a warning to a pipe that is full."""
    source = tmp_path_factory.mktemp("source")
    for number in range(1000):
        os.mkfifo(source / f"{number:0200}")
    script = '[ $RANK = 0 ] || exec "$@"; "$@" 2>&1 | sleep 600'
    command = ["sh", "-c", script, "-", built("meshccl"), "copy", source]
    with start_lab("line:3+ranks=2", command, options=["--unlimited"]) as lab:
        view_when(lab, "n2", lambda job: sum(bool(rank["waits_for"]) for rank in job["ranks"]) == 5)
        yield lab


@pytest.mark.parametrize("host", ["n0", "n2"])
def test_the_rank_that_a_stuck_job_waits_for_is_named(stuck, host):
    job = view_when(stuck, host, lambda job: all(rank["pid"] for rank in job["ranks"]))
    assert job["held_up_by"] == [0]
    assert [rank["state"] for rank in job["ranks"]] == ["running"] + ["waiting"] * 5
    assert [rank["waits_for"] for rank in job["ranks"]] == [[]] + [[0]] * 5
    assert "broadcast" in job["ranks"][5]["call"]
    assert "The job waits for rank 0 on n0." in top(stuck, host).stdout


def test_prometheus_accepts_the_metrics(stuck):
    metrics = top(stuck, "n1", "--prometheus").stdout
    assert 'meshccl_rank_holds_up_job{slot="0",rank="0",host="n0"} 1\n' in metrics
    promtool = unpacked_program("prometheus", "usr/bin/promtool")
    subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)


def test_a_terminal_is_redrawn(stuck):
    near, far = os.openpty()
    command = [built("meshccl"), "labctl", "--lab", stuck.process.pid, "enter", "n1", "--"]
    with Job(["sh", "-c", f'exec "$@" >{os.ttyname(far)}', "-", *command, built("meshccl"), "top"]):
        screen = b""
        while screen.count(b"\x1b[H") < 2 and len(screen) < 1 << 20:
            screen += os.read(near, 1 << 16)
    os.close(near)
    os.close(far)
    assert b"The job waits for rank 0 on n0." in screen


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has a second user to be")
def test_another_user_gets_nothing(stuck):
    def as_other(*words):
        other = ["setpriv", "--reuid=4321", "--inh-caps=+dac_override"]
        other += ["--ambient-caps=+dac_override"]  # So that it can reach the build.
        return stuck.labctl("enter", "n1", "--", *other, *words, check=False)

    result = as_other(built("meshccl"), "top")
    assert (result.returncode, result.stdout) == (1, "")
    assert "belong to another user" in result.stderr

    ask = (
        "import socket, contextlib\n"
        "s = socket.socket(socket.AF_UNIX); s.connect('\\0meshccl-top-0')\n"
        "with contextlib.suppress(ConnectionError): s.send(b'?'); assert not s.recv(1)"
    )
    assert as_other(sys.executable, "-c", ask).returncode == 0


def test_no_job_is_an_error():
    result = run_lab("pair", [built("meshccl"), "top"], options=["--once"], check=False)
    assert result.returncode == 1
    assert "no job that has finished joining has a rank on n0" in result.stderr

"""meshccl lab and labctl, checked with plain TCP."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.jobs import Job, meshccl, run, run_lab, start_lab
from tests.support.rigs import built

pytestmark = pytest.mark.lab
TRAFFIC = [sys.executable, "-S", Path(__file__).with_name("traffic.py")]

SHARED_BUS = """
[[node]]
name = "a"

[[node.bus]]
name = "pcie"
speed = "40G"

[[link]]
ends = ["a:left", "b"]
buses = ["pcie", ""]
speed = "100G"

[[link]]
ends = ["a:right", "b"]
buses = ["pcie", ""]
speed = "100G"
"""


@contextlib.contextmanager
def servers(wiring, hosts, *options):
    with start_lab(wiring, [*TRAFFIC, "serve"], options=["--per-host", *options]) as job:
        job.wait_for("listening", count=hosts)
        yield job


def reaches(job, host, *addresses):
    result = job.labctl("enter", host, "--", *TRAFFIC, "reach", *addresses, check=False)
    return result.returncode == 0


def megabits(job, host, *addresses):
    return float(job.labctl("enter", host, "--", *TRAFFIC, "push", *addresses).stdout)


def has_carrier(job, host, port):
    link = job.labctl("enter", host, "--", "ip", "-json", "link", "show", port).stdout
    return "LOWER_UP" in json.loads(link)[0]["flags"]


def test_ranks_get_their_hosts_and_ports():
    script = 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK $(uname -n)" $(ls /sys/class/net)'
    assert sorted(run_lab("line:3+ranks=2", ["sh", "-c", script]).stdout.splitlines()) == [
        "0/6 0 n0 eth0 lo mgmt0",
        "1/6 1 n0 eth0 lo mgmt0",
        "2/6 0 n1 eth0 eth1 lo mgmt0",
        "3/6 1 n1 eth0 eth1 lo mgmt0",
        "4/6 0 n2 eth0 lo mgmt0",
        "5/6 1 n2 eth0 lo mgmt0",
    ]


def test_names_from_a_file_are_kept_where_linux_allows_and_never_run(tmp_path):
    wiring = tmp_path / "names.toml"
    wiring.write_text('[[link]]\nends = ["a:enp1s0f0np0", "b; c:LC 1 up"]\nspeed = "100G"\n')
    script = 'echo "$(uname -n)=$MESHCCL_LAB_PORTS"'
    lines = run_lab(wiring, ["sh", "-c", script]).stdout.splitlines()
    assert sorted(lines) == ["a=enp1s0f0np0", "b; c=eth0"]


def test_the_true_wiring_is_exported():
    script = 'cat "$MESHCCL_LAB_WIRING"'
    text = run_lab("pair@100G", ["sh", "-c", script], options=["--once", "--slowdown", 1000]).stdout
    assert '"100M"' in text
    assert '"n1:eth0"' in text


def test_nothing_is_routed_unless_asked():
    with servers("line:3", 3) as job:
        assert reaches(job, "n0", "10.1.0.1", "n2")
        assert not reaches(job, "n0", "10.1.1.1")
        forwarding = job.labctl("shell", "--", "n1", "cat /proc/sys/net/ipv4/ip_forward")
        assert forwarding.stdout == "0\n"
    with servers("line:3", 3, "--routes") as job:
        job.labctl("pull", "n0:mgmt0")
        assert reaches(job, "n0", "n1", "n2")


def test_switches_in_loops_connect_everyone():
    with servers("fattree:6:2:2", 6) as job:
        addresses = re.findall(r"10\.100\.\S+", job.labctl("cables").stdout)
        assert len(addresses) == 6
        assert reaches(job, "n0", *addresses)
        assert reaches(job, "n5", *addresses)


# A busy machine can only lower a rate, so these check the ceilings alone.
def test_a_cable_keeps_to_its_speed():
    with servers("pair@40G", 2) as job:
        assert 0 < megabits(job, "n0", "10.1.0.1") < 105


def test_a_cap_holds():
    with servers("star:3+cap=40G", 3) as job:
        assert 0 < megabits(job, "n0", "10.1.0.1", "10.1.1.1") < 105


def test_a_shared_bus_holds_in_both_directions(tmp_path):
    wiring = tmp_path / "bus.toml"
    wiring.write_text(SHARED_BUS)
    with servers(wiring, 2) as job:
        assert 0 < megabits(job, "a", "10.1.0.1", "10.1.1.1") < 105
        assert 0 < megabits(job, "b", "10.1.0.0", "10.1.1.0") < 105


@pytest.mark.parametrize("silent", [False, True])
def test_a_cable_is_pulled_and_plugged_back(silent):
    with servers("spark3", 3) as job:
        far_end = "10.1.0.1"
        job.labctl("pull", 0, *(["--silent"] if silent else []))
        assert has_carrier(job, 0, job.labctl("cables").stdout.split(":")[1].split()[0]) == silent
        assert not reaches(job, 0, far_end)
        job.labctl("plug", 0)
        assert any(reaches(job, 0, far_end) for _ in range(3))


def test_setup_runs_on_every_host_first_and_its_failure_stops_the_job():
    setup = "ip link set eth0 mtu $((2000 + MESHCCL_LAB_INDEX))"
    result = run_lab("pair", ["cat", "/sys/class/net/eth0/mtu"], options=["--setup", setup])
    assert sorted(result.stdout.split()) == ["2000", "2001"]
    result = run_lab("pair", ["echo", "ran"], options=["--setup", "exit 3"], check=False)
    assert (result.returncode, result.stdout) == (3, "")
    assert "--setup on host" in result.stderr


def test_a_signalled_rank_gives_the_status():
    script = "echo up; sleep 600"
    with start_lab("pair", ["sh", "-c", script], options=["--grace", 0]) as job:
        job.wait_for("up", count=2)
        job.labctl("signal", 1, "KILL")
        result = job.finish(check=False)
    assert result.returncode == 137
    assert "rank 1 on n1 was killed" in result.stderr


@pytest.mark.parametrize("launcher", [["lab", "pair"], ["run", "-n", 2]])
def test_a_job_under_nohup_survives_a_hangup(launcher):
    with Job(["nohup", built("meshccl"), *launcher, "--", "sh", "-c", "echo up; sleep 1"]) as job:
        job.wait_for("up", count=2)
        job.process.send_signal(signal.SIGHUP)
        job.finish()


def test_a_killed_lab_leaves_nothing_behind():
    devices = sorted(os.listdir("/sys/class/net"))
    script = "setsid sleep 600 & echo up; wait"
    with start_lab("switch:3", ["sh", "-c", script]) as job:
        job.wait_for("up", count=3)
        job.process.kill()
        assert job.wait_for_end_of_output(), "a process of the lab still holds its output"
    assert sorted(os.listdir("/sys/class/net")) == devices
    assert not Path("/run/meshccl-lab").exists()


def test_an_ordinary_user_gets_a_lab_or_the_remedy():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = [
            shutil.copy(built("meshccl"), folder),
            "lab",
            "spark3",
            "--once",
            "--",
            "id",
            "-u",
        ]
        user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=120, check=False, **user
        )
    assert result.stdout == "0\n" or "Run it with sudo" in result.stderr


def test_where_namespaces_are_forbidden_the_error_gives_the_remedy():
    # The limits that this lowers are those of its own, new user namespace.
    script = 'echo 0 >/proc/sys/user/max_net_namespaces; exec "$0" lab pair -- true'
    result = run(["unshare", "-Ur", "sh", "-ec", script, built("meshccl")], check=False)
    assert result.returncode == 1
    assert "does not allow a lab" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lab", "pair", "--slowdown", 0, "--", "true"], "--slowdown must be"),
        (["lab", "pair", "--slowdown", 1e6, "--", "true"], "smaller --slowdown"),
        (["lab", "pair", "--", "no-such-program"], 'cannot run "no-such-program"'),
        (["labctl", "cables"], "no lab here"),
        (["labctl", "--lab", os.getpid(), "cables"], "not a running `meshccl lab`"),
    ],
)
def test_bad_arguments(words, message):
    result = meshccl(*words, check=False)
    assert result.returncode == 1
    assert message in result.stderr


def test_labctl_names_what_it_cannot_find():
    for words in (["pull", "9"], ["plug", "n0:eth7"], ["enter", "n9", "true"]):
        result = run_lab("pair", [built("meshccl"), "labctl", *words], check=False)
        assert f'"{words[1]}"' in result.stderr

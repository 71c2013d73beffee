"""Cables that are added, moved or given new addresses under checked calls in the lab."""

import json
import time

import pytest

from tests.e2e.common import BRISK, assert_all_passed, driver
from tests.support.jobs import start_lab
from tests.support.rigs import built

pytestmark = pytest.mark.lab

WITHOUT_CABLE_0 = [*BRISK, "--setup", "[ $MESHCCL_LAB_HOST != n0 ] || ip link set eth0 down"]


def cables_of(job):
    output = job.labctl("enter", "n2", "--", built("meshccl"), "top", "--json").stdout
    return {" ".join(cable["ends"]): cable for cable in json.loads(output)["jobs"][0]["cables"]}


def wait_until_used(job, ends):
    """Until the cable has carried far more than its trial and its pings."""

    def carried():
        return min(cables_of(job).get(ends, {"bytes": [0]})["bytes"])

    before, deadline = carried(), time.monotonic() + 60
    while carried() < before + (2 << 20):
        assert time.monotonic() < deadline, job.stderr


def finish(job, ranks=3):
    job.labctl("signal", 0, "USR1")
    assert_all_passed(job.finish(), ranks)


def make_cable(job, subnet, *ends):
    (a, a_port), (b, b_port) = ends
    job.labctl("shell", a, f"ip link add {a_port} type veth peer name {b_port} netns {b}")
    for number, (host, port) in enumerate(ends):
        shape = f"tc qdisc add dev {port} root tbf rate 500mbit burst 128kb limit 16mb"
        address = f"ip addr add {subnet}.{number}/31 dev {port}"
        job.labctl("shell", host, f"{shape}; {address}; ip link set {port} mtu 9000 up")


@pytest.mark.parametrize(
    ("wiring", "ranks", "env"),
    [
        pytest.param("triangle", 3, {}, marks=pytest.mark.sanitized),
        ("triangle+ranks=2", 6, {}),
        ("triangle", 3, {"MESHCCL_TRANSPORT": "fabric"}),
    ],
)
def test_a_cable_first_plugged_in_mid_job_is_used(wiring, ranks, env):
    with start_lab(wiring, driver("load", "plain"), options=WITHOUT_CABLE_0, env=env) as job:
        job.wait_for("round 1 ")
        job.labctl("plug", 0)
        job.wait_for("the cable from n0:eth0 to n1:eth0 is new")
        wait_until_used(job, "n0:eth0 n1:eth0")
        job.labctl("pull", 0)
        job.wait_for("n0:eth0.* is down")
        job.labctl("plug", 0)
        wait_until_used(job, "n0:eth0 n1:eth0")
        finish(job, ranks)
        assert job.stderr.count("is new") == 1


def test_a_cable_that_moves_to_another_host_is_used_there():
    with start_lab("ring:4", driver("load", "plain"), options=BRISK) as job:
        job.wait_for("round 1 ")
        job.labctl("shell", "n0", "ip link delete eth0")
        make_cable(job, "10.1.0", ("n0", "eth0"), ("n2", "eth7"))
        job.wait_for("the cable from n0:eth0 to n2:eth7 is new")
        wait_until_used(job, "n0:eth0 n2:eth7")
        assert cables_of(job)["n0:eth0~ n1:eth0"]["state"] == "down"
        finish(job, 4)


def test_a_port_that_returns_with_another_address_is_used_again():
    with start_lab("triangle", driver("load", "plain"), options=BRISK) as job:
        job.wait_for("round 1 ")
        job.labctl("shell", "n0", "ip link delete eth0")
        job.wait_for("n0:eth0.* is down")
        make_cable(job, "10.77.0", ("n0", "eth0"), ("n1", "eth0"))
        job.wait_for("n0:eth0.* is back")
        wait_until_used(job, "n0:eth0 n1:eth0")
        finish(job)
        assert "is new" not in job.stderr


def test_a_cable_that_the_topology_file_lacks_stays_idle():
    command = ["sh", "-c", 'MESHCCL_TOPOLOGY=$MESHCCL_LAB_WIRING exec "$@"', "-"]
    env = {"MESHCCL_LOG": "debug"}
    with start_lab("ring:4", [*command, *driver("load", "plain")], options=BRISK, env=env) as job:
        job.wait_for("round 1 ")
        make_cable(job, "10.77.0", ("n0", "eth7"), ("n2", "eth7"))
        job.wait_for("finding the cables took", count=2)
        job.wait_for("round ", count=job.stdout.count("round ") + 5)
        assert "n0:eth7 n2:eth7" not in cables_of(job)
        finish(job, 4)

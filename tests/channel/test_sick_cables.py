"""Cables that turn sick, are reported pulled, or are re-created, under checked calls in the lab."""

import pytest

from tests.e2e.common import BRISK, assert_all_passed, driver
from tests.support.jobs import start_lab

pytestmark = pytest.mark.lab

DROP = (
    "nft 'add table ip fault; add chain ip fault in {{ type filter hook prerouting priority 0; }};"
    " add rule ip fault in iifname eth0 {} drop'"
)
# A packet of 64 KiB that is already queued would block a smaller bucket for ever.
SHAPE = "tc qdisc replace dev eth0 root tbf rate {} burst 80kb latency 50ms"


def more_rounds(job, down):
    text = f" down {down} "
    job.wait_for(text, count=job.stdout.count(text) + 2)


def finish(job):
    job.wait_for("n0:eth0.* is back")
    more_rounds(job, down=0)
    job.labctl("signal", 0, "USR1")
    assert_all_passed(job.finish(), 3)


@pytest.fixture
def job():
    with start_lab("triangle", driver("load", "plain"), options=BRISK) as started:
        started.wait_for("round 1 ")
        yield started


def test_a_cable_that_drops_large_packets_is_left_out_until_it_heals(job):
    job.labctl("shell", "n1", DROP.format("meta length > 1500"))
    job.wait_for("n0:eth0.* is down")
    more_rounds(job, down=2)
    job.labctl("shell", "n1", "nft delete table ip fault")
    finish(job)


@pytest.mark.parametrize("rate", ["5mbit", "50mbit"])
def test_a_slow_cable_is_left_out_until_it_heals(job, rate):
    job.labctl("shell", "n0", SHAPE.format(rate))
    job.wait_for("n1:eth0 to rank 0 on n0:eth0 is slow")
    more_rounds(job, down=2)
    job.labctl("shell", "n0", SHAPE.format("500mbit"))
    finish(job)


def test_a_lossy_cable_is_left_out_until_it_heals(job):
    job.labctl("shell", "n1", DROP.format("numgen random mod 100 < 8"))
    job.wait_for("n1:eth0 .* is slow")
    more_rounds(job, down=2)
    job.labctl("shell", "n1", "nft delete table ip fault")
    job.wait_for("from n1:eth0.* is back")
    finish(job)


def test_a_link_is_made_again_when_one_end_lowers_its_mtu(job):
    job.labctl("shell", "n0", "ip link set eth0 mtu 1500")
    job.wait_for(r"is down \(eth0's MTU was lowered\)")
    finish(job)


def test_a_reported_pull_needs_no_heartbeat():
    env = {"MESHCCL_PEER_TIMEOUT": 3600}
    with start_lab("triangle", driver("load", "plain"), options=BRISK, env=env) as job:
        job.wait_for("round 1 ")
        job.labctl("pull", 0)
        job.wait_for(r"is down \(eth0 (has lost its carrier|was set down)\)", count=2)
        more_rounds(job, down=2)
        job.labctl("plug", 0)
        finish(job)


def test_a_port_that_is_removed_and_made_again_is_used_again(job):
    job.labctl("shell", "n0", "ip link delete eth0")
    job.wait_for("n0:eth0.* is down")
    job.labctl("shell", "n0", "ip link add eth0 type veth peer name eth0 netns n1")
    for end in (0, 1):
        job.labctl("shell", f"n{end}", f"ip addr add 10.1.0.{end}/31 dev eth0; ip link set eth0 up")
    finish(job)

"""The library on real libibverbs and libfabric, over Soft-RoCE."""

import re
import time

import pytest

from tests.rdma.bench import bench, report_in
from tests.rdma.guests import MTU, GuestJob
from tests.support.rigs import built

pytestmark = pytest.mark.rdma

MODES = {
    "verbs": {},
    "verbs-uc": {"MESHCCL_SEND_ONLY": 1},
    "fabric": {"MESHCCL_TRANSPORT": "fabric", "MESHCCL_PROVIDER": "verbs"},
}
CALL = r"(?m)^\d+ \d+ \d+$"


def transports_of(guests, command, env=None):
    outputs = guests.run(command, env)
    # A UC message that a busy host holds up for long enough counts as lost.
    assert set(re.findall(r"is down \((.*)\);", "".join(outputs))) <= {"a message was lost"}
    return sorted(report_in(outputs[0])["transports"])


def test_conformance_on_rc_uc_and_libfabric(triangle):
    scripts = {}
    for guest, mode in zip(triangle.guests, MODES, strict=True):
        address = "$(ip -o -4 addr show eth0 | grep -o '10[0-9.]*')"
        variables = f"RDMA_MODE={mode} RDMA_INTERFACE=eth0 RDMA_ADDRESS={address}"
        scripts[guest] = f"{variables} exec {built('guest_conformance')}"
    for output in GuestJob(scripts).finish():
        assert "All tests passed" in output


@pytest.mark.parametrize(
    ("wiring", "mode"),
    [
        *(("triangle", mode) for mode in MODES),
        ("ring", "verbs"),
        ("ring", "fabric"),
        pytest.param("ring", "verbs-uc", marks=pytest.mark.long),
    ],
)
def test_all_collectives(request, wiring, mode):
    # Each mode gets registered buffers on one wiring and plain ones on the other.
    command = bench("all", "8,300K", "-R", int(wiring == "triangle"), "--placement", "out")
    assert transports_of(request.getfixturevalue(wiring), command, MODES[mode]) == [mode]


def test_a_job_mixes_verbs_and_tcp(triangle):
    triangle.shell(0, "rdma link delete rxe1")
    try:
        assert transports_of(triangle, bench("allreduce,alltoall")) == ["tcp", "verbs"]
    finally:
        triangle.shell(0, "rdma link add rxe1 type rxe netdev eth1")


def gid_index(guests):
    """Of the first guest's address on cable 0."""
    listing = guests.shell(0, "cd /sys/class/infiniband/rxe0/ports/1/gids; grep ffff:0a01:0000 ?")
    return int(listing.split(":")[0])


def wait_for_more_calls(job):
    job.wait_for(CALL, count=len(re.findall(CALL, job.outputs[0])) + 3)


def test_pulled_cables_are_survived_and_a_gid_that_moves_is_found(triangle):
    before = gid_index(triangle)
    job = triangle.start([built("steady_load"), "200K"], {"MESHCCL_PEER_TIMEOUT": 20})
    wait_for_more_calls(job)
    triangle.pull(0)
    job.wait_for("n0:eth0 .* is down")
    wait_for_more_calls(job)

    # Another address takes the slot of the cable's own, which comes back in a later one.
    triangle.shell(
        0,
        "ip addr flush dev eth0; ip addr add 10.9.0.1/32 dev eth0; ip link set eth0 up; sleep 1\n"
        "ip addr add 10.1.0.0/31 dev eth0; sleep 1; ip addr del 10.9.0.1/32 dev eth0",
    )
    triangle.plug(0)
    job.wait_for("n0:eth0 .* is back")
    assert gid_index(triangle) != before

    triangle.pull(1, silent=True)
    try:
        job.wait_for("n1:eth1 .* is down")
        wait_for_more_calls(job)
    finally:
        triangle.plug(1)
        job.signal("USR1")
    job.finish()


def test_a_device_that_is_removed_and_returns_is_used_again(triangle):
    job = triangle.start([built("steady_load"), "200K"])
    wait_for_more_calls(job)
    triangle.shell(0, "rdma link delete rxe0")
    try:
        job.wait_for("n0:eth0 .* is down")
        wait_for_more_calls(job)
    finally:
        triangle.shell(0, "rdma link add rxe0 type rxe netdev eth0")
    job.wait_for("from n0:eth0 .* is back")
    wait_for_more_calls(job)
    job.signal("USR1")
    assert "changes to TCP" not in "".join(job.finish())


def test_a_link_whose_mtu_is_lowered_is_connected_again(triangle):
    # The calls are small, because Soft-RoCE can hold a guest's only processor for tens of seconds
    # over packets that no longer fit. The link is back only once 64 KiB have crossed it each way.
    job = triangle.start([built("steady_load"), 8])
    wait_for_more_calls(job)
    triangle.shell(0, "ip link set eth0 mtu 1500")
    try:
        job.wait_for("eth0's MTU was lowered")
        job.wait_for("from n0:eth0 .* is back")
        wait_for_more_calls(job)
    finally:
        job.signal("USR1")
        outputs = job.finish()
        triangle.shell(0, f"ip link set eth0 mtu {MTU}")
    assert "changes to TCP" not in "".join(outputs)


def test_a_cable_first_plugged_in_mid_job_carries_rdma(triangle):
    def packets():
        counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
        return int(triangle.shell(0, f"cat {counter}"))

    triangle.pull(0)
    try:
        job = triangle.start([built("steady_load"), "200K"], {"MESHCCL_PEER_TIMEOUT": 20})
        job.wait_for(CALL, count=3)
    finally:
        triangle.plug(0)
    job.wait_for("n0:eth0 to n1:eth0 is new")
    # An emulated cable reads as anything from 8M to 10G, so plans may spare it until they need it.
    triangle.pull(2)
    try:
        before, deadline = packets(), time.monotonic() + 120
        while packets() < before + 500:
            assert time.monotonic() < deadline, re.sub(CALL + "\n", "", "".join(job.outputs))
        job.signal("USR1")
        job.finish()
    finally:
        triangle.plug(2)


def test_verbs_over_link_local_ipv6_alone(triangle):
    flush = "ip -4 addr flush dev eth0; ip -4 addr flush dev eth1"
    GuestJob(dict.fromkeys(triangle.guests, flush)).finish()
    try:
        assert transports_of(triangle, bench("allreduce")) == ["verbs"]
    finally:
        for cable, ends in enumerate(triangle.cables):
            for end, index in enumerate(ends):
                port = triangle.port(cable, end)
                triangle.shell(index, f"ip addr add 10.1.{cable}.{end}/31 dev {port}")

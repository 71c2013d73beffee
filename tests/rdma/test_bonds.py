"""Two cables in a bond. They run in guests, whose kernel is sure to have the bonding driver."""

import contextlib
import json
import re

import pytest

from tests.rdma.bench import bench, report_in
from tests.rdma.guests import GuestJob, Guests
from tests.support.rigs import built

pytestmark = pytest.mark.rdma

MEGABITS = 8
CALL = r"(?m)^\d+ \d+ \d+$"


@contextlib.contextmanager
def slowed_pair():
    with Guests(((0, 1), (0, 1)), MEGABITS) as guests:
        limit = f"tbf rate {MEGABITS}mbit burst 16k limit 1m"
        script = "\n".join(
            f"rdma link delete rxe{n}; ip addr flush dev eth{n}\n"
            f"tc qdisc add dev eth{n} root {limit}"
            for n in range(2)
        )
        # It stands by if 4 times slower than the cables; at exactly 4, a reading's error decides.
        script += "\ntc qdisc change dev mgmt0 root tbf rate 1mbit burst 16k limit 1m"
        GuestJob(dict.fromkeys(guests.guests, script)).finish()
        yield guests


@pytest.fixture
def pair(borrow):
    return borrow("slowed pair", slowed_pair)


def make_bond(guests, mode, rdma=False):
    script = """
        rdma link delete rxe0 || true; ip link delete bond1 || true
        ip link add bond1 mtu 9000 type bond mode {mode} miimon 100
        for port in eth0 eth1; do ip link set $port down; ip link set $port master bond1; done
        ip addr add 10.2.0.{index}/31 dev bond1; ip link set bond1 up
        until ip neigh replace 10.2.0.{other} dev bond1 use; ip neigh | grep -q 'bond1.*REACH'
        do sleep 0.2; done
    """
    if rdma:
        script += "rdma link add rxe0 type rxe netdev bond1"
    scripts = {
        guest: script.format(mode=mode, index=index, other=1 - index)
        for index, guest in enumerate(guests.guests)
    }
    GuestJob(scripts).finish()


def examine(guests):
    output = guests.start([built("meshccl"), "doctor", "--json"]).finish(check=False)[0]
    return json.JSONDecoder().raw_decode(output[output.index("{") :])[0]


@pytest.mark.parametrize(
    ("mode", "transport", "cables_crossed"),
    [("active-backup", "verbs", 1), ("802.3ad", "tcp", 1), ("balance-rr", "tcp", 2)],
)
def test_a_bond_is_one_port_as_fast_as_one_connection(pair, mode, transport, cables_crossed):
    make_bond(pair, mode, rdma=transport == "verbs")
    report = examine(pair)
    (cable,) = (cable for cable in report["cables"] if not cable["standby"])
    assert cable["ends"] == ["n0:bond1", "n1:bond1"]
    assert cable["reported_gbps"] == cables_crossed * MEGABITS / 1000
    assert report["healthy"], report["problems"]
    notes = [problem for problem in report["problems"] if problem["kind"] == "bond"]
    assert len(notes) == (2 if cables_crossed == 1 else 0)

    outputs = pair.run(bench("allreduce,alltoall", "8,300K"))
    assert report_in(outputs[0])["transports"] == [transport]


def test_a_job_outlives_a_member_and_the_doctor_names_it(pair):
    make_bond(pair, "active-backup")
    job = pair.start([built("steady_load"), "100K"])
    job.wait_for(CALL, count=3)
    pair.pull(0)
    job.wait_for(CALL, count=len(re.findall(CALL, job.outputs[0])) + 3)
    job.signal("USR1")
    job.finish()
    texts = [problem["text"] for problem in examine(pair)["problems"]]
    assert "eth0, a member of the bond behind n1:bond1, has no carrier" in texts


def test_guests_whose_kernel_reports_a_stuck_queue_are_not_handed_on(pair, pool):
    assert pool.take("slowed pair", slowed_pair) is pair
    pair.shell(1, "echo '<3>virtio_net virtio2 eth0: TX timeout on queue: 0' >/dev/kmsg; sleep 1")
    assert pool.take("slowed pair", lambda: contextlib.nullcontext("fresh")) == "fresh"
    pool.discard("slowed pair")
    assert all(guest.process.poll() is not None for guest in pair.guests)

"""Set-ups that cannot work, or only half, and what is said about them."""

import json
import subprocess

import pytest

from tests.join.networks import NETWORKS, on
from tests.support.jobs import run_lab
from tests.support.rigs import built

pytestmark = pytest.mark.lab

BENCH = [built("meshccl"), "bench", "allreduce", "--sizes", 8]
DOCTOR = [built("meshccl"), "doctor", "--json"]

# Moves the rank into a container on Docker's default network, with the root's port published.
CONTAIN = """set -e; box=box$RANK; net=172.$((17 + RANK * STEP)).0
ip netns add $box
ip link add docker0 up type veth peer name eth0 netns $box
ip address add $net.1/16 dev docker0
printf '%s\\n' "link set lo up" "link set eth0 up" "address add $net.2/16 dev eth0" \\
    "route add default via $net.1" | ip -n $box -batch -
echo 1 >/proc/sys/net/ipv4/ip_forward
nft add table ip nat
nft 'add chain ip nat out { type nat hook postrouting priority 100; }'
nft 'add chain ip nat in { type nat hook prerouting priority -100; }'
nft add rule ip nat out ip saddr $net.0/16 oifname != docker0 masquerade
nft add rule ip nat in iifname != docker0 tcp dport $MASTER_PORT dnat to $net.2
[ $RANK != 0 ] || export MASTER_ADDR=$net.2
exec ip netns exec $box "$@"
"""


def problems_of(wiring, setup="true", command=DOCTOR, env=None):
    options = ["--unlimited", "--setup", setup]
    result = run_lab(wiring, command, options=options, env=env, check=False)
    assert result.stdout, result.stderr
    problems = json.loads(result.stdout)["problems"]
    for problem in problems:
        if command := command_in(problem):
            subprocess.run(["sh", "-n", "-c", command], check=True)
    return problems


def command_in(problem):
    fix = problem["fix"] or ""
    return fix.partition(": ")[2] if fix.startswith("on ") else None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (on("n0", "MASTER_ADDR=localhost"), "listens only on loopback (127.0.0.1)"),
        (on("n1", "MASTER_ADDR=localhost"), "this host's own loopback"),
        (on("n1", "MASTER_ADDR=10.9.9.9"), "give this host a route"),
    ],
)
def test_a_root_that_cannot_be_reached_is_explained(change, message):
    command = ["sh", "-c", change + 'exec "$@"', "-", *BENCH]
    result = run_lab("pair", command, env={"MESHCCL_TIMEOUT": 1}, check=False)
    assert message in result.stderr
    assert "firewall" not in result.stderr


@pytest.mark.parametrize("step", [0, 1], ids=["one-subnet", "two-subnets"])
def test_bridged_containers_are_told_to_use_the_hosts_network(step):
    command = ["sh", "-c", CONTAIN, "-", *DOCTOR]
    problems = problems_of("pair", command=command, env={"STEP": step})
    faults = [problem for problem in problems if problem["severity"] == "fault"]
    assert {fault["kind"] for fault in faults} == {"translated-address"}
    assert all("--network host" in fault["fix"] for fault in faults)
    assert any("the root sees it as 192.168.0.2" in fault["text"] for fault in faults)


def test_a_refused_connection_does_not_make_a_live_rank_an_ended_one():
    result = run_lab("pair", ["sh", "-c", CONTAIN, "-", *BENCH], env={"STEP": 0}, check=False)
    assert result.returncode != 0
    assert "--network host" in result.stderr
    assert "has ended" not in result.stderr


def test_a_pasted_fix_puts_a_cable_with_no_addresses_to_use():
    setup = NETWORKS["no-address"].setup + on("n0", "ip address flush dev eth1")
    problems = problems_of("pair:2", setup)
    assert [problem["kind"] for problem in problems] == ["no-address"] * 2
    for host, problem in zip(("n0", "n1"), problems, strict=True):
        setup += on(host, 'sudo() { "$@" >&2; }\n' + command_in(problem) + "\n:")
    assert problems_of("pair:2", setup) == []


def test_an_intel_card_without_roce_gets_the_devlink_command(tmp_path):
    card = tmp_path / "sys/class/net/eth0/device"
    card.mkdir(parents=True)
    (card / "driver").symlink_to("../../../bus/pci/drivers/ice")
    problems = problems_of("pair", env={"HWLOC_FSROOT": tmp_path})
    assert [problem["kind"] for problem in problems] == ["rdma-off"] * 2
    assert command_in(problems[0]).endswith("name enable_roce value true cmode runtime")

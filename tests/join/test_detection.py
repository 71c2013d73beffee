"""Detection and the doctor, on wirings in the lab."""

import json
from collections import Counter

import pytest

from tests.join.networks import NETWORKS, on
from tests.support.jobs import run_lab
from tests.support.rigs import built

pytestmark = pytest.mark.lab


def doctor(wiring, *flags, options=("--unlimited",), env=None):
    command = [built("meshccl"), "doctor", "--json", *flags]
    result = run_lab(wiring, command, options=options, env=env, check=False)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["healthy"] else 1)
    return report


def faults(report):
    return [problem for problem in report["problems"] if problem["severity"] == "fault"]


def planned(report):
    return [cable for cable in report["cables"] if not cable["standby"]]


def greet(wiring, *words, options=("--unlimited",), env=()):
    """What each rank says once a frame has crossed every one of its links both ways."""
    result = run_lab(wiring, ["env", *env, built("join_driver"), *words], options=options)
    return sorted(map(json.loads, result.stdout.splitlines()), key=lambda rank: rank["rank"])


@pytest.mark.parametrize(
    ("wiring", "megabits", "cap"),
    [
        ("spark4-mesh", {250: 4, 500: 2}, 500),
        ("spark4-mesh+nocap", {250: 4, 500: 2}, None),
        ("switch:3:2@37G", {92.5: 6}, None),
    ],
)
def test_a_healthy_cluster_is_found_as_it_is(wiring, megabits, cap):
    report = doctor(wiring, options=())
    assert not faults(report)
    speeds = Counter(cable["planned_gbps"] * 1000 for cable in planned(report))
    assert sorted(speeds.elements()) == pytest.approx(sorted(Counter(megabits).elements()), 0.02)
    assert len(speeds) == len(megabits)
    assert {cable["switched"] for cable in planned(report)} == {wiring.startswith("switch")}
    for host in report["hosts"]:
        assert host["cap_gbps"] == (cap and pytest.approx(cap / 1000, 0.03))


def test_a_slow_port_on_a_switch_does_not_taint_its_neighbours():
    slow = on("n1", "tc qdisc replace dev eth0 root tbf rate 100mbit burst 128k limit 16m")
    report = doctor("switch:3", options=["--setup", slow])
    speeds = [cable["planned_gbps"] for cable in planned(report)]
    assert speeds == pytest.approx([0.25, 0.1, 0.25], 0.02)


def test_a_limit_on_slow_ports_is_no_cap_on_a_fast_one(tmp_path):
    wiring = tmp_path / "wiring.toml"
    wiring.write_text("""
        node = [{name = "a", bus = [{name = "lan", speed = "120M"}]}, {name = "b"}]
        link = [
          {ends = ["a:fast", "b:fast"], speed = "100G"},
          {ends = ["a:lan0", "b:lan0"], speed = "100M", buses = ["lan", ""]},
          {ends = ["a:lan1", "b:lan1"], speed = "100M", buses = ["lan", ""]},
        ]""")
    report = doctor(str(wiring), options=["--slowdown", "1"])
    assert sorted(cable["planned_gbps"] for cable in planned(report)) == pytest.approx(
        [0.1, 0.1, 10], 0.02
    )
    assert [host["cap_gbps"] for host in report["hosts"]] == [None, None]


def test_a_cable_that_the_processor_cannot_fill_keeps_its_reported_speed():
    assert [cable["planned_gbps"] for cable in planned(doctor("pair:2"))] == [100, 100]


@pytest.mark.parametrize("name", NETWORKS)
def test_an_untidy_network_works_and_its_faults_are_named(name):
    network = NETWORKS[name]
    options = ["--setup", network.setup, *([] if network.limited else ["--unlimited"])]
    script = (
        '"$0" doctor --json; "$1" >&2'
        ' && "$0" bench allreduce,alltoall --sizes 12,300K -n 1 -w 0 >&2'
    )
    command = network.command("sh", "-c", script, built("meshccl"), built("join_driver"))
    report = json.loads(run_lab(network.wiring, command, options=options).stdout)
    assert len(planned(report)) == network.cables
    assert {fault["kind"] for fault in faults(report)} == set(network.faults)
    for text in network.faults.values():
        assert any(text in fault["text"] and fault["fix"] for fault in faults(report))


def test_the_doctor_names_a_firewall_that_lets_only_the_probes_through():
    wall = on(
        "n1",
        "nft add table inet wall;"
        " nft add chain inet wall in '{ type filter hook input priority 0; }';"
        " nft add rule inet wall in iif eth0 'tcp flags & (syn | ack) == syn' drop",
    )
    command = [built("meshccl"), "doctor", "--json"]
    result = run_lab("triangle", command, options=["--unlimited", "--setup", wall], check=False)
    (fault,) = faults(json.loads(result.stdout))
    assert (result.returncode, fault["kind"]) == (1, "firewall")
    assert fault["text"].startswith("n0 cannot open a TCP connection to n1:eth0")
    assert fault["fix"] == "on n1: sudo ufw allow in on eth0 from 10.1.0.0"


def test_a_job_warns_of_a_fault_with_its_fix():
    options = ["--unlimited", "--setup", NETWORKS["mtu-mismatch"].setup]
    result = run_lab("triangle", [built("join_driver")], options=options)
    assert result.stderr.count("on n1: sudo ip link set eth0 mtu 9000") == 1


def test_a_root_on_a_cable_needs_no_management_network():
    options = ["--unlimited", "--setup", "ip link delete mgmt0"]
    ranks = greet("pair:2", options=options, env=["MESHCCL_ROOT=10.1.0.0:29400"])
    assert [link["port"] for link in ranks[1]["links"]] == ["eth0", "eth1"]


def test_a_unique_id_finds_its_root_among_many_addresses(tmp_path):
    options = ["--unlimited", "--setup", NETWORKS["docker-on-a-ring"].setup]
    ranks = greet("line:3+ranks=2", "id", tmp_path / "id", options=options)
    assert Counter((link["transport"], link["standby"]) for link in ranks[0]["links"]) == {
        ("shm", False): 1,
        ("tcp", False): 2,
        ("tcp", True): 4,
    }


def test_ranks_are_handed_out_where_there_is_no_launcher():
    ranks = greet("triangle", env=["-u", "RANK", "MESHCCL_ROOT=n1:29400", "MESHCCL_SIZE=3"])
    assert [rank["host"] for rank in ranks] == ["n1", "n0", "n2"]


def test_a_saved_wiring_is_used_by_a_job_and_expected_by_the_doctor(tmp_path):
    file = tmp_path / "ring.toml"
    run_lab("ring:4", [built("meshccl"), "topo", "-o", file], options=["--unlimited"])
    file.write_text(file.read_text().replace('"100G"', '"7G"'))
    links = greet("ring:4", env=[f"MESHCCL_TOPOLOGY={file}"])[0]["links"]
    assert [link["speed"] for link in links if not link["standby"]] == [7e9, 7e9]
    assert not faults(doctor("ring:4", "--expect", file))

    text = " ".join(fault["text"] for fault in faults(doctor("line:4", "--expect", file)))
    assert "no cable joins n0:eth1 and n3:eth1" in text
    assert "the cable between n2:eth1 and n3:eth0" not in text
    env = {"MESHCCL_TOPOLOGY": file}
    result = run_lab("line:4", [built("join_driver")], env=env, check=False)
    assert result.stderr.count("no cable joins n0:eth1 and n3:eth1") == 4


def test_the_doctor_names_a_cable_in_the_wrong_port(tmp_path):
    file = tmp_path / "cables.csv"
    file.write_text("n0,eth0,n1,eth1,100G\nn1,eth0,n2,eth0,100G\n")
    found = faults(doctor("line:3", "--expect", file))
    assert {fault["kind"] for fault in found} == {"wrong-port"}
    assert "move the plug from n1:eth0 to n1:eth1" in [fault["fix"] for fault in found]


def test_a_files_trunks_are_laid_over_one_detected_switch():
    ranks = greet("fattree:4:2", env=["MESHCCL_TOPOLOGY=fattree:4:2"])
    assert [link["peer"] for link in ranks[0]["links"] if not link["standby"]] == [1, 2, 3]


def test_a_container_without_its_rdma_device_says_why_it_uses_tcp(tmp_path):
    device = tmp_path / "sys/class/infiniband/roce0"
    device.mkdir(parents=True)
    (device / "parent").write_text("eth0\n")
    env = {"HWLOC_FSROOT": tmp_path}
    result = run_lab("pair", [built("join_driver")], options=["--unlimited"], env=env)
    assert "n1:eth0 uses TCP, because this process cannot use its RDMA device" in result.stderr
    assert "--device /dev/infiniband" in result.stderr


def test_the_doctor_alone_checks_its_own_host():
    command = ["env", "-u", "RANK", built("meshccl"), "doctor"]
    options = ["--once", "--setup", on("n0", "ip link set eth1 down")]
    result = run_lab("pair:2", command, options=options, check=False)
    assert result.returncode == 1
    assert "Fix: on n0: sudo ip link set eth1 up" in result.stdout


@pytest.mark.long
def test_pod60_is_found_whole():
    report = doctor("pod60", options=())
    assert Counter(cable["planned_gbps"] for cable in planned(report)) == {0.08: 360}

"""A cluster with only its cables: the routes of `meshccl cables --routes`, then `run --hosts`."""

import json
import re
import shutil

import pytest

from tests.advice.netplan import GENERATORS
from tests.launch.cluster import ssh_cluster
from tests.support.jobs import meshccl, run
from tests.support.rigs import missing

pytestmark = pytest.mark.lab


def ip_commands(netplan_file):
    """What systemd-networkd would do with the units that netplan makes of the file."""
    program = next(filter(shutil.which, GENERATORS), None) or missing("netplan is not installed")
    root = netplan_file.with_suffix(".root")
    (root / "etc/netplan").mkdir(parents=True)
    shutil.copy(netplan_file, root / "etc/netplan")
    assert run([program, "--root-dir", root]).stderr == ""
    commands = ""
    for path in root.glob("run/systemd/network/*.network"):
        unit = path.read_text()
        (device,), (address,) = (re.findall(f"\n{key}=(.*)", unit) for key in ("Name", "Address"))
        commands += f"address flush dev {device}\naddress add {address} dev {device}\n"
        for subnet, gateway in re.findall(r"Destination=(.*)\nGateway=(.*)", unit):
            commands += f"route add {subnet} via {gateway} dev {device}\n"
    return commands


def test_the_routes_carry_ssh_and_the_job_gets_every_cable(tmp_path):
    plan = tmp_path / "plan"
    meshccl("cables", "ring:4", "--routes", "--out", plan)
    for path in plan.glob("*.yaml"):
        path.with_suffix(".ip").write_text(ip_commands(path))
    setup = (
        f"cd {plan}; ip link delete mgmt0; ip -batch $MESHCCL_LAB_HOST.ip;"
        " sysctl -qp forwarding.conf; mount --bind hosts /etc/hosts"
    )
    start = ["run", "--hosts", "n0,n1,n2,n3", "--no-labels", "--", "meshccl"]
    with ssh_cluster("ring:4", tmp_path, ["--setup", setup]) as cluster:
        report = json.loads(cluster.start(*start, "doctor", "--json").finish().stdout)
        bench = ["bench", "allreduce", "--sizes", "32M", "-n", 2, "-w", 0, "--placement", "out"]
        results = json.loads(cluster.start(*start, *bench, "--json").finish().stdout)["results"]
    assert report["problems"] == []
    assert [cable["standby"] for cable in report["cables"]] == [False] * 4
    share = results[0]["out_of_place"]["algbw_gbps"] / (0.25 * 4 / 3)
    print(f"{share:.1%} of the bound")


def test_routes_need_a_folder():
    assert "give --out" in meshccl("cables", "ring:4", "--routes", check=False).stderr

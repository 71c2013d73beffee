"""Whole jobs under the strict fake, which aborts a rank that breaks a rule."""

import json
import tomllib
from collections import Counter

import pytest

from tests.fake_verbs import spark
from tests.join.networks import on
from tests.rdma.bench import bench, report_in
from tests.support.jobs import meshccl, run_lab, run_local, start_lab
from tests.support.rigs import BUILD, built

PROFILES = {"connectx7": "verbs", "e810": "verbs", "apple": "verbs-uc"}
FAKE = {"LD_LIBRARY_PATH": BUILD / "lib/fake_verbs", "FAKE_VERBS_INTERFACES": "eth*"}
lab = pytest.mark.lab


@pytest.fixture
def counted(tmp_path):
    """Runs a benchmark in the lab; returns its report, and the sum of its ranks' counters."""

    def run(wiring, command, options=("--unlimited",), **env):
        path = tmp_path / "counters"
        path.write_text("")
        env = FAKE | {"FAKE_VERBS_REPORT": path} | env
        report = report_in(run_lab(wiring, command, options=options, env=env).stdout)
        return report, sum(map(Counter, map(json.loads, path.read_text().splitlines())), Counter())

    return run


@lab
@pytest.mark.parametrize(("profile", "registered"), [("connectx7", 1), ("e810", 0), ("apple", 1)])
def test_all_collectives_under_each_profile(counted, profile, registered):
    command = bench("all", "8,48K,1M", "-R", registered)
    report, counters = counted("ring:4", command, FAKE_VERBS_PROFILE=profile)
    assert report["transports"] == [PROFILES[profile]]
    assert (counters["writes"] > 0) == (registered == 1 and profile != "apple")


def test_ranks_on_one_host_can_loop_through_their_card():
    env = FAKE | {"FAKE_VERBS_INTERFACES": "lo", "FAKE_VERBS_PROFILE": "infiniband"}
    command = bench("allreduce,alltoall", "8,1M", "-R", 1)
    result = run_local(2, command, env=env | {"MESHCCL_TRANSPORT": "verbs"})
    assert report_in(result.stdout)["transports"] == ["verbs"]


@lab
@pytest.mark.parametrize(
    ("profile", "setting", "mark"),
    [("connectx7", "MESHCCL_TRAFFIC_CLASS", 106), ("infiniband", "MESHCCL_SERVICE_LEVEL", 3)],
)
def test_every_path_is_marked_for_a_lossless_switch(counted, profile, setting, mark):
    env = {"FAKE_VERBS_PROFILE": profile, "FAKE_VERBS_LOSSLESS": mark}
    command = bench("allreduce", "8,1M")
    report, _ = counted("switch:2", command, **env, **{setting: mark})
    assert "verbs" in report["transports"]
    unmarked = run_lab("switch:2", command, options=["--unlimited"], env=FAKE | env, check=False)
    assert "not marked for the switch's lossless queue" in unmarked.stderr


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"MESHCCL_TRAFFIC_CLASS": 256}, "255"),
        ({"MESHCCL_SERVICE_LEVEL": 16}, "15"),
        ({"MESHCCL_TRAFFIC_CLASS": 106, "MESHCCL_TRANSPORT": "fabric"}, "only verbs"),
    ],
)
def test_a_mark_that_cannot_be_set_is_refused(env, cause):
    result = run_local(1, bench("allreduce", "8"), env=env, check=False)
    assert result.returncode != 0
    assert next(iter(env)) in result.stderr
    assert cause in result.stderr


@lab
def test_infiniband_cables_with_no_ip_address_are_found_and_used(counted):
    env = {"FAKE_VERBS_PROFILE": "infiniband", "MESHCCL_IGNORE": "eth0,eth1"}
    report, counters = counted("triangle", bench("allreduce", "1M"), **env)
    links = [link for link in tomllib.loads(report["topology"])["link"] if not link.get("standby")]
    assert {frozenset(link["ends"]) for link in links} == {
        frozenset(("n0:ib_eth0", "n1:ib_eth0")),
        frozenset(("n1:ib_eth1", "n2:ib_eth0")),
        frozenset(("n2:ib_eth1", "n0:ib_eth1")),
    }
    assert counters["bytes_sent"] > 4 << 20


@lab
def test_an_infiniband_port_with_no_ip_address_joins_a_network_that_has_them(counted, tmp_path):
    (tmp_path / "device/net/eth0").mkdir(parents=True)
    (tmp_path / "device/net/eth0/dev_port").write_text("0\n")
    script = on("n1", "unset FAKE_VERBS_SYSFS; export MESHCCL_IGNORE=eth0") + 'exec "$@"'
    command = ["sh", "-c", script, "sh", *bench("allreduce", "1M")]
    env = {"FAKE_VERBS_PROFILE": "infiniband", "FAKE_VERBS_SYSFS": tmp_path}
    report, _ = counted("switch:3", command, **env)
    links = [link for link in tomllib.loads(report["topology"])["link"] if not link.get("standby")]
    assert {"n0:eth0", "n1:ib_eth0", "n2:eth0"} < {end for link in links for end in link["ends"]}
    assert report["transports"] == ["verbs"]


@lab
@pytest.mark.parametrize("size", ["8", "8K"])
def test_a_small_allreduce_is_one_crossing_and_one_posted_send_per_peer(counted, size):
    plan = meshccl("plan", "mesh:4", "--collective", "allreduce", "--size", size, "--json")
    assert [json.loads(plan.stdout)[key] for key in ("algorithm", "steps")] == ["direct", 1]
    calls, pairs = 600, 4 * 3
    # Where ranks share cores, the selector would rather have fewer messages than fewer crossings.
    command = bench("allreduce", size, "--placement", "out", iterations=calls)
    report, counters = counted("mesh:4", command, MESHCCL_ALGORITHM="direct")
    assert report["results"][0]["steps"] == 1
    # Joining, heartbeats and the benchmark's own calls add a few.
    assert calls * pairs <= counters["sends"] <= calls * pairs * 1.25


@lab
@pytest.mark.parametrize("collective", ["allreduce", "allgather", "broadcast"])
def test_registered_bulk_data_moves_by_write_alone(counted, collective):
    _, counters = counted("mesh:4", bench(collective, "16M", "-R", 1))
    assert counters["bytes_written"] >= 3 * (16 << 20)
    assert counters["bytes_sent"] < counters["bytes_written"] / 100


@lab
@pytest.mark.parametrize("fault", ["FAKE_VERBS_LOSE", "FAKE_VERBS_DAMAGE"])
def test_a_send_only_job_outlives_lost_and_damaged_messages(counted, fault):
    command = bench("allreduce", "8,48K,1M", iterations=10)
    env = {"FAKE_VERBS_PROFILE": "apple", fault: 401}
    _, counters = counted("triangle", command, **env)
    assert counters["sabotaged"] >= 2


@lab
def test_a_job_mixes_verbs_and_tcp(counted):
    report, counters = counted("triangle", bench(), FAKE_VERBS_INTERFACES="eth0")
    assert sorted(report["transports"]) == ["tcp", "verbs"]
    assert counters["bytes_sent"] > 1 << 20


@lab
def test_a_low_memlock_limit_gives_tcp_and_says_how_to_fix_it():
    command = ["prlimit", "--memlock=65536", *bench("allreduce")]
    result = run_lab("pair", command, env=FAKE | {"FAKE_VERBS_MEMLOCK": 1})
    assert report_in(result.stdout)["transports"] == ["tcp"]
    assert "ulimit -l unlimited" in result.stderr


@lab
def test_a_device_that_cannot_be_opened_gives_tcp_and_says_why(tmp_path):
    device = tmp_path / "sys/class/infiniband/roce_eth0"
    device.mkdir(parents=True)
    (device / "parent").write_text("eth0\n")
    env = FAKE | {"FAKE_VERBS_DENIED": 1, "HWLOC_FSROOT": tmp_path}
    result = run_lab("pair", bench("allreduce"), options=["--unlimited"], env=env)
    assert report_in(result.stdout)["transports"] == ["tcp"]
    assert "roce_eth0: cannot open the device: Permission denied" in result.stderr


@lab
@pytest.mark.parametrize("profile", ["connectx7", "apple"])
def test_a_silently_pulled_cable_is_gone_round_and_taken_back(profile):
    env = FAKE | {"FAKE_VERBS_PROFILE": profile}
    with start_lab("triangle", [built("steady_load"), "1M"], env=env) as job:
        job.wait_for(r"^\d+ \d+ \d+")
        job.labctl("pull", "--silent", 0)
        job.wait_for("is down")
        job.wait_for(r"^\d+ \d+ \d+", count=job.stdout.count("\n") + 3)
        job.labctl("plug", 0)
        job.wait_for("is back")
        job.labctl("signal", 0, "USR1")
        job.finish()


@lab
@pytest.mark.parametrize(
    ("wiring", "macos"), [("triangle", "26.2"), ("ring:4", "26.3"), ("mesh:5", "27.0")]
)
def test_all_collectives_on_macs_with_a_cable_pulled_meanwhile(wiring, macos):
    env = FAKE | {"FAKE_VERBS_PROFILE": "apple", "FAKE_VERBS_MACOS": macos, "MESHCCL_LOG": "info"}
    with start_lab(wiring, bench("all", "8,48K,600K"), env=env) as job:
        job.wait_for("joined")
        job.labctl("pull", 0)
        job.wait_for("is down")
        assert "verbs-uc" in report_in(job.finish().stdout)["transports"]


@lab
@pytest.mark.parametrize("wiring", ["triangle", "mesh:5"])
def test_all_collectives_on_macs(counted, wiring):
    report, _ = counted(wiring, bench("all", "8,48K,600K"), FAKE_VERBS_PROFILE="apple")
    assert report["transports"] == ["verbs-uc"]


@lab
def test_a_thunderbolt_cable_is_known_by_its_own_rate():
    env = FAKE | {"FAKE_VERBS_PROFILE": "apple"}
    command = [built("meshccl"), "doctor", "--json"]
    output = run_lab("pair", command, options=["--unlimited"], env=env, check=False).stdout
    (cable,) = (cable for cable in json.loads(output)["cables"] if not cable["standby"])
    assert cable["reported_gbps"] == 80


@lab
@pytest.mark.parametrize("hosts", [2, 3])
def test_a_sparks_twins_are_one_cable_on_two_pcie_links(counted, tmp_path, hosts):
    wiring, env = spark.write_ring(tmp_path, hosts), spark.write_host(tmp_path)
    report, _ = counted(wiring, bench("allreduce", "4M", "-R", 1), options=(), **env)
    assert report["transports"] == ["verbs"]
    cables = {}
    for link in tomllib.loads(report["topology"])["link"]:
        if not link.get("standby"):
            cables.setdefault(link["twin"], []).append(link)
    assert len(cables) == (1 if hosts == 2 else hosts)
    for first, second in cables.values():
        assert all(a != b for a, b in zip(first["buses"], second["buses"], strict=True))

"""The NCCL plugin, driven by a harness that calls it as NCCL does."""

import os
import re
import shutil

import pytest

from tests.support.jobs import run, run_lab, run_local, start_lab, start_local
from tests.support.rigs import ROOT, built

VERSIONS = (10, 11, 12)
# Large enough to be striped, and small enough for the lab's slow cables.
STEP_BYTES = 128 << 10


def harness(*scenarios, version=VERSIONS[-1]):
    return [built("nccl_harness"), version, STEP_BYTES, *scenarios]


def passes(result, scenario):
    return result.stdout.count(f"passed {scenario}\n")


def device_speeds(result):
    found = re.findall(r"rank (\d+) has a device of (\d+) Mbit/s", result.stdout)
    return [int(speed) for _, speed in sorted(found)]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_contract_holds_on_one_host(version):
    result = run_local(2, harness("contract", "traffic", version=version))
    assert passes(result, "contract") == passes(result, "traffic") == 2


def test_it_joins_with_no_rank_variable():
    result = run_local(3, harness("forget-rank", "traffic"))
    assert sorted(re.findall(r"joined as rank (\d) of 3", result.stderr)) == ["0", "1", "2"]
    assert passes(result, "traffic") == 3


@pytest.mark.parametrize("version", VERSIONS)
def test_a_failed_init_names_its_cause_through_the_logger(version):
    result = run(harness("init", version=version), check=False)
    assert re.search(r"NCCL WARN NET/meshccl : cannot join the job: .*RANK", result.stderr)
    assert "the plugin returned 5" in result.stderr


def test_it_refuses_to_start_where_ll128_is_allowed():
    result = run(harness("init"), env={"NCCL_PROTO": "LL128,Simple"}, check=False)
    assert re.search(r"NCCL WARN .*allows LL128.*NCCL_PROTO=\^LL128", result.stderr)
    assert "the plugin returned 5" in result.stderr


@pytest.mark.long
def test_it_waits_for_a_rank_that_loads_a_model():
    result = run_local(2, harness("arrive-late", "traffic"), timeout=200)
    assert passes(result, "traffic") == 2


def test_a_dead_rank_fails_its_connections_and_spares_the_rest():
    with start_local(3, harness("rank-dies"), options=["--keep-going"]) as job:
        lines = job.wait_for("is streaming", count=3)
        (victim,) = (line for line in lines if line.startswith("rank 2"))
        os.kill(int(victim.split()[-1]), 9)
        result = job.finish(check=False)
    assert result.stdout.count("got an error") == 2
    assert result.stdout.count("stopped waiting for a connection") == 2
    assert re.search(r"NCCL WARN NET/meshccl : .* rank 2 failed: .* is dead", result.stderr)
    assert passes(result, "rank-dies") == 2


@pytest.mark.lab
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("wiring", "cables"), [("ring:4", [2, 2, 2, 2]), ("line:4", [1, 2, 2, 1])])
def test_rings_and_trees_cross_any_wiring(wiring, cables, version):
    result = run_lab(wiring, harness("traffic", "contract", "exit", version=version))
    assert passes(result, "traffic") == passes(result, "contract") == passes(result, "exit") == 4
    # The lab's cables carry 250 Mbit/s; the margin is for measuring them on a busy machine.
    assert device_speeds(result) == pytest.approx([250 * count for count in cables], rel=0.3)


@pytest.mark.lab
@pytest.mark.parametrize("how", [[], ["--silent"]], ids=["down", "silent"])
def test_a_pulled_cable_loses_nothing(how):
    with start_lab("ring:4", harness("cable-fails")) as job:
        job.wait_for("is streaming", count=4)
        job.labctl("pull", *how, 1)
        assert passes(job.finish(), "cable-fails") == 4


@pytest.mark.gpu
def test_under_real_nccl():
    if not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")
    result = run([ROOT / "scripts/check-nccl-plugin"], timeout=600)
    assert result.stdout.count("passed, through the plugin") == 2

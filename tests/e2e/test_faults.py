"""Pulled cables lose no call, and dead ranks give errors. perf/failover.py does the timing."""

import contextlib
import itertools
import os
import random
import re
import signal
import time

import pytest

from tests.e2e.common import BRISK, assert_all_passed, driver
from tests.support.jobs import Job, run_local, start_lab, start_local

PATIENT = [*BRISK, "--keep-going"]


def wait_for_round(job, state=r"\d+", more=1):
    """Waits for more rounds than so far, with this number of links down."""
    pattern = rf"round \d+ down {state} "
    job.wait_for(pattern, count=len(re.findall(pattern, job.stdout)) + more)


def pull(job, cable, silent):
    job.labctl("pull", cable, *(["--silent"] if silent else []))


def stop_load(job, ranks):
    job.labctl("signal", 0, "USR1")
    result = job.finish()
    assert_all_passed(result, ranks)
    return result


def pull_in_turn(wiring, ranks, pulls, env=None):
    with start_lab(wiring, driver("load", "plain"), options=BRISK, env=env) as job:
        wait_for_round(job)
        for cable, silent in pulls:
            pull(job, cable, silent)
            wait_for_round(job, r"[1-9]\d*", more=2)
            job.labctl("plug", cable)
            wait_for_round(job, "0")
        stop_load(job, ranks)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("wiring", "ranks", "pulls"),
    [
        pytest.param("triangle", 3, [(0, False), (1, True)], marks=pytest.mark.sanitized),
        ("ring:4", 4, [(3, True), (1, False)]),
        ("spark4-mesh", 4, [(0, True), (5, False)]),
    ],
)
def test_a_pulled_cable_loses_no_call_and_is_taken_back(wiring, ranks, pulls):
    pull_in_turn(wiring, ranks, pulls)


@pytest.mark.lab
def test_a_pulled_cable_under_libfabric():
    pull_in_turn("triangle", 3, [(0, True), (1, False)], {"MESHCCL_TRANSPORT": "fabric"})


@pytest.mark.lab
def test_a_job_needs_no_management_network_once_it_has_started():
    with start_lab("triangle", driver("load", "plain"), options=BRISK) as job:
        wait_for_round(job)
        job.labctl("pull", "n0:mgmt0", "n1:mgmt0", "n2:mgmt0")
        pull(job, 0, silent=True)
        wait_for_round(job, more=4)
        stop_load(job, 3)


@pytest.mark.lab
def test_the_management_network_is_the_last_resort():
    with start_lab("pair", driver("load", "plain"), options=BRISK) as job:
        wait_for_round(job)
        pull(job, 0, silent=True)
        wait_for_round(job, r"[1-9]\d*")
        job.labctl("plug", 0)
        stop_load(job, 2)


def survivors_errors(job, count, since):
    """Each survivor's error, by rank. With pytest -s, shows how long the last one took."""
    lines = job.wait_for("^survivor ", count=count, timeout=60)
    parts = [re.match(r"survivor (\d+) at (\S+): (.*)", line).groups() for line in lines]
    print(f"the last error came after {max(float(part[1]) for part in parts) - since:.2f} s")
    return {int(rank): message for rank, _, message in parts}


@pytest.mark.lab
@pytest.mark.parametrize(
    ("wiring", "victim", "name"),
    [
        pytest.param("ring:4", 0, "KILL", marks=pytest.mark.sanitized),
        ("spark4-mesh", 2, "KILL"),
        ("ring:4", 1, "STOP"),
    ],
)
def test_survivors_name_a_dead_rank_and_shrink(wiring, victim, name):
    with start_lab(wiring, driver("load", "shrink"), options=PATIENT) as job:
        wait_for_round(job)
        since = time.monotonic()
        job.labctl("signal", victim, name)
        for message in survivors_errors(job, 3, since).values():
            assert re.search(rf"rank {victim}\b.* is dead", message)
        job.wait_for("shrunk to 3", count=3)
        job.wait_for("passed", count=3)


@pytest.mark.parametrize("victim", [0, 2])
def test_survivors_on_one_host_name_a_dead_rank_and_shrink(victim):
    with start_local(3, driver("load", "shrink"), options=["--keep-going"]) as job:
        wait_for_round(job)
        since = time.monotonic()
        os.kill(int(job.wait_for(f"rank {victim} pid")[0].split()[-1]), signal.SIGKILL)
        for message in survivors_errors(job, 2, since).values():
            assert re.search(rf"rank {victim}\b.* is dead", message)
        assert job.finish(check=False).stdout.count("shrunk to 2") == 2


@pytest.mark.lab
def test_a_partition_gives_both_sides_an_error():
    with start_lab("ring:4", driver("load", "plain"), options=PATIENT) as job:
        wait_for_round(job)
        since = time.monotonic()
        job.labctl("pull", "--silent", "n0:mgmt0", "n1:mgmt0", 1, 3)
        for rank, message in survivors_errors(job, 4, since).items():
            assert re.search(rf"rank {'[23]' if rank < 2 else '[01]'}\b.* is dead", message)
        assert job.finish(check=False).returncode == 3


@pytest.mark.lab
def test_a_pause_shorter_than_the_peer_timeout_is_not_a_death():
    env = {"MESHCCL_PEER_TIMEOUT": 60}
    with start_lab("triangle", driver("load", "plain"), options=BRISK, env=env) as job:
        wait_for_round(job)
        job.labctl("signal", 1, "STOP")
        time.sleep(4)
        job.labctl("signal", 1, "CONT")
        wait_for_round(job, more=3)
        stop_load(job, 3)


def assert_no_growth(output, ranks, **spare):
    """Compares the lows of the middle and last thirds of each rank's samples. Memory is in KiB."""
    lows = {}
    for rank, name in itertools.product(range(ranks), spare):
        samples = [int(n) for n in re.findall(rf"usage rank {rank} .*?{name} (\d+)", output)]
        third = len(samples) // 3
        lows[rank, name] = min(samples[third:-third]), min(samples[-third:])
        print(f"rank {rank}, {name}: {samples[:: max(third // 4, 1)]}, lows {lows[rank, name]}")
    assert [key for key, (old, new) in lows.items() if new > old + spare[key[1]]] == []


def soak(seconds, pause_ms, spare_kib):
    chance = random.Random(1)
    with start_lab("spark4-mesh", driver("load", "soak", pause_ms), options=BRISK) as job:
        wait_for_round(job)
        end = time.monotonic() + seconds
        for faults in itertools.count(1):
            cables = chance.sample(range(6), chance.choice([1, 1, 2]))
            for cable in cables:
                pull(job, cable, silent=chance.random() < 0.5)
            wait_for_round(job, more=chance.randint(1, 6))
            job.labctl("plug", *cables)
            wait_for_round(job, more=chance.randint(1, 12))
            if time.monotonic() > end and job.stdout.count("usage rank 0") >= 6:
                print(f"{faults} faults in {job.stdout.count('round ')} rounds")
                break
        # Each of a rank's links may have been down, and closed, at the earlier samples.
        spare = {"heap": spare_kib, "resident": 16 << 10, "threads": 0, "descriptors": 12}
        assert_no_growth(stop_load(job, 4).stdout, 4, **spare)


@pytest.mark.lab
def test_a_short_soak():
    # The pools and the caches of plans are still filling.
    soak(8, pause_ms=0, spare_kib=32 << 10)


@pytest.mark.lab
@pytest.mark.long
def test_a_long_soak():
    soak(float(os.environ.get("SOAK_SECONDS") or 600), pause_ms=200, spare_kib=2 << 10)


@pytest.mark.lab
@pytest.mark.long
def test_busy_cores_get_no_cable_and_no_rank_blamed():
    seconds = float(os.environ.get("SOAK_SECONDS") or 1800)
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(Job(["sh", "-c", "while :; do :; done"]))
        job = stack.enter_context(start_lab("spark4-mesh", driver("load", "soak")))
        wait_for_round(job)
        time.sleep(seconds)
        result = stop_load(job, 4)
    print(f"{result.stdout.count('round ')} rounds")
    assert re.findall(r".* is (?:down|slow|dead).*", result.stderr) == []
    assert_no_growth(result.stdout, 4, heap=2 << 10, resident=16 << 10, threads=0, descriptors=0)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize(
    "count", [30, pytest.param(int(os.environ.get("SOAK_CYCLES") or 1000), marks=pytest.mark.long)]
)
def test_joining_and_leaving_again_and_again(count, transport):
    result = run_local(
        3, driver("cycles", count), env={"MESHCCL_TRANSPORT": transport}, timeout=900
    )
    assert_no_growth(result.stdout, 3, heap=64, resident=2 << 10, threads=0, descriptors=0)

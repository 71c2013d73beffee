"""No failure is silent, and a pulled cable is no failure."""

import re
import time

import pytest

from tests.drop_in.common import FAKE, assert_passed, driver
from tests.support.jobs import run_local, start_lab, start_local

KEEP_GOING = ["--keep-going"]
CAUSES = {
    "killed": r"rank 1 .*is dead",
    "mismatch": r"(?=.*\b1000\b)(?=.*\b1001\b)(?=.*allreduce).*disagree",
    "large-mismatch": r"(?=.*\b1000000\b)(?=.*\b2000000\b)(?=.*allreduce).*disagree",
    "aborted": r"rank 1 .*(aborted|destroyed)",
}


def assert_every_rank_ends_with_the_cause(result, fault, asks):
    ranks = 3 if "mismatch" in fault else 2
    logged = re.findall(r":(\d+) NCCL WARN meshccl: (.*)", result.stderr)
    if asks:
        causes = re.findall(r"failed: NCCL error [56]: (.*)", result.stdout)
        assert sum(bool(re.search(CAUSES[fault], cause)) for cause in causes) == ranks, result
    else:
        assert len({pid for pid, line in logged if re.search(CAUSES[fault], line)}) == ranks, result
        assert result.stdout.count("gave CUDA error 719") == ranks, result


@pytest.mark.parametrize("asks", [True, False], ids=["asks", "never-asks"])
@pytest.mark.parametrize("fault", CAUSES)
def test_every_rank_ends_with_a_named_cause(fault, asks, tmp_path):
    settings = {"ASKS_FOR_ERRORS": 1} if asks else {"MESHCCL_CUDA_HOLD": "300ms"}
    command = driver(tmp_path, fault)
    result = run_local(3, command, options=KEEP_GOING, env=FAKE | settings, check=False)
    assert_every_rank_ends_with_the_cause(result, fault, asks)


@pytest.mark.long
@pytest.mark.parametrize("fault", CAUSES)
def test_with_no_setting_that_takes_under_15_seconds(fault, tmp_path):
    with start_lab("line:3", driver(tmp_path, fault), options=KEEP_GOING, env=FAKE) as job:
        result = job.finish(check=False)
    seconds = time.time() - (tmp_path / "fault.1").stat().st_mtime
    print(f"{fault}: {seconds:.1f} s")
    assert_every_rank_ends_with_the_cause(result, fault, asks=False)
    assert seconds < 15


def test_the_survivors_shrink_and_go_on(tmp_path):
    command = driver(tmp_path, "shrink-after-death")
    result = run_local(3, command, options=KEEP_GOING, env=FAKE, check=False)
    assert_passed(result, 2, "shrink-after-death")


def test_a_rank_that_is_waited_for_is_named(tmp_path):
    """The two jobs share one wait of 10 s."""
    folders = {name: tmp_path / name for name in ("late-to-join", "late-to-call")}
    for folder in folders.values():
        folder.mkdir()
    with (
        start_local(3, driver(folders["late-to-join"], "late-to-join"), env=FAKE) as joining,
        start_local(3, driver(folders["late-to-call"], "late-to-call"), env=FAKE) as calling,
    ):
        for job, name in ((joining, "late-to-join"), (calling, "late-to-call")):
            job.wait_for(r"NCCL WARN .*has waited \d+ s .*rank 1\b", count=2)
            (folders[name] / "named").touch()
            assert_passed(job.finish(), 3, name)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("how", "settings"),
    [([], {}), (["--silent"], {"MESHCCL_REPRODUCIBLE": 1})],
    ids=["down", "silent"],
)
def test_a_cable_pulled_during_replays_changes_no_bit(how, settings, tmp_path):
    with start_lab("ring:4", driver(tmp_path, "pulled"), env=FAKE | settings) as job:
        job.wait_for("is replaying", count=4)
        job.labctl("pull", *how, 1)
        (tmp_path / "pulled cable").touch()
        result = job.finish()
    assert_passed(result, 4, "pulled")
    assert re.search(r"NCCL WARN .*link", result.stderr)

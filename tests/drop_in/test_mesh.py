"""Communicators from fresh ids share one mesh."""

import re

import pytest

from tests.drop_in.common import FAKE, assert_passed, driver
from tests.support.jobs import run_lab

pytestmark = pytest.mark.lab

INFO = FAKE | {"NCCL_DEBUG": "INFO"}
WARNING = "THE MANAGEMENT NETWORK CARRIES"


def shares_of_the_two_ports(result, total):
    return [
        int(sent) / total for sent in re.search(r"sent (\d+) and (\d+)", result.stdout).groups()
    ]


def joins(result):
    return re.findall(r"joined (\d+) ranks", result.stderr)


def test_ranks_across_a_ring_send_both_ways_round_it(tmp_path):
    result = run_lab("ring:4", driver(tmp_path, "pair-after-world"), env=INFO)
    assert_passed(result, 4, "pair-after-world")
    assert shares_of_the_two_ports(result, 8 << 20) == pytest.approx([0.5, 0.5], abs=0.2)
    assert joins(result) == ["4"]
    assert WARNING not in result.stderr


def test_the_first_communicator_joins_the_whole_job(tmp_path):
    # The lab clears a MESHCCL_ROOT that is set outside it.
    whole_job = ["env", "MESHCCL_ROOT=n0:29600", "MESHCCL_SIZE=4"]
    result = run_lab("ring:4", [*whole_job, *driver(tmp_path, "pairs-only")], env=INFO)
    assert_passed(result, 4, "pairs-only")
    assert sum(shares_of_the_two_ports(result, 1 << 20)) >= 1
    assert joins(result) == ["4"]
    assert WARNING not in result.stderr


def test_ranks_left_on_the_management_network_say_so(tmp_path):
    result = run_lab("ring:4", driver(tmp_path, "pairs-only"), env=INFO)
    assert_passed(result, 4, "pairs-only")
    assert joins(result) == ["2", "2"]
    assert len(re.findall(f"WARN .*{WARNING}.*MESHCCL_ROOT.*MESHCCL_SIZE", result.stderr)) == 4


def test_twenty_communicators_measure_nothing_again(tmp_path):
    result = run_lab("ring:4", driver(tmp_path, "twenty"), env=INFO)
    assert_passed(result, 4, "twenty")
    assert joins(result) == ["4"]

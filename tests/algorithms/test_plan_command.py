"""meshccl plan, as a user runs it."""

import json

import pytest

from tests.support.jobs import meshccl


def plan(*words):
    return json.loads(meshccl("plan", *words, "--json").stdout)


def test_a_large_allreduce_fills_unequal_cables():
    result = plan("spark4-mesh+nocap", "--collective", "allreduce", "--size", "1G")
    assert result["algorithm"] == "packed"
    assert result["bound_gbps"] == pytest.approx(800 / 3)
    assert 0.98 < result["algbw_gbps"] / result["bound_gbps"] <= 1
    assert {row["algorithm"] for row in result["candidates"]} == {
        "ring",
        "tree",
        "direct",
        "packed",
    }


def test_a_small_allreduce_on_a_mesh_takes_one_step():
    result = plan("spark3", "--size", 8)
    assert (result["algorithm"], result["steps"], result["eager"]) == ("direct", 1, True)


def test_a_pair_halves_its_sums_and_pays_for_them_only_if_told_to():
    free = plan("spark2", "--size", "256M")
    assert free["steps"] == 2
    assert free["algbw_gbps"] == pytest.approx(200, rel=0.005)
    charged = plan("spark2", "--size", "256M", "--kib", "100ns", "--reduce", "400ns")
    assert charged["algbw_gbps"] == pytest.approx(8 * 1024 / (2 * 100 + 400 / 2), rel=0.02)


def test_sizes_are_counted_as_nccl_tests_counts_them():
    result = plan("ring:4", "--collective", "all_gather", "--size", "1GiB", "--algorithm", "ring")
    assert result["bytes"] == 1 << 30
    assert result["algbw_gbps"] == pytest.approx(800 / 3, rel=0.01)
    assert result["busbw_gbps"] == pytest.approx(200, rel=0.01)


def test_a_file_and_a_group(tmp_path):
    path = tmp_path / "line.toml"
    path.write_text("".join(f'[[link]]\nends = ["{a}", "b"]\nspeed = "40G"\n' for a in "ac"))
    result = plan(path, "--ranks", "0,2", "--size", 4)
    assert (result["ranks"], result["steps"], result["bound_gbps"]) == (2, 2, pytest.approx(40))


def test_the_table_says_what_is_simulated_and_what_is_untried():
    text = meshccl("plan", "spark5-mesh").stdout
    assert "Simulated" in text
    assert "nobody has reported" in text
    assert "125.0 Gbit/s" in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ring:257"], "from 1 to 256"),
        (["ring:4", "--size", "lots"], "not a size"),
        (["ring:4", "--collective", "shuffle"], "choose from allreduce"),
        (["ring:4", "--collective", "broadcast", "--root", 4], "root 4 is out of range"),
        (["ring:4", "--reduce", "slow"], "--reduce"),
        (["ring:4", "--ranks", "0,0"], "duplicate rank"),
    ],
)
def test_bad_input_names_the_cause(words, cause):
    result = meshccl("plan", *words, check=False)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["plan", "compare"])
def test_every_collective_that_an_error_offers_is_taken(command):
    error = meshccl(command, "ring:4", "--collective", "shuffle", check=False).stderr
    offered = error.partition("choose from ")[2].strip().split(", ")
    assert len(offered) >= 8
    for name in offered:
        meshccl(command, "ring:4", "--collective", name)

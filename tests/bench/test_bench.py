"""meshccl bench: its flags, its table and its JSON."""

import json
import re

import pytest

from tests.support.jobs import meshccl, run_lab, run_local, start_local
from tests.support.rigs import built


def bench(*words):
    return [built("meshccl"), "bench", *words, "-n", 2]


def table_rows(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


def test_the_table_reads_like_that_of_nccl_tests(tmp_path):
    flags = ["-b", 64, "-e", "1M", "-f", 128, "-g", 1, "-J", tmp_path / "out.json"]
    text = run_local(4, bench("all_gather", *flags)).stdout
    rows = table_rows(text)
    assert [row[:5] for row in rows] == [
        [str(size), str(size // 16), "float", "none", "-1"] for size in (64, 8192, 1 << 20)
    ]
    assert all(len(row) == 15 and row[8] == row[12] == "0" for row in rows)
    time_us, algbw, busbw = map(float, rows[-1][5:8])
    assert algbw == pytest.approx((1 << 20) / time_us / 1e3, rel=0.02, abs=1e-4)
    assert busbw == pytest.approx(algbw * 3 / 4, rel=0.02, abs=1e-4)
    assert "# Out of bounds values : 0 OK" in text
    report = json.loads((tmp_path / "out.json").read_text())
    average = float(re.search(r"# Avg bus bandwidth\s*: (\S+)", text)[1])
    assert average == pytest.approx(report["average_busbw_gbps"] / 8, rel=1e-4)
    assert (report["format"], report["version"], report["ranks"]) == ("meshccl-bench", 1, 4)


@pytest.mark.sanitized
def test_every_collective_type_operator_and_root():
    flags = ["--sizes", 1000, "-d", "all", "-o", "all", "-r", "all", "--json"]
    report = json.loads(run_local(3, bench("all", *flags)).stdout)
    distinct = {
        key: {row[key] for row in report["results"]} for key in ("collective", "type", "op")
    }
    assert [len(values) for values in distinct.values()] == [15, 15, 10]
    assert {row["root"] for row in report["results"]} == {-1, 0, 1, 2}
    assert {row["out_of_place"]["wrong"] for row in report["results"]} == {0}
    assert report["wrong"] == 0


def test_groups_registered_buffers_and_several_calls_in_flight():
    flags = ["--sizes", "0,300K", "--split", "div:3", "-R", 1, "-m", 3, "-z", 1, "--json"]
    report = json.loads(run_local(5, bench("alltoallv,sendrecv", *flags)).stdout)
    assert [(row["group"], row["ranks"]) for row in report["results"]] == [(0, 3), (1, 2)] * 4
    assert report["wrong"] == 0


def test_a_wrong_result_is_counted_and_fails_the_run():
    # Both make the same number of calls, but from different data, since rank 1 pairs them.
    script = 'exec "$@" -m $((1 + RANK)) -c $((2 - RANK)) -n $((2 - RANK)) -w 0'
    command = [built("meshccl"), "bench", "allreduce", "--sizes", "4K", "--placement", "out"]
    result = run_local(2, ["sh", "-c", script, "-", *command], check=False)
    assert result.returncode == 1
    assert re.search(r"# Out of bounds values : [1-9]\d* FAILED", result.stdout)


@pytest.mark.lab
def test_in_a_lab_the_bound_is_that_of_the_true_wiring():
    flags = ["--sizes", "64K", "--json"]
    report = json.loads(run_lab("triangle@100G", bench("allreduce,allgather", *flags)).stdout)
    bounds = [row["bound_gbps"] for row in report["results"]]
    assert bounds == pytest.approx([1.5 * 100 / 400, 3 * 100 / 400], rel=0.01)
    assert "[[link]]" in report["lab_wiring"]


@pytest.mark.lab
def test_no_share_is_shown_for_a_run_that_fits_in_a_burst():
    text = run_lab("pair@100G", bench("allreduce", "--sizes", "1K,4M", "--placement", "out")).stdout
    small, large = (row[-1] for row in table_rows(text))
    assert small == "N/A"
    assert 0 < float(large) <= 102


def test_the_defaults_of_nccl_tests_can_be_spelled_out():
    defaults = """--nthreads 1 --ngpus 1 --minbytes 64 --maxbytes 64 --stepbytes 1M --stepfactor 1
        --agg_iters 1 --warmup_iters 1 --run_cycles 1 --parallel_init 0 --check 1 --op sum
        --datatype float --root 0 --blocking 0 --stream_null 0 --timeout 0 --cudagraph 0
        --report_cputime 0 --report_timestamps 0 --average 1 --local_register 0 --cta_policy 0
        --device_implementation 0 --device_cta_count 16 --memory 0 --unalign 0 --per_iter_timing 0
        --per_iter_skip 0 --tuning 0"""
    (row,) = table_rows(run_local(2, bench("allreduce", *defaults.split())).stdout)
    assert (len(row), row[0], row[8], row[12]) == (15, "64", "0", "0")


def test_cycles_timestamps_percentiles_and_unaligned_buffers():
    flags = "--sizes 4K -r -1 -N 3 -S 1 -I 1 -K 1 -C 1 -u 3 -z 3 -R 2 -p 1 -M 1 -U 1 -x 2"
    text = run_local(2, bench("reduce", *flags.split())).stdout
    rows = table_rows(text)
    assert [row[4] for row in rows] == ["0", "1"] * 3
    assert "cputime" in text
    for row in rows:
        assert row[8] == row[12] == "0"
        assert row[15] == row[16]  # One sample is left, so it is both the median and the tail.
        assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", " ".join(row[17:]))


def test_zero_cycles_run_for_ever():
    with start_local(1, bench("allreduce", "--sizes", 8, "-N", 0)) as job:
        assert len(job.wait_for(r"^ +8 +2 +float", count=50)) >= 50


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["allreducev"], "is not a collective"),
        (["allreduce", "-b", "2M", "-e", "1M"], "is more than -e"),
        (["allreduce", "-b", "ten"], "ten"),
        (["allreduce", "-b", 1, "-e", "1G", "-i", 1], "more than 100000 sizes"),
        (["allreduce", "-n", 0], "-n is 0"),
        (["allreduce", "-o", "xor"], "not defined for -d float"),
        (["allreduce", "-g", 8], "one process for each rank"),
        (["allreduce", "-D", 1], "can only be 0"),
        (["allreduce", "-p", 2], "-p is 2"),
        (["allreduce", "-K", 20], "-K is 20"),
        (["allreduce", "-N", 0, "--json"], "never ends"),
        (["allreduce", "--device", "gpu"], "give cpu or cuda"),
        (["allreduce", "-G", 2], "add --device cuda"),
        (["allreduce", "--device", "cuda", "-G", 2, "-y", 1], "null stream"),
        (["allreduce", "--device", "cuda", "-G", 2, "-n", 200000], "one graph may hold"),
        (["allreduce", "--split", 2], "give mod:N or div:N"),
        (["allreduce"], "describes no job"),
    ],
)
def test_bad_flags(words, message):
    result = meshccl("bench", *words, check=False)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["broadcast", "-r", 2], "give a rank below 2"),
        (["allreduce", "--sizes", "15T"], "give a smaller size"),
        (["allreduce", "-J", "/no/such/folder/out.json"], "cannot write"),
    ],
)
def test_bad_flags_that_only_a_job_can_see(words, message):
    result = run_local(2, bench(*words), check=False)
    assert result.returncode == 1
    assert message in result.stderr

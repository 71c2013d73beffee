"""NCCL's semantics and settings, on the fake CUDA driver."""

import re
import socket

import pytest

from tests.drop_in.common import CALLERS, FAKE, assert_passed, driver, drop_in
from tests.support.jobs import run, run_lab, run_local


@pytest.mark.parametrize(
    "scenario",
    ["collectives", "operators", "groups", "wrong-calls", "init", "non-blocking", "split"],
)
def test_it_behaves_as_nccl_does(scenario, tmp_path):
    assert_passed(run_local(3, driver(tmp_path, scenario), env=FAKE), 3, scenario)


@pytest.mark.parametrize("caller", CALLERS)
def test_a_callers_sequence_passes_with_no_warning(caller, tmp_path):
    settings = FAKE | {"VLLM_NCCL_SO_PATH": drop_in()}
    result = run_local(4, driver(tmp_path, caller), env=settings)
    assert_passed(result, 4, caller)
    assert [line for line in result.stderr.splitlines() if "has waited" not in line] == []


def test_an_abort_after_the_last_call_spares_a_slower_rank(tmp_path):
    assert_passed(run_local(2, driver(tmp_path, "abort-when-done"), env=FAKE), 2, "abort-when-done")


def test_an_abort_ends_a_finalize(tmp_path):
    result = run_local(2, driver(tmp_path, "abort-while-finalizing"), env=FAKE)
    assert_passed(result, 2, "abort-while-finalizing")


def test_a_process_that_exits_while_it_waits_to_join_is_not_taken_for_dead(tmp_path):
    result = run_local(2, driver(tmp_path, "exit-while-joining"), env=FAKE)
    assert_passed(result, 2, "exit-while-joining")
    assert "dead" not in result.stderr


def test_one_thread_drives_two_gpus(tmp_path):
    result = run_local(2, driver(tmp_path, "two-gpus"), env=FAKE | {"FAKE_CUDA_DEVICES": 2})
    assert_passed(result, 2, "two-gpus")


def test_a_machine_with_no_gpu_gets_a_cuda_error(tmp_path):
    result = run(driver(tmp_path, "llama.cpp"), env=FAKE | {"FAKE_CUDA_DEVICES": 0}, check=False)
    assert "gave 1: ncclCommInitRankConfig: cuInit failed with CUDA error 100" in result.stdout


@pytest.mark.parametrize(
    ("level", "version", "info"), [("", 0, 0), ("VERSION", 1, 0), ("warn", 1, 0), ("INFO", 1, 2)]
)
def test_nccl_debug_sets_what_is_shown(level, version, info, tmp_path):
    log = run(driver(tmp_path, "llama.cpp"), env=FAKE | {"NCCL_DEBUG": level}).stderr
    assert log.count("NCCL version 2.28.9+meshccl") == version
    assert log.count("NCCL INFO meshccl: rank 0 of 1 is ready") == info


def test_ignored_settings_are_named_once(tmp_path):
    settings = {"NCCL_IB_HCA": "mlx5", "NCCL_ALGO": "Ring", "NCCL_SOCKET_IFNAME": "lo"}
    log = run(driver(tmp_path, "llama.cpp"), env=FAKE | settings).stderr
    (names,) = re.findall(r"ignores (.*);", log)
    assert {"NCCL_ALGO", "NCCL_IB_HCA"} <= set(names.split(", "))
    assert "NCCL_SOCKET_IFNAME" not in names


def test_nccl_comm_id_needs_no_exchange_of_ids(tmp_path):
    # A socket that is bound and does not listen keeps the port from other programs.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        settings = FAKE | {"NCCL_COMM_ID": f"127.0.0.1:{holder.getsockname()[1]}"}
        result = run_local(3, driver(tmp_path, "ids-made-apart"), env=settings)
    assert_passed(result, 3, "ids-made-apart")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"NCCL_COMM_ID": "nowhere"}, "with NCCL_COMM_ID=nowhere: .*HOST:PORT"),
        ({"NCCL_SOCKET_IFNAME": "=l"}, "with NCCL_SOCKET_IFNAME==l: no interface .* among .*lo"),
        ({"MESHCCL_ROOT": "nowhere", "MESHCCL_SIZE": 2}, "MESHCCL_ROOT is .*HOST:PORT"),
        (
            {"NCCL_COMM_ID": "127.0.0.1:1", "MESHCCL_ROOT": "127.0.0.1:1", "MESHCCL_SIZE": 2},
            "give each a port of its own",
        ),
    ],
)
def test_a_wrong_setting_is_named(settings, message, tmp_path):
    result = run(driver(tmp_path, "llama.cpp"), env=FAKE | settings, check=False)
    assert re.search(f"gave 4: .*{message}", result.stdout)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("choice", "cable", "management"),
    [("", True, True), ("eth", True, False), ("=mgmt0,eth", False, True), ("^mgmt", True, False)],
)
def test_nccl_socket_ifname_chooses_the_addresses_in_an_id(choice, cable, management, tmp_path):
    settings = FAKE | {"NCCL_SOCKET_IFNAME": choice}
    assert_passed(
        run_lab("line:2", driver(tmp_path, "abort-when-done"), env=settings), 2, "abort-when-done"
    )
    unique_id = (tmp_path / "early end").read_bytes()
    # Each address follows its IP version.
    assert (bytes([4, 10, 1, 0]) in unique_id) == cable
    assert (bytes([4, 192, 168]) in unique_id) == management

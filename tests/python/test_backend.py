"""The PyTorch backend, and the examples that use it."""

import re

import pytest

from tests.python.environments import FAKE_CUDA, RANKS, assert_all_checks_passed, torch_python
from tests.support.jobs import run, run_lab, run_local

BACKEND = RANKS / "backend.py"
STREAMS = RANKS / "streams.py"
# A stand-in for a CUDA tensor is pageable memory, which a Spark's GPU reaches.
STAND_INS = FAKE_CUDA | {"FAKE_CUDA_PROFILE": "spark"}


def check_backend(python, device):
    output = run_local(
        3, [python, BACKEND, device], env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=600
    ).stdout
    assert_all_checks_passed(BACKEND, output, 3)
    print(re.findall(r"\d+ cases equal Gloo's.*", output)[0])


def check_lifetime(python):
    program = RANKS / "lifetime.py"
    output = run_local(2, [python, program], env={"GLOO_SOCKET_IFNAME": "lo"}).stdout
    assert_all_checks_passed(program, output, 2)
    assert output.count(f"the last sum is {2 << 20}") == 2


def check_models(python, *models):
    """One torchrun on each host of a ring that has no routes and no forwarding."""
    torchrun = (
        'exec "$0" -m torch.distributed.run --nnodes 4 --node-rank "$MESHCCL_LAB_INDEX" '
        '--master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" "$@"'
    )
    command = ["sh", "-c", torchrun, python, RANKS / "models.py", *models]
    # The lab reaches nothing outside itself.
    env = {"HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    output = run_lab("ring:4", command, options=["--per-host"], env=env, timeout=600).stdout
    print(output)
    for model in models:
        assert output.count(f"{model} matches one process") == 4
    return output


@pytest.mark.python
def test_backend(python):
    check_backend(python, "cpu")


@pytest.mark.python
def test_backend_with_stand_ins_for_cuda_tensors(python):
    env = STAND_INS | {"GLOO_SOCKET_IFNAME": "lo"}
    result = run_local(3, [python, BACKEND, "cuda"], env=env, timeout=600)
    assert_all_checks_passed(BACKEND, result.stdout, 3, but="dtensor|ddp")
    assert "fake CUDA" not in result.stderr


@pytest.mark.python
def test_stream_order_with_stand_ins(python):
    result = run_local(2, [python, STREAMS], env=STAND_INS)
    assert_all_checks_passed(STREAMS, result.stdout, 2)
    assert "fake CUDA" not in result.stderr


@pytest.mark.python
def test_joining_and_leaving(python):
    check_lifetime(python)


@pytest.mark.python
def test_workers_of_multiprocessing_end_without_destroying_their_group(python, tmp_path):
    program = RANKS / "workers.py"
    assert_all_checks_passed(program, run([python, program, tmp_path]).stdout, 1)


@pytest.mark.python
def test_models_match_one_process_while_cables_are_pulled(python):
    download = """
from huggingface_hub import hf_hub_download
from transformers import GPT2LMHeadModel  # Compiled once here, and not by each rank.
for name in "config.json model.safetensors tokenizer.json tokenizer_config.json".split():
    hf_hub_download("openai-community/gpt2", name)
"""
    run([python, "-c", download], timeout=600)
    output = check_models(python, "ddp", "fsdp2", "gpt2")
    # A quarter of the 124M, and all of the positions and norms.
    assert "rank 0 holds 31.7M parameters" in output


@pytest.mark.long
def test_oldest_pytorch():
    python = torch_python("2.8")
    assert run([python, "-c", "import torch; print(torch.__version__)"]).stdout.startswith("2.8.")
    check_backend(python, "cpu")
    check_lifetime(python)
    check_models(python, "ddp", "fsdp2")


@pytest.mark.gpu
def test_cuda_tensors(gpu, python):
    check_backend(python, "cuda")
    assert_all_checks_passed(STREAMS, run_local(2, [python, STREAMS]).stdout, 2)

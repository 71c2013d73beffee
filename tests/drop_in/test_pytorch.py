"""Stock PyTorch with the drop-in preloaded."""

import shutil
from pathlib import Path

import pytest

from tests.drop_in.common import CALLERS, assert_passed, driver, drop_in
from tests.python.environments import torch_python
from tests.support.jobs import run, run_local
from tests.support.rigs import ROOT

HERE = Path(__file__).parent


def require_gpu():
    if not shutil.which("nvidia-smi"):
        pytest.skip("there is no NVIDIA GPU")


@pytest.mark.python
def test_every_nccl_name_that_pytorch_imports_resolves_to_the_drop_in():
    output = run([torch_python(), HERE / "torch_imports.py"], env={"LD_PRELOAD": drop_in()}).stdout
    providers = dict(line.split(" ", 1) for line in output.splitlines())
    assert {"ncclAllReduce", "ncclCommSplit"} <= providers.keys()
    assert providers == dict.fromkeys(providers, drop_in())


@pytest.mark.gpu
def test_pytorchs_stock_nccl_backend_runs_on_the_drop_in():
    require_gpu()
    command = ["env", f"LD_PRELOAD={drop_in()}", torch_python(), HERE / "torch_rank.py"]
    result = run_local(2, command, env={"NCCL_DEBUG": "INFO", "PYTHONPATH": ROOT}, timeout=600)
    assert_passed(result, 2, "torch")
    assert "meshccl: rank 1 of 2 is ready" in result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("scenario", ["collectives", "operators", "groups", "split", *CALLERS])
def test_the_drop_in_on_a_real_driver(scenario, tmp_path):
    require_gpu()
    assert_passed(run_local(2, driver(tmp_path, scenario), timeout=600), 2, scenario)

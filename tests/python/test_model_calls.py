"""The calls that `meshccl compare --model` expects, beside those that a model really makes."""

import json
import re

import pytest

from tests.python.environments import RANKS
from tests.support.jobs import meshccl, run_lab


@pytest.mark.python
def test_predicted_calls_are_those_of_a_tensor_parallel_model(python, tmp_path):
    # The lab reaches nothing outside itself.
    env = {"HF_HUB_OFFLINE": 1, "GLOO_SOCKET_IFNAME": "eth0"}
    command = [python, RANKS / "traced_model.py", tmp_path, 7]
    output = run_lab("pair", command, env=env, timeout=600).stdout
    traced = json.loads(re.search(r"traced (.*)", output)[1])
    words = ["compare", "pair", "--model", tmp_path, "--prompt", 7, "--json"]
    predicted = json.loads(meshccl(*words).stdout)["wirings"][0]["predicted"]["model"]["tensor"]
    assert traced == {name: predicted[name]["calls"] for name in ("prefill", "decode")}

"""What compare advises, with and without a model."""

import json

import pytest

from tests.support.jobs import meshccl
from tests.support.rigs import ROOT

SPARKS = ["spark4-switch", "spark4-mesh", "spark4-ring"]
MODELS = ROOT / "tests" / "fuzz" / "corpus" / "model"


def compare(*words):
    return json.loads(meshccl("compare", *words, "--json").stdout)


def advice(*words):
    recommendation = compare(*words)["recommendation"]
    return recommendation["wiring"], " ".join(recommendation["sentences"])


def test_the_report_ends_with_the_advice():
    text = meshccl("compare", *SPARKS).stdout
    last = " ".join(text.split("\n\n")[-1].split())
    assert last.startswith("Recommendation (simulated)")
    assert "choose spark4-ring: the difference between" in last
    assert "too small to matter" in last
    assert "If experts are spread over the ranks, choose spark4-mesh" in last


def test_the_work_decides():
    assert advice(*SPARKS, "-c", "alltoall")[0] == "spark4-mesh"
    wiring, text = advice("mac4-chain", "mac4-mesh")
    assert wiring == "mac4-mesh"
    assert "on mac4-chain: 2.0 times as long" in text
    assert advice("ring:4@10G", "switch:4@100G", "--workload", "tp2-dp")[0] == "switch:4@100G"
    assert advice("switch:4@100G", "mesh:4@10G", "--switch", "50us")[0] is None


def test_wirings_of_different_sizes_are_ranked_only_by_a_whole_step():
    wiring, text = advice("spark2", "spark3")
    assert wiring is None
    assert "differ in their number of ranks" in text
    assert advice("spark2", "spark3", "--workload", "tp-decode")[0] == "spark3"


@pytest.mark.parametrize(
    ("name", "layers", "hidden", "vocabulary"),
    [("dense", 80, 8192, 128256), ("experts", 61, 7168, 129280), ("nested", 64, 5120, 151936)],
)
def test_a_model_gives_its_calls(name, layers, hidden, vocabulary):
    words = ["--model", MODELS / f"{name}.json", "--batch", 3, "--prompt", 100]
    model = compare("spark4-ring", *words)["wirings"][0]["predicted"]["model"]
    assert model["tensor"]["decode"]["calls"] == [
        {"collective": "allreduce", "bytes": 3 * hidden * 2, "count": 2 * layers + 1},
        {"collective": "allgather", "bytes": 3 * vocabulary * 2, "count": 1},
    ]
    send = {"collective": "sendrecv", "bytes": 100 * hidden * 2, "count": 3}
    assert model["pipeline"]["prefill"]["calls"][0] == send
    assert model["pipeline"]["decode"]["us_per_token"] < model["tensor"]["decode"]["us_per_token"]
    assert ("expert" in model) == (name == "experts")
    if name == "experts":
        exchange = {"collective": "all-to-all", "bytes": 25 * 8 * hidden * 2, "count": 2 * 58}
        assert model["expert"]["prefill"]["calls"] == [exchange]


def test_heads_that_do_not_divide_are_named():
    text = " ".join(meshccl("compare", "spark3", "--model", MODELS / "dense.json").stdout.split())
    assert "Communication per token of llama (simulated)" in text
    assert "its 64 heads do not divide by 3" in text
    assert "With pipeline parallelism" in text

"""Ranks die at seeded moments of a real join, which the simulated fault search cannot reach."""

import random
import re
import signal

import pytest

from tests.e2e.common import BRISK, driver
from tests.support.jobs import start_lab

pytestmark = pytest.mark.lab

WIRINGS = {"triangle": 3, "ring:4": 4, "line:4": 4, "switch:4": 4, "spark4-mesh": 4, "mesh:5": 5}


def check_survivors(seed, how):
    chance = random.Random(seed)
    wiring, ranks = chance.choice(sorted(WIRINGS.items()))
    victims = chance.sample(range(ranks), chance.choice([1, 2]))
    deaths = [word for rank in victims for word in (rank, int(how), chance.uniform(0, 1.1))]
    survivors = "".join(str(rank) for rank in range(ranks) if rank not in victims)
    options = [*BRISK, "--keep-going"]
    # A rank that dies before it reaches the root is named only when this has passed.
    env = {"MESHCCL_TIMEOUT": 10}
    with start_lab(wiring, driver("doomed", *deaths), options=options, env=env) as job:
        lines = job.wait_for(f"^survivor [{survivors}] ", count=len(survivors), timeout=60)
    print(wiring, deaths, *lines)
    for line in lines:
        named = re.findall(r"\branks? (\d+(?:, \d+)*)", line)
        assert set(victims) & {int(rank) for some in named for rank in some.split(", ")}
    if 0 not in victims:  # The root lives, and gives everyone one verdict.
        assert len({line.split(": ", 1)[1] for line in lines if " joining: " in line}) <= 1


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.long] if n >= 4 else []) for n in range(200)]
)
def test_survivors_name_a_rank_that_was_killed(seed):
    check_survivors(seed, signal.SIGKILL)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(200, 210))
def test_survivors_name_a_rank_that_stopped(seed):
    check_survivors(seed, signal.SIGSTOP)

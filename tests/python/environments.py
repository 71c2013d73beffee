"""Python environments for the tests, and the programs that run in them."""

import os
import re
from pathlib import Path

from tests.support.jobs import run
from tests.support.rigs import BUILD, ROOT

RANKS = Path(__file__).parent / "ranks"
FAKE_CUDA = {"LD_LIBRARY_PATH": BUILD / "lib/fake_cuda"}


def torch_python(*version):
    # Compiling PyTorch's sources anew would cost every rank ten seconds.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [ROOT / "scripts" / "python-env", *version]
    return run(command, env={"MESHCCL_BUILD": BUILD}, timeout=1200).stdout.strip()


def clean_environment(python, folder, requirement):
    """The bin folder of a new environment that holds only NumPy and `requirement`."""
    run([python, "-m", "venv", folder])
    run([folder / "bin" / "pip", "install", "--no-compile", "numpy", requirement], timeout=1800)
    return folder / "bin"


def assert_all_checks_passed(program, output, ranks, but=None):
    checks = re.findall(r"^def (check_\w+)", program.read_text(), re.MULTILINE)
    checks = [name for name in checks if not (but and re.search(but, name))]
    assert checks
    assert {name: output.count(f"passed {name}\n") for name in checks} == dict.fromkeys(
        checks, ranks
    )

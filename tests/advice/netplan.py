"""Asks netplan what a file would configure, in a scratch root, so that nothing is applied."""

import re
import shutil
import tempfile
from pathlib import Path

from tests.support.jobs import run
from tests.support.rigs import missing

# What `netplan generate` runs, before it tells the host's udev and systemd to reload.
GENERATORS = ("/usr/libexec/netplan/generate", "/lib/netplan/generate")


def generate(path: Path) -> dict[str, str]:
    """Each device's address, which is empty if it has only its link-local one."""
    program = next(filter(shutil.which, GENERATORS), None) or missing("netplan is not installed")
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "etc/netplan")
        folder.mkdir(parents=True)
        shutil.copy(path, folder / "60-meshccl.yaml")
        assert run([program, "--root-dir", root]).stderr == ""
        units = [unit.read_text() for unit in Path(root, "run/systemd/network").glob("*.network")]
    settings = [dict(re.findall(r"(\w+)=(.*)", unit)) for unit in units]
    assert all(unit["LinkLocalAddressing"] == "ipv6" for unit in settings)
    return {unit["Name"]: unit.get("Address", "") for unit in settings}

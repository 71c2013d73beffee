"""Programs from Debian packages that would start a service if they were installed."""

import fcntl
import subprocess
import tempfile
from pathlib import Path

from tests.support.rigs import ROOT, missing, require_program


def unpacked_program(package: str, path: str) -> str:
    """The system's own `path` if it has one; else the package's, kept under .cache/."""
    if Path("/", path).exists():
        return f"/{path}"
    cache = ROOT / ".cache/programs"
    cache.mkdir(parents=True, exist_ok=True)
    program = cache / Path(path).name
    with (cache / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=cache) as work:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            require_program("apt-get")
            script = 'apt-get download "$0" && dpkg -x ./*.deb tree'
            result = subprocess.run(
                ["sh", "-c", script, package], cwd=work, capture_output=True, text=True, check=False
            )
            if result.returncode != 0:
                missing(f"cannot download {package}: {result.stderr[-500:]}")
            Path(work, "tree", path).rename(program)
    return str(program)

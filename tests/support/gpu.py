"""Finds this machine's CUDA driver, and reports what the tests of the `gpu` group did on it."""

import ctypes
import functools
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from tests.support.rigs import built


@dataclass(frozen=True)
class Driver:
    path: str
    description: str


def _ask_driver() -> None:
    """Prints the driver's path and what it drives. It runs in a process of its own."""
    cuda = ctypes.CDLL("libcuda.so.1")
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetName(name, len(name), 0):
        sys.exit(1)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    with open("/proc/self/maps", encoding="utf-8") as maps:
        print(re.findall(r"(?m) (/.*/libcuda\.so.*)$", maps.read())[0])
    print(f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}")


@functools.cache
def find_driver() -> Driver | None:
    command = [sys.executable, "-m", __name__]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    return Driver(*result.stdout.splitlines()) if result.returncode == 0 else None


def require_driver() -> Driver:
    return find_driver() or pytest.skip("this machine has no GPU")


def table(reports: Sequence[pytest.TestReport]) -> str:
    """Markdown, with a row for each test. A test may add a note with record_property."""
    driver = find_driver()
    version = subprocess.check_output([built("meshccl"), "--version"], text=True).strip()
    lines = [
        f"{version}; {driver.description if driver else 'no GPU'}; {platform.platform()}",
        "",
        "| Test | Result | Seconds | Note |",
        "|---|---|---|---|",
    ]
    for report in sorted(reports, key=lambda each: each.nodeid):
        notes = [str(value) for _, value in report.user_properties]
        if isinstance(report.longrepr, tuple):
            notes.append(report.longrepr[2].removeprefix("Skipped: "))
        name = report.nodeid.split("::")[-1].removeprefix("test_")
        cells = [name, report.outcome, f"{report.duration:.0f}", "; ".join(notes)]
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)


if __name__ == "__main__":
    _ask_driver()

"""Sorts the tests into groups, and checks that each has its rig."""

import pytest

from tests.support import gpu, rigs

GROUPS = ("quick", "lab", "rdma", "python", "gpu", "long")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if not any(item.get_closest_marker(group) for group in GROUPS):
            item.add_marker("quick")
    if "long" not in config.getoption("markexpr"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("lab"):
        rigs.require_lab()


def pytest_terminal_summary(terminalreporter):
    outcomes = ("passed", "failed", "error", "skipped")
    reports = [each for name in outcomes for each in terminalreporter.stats.get(name, [])]
    if terminalreporter.config.getoption("markexpr") == "gpu":
        terminalreporter.write_sep("=", "please paste this into your report")
        terminalreporter.write_line(gpu.table(reports))

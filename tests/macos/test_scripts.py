"""What the scripts do on macOS, with stand-ins for its tools that record their arguments."""

import os

import pytest

from tests.support.jobs import run
from tests.support.rigs import ROOT


@pytest.fixture
def on_a_mac(tmp_path):
    """Runs a command, and returns the calls that it made."""
    tools, calls = tmp_path / "tools", tmp_path / "calls"
    record = f'echo "${{0##*/}} $*" >>"{calls}"'
    scripts = {"uname": "echo Darwin", "otool": 'cat "$2"'}
    scripts |= dict.fromkeys(("brew", "apt-get", "install_name_tool", "codesign"), record)
    tools.mkdir()
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)

    def calls_of(*command):
        run(command, env={"PATH": f"{tools}:{os.environ['PATH']}"})
        return calls.read_text().splitlines()

    return calls_of


def write_binary(path, *needed):
    """A stand-in holds what `otool -l` prints of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    command = "          cmd LC_LOAD_DYLIB\n      cmdsize 56\n         name {} (offset 24)\n"
    path.write_text("".join(map(command.format, needed)))


def test_packages_come_from_homebrew(on_a_mac):
    (call,) = on_a_mac(ROOT / "scripts/install-packages", "build", "lab")
    assert call.startswith("brew install")
    assert {"cmake", "fmt", "hwloc", "libsodium"} <= set(call.split())


def test_the_wheel_gets_homebrew_s_libraries_and_none_of_the_system_s(on_a_mac, tmp_path):
    prefix, fmt = tmp_path / "prefix", tmp_path / "brew/fmt/lib/libfmt.12.dylib"
    system, own = "/usr/lib/libSystem.B.dylib", "@rpath/libmeshccl.0.dylib"
    write_binary(fmt, system)
    (fmt.parent.parent / "LICENSE").write_text("terms")
    write_binary(prefix / "bin/meshccl", own, fmt, system)
    write_binary(prefix / "lib/libmeshccl.0.dylib", fmt, system)
    write_binary(prefix / "lib/libmeshccl-mpi.so", own, system)
    variables = {
        "prefix": prefix,
        "library_dir": prefix / "lib",
        "CMAKE_INSTALL_PREFIX": tmp_path / "wheel",
        "CMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM": "macos+macho",
        "CMAKE_GET_RUNTIME_DEPENDENCIES_COMMAND": "otool",
    }
    options = [f"-D{name}={value}" for name, value in variables.items()]
    calls = on_a_mac("cmake", *options, "-P", ROOT / "integrations/python/BundleMachO.cmake")

    package = tmp_path / "wheel/meshccl"
    binaries = ["bin/meshccl", "lib/libmeshccl.0.dylib", "lib/libmeshccl-mpi.so", f"lib/{fmt.name}"]
    files = {str(path.relative_to(package)) for path in package.rglob("*") if path.is_file()}
    assert files == {*binaries, "licenses/libfmt/LICENSE"}
    changes = f"-add_rpath @loader_path/../lib -change {fmt} @rpath/{fmt.name}"
    for binary in binaries:
        changed = calls.index(f"install_name_tool {changes} {package / binary}")
        assert calls[changed + 1] == f"codesign --force --sign - {package / binary}"

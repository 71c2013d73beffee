"""What a user gets from `cmake --install` and from the Debian package."""

import re
from pathlib import Path

import pytest

from tests.support.jobs import meshccl, run, run_lab, run_local
from tests.support.rigs import BUILD, ROOT, built, require_program

C_OUTPUT = [f"rank {rank} of 4: 4 6 14" for rank in range(4)]
CPP_OUTPUT = [f"rank {rank}: mean gradient 1.5, last rank's loss 0.25" for rank in range(4)]


def lines(result):
    return sorted(result.stdout.splitlines())


def build_project(source: Path, prefix: Path, folder: Path) -> Path:
    run(["cmake", "-S", source, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"])
    run(["cmake", "--build", folder])
    return folder


def library_folder(prefix: Path) -> Path:
    return next(prefix.rglob("libmeshccl.so")).parent


def exported(library: str) -> list[str]:
    listing = run(["nm", "-DC", "--defined-only", built(library)]).stdout
    return [line.split(maxsplit=2)[2] for line in listing.splitlines()]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    run(["cmake", "--install", BUILD, "--prefix", folder / "first"])
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    require_program("dpkg-shlibdeps")
    folder = tmp_path_factory.mktemp("package")
    run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder])
    (deb,) = folder.glob("meshccl_*.deb")
    run(["dpkg-deb", "--extract", deb, folder / "root"])
    return deb, folder / "root/usr"


@pytest.fixture(scope="module")
def packaged_examples(package, tmp_path_factory):
    return build_project(ROOT / "examples", package[1], tmp_path_factory.mktemp("examples"))


def test_the_library_exports_its_public_api_and_nothing_else():
    header = (ROOT / "include/meshccl/meshccl.h").read_text()
    symbols = exported("libmeshccl.so")
    functions = {symbol for symbol in symbols if "::" not in symbol}
    assert functions == set(re.findall(r"^\S.* (meshccl\w+)\(", header, re.MULTILINE))
    names = "Communicator|CudaCommunicator|JobPool|Request|Error|Store|UniqueId|version"
    public = rf"(\w+ (name )?for )?meshccl::({names})\b"
    assert [name for name in set(symbols) - functions if not re.match(public, name)] == []


def test_the_plugin_exports_its_three_tables():
    tables = [f"ncclNetPlugin_v{version}" for version in (10, 11, 12)]
    assert sorted(exported("libnccl-net-meshccl.so")) == tables


def test_a_c_only_project_finds_the_installed_library(prefix, tmp_path):
    version = meshccl("--version").stdout.split()[-1]
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(user C)\n"
        f"find_package(meshccl {version} EXACT REQUIRED)\n"
        f'add_executable(user "{ROOT}/examples/allreduce.c")\n'
        "target_link_libraries(user meshccl::meshccl)\n"
    )
    program = build_project(tmp_path, prefix, tmp_path / "build") / "user"
    assert lines(run([prefix / "bin/meshccl", "run", "-n", 4, "--", program])) == C_OUTPUT


def test_pkg_config_builds_strict_c99(prefix, tmp_path):
    libraries = library_folder(prefix)
    search = {"PKG_CONFIG_PATH": libraries / "pkgconfig"}
    flags = run(["pkg-config", "--cflags", "--libs", "meshccl"], env=search).stdout.split()
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run(["cc", *strict, ROOT / "examples/allreduce.c", *flags, "-o", tmp_path / "user"])
    assert lines(run_local(4, [tmp_path / "user"], env={"LD_LIBRARY_PATH": libraries})) == C_OUTPUT

    version = run(["pkg-config", "--modversion", "meshccl"], env=search).stdout.strip()
    header = (prefix / "include/meshccl/meshccl.h").read_text()
    assert re.findall(r"#define MESHCCL_(?:MAJOR|MINOR|PATCH) (\d+)", header) == version.split(".")


def test_the_package_names_its_needs_and_its_plugin_loads(package):
    deb, usr = package
    needs = run(["dpkg-deb", "--field", deb, "Depends"]).stdout
    assert "libhwloc" in needs
    assert not re.search("libfabric|libibverbs|libhwy|meshccl", needs)
    plugin = library_folder(usr) / "libnccl-net-meshccl.so"
    assert re.search(rf"libmeshccl\S+ => {re.escape(str(usr))}", run(["ldd", plugin]).stdout)


def test_the_drop_in_has_a_folder_of_its_own_and_the_command_finds_it(prefix, package):
    deb, usr = package
    for tree in (prefix, usr):
        path = Path(run([tree / "bin/meshccl", "nccl-path"]).stdout.strip())
        assert path == library_folder(tree) / "meshccl/nccl/libnccl.so.2"
        assert {each.parent for each in tree.rglob("libnccl.so*")} == {path.parent}
        assert re.search(rf"libmeshccl\S+ => {re.escape(str(tree))}", run(["ldd", path]).stdout)
    assert "libnccl" not in run(["dpkg-deb", "--info", deb, "shlibs"]).stdout


def test_the_examples_build_against_the_package(packaged_examples):
    assert lines(run_local(4, [packaged_examples / "allreduce_c"])) == C_OUTPUT
    assert lines(run_local(4, [packaged_examples / "allreduce_cpp"])) == CPP_OUTPUT


@pytest.mark.lab
def test_the_packaged_examples_run_on_a_ring(packaged_examples):
    assert lines(run_lab("ring:4", [packaged_examples / "allreduce_c"])) == C_OUTPUT
    assert lines(run_lab("ring:4", [packaged_examples / "allreduce_cpp"])) == CPP_OUTPUT

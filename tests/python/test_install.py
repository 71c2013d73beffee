"""Installed copies, used from outside the checkout on a ring of four."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.python.environments import clean_environment
from tests.support.jobs import run, run_local
from tests.support.rigs import BUILD, ROOT, require_lab

SYSTEM_LIBRARY = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|udev|cap)\.so.*")


def on_a_ring(bin_folder, command):
    require_lab()
    return run([bin_folder / "meshccl", "lab", "ring:4", "--", *command]).stdout


def check_mlx_finds_its_library(bin_folder, python, library):
    as_mlx_does = """
import ctypes, os
path = os.environ["MLX_MPI_LIBNAME"]
mpi = ctypes.CDLL(path)
print(os.path.realpath(path), mpi.MPI_Init(None, None), mpi.MPI_Finalize())
"""
    output = run([bin_folder / "meshccl", "run", "-n", 2, "--mlx", "--", python, "-c", as_mlx_does])
    assert output.stdout.count(f"{library.resolve()} 0 0") == 2


def check_environment(bin_folder):
    example = shutil.copy(ROOT / "examples/python/all_reduce.py", bin_folder.parent)
    assert on_a_ring(bin_folder, [bin_folder / "python", example]).count("pi is 3.14159265") == 4

    ask = "import meshccl; print(meshccl.library_dir())"
    libraries = Path(run([bin_folder / "python", "-c", ask]).stdout.strip())
    package = libraries.parent
    assert bin_folder.parent in package.parents
    assert (package / "py.typed").exists()
    plugin = libraries / "libnccl-net-meshccl.so"
    drop_in = Path(run([bin_folder / "meshccl", "nccl-path"]).stdout.strip())
    assert drop_in == libraries.resolve() / "nccl/libnccl.so.2"
    mpi = libraries / "libmeshccl-mpi.so"
    check_mlx_finds_its_library(bin_folder, bin_folder / "python", mpi)
    for binary in (package / "bin/meshccl", *package.glob("_core.*.so"), plugin, drop_in, mpi):
        for name, path in re.findall(r"(\S+) => (\S+)", run(["ldd", binary]).stdout):
            assert (
                SYSTEM_LIBRARY.fullmatch(name) or Path(path).resolve().parent == libraries.resolve()
            ), name


def build_example(folder, prefix, *options):
    source = shutil.copytree(ROOT / "examples/tensor_parallel", folder / "source")
    run(
        [
            "cmake",
            "-S",
            source,
            "-B",
            folder / "build",
            f"-DCMAKE_PREFIX_PATH={prefix}",
            "-DCMAKE_BUILD_TYPE=Release",
            *options,
        ]
    )
    run(["cmake", "--build", folder / "build"], timeout=300)
    return folder / "build"


@pytest.fixture
def prefix(tmp_path):
    run(["cmake", "--install", BUILD, "--prefix", tmp_path / "prefix"])
    return tmp_path / "prefix"


@pytest.mark.python
def test_wheel(python, tmp_path):
    (wheel,) = (BUILD / "python/dist").glob("*.whl")
    check_environment(clean_environment(python, tmp_path / "env", wheel))


@pytest.mark.long
def test_pip_install_from_git(tmp_path):
    """This builds the last commit from nothing."""
    check_environment(clean_environment("python3", tmp_path / "env", f"git+file://{ROOT}"))


@pytest.mark.python
def test_tensor_parallel_layer_with_the_installed_library(tmp_path, prefix):
    program = build_example(tmp_path, prefix) / "mlp_layer"
    assert str(prefix) in run(["ldd", program]).stdout
    assert on_a_ring(prefix / "bin", [program]).count("matches the unsplit layer") == 4


@pytest.mark.python
def test_the_installed_command_sets_mlx_up(prefix):
    (library,) = prefix.glob("lib*/libmeshccl-mpi.so")
    check_mlx_finds_its_library(prefix / "bin", sys.executable, library)


@pytest.mark.gpu
def test_gpu_all_reduce_example(request, tmp_path, prefix):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    program = build_example(tmp_path, prefix, "-DWITH_CUDA=ON") / "gpu_all_reduce"
    request.getfixturevalue("gpu")  # Without one, the example has at least been compiled.
    assert run_local(2, [program]).stdout.count(": 0 wrong values") == 2

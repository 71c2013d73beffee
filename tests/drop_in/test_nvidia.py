"""The drop-in against NVIDIA's own header and library, from NVIDIA's packages."""

import re
from pathlib import Path

import pytest

from tests.drop_in.common import CALLERS, FAKE, assert_passed, drop_in
from tests.support.jobs import run, run_lab
from tests.support.rigs import BUILD, ROOT

# The quick group downloads nothing so large.
pytestmark = pytest.mark.lab

HERE = Path(__file__).parent
SOURCE = ROOT / "integrations/nccl/drop_in"
COMPILE = ["c++", "-std=c++20"]


@pytest.fixture(scope="module")
def nvidia():
    command = [ROOT / "scripts/venv", "nvidia", HERE / "requirements.txt"]
    programs = Path(run(command, env={"MESHCCL_BUILD": BUILD}, timeout=900).stdout.strip())
    return next(programs.parent.glob("lib/python*/site-packages/nvidia"))


def headers(nvidia):
    folders = ("nccl/include", "cu13/include", "cu13/include/cccl")
    return [f"-isystem{nvidia / folder}" for folder in folders]


@pytest.fixture(scope="module")
def program(nvidia, tmp_path_factory):
    """The driver, as a user who has never heard of meshccl would build it."""
    folder = tmp_path_factory.mktemp("nvidia")
    (folder / "all.cpp").write_text("".join(f'#include "{each}"\n' for each in HERE.glob("*.cpp")))
    libraries = [nvidia / "nccl/lib/libnccl.so.2", BUILD / "lib/fake_cuda/libcuda.so.1"]
    search = f"-Wl,-rpath,{nvidia / 'nccl/lib'}"
    made = folder / "driver"
    run(
        [*COMPILE, *headers(nvidia), folder / "all.cpp", *libraries, search, "-o", made],
        timeout=600,
    )
    assert str(libraries[0]) in run(["ldd", made], env=FAKE).stdout
    return made


def exported(library):
    return {
        line.split()[-1]
        for line in run(["nm", "-D", "--defined-only", library]).stdout.splitlines()
    }


def test_it_has_nccls_soname_and_exactly_its_exports(nvidia):
    assert exported(drop_in()) == exported(nvidia / "nccl/lib/libnccl.so.2")
    assert re.search(r"SONAME +libnccl\.so\.2\n", run(["objdump", "-p", drop_in()]).stdout)


def test_every_constant_and_layout_is_nvidias(nvidia, tmp_path):
    ours = (SOURCE / "abi.h").read_text()
    facts = re.findall(r"^#define (NCCL_\w+)", ours, re.MULTILINE)
    facts += re.findall(r"^  (nccl\w+)(?:,| = \w+,)$", ours, re.MULTILINE)
    facts += [
        f"sizeof({name})" for name in re.findall(r"^(?:enum|using) (\w+)", ours, re.MULTILINE)
    ]
    facts += ["sizeof(ncclUniqueId)"]
    for name, body in re.findall(r"^struct (\w+) \{(.*?)\};", ours, re.MULTILINE | re.DOTALL):
        facts.append(f"alignof({name})")
        for field in re.findall(r"(\w+)(?:\[\w+\])?;", body):
            facts += [f"offsetof({name}, {field})", f"sizeof({name}::{field})"]
    assert len(facts) > 60
    lines = "".join(f'  std::printf("{each} %lld\\n", (long long)({each}));\n' for each in facts)
    source = tmp_path / "facts.cpp"
    source.write_text(f"#include <nccl.h>\n#include <cstdio>\nint main() {{\n{lines}}}\n")

    def values(includes):
        run([*COMPILE, *includes, source, "-o", tmp_path / "facts"])
        return run([tmp_path / "facts"]).stdout.splitlines()

    assert values([f"-I{ROOT}", f"-I{HERE / 'own_header'}"]) == values(headers(nvidia))


def test_every_signature_is_nvidias(nvidia, tmp_path):
    """A C function that is declared again with other parameters does not compile."""
    ours = (SOURCE / "abi.h").read_text()
    functions = ours[ours.index("ncclResult_t ncclGetVersion") : ours.rindex("}")]
    (tmp_path / "both.cpp").write_text(f'#include <nccl.h>\nextern "C" {{\n{functions}}}\n')
    run([*COMPILE, "-fsyntax-only", *headers(nvidia), tmp_path / "both.cpp"])


@pytest.mark.parametrize(
    ("wiring", "ranks", "more"), [("ring:4", 4, CALLERS), ("spark4-mesh", 4, ()), ("line:3", 3, ())]
)
def test_a_program_linked_to_real_nccl_runs_on_any_wiring(program, wiring, ranks, more, tmp_path):
    command = ["env", f"LD_PRELOAD={drop_in()}", program, tmp_path, "collectives", *more]
    result = run_lab(wiring, command, env=FAKE | {"NCCL_DEBUG": "VERSION"})
    assert_passed(result, ranks, "collectives", *more)
    assert result.stderr.count("+meshccl") == ranks

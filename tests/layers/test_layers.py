"""The check of the source's shape objects to each thing that it is there for."""

import sys

import pytest

from tests.support.jobs import run
from tests.support.rigs import ROOT

SOUND = {
    "lib/CMakeLists.txt": "meshccl_layer(os)\nmeshccl_layer(engine)\nmeshccl_layer(runtime)\n",
    "tools/CMakeLists.txt": "meshccl_family(report)\nmeshccl_family(lab)\n",
    "lib/engine/group.cpp": '#include "lib/os/log.hpp"\n// No Clock::now() here.\n'
    "namespace meshccl::engine {\nvoid Group::fail() {}\n}\n",
    "lib/runtime/driver.cpp": '#include <thread>\n#include "lib/engine/group.hpp"\n'
    "namespace meshccl::runtime {\nGroup::Group() {}\n}\n",
    "tools/lab/lab.cpp": '#include "tools/report/report.hpp"\n#include "tools/command.hpp"\n',
    "integrations/mpi/calls.cpp": '#include "integrations/mpi/abi.hpp"\n',
}


def check(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return run([sys.executable, ROOT / ".ci/layers.py", folder], check=False)


def test_a_sound_tree_passes(tmp_path):
    result = check(tmp_path, SOUND)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("lib/os/log.hpp", '#include "lib/engine/group.hpp"', "not in a layer below lib/os"),
        ("topology/file.cpp", '#include "lib/os/log.hpp"', "not in a layer below topology"),
        ("tools/report/text.cpp", '#include "tools/lab/lab.hpp"', "below tools/report"),
        ("integrations/mpi/abi.hpp", '#include "lib/os/log.hpp"', "below integrations/mpi"),
        ("lib/extra/part.cpp", "", "lib/extra is not a layer"),
        ("lib/engine/trace.cpp", "auto time = Clock::now();", "reads a clock"),
        ("lib/engine/crew.hpp", "#include <thread>", "makes a thread"),
        (
            "lib/engine/group_faults.cpp",
            "namespace meshccl::engine {\nstd::string Group::describe() const {}\n}",
            "engine::Group is defined over",
        ),
    ],
)
def test_each_fault_is_named(tmp_path, name, text, complaint):
    result = check(tmp_path, SOUND | {name: text})
    assert result.returncode == 1
    assert complaint in result.stderr
    assert name in result.stderr

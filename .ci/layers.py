"""Checks the shape of the source: `layers.py [ROOT]`. docs/source.md gives the rules."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
LAYER = re.compile(r"^meshccl_(?:layer|family)\((\w+)", re.MULTILINE)
NAMESPACE = re.compile(r"^namespace (meshccl[\w:]*) \{", re.MULTILINE)
MEMBER_DEFINITION = re.compile(r"^(?:[\w[][^(=\n]*?[ &*])?([A-Z]\w*)::~?\w+\(", re.MULTILINE)
THREAD_OR_CLOCK = re.compile(r"<(thread|future|ctime)>|\bj?thread\b\W*[({]|::now\(|clock_gettime")
COMMENT = re.compile(r"//.*")
SIMULATED = ("lib/channel", "lib/engine")


def folders_in_order(root: Path) -> list[str]:
    """Lowest first. The CMake files list the folders of lib and tools in that order."""

    def listed(parent: str) -> list[str]:
        names = LAYER.findall((root / parent / "CMakeLists.txt").read_text())
        return [f"{parent}/{name}" for name in names]

    return ["topology", "algorithms", *listed("lib"), "perf/bench", "tools", *listed("tools")]


def folder_of(path: str) -> str:
    top, *rest = path.split("/")
    is_split = top in ("lib", "perf", "tools", "integrations") and len(rest) > 1
    return f"{top}/{rest[0]}" if is_split else top


def faults_of(path: str, code: str, order: list[str]) -> Iterator[str]:
    folder = folder_of(path)
    if folder.startswith("integrations/"):
        allowed = [folder]
    elif folder in order:
        allowed = order[: order.index(folder) + 1]
    else:
        yield f"{folder} is not a layer; add it to its parent's CMakeLists.txt"
        return
    for header in INCLUDE.findall(code):
        if "/" in header and folder_of(header) not in allowed:
            yield f"it includes {header}, which is not in a layer below {folder}"
    if folder in SIMULATED and (found := THREAD_OR_CLOCK.search(code)):
        yield f'"{found[0]}" makes a thread or reads a clock; that belongs in lib/runtime'


def faults(root: Path) -> Iterator[str]:
    order = folders_in_order(root)
    sources_of_class = defaultdict(set)
    for top in ("topology", "algorithms", "lib", "perf/bench", "tools", "integrations"):
        for file in sorted((root / top).rglob("*.[ch]pp")):
            path, code = file.relative_to(root).as_posix(), COMMENT.sub("", file.read_text())
            yield from (f"{path}: {fault}" for fault in faults_of(path, code, order))
            if file.suffix == ".cpp" and (namespace := NAMESPACE.search(code)):
                for name in MEMBER_DEFINITION.findall(code):
                    sources_of_class[f"{namespace[1]}::{name}"].add(path)
    for name, paths in sources_of_class.items():
        if len(paths) > 1:
            yield f"{name} is defined over {' and '.join(sorted(paths))}; split the class instead"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    sys.exit("\n".join(found) or 0)

"""Trees for `meshccl copy` to copy."""

import hashlib
import os
import random
from pathlib import Path

from tests.support.rigs import built

MIB = 1 << 20


def write(path: Path, size: int) -> Path:
    """A file whose bytes depend on its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = random.Random(os.fsencode(path.name))
    with path.open("wb") as file:
        for start in range(0, size, 16 * MIB):
            file.write(source.randbytes(min(16 * MIB, size - start)))
    return path


def small_files(top: Path, count: int) -> Path:
    for number in range(count):
        write(top / f"{number % 100}" / f"{number}.json", number * 7 % 4096)
    return top


def listing(top: Path) -> dict[str, object]:
    """All that a copy must keep of a file or folder."""
    found: dict[str, object] = {}
    for path in top.rglob("*") if top.is_dir() else [top]:
        name = str(path.relative_to(top))
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_dir():
            found[name] = None
        else:
            found[name] = (path.stat().st_mode, hashlib.sha256(path.read_bytes()).hexdigest())
    return found


def copy_to_each(source: Path, copies: Path) -> list[object]:
    """The command that makes rank R's copy at `copies`/R."""
    return ["sh", "-c", 'exec "$0" copy "$1" "$2/$RANK"', built("meshccl"), source, copies]

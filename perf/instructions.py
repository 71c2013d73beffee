"""Counts the engine's instructions for one rank's 8 B allreduce of two ranks, under callgrind."""

import re
import subprocess
import tempfile
from pathlib import Path

from perf.common import BIN

RANKS = 2


def count(kind: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        options = ["--toggle-collect=*MemoryJob*all_reduce*", "--compress-strings=no"]
        program = [str(BIN / "engine_bench"), f"--benchmark_filter={kind}/ranks:{RANKS}/bytes:8$"]
        command = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", *options]
        subprocess.run([*command, *program], check=True, capture_output=True)
        text = profile.read_text()
    (total,) = re.findall(r"(?m)^summary: (\d+)", text)
    # The benchmark's own count leaves out the runs by which it chose that count.
    rank_calls = re.findall(r"(?m)^cfn=meshccl::engine::check_call\(.*\ncalls=(\d+)", text)
    return int(total) / sum(map(int, rank_calls))


def main() -> None:
    for kind in ("blocking", "asynchronous"):
        print(f"{kind}: {count(kind):,.0f} instructions a rank")


if __name__ == "__main__":
    main()

"""Counts the engine's instructions for one rank's 8 B allreduce of two ranks, under callgrind."""

import re
import subprocess
import tempfile
from pathlib import Path

from perf.common import BIN

RANKS = 2


def profile_of(program: list[str], options: list[str]) -> tuple[int, str]:
    """The instructions counted, and callgrind's whole output."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        command = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", *options]
        subprocess.run([*command, *program], check=True, capture_output=True)
        text = profile.read_text()
    (total,) = re.findall(r"(?m)^summary: (\d+)", text)
    return int(total), text


def count(kind: str) -> float:
    options = ["--toggle-collect=*MemoryJob*all_reduce*", "--compress-strings=no"]
    program = [str(BIN / "engine_bench"), f"--benchmark_filter={kind}/ranks:{RANKS}/bytes:8$"]
    total, text = profile_of(program, options)
    # The benchmark's own count leaves out the runs by which it chose that count.
    rank_calls = re.findall(r"(?m)^cfn=meshccl::engine::check_call\(.*\ncalls=(\d+)", text)
    return total / sum(map(int, rank_calls))


def serving_thread() -> float:
    """What serving a small call on a CUDA stream adds to the host call, on the fake driver."""

    def total(calls: int) -> int:
        # The count stops inside the second of these functions, which the first one calls.
        toggles = ["meshccl::cuda::Server::serve(*", "meshccl::Communicator::run(*"]
        options = ["--fair-sched=yes", *(f"--toggle-collect={name}" for name in toggles)]
        return profile_of([str(BIN / "cuda_costs"), str(calls)], options)[0]

    return (total(120) - total(20)) / 100


def main() -> None:
    for kind in ("blocking", "asynchronous"):
        print(f"{kind}: {count(kind):,.0f} instructions a rank")
    print(f"on a CUDA stream: {serving_thread():,.0f} more on the serving thread")


if __name__ == "__main__":
    main()

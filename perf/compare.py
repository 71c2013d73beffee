"""Runs allreduce of meshccl beside Open MPI, Gloo and a bare TCP floor, in alternating rounds.

The cases:
  tcp     two ranks on one unlimited veth
  tcp2    the same on two veths, with each rank in a process session of its own
  shm     two ranks on shared memory
  mesh    four ranks on an unlimited full mesh
  cables  16 MiB on rate-limited wirings, as a share of each wiring's bound

Each figure is the median over the rounds. Open MPI runs with several settings, and its best counts.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from perf import contenders
from perf.common import (
    KIB,
    MIB,
    ROOT,
    Json,
    Table,
    json_of,
    make_parser,
    output_of,
    save,
    size_text,
)
from perf.contenders import Contender, Rig, Work

SMALL = Work((8, 256, KIB, 8 * KIB, 16 * KIB, 48 * KIB), 300, 3000)
MEDIUM = Work((256 * KIB, MIB, 4 * MIB), 5, 60)
LARGE = Work((16 * MIB, 64 * MIB), 1, 6)
LATENCY_CASES = {
    "tcp": ("Two ranks on one unlimited veth", Rig("pair"), (SMALL, MEDIUM, LARGE)),
    "tcp2": (
        "Two ranks on two unlimited veths, each in its own session",
        Rig("pair:2", own_sessions=True),
        (SMALL, MEDIUM, LARGE),
    ),
    "shm": ("Two ranks on shared memory", Rig(None), (SMALL, MEDIUM, LARGE)),
    "mesh": (
        "Four ranks on an unlimited full mesh",
        Rig("mesh:4"),
        (Work((8, 8 * KIB, 48 * KIB), 100, 1000),),
    ),
}
CABLES_TITLE = "Allreduce of 16 MiB on rate-limited cables, as a share of the bound"
WIRINGS = ("pair:2", "triangle", "ring:4", "spark4-mesh", "spark4-mesh+nocap", "mesh:5", "switch:4")
LIBRARIES = ("meshccl", "libfabric", "floor", "Open MPI", "Gloo")


def contenders_on(rig: Rig, args: argparse.Namespace) -> list[Contender]:
    everyone = [
        *contenders.meshccl(rig),
        *contenders.floor(rig),
        *contenders.open_mpi(rig),
        *contenders.gloo(rig, args.python),
    ]
    return [one for one in everyone if one.library not in args.without]


def race(field: Sequence[Contender], work: Work, rounds: int) -> list[Json]:
    """One row for each size and library."""
    seen: dict[tuple[int, str, str], list[Json]] = defaultdict(list)
    bounds = {}
    for turn in range(rounds):
        for one in field if turn % 2 == 0 else reversed(field):
            for row in json_of(one.command(work), one.env)["results"]:
                seen[row["bytes"], one.library, one.settings].append(row["out_of_place"])
                if "bound_gbps" in row:
                    bounds[row["bytes"]] = row["bound_gbps"]
    best: dict[tuple[int, str], Json] = {}
    for (size, library, settings), timings in seen.items():
        row = {"bytes": size, "library": library, "settings": settings, "bound_gbps": bounds[size]}
        for key in ("median_us", "p99_us"):
            row[key] = statistics.median(timing[key] for timing in timings)
        row["rounds_us"] = [timing["median_us"] for timing in timings]
        if row["median_us"] <= best.get((size, library), row)["median_us"]:
            best[size, library] = row
    return list(best.values())


def libraries_in(field: Sequence[Contender]) -> list[str]:
    return list(dict.fromkeys(one.library for one in field))


def time_text(microseconds: float) -> str:
    return f"{microseconds:.3g}" if microseconds < 100 else f"{microseconds:,.0f}"


def compare_latency(case: str, args: argparse.Namespace) -> tuple[str, list[Json]]:
    title, rig, works = LATENCY_CASES[case]
    heading = f"{title}: median (p99) in microseconds, and each other's median over meshccl's.\n"
    print(f"\n{heading}")
    field = contenders_on(rig, args)
    libraries = libraries_in(field)
    table = Table("Size", *(f"{name:<22}" for name in libraries))
    rows = []
    for work in works:
        if min(work.sizes) > args.up_to:
            continue
        results = {(row["bytes"], row["library"]): row for row in race(field, work, args.rounds)}
        for size in work.sizes:
            own, *others = (results[size, name] for name in libraries)
            cells = [
                f"{time_text(r['median_us'])} ({time_text(r['p99_us'])})" for r in (own, *others)
            ]
            ratios = ["", *(f" {row['median_us'] / own['median_us']:.2f}x" for row in others)]
            table.add(size_text(size), *map(str.__add__, cells, ratios))
        rows += [{"case": case, **row} for row in results.values()]
    return f"{heading}\n{table.text}", rows


def compare_cables(args: argparse.Namespace) -> tuple[str, list[Json]]:
    print(f"\n{CABLES_TITLE}.\n")
    libraries = [name for name in ("meshccl", "Open MPI", "Gloo") if name not in args.without]
    table = Table("Wiring", *libraries)
    rows = []
    for wiring in args.wirings:
        field = contenders_on(Rig(wiring, limited=True), args)
        results = race(field, Work((16 * MIB,), 0, 2), args.rounds)
        for row in results:
            row["share_of_bound"] = row["bytes"] * 8e-3 / row["median_us"] / row["bound_gbps"]
        table.add(wiring, *(f"{row['share_of_bound']:.0%}" for row in results))
        rows += [{"case": "cables", "wiring": wiring, **row} for row in results]
    return f"{CABLES_TITLE}.\n\n{table.text}", rows


def plot(case: str, rows: list[Json], path: Path) -> None:
    from perf import plots  # Here, so that --no-plots needs no matplotlib.

    if case == "cables":
        plots.shares(CABLES_TITLE, rows, path)
    else:
        plots.latency(LATENCY_CASES[case][0], rows, path)


def main() -> None:
    cases = [*LATENCY_CASES, "cables"]
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--wirings", nargs="+", default=WIRINGS, help="for the cables case")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--up-to", type=int, default=64 * MIB, help="skip runs above these bytes")
    parser.add_argument("--without", nargs="+", choices=LIBRARIES[1:], default=())
    parser.add_argument("--python", help="one that has PyTorch; otherwise that is downloaded")
    parser.add_argument("--no-plots", action="store_true")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not args.python and "Gloo" not in args.without and args.cases != ["shm"]:
        folder = output_of([ROOT / "scripts/venv", "gloo", contenders.PEERS / "requirements.txt"])
        args.python = f"{folder.strip()}/python"

    for case in args.cases:
        text, rows = compare_cables(args) if case == "cables" else compare_latency(case, args)
        save(args.out, f"compare-{case}", text, rows)
        if not args.no_plots:
            plot(case, rows, args.out / f"compare-{case}.svg")


if __name__ == "__main__":
    main()

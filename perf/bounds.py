"""Measures each collective's share of the wiring's bound in the lab, with no settings.

A wiring may end in /mod:N or /div:N, to run in split groups at once.
"""

from perf.common import Json, Table, bench, in_lab, json_of, make_parser, save, size_text

WIRINGS = (
    *("pair:2", "triangle", "ring:4", "mesh:5", "switch:4", "line:4"),
    *("spark4-mesh", "spark4-mesh+nocap", "spark4-mesh/mod:2"),
    *("random:3:1", "random:4:2", "random:5:3", "random:6:4"),
)
COLLECTIVES = "allreduce,allgather,reducescatter,broadcast,alltoall"


def measure(name: str, collectives: str, sizes: str, iterations: int, slowdown: int) -> list[Json]:
    wiring, _, split = name.rpartition("/")
    if not split.startswith(("mod:", "div:")):
        wiring, split = name, ""
    # The checked iteration is the warm-up, and the slowest rank's time counts.
    flags = ["-w", 0, "-a", 3, *(["--split", split] if split else [])]
    lab = in_lab(wiring, "--slowdown", slowdown)
    report = json_of([*lab, *bench(collectives, [sizes], iterations, *flags)])
    return [{"wiring": name, **row} for row in report["results"]]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("wirings", nargs="*", default=WIRINGS)
    parser.add_argument("-c", "--collectives", default=COLLECTIVES)
    parser.add_argument("-s", "--sizes", default="32M", help="such as 16M,32M")
    parser.add_argument("-n", "--iterations", type=int, default=3)
    parser.add_argument("--slowdown", type=int, default=400, help="raise it for many cables")
    args = parser.parse_args()

    table = Table("Wiring", "Collective    ", "Size  ", "Algorithm", "Of bound", "Of simulated")
    rows = []
    for wiring in args.wirings:
        for row in measure(wiring, args.collectives, args.sizes, args.iterations, args.slowdown):
            rate = row["out_of_place"]["algbw_gbps"]
            shares = (
                f"{rate / row[key]:.1%}" if row[key] else "-"
                for key in ("bound_gbps", "simulated_gbps")
            )
            table.add(wiring, row["collective"], size_text(row["bytes"]), row["algorithm"], *shares)
            rows.append(row)
    save(args.out, "bounds", table.text, rows)


if __name__ == "__main__":
    main()

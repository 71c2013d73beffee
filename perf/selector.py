"""Measures, in the lab, the selector's choice beside each forced algorithm and the simulator."""

from perf.common import KIB, MIB, Json, Table, bench, in_lab, json_of, make_parser, save, size_text

FORCED = ("ring", "tree", "direct", "packed")
WIRINGS = ("spark2", "spark3", "spark4-ring", "spark4-mesh", "spark5-mesh", "spark4-switch")
SIZES = (8, KIB, 8 * KIB, 48 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)


def iterations_for(size: int) -> int:
    return 200 if size <= 8 * KIB else 40 if size <= 4 * MIB else 6 if size <= 16 * MIB else 1


def measure(wiring: str, collective: str, algorithm: str, sizes: list[int]) -> list[Json]:
    """One row for each of the ascending sizes."""
    rows = []
    for iterations in sorted({iterations_for(size) for size in sizes}, reverse=True):
        some = [size for size in sizes if iterations_for(size) == iterations]
        # The warm-ups use up the burst that a rate limit allows, and open TCP's windows.
        command = bench(collective, some, iterations, "-w", iterations // 4, "-a", 3)
        rows += json_of([*in_lab(wiring), *command], {"MESHCCL_ALGORITHM": algorithm})["results"]
    return [{"wiring": wiring, "setting": algorithm, **row} for row in rows]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("wirings", nargs="*", default=WIRINGS)
    parser.add_argument("-c", "--collective", default="allreduce")
    parser.add_argument("-s", "--sizes", type=int, nargs="+", default=SIZES, help="in bytes")
    args = parser.parse_args()

    columns = [f"{name} (us)" for name in ("Choice", *FORCED)]
    table = Table("Wiring", "Size   ", "Choice", *columns, "Over best", "Over simulated")
    rows: list[Json] = []
    for wiring in args.wirings:
        runs = [
            measure(wiring, args.collective, name, sorted(args.sizes)) for name in ("auto", *FORCED)
        ]
        for same_size in zip(*runs, strict=True):
            chosen = same_size[0]
            times = [row["out_of_place"]["median_us"] for row in same_size]
            simulated = chosen["simulated_gbps"]
            table.add(
                wiring,
                size_text(chosen["bytes"]),
                chosen["algorithm"],
                *(f"{time:.0f}" for time in times),
                f"{times[0] / min(times[1:]):.2f}",
                f"{times[0] * simulated * 125 / chosen['bytes']:.2f}" if simulated else "-",
            )
            rows += same_size
    save(args.out, "selector", table.text, rows)


if __name__ == "__main__":
    main()

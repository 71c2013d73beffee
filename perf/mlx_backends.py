"""Times MLX's all_sum through meshccl and through MLX's own ring backend, in one job in the lab."""

import sys

from perf.common import BIN, MESHCCL, MIB, ROOT, Table, in_lab, json_of, make_parser, save

SIZE = 32 * MIB
SLOWDOWN = 400


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("wirings", nargs="*", default=("ring:4", "mesh:4"))
    parser.add_argument("-n", "--rounds", type=int, default=3)
    args = parser.parse_args()

    table = Table("Wiring", "meshccl", "MLX's ring")
    library = {"MLX_MPI_LIBNAME": str(BIN.parent / "lib/libmeshccl-mpi.so")}
    rank = [sys.executable, ROOT / "perf/peers/mlx_all_sum.py", SIZE, args.rounds]
    rows = []
    for wiring in args.wirings:
        bound = json_of([MESHCCL, "plan", wiring, "--json"])["bound_gbps"] / SLOWDOWN
        seconds = json_of([*in_lab(wiring, "--slowdown", SLOWDOWN), *rank], library)
        shares = {name: 8 * SIZE / seconds[name] / 1e9 / bound for name in ("mpi", "ring")}
        table.add(wiring, *(f"{share:.1%}" for share in shares.values()))
        rows.append({"wiring": wiring, "bytes": SIZE, "share_of_bound": shares})
    save(args.out, "mlx", table.text, rows)


if __name__ == "__main__":
    main()

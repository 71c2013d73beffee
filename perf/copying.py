"""Measures `meshccl copy` in the lab: one large file beside the bound, and many small ones."""

import os
import re
import tempfile
from pathlib import Path

from perf.common import MESHCCL, MIB, Json, Table, in_lab, make_parser, output_of, save

SUMMARY = r" in ([\d.]+) (m?s): sent .* at ([\d.]+) Gbit/s \(the bound is ([\d.]+)\)"


def measure(wiring: str, source: Path) -> Json:
    with tempfile.TemporaryDirectory(dir=source.parent) as copies:
        script = 'exec "$0" copy "$1" "$2/$RANK"'
        summary = output_of([*in_lab(wiring), "sh", "-c", script, MESHCCL, source, copies])
        for copy in Path(copies).iterdir():
            output_of(["diff", "--recursive", "--brief", source, copy])
    ((time, unit, rate, bound),) = re.findall(SUMMARY, summary)
    seconds = float(time) / (1000 if unit == "ms" else 1)
    return {"wiring": wiring, "seconds": seconds, "gbps": float(rate), "bound_gbps": float(bound)}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("wirings", nargs="*", default=("ring:4", "spark4-mesh"))
    parser.add_argument("--mib", type=int, default=256, help="the size of the large file")
    parser.add_argument("--files", type=int, default=10000, help="of 4 KiB each")
    args = parser.parse_args()

    table = Table("Wiring", "Source              ", "Seconds", "Of bound")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        large.write_bytes(os.urandom(args.mib * MIB))
        for number in range(args.files):
            (small / str(number % 100)).mkdir(parents=True, exist_ok=True)
            (small / str(number % 100) / str(number)).write_bytes(os.urandom(4096))
        sources = {f"One file of {args.mib} MiB": large, f"{args.files:,} files of 4 KiB": small}
        for wiring in args.wirings:
            for name, source in sources.items():
                row: Json = {"source": name, **measure(wiring, source)}
                table.add(wiring, name, row["seconds"], f"{row['gbps'] / row['bound_gbps']:.1%}")
                rows.append(row)
    save(args.out, "copying", table.text, rows)


if __name__ == "__main__":
    main()

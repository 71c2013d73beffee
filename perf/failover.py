"""Harms each cable of a wiring under load, in the lab, and measures the stall and the bandwidth.

The faults are `open` and `silent` pulls, `slow:PERCENT` of the cable's speed, `lossy:PERCENT` of
its packets, `stuck` (large packets are dropped), and `absent` when the job begins.

The stall is how much longer the longest call took than a call on the whole wiring, so it includes
the slower paths of the call that was cut. Every result is checked.
"""

import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from perf.common import (
    BIN,
    MESHCCL,
    MIB,
    Json,
    Table,
    in_lab,
    json_of,
    make_parser,
    output_of,
    save,
)

SETTLING_SECONDS = 5
MEASURED_CALLS = 3
MEASURED_SECONDS = 5  # A sick cable is tried again within this time, which costs bandwidth.
LONGEST_HEALING_SECONDS = 30


@dataclass
class Call:
    began: float  # When the rank began to prepare its data.
    start: float
    end: float


def bound_gbps(wiring_text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wiring.toml")
        path.write_text(wiring_text)
        plan = json_of(
            [MESHCCL, "plan", path, "--collective", "allreduce", "--size", "1G", "--json"]
        )
    return float(plan["bound_gbps"])


def without_cable(wiring_text: str, cable: int) -> str:
    """The text of a saved wiring, less one cable and its twins."""
    head, *links = wiring_text.split("[[link]]")
    twin = re.search(r"^twin = .*$", links[cable], re.MULTILINE)
    kept = [
        link
        for index, link in enumerate(links)
        if index != cable and not (twin and twin[0] in link)
    ]
    return "[[link]]".join([head, *kept])


class Load:
    """steady_load in a lab."""

    def __init__(self, process: subprocess.Popen[str], size: int) -> None:
        self._process = process
        self._size = size

    def labctl(self, *words: object) -> None:
        output_of([MESHCCL, "labctl", "--lab", self._process.pid, *words])

    def calls(self, count: int, ending_after: float = 0) -> list[Call]:
        assert self._process.stdout
        every = (Call(*(int(word) / 1e6 for word in line.split())) for line in self._process.stdout)
        calls = list(itertools.islice((call for call in every if call.end > ending_after), count))
        if len(calls) < count:
            sys.exit("the job failed")
        return calls

    def gbps(self, calls: list[Call]) -> float:
        return self._size * 8e-9 / statistics.mean(call.end - call.start for call in calls)


@dataclass
class Fault:
    name: str
    wiring_text: str
    cable: int

    def ends(self) -> list[tuple[str, str, float]]:
        """The host, port and Mbit/s of each end of the cable and its twins."""
        links = tomllib.loads(self.wiring_text)["link"]
        own = links[self.cable]
        return [
            (host, port, float(link["speed"].replace("M", "").replace("G", "e3")))
            for link in links
            if link is own or ("twin" in own and link.get("twin") == own["twin"])
            for host, _, port in (end.partition(":") for end in link["ends"])
            if port
        ]

    def lab_options(self) -> list[str]:
        unplug = [
            f"[ $MESHCCL_LAB_HOST != {host} ] || ip link set {port} down"
            for host, port, _ in self.ends()
        ]
        return ["--setup", "; ".join(unplug)] if self.name == "absent" else []

    def apply(self, load: Load, heal: bool = False) -> None:
        kind, _, percent = self.name.partition(":")
        if kind in ("open", "silent", "absent"):
            silent = ["--silent"] if kind == "silent" and not heal else []
            load.labctl("plug" if heal else "pull", self.cable, *silent)
            return
        for host, port, megabits in self.ends():
            if kind == "slow":
                rate = megabits * (1 if heal else float(percent) / 100)
                text = f"tc qdisc change dev {port} root tbf rate {rate}mbit burst 128kb limit 16mb"
            elif heal:
                text = f"nft delete table ip {port}"
            else:
                lossy = f"numgen random mod 10000 < {round(float(percent or 0) * 100)}"
                text = (
                    f"nft 'add table ip {port}; add chain ip {port} in {{ type filter hook"
                    f" prerouting priority 0; }}; add rule ip {port} in iifname {port}"
                    f" {lossy if kind == 'lossy' else 'meta length > 1500'} drop'"
                )
            load.labctl("shell", host, text)


def harm_and_heal(load: Load, fault: Fault) -> Json:
    healthy = load.calls(MEASURED_CALLS, time.monotonic())
    usual = statistics.median(call.end - call.began for call in healthy)
    time.sleep(usual / 2)
    harmed_at = time.monotonic()
    fault.apply(load)
    settling = load.calls(1, harmed_at)
    while settling[-1].end < harmed_at + SETTLING_SECONDS:
        settling += load.calls(1)
    damaged = load.calls(MEASURED_CALLS)
    while damaged[-1].end < damaged[0].start + MEASURED_SECONDS:
        damaged += load.calls(1)

    whole_bound = bound_gbps(fault.wiring_text)
    healed_at = time.monotonic()
    fault.apply(load, heal=True)
    healed = load.calls(MEASURED_CALLS, healed_at)
    while load.gbps(healed) < 0.92 * whole_bound:
        if healed[0].end > healed_at + LONGEST_HEALING_SECONDS:
            break
        healed = healed[1:] + load.calls(1)
    # A cap can hide the cable's absence, and then its return comes later than this.
    settled = load.calls(MEASURED_CALLS, healed_at + SETTLING_SECONDS)
    return {
        "cable": fault.cable,
        "fault": fault.name,
        "silent": fault.name != "open",
        "stall_seconds": max(call.end - call.began for call in settling) - usual,
        "damaged_share": load.gbps(damaged)
        / bound_gbps(without_cable(fault.wiring_text, fault.cable)),
        "healing_seconds": max(0.0, healed[1].start - healed_at),
        "healed_share": load.gbps(settled) / whole_bound,
    }


def measure(wiring: str, fault: Fault, size: int) -> Json:
    words = (*in_lab(wiring, *fault.lab_options()), BIN / "steady_load", size)
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as process:
        try:
            load = Load(process, size)
            load.calls(1)
            row = harm_and_heal(load, fault)
            load.labctl("signal", 0, "USR1")
            process.communicate(timeout=60)
            if process.returncode != 0:
                sys.exit("the job failed")
        finally:
            process.terminate()
    return {"wiring": wiring, "bytes": size, **row}


def fault_name(text: str) -> str:
    if not re.fullmatch(r"open|silent|stuck|absent|(slow|lossy):\d+(\.\d+)?", text):
        raise ValueError(text)
    return text


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("wirings", nargs="*", default=("triangle", "ring:4", "spark4-mesh"))
    parser.add_argument("--cables", type=int, nargs="+", help="only these; by default each in turn")
    parser.add_argument(
        "--faults", "--pulls", nargs="+", type=fault_name, default=("open", "silent")
    )
    parser.add_argument("--size", type=int, default=16 * MIB, help="in bytes")
    args = parser.parse_args()

    table = Table(
        "Wiring", "Cable", "Fault   ", "Stall", "Of damaged bound", "Back after", "Of whole bound"
    )
    rows = []
    for wiring in args.wirings:
        text = output_of([*in_lab(wiring, "--once"), "sh", "-c", 'cat "$MESHCCL_LAB_WIRING"'])
        for cable, fault in itertools.product(
            args.cables or range(text.count("[[link]]")), args.faults
        ):
            row = measure(wiring, Fault(fault, text, cable), args.size)
            table.add(
                wiring,
                cable,
                fault,
                f"{row['stall_seconds']:.2f} s",
                f"{row['damaged_share']:.1%}",
                f"{row['healing_seconds']:.1f} s",
                f"{row['healed_share']:.1%}",
            )
            rows.append(row)
    save(args.out, "failover", table.text, rows)


if __name__ == "__main__":
    main()

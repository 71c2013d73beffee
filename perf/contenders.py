"""How each library is started on a rig, with the settings that suit it best."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from perf.common import BIN, MESHCCL, ROOT, bench, in_lab, output_of

PEERS = ROOT / "perf" / "peers"


@dataclass(frozen=True)
class Rig:
    """A lab, or with no wiring, two ranks that share memory."""

    wiring: str | None
    limited: bool = False
    own_sessions: bool = False  # Each rank has a process session of its own, as under ssh.

    def launcher(self, *lab_options: str) -> list[object]:
        if self.wiring is None:
            return [MESHCCL, "run", "-n", 2, "--"]
        lab = in_lab(self.wiring, *lab_options, *([] if self.limited else ["--unlimited"]))
        return [*lab, "setsid", "--wait"] if self.own_sessions else lab

    def first_host_variable(self, name: str) -> list[str]:
        return output_of([*self.launcher("--once"), "printenv", name]).split()


@dataclass(frozen=True)
class Work:
    sizes: Sequence[int]
    warm_ups: int
    iterations: int

    def arguments(self, fewer: int = 1) -> list[object]:
        # A peer has no checked iteration ahead of its warm-ups, so it gets one more of those.
        return [self.warm_ups // fewer + 1, max(self.iterations // fewer, 1), *self.sizes]


@dataclass(frozen=True)
class Contender:
    library: str
    settings: str
    command: Callable[[Work], list[object]]
    env: dict[str, str] = field(default_factory=dict)


def meshccl(rig: Rig) -> Iterator[Contender]:
    def command(work: Work) -> list[object]:
        flags = ("-w", work.warm_ups, "-a", 0)
        return [*rig.launcher(), *bench("allreduce", work.sizes, work.iterations, *flags)]

    yield Contender("meshccl", "none", command)
    if rig == Rig("pair"):
        fabric = {"MESHCCL_TRANSPORT": "fabric", "MESHCCL_PROVIDER": "tcp"}
        yield Contender("libfabric", "meshccl on libfabric's tcp provider", command, fabric)


def floor(rig: Rig) -> Iterator[Contender]:
    if rig.wiring and rig.wiring.startswith("pair") and not rig.limited:
        program = [*rig.launcher(), BIN / "floor_allreduce", "10.1.0.0"]
        yield Contender("floor", "send, spin, add", lambda work: [*program, *work.arguments()])


def _forced(algorithm: int) -> dict[str, object]:
    return {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_allreduce_algorithm": algorithm}


def _mpi_variants(rig: Rig, hosts: int) -> dict[str, dict[str, object]]:
    variants = {"default": {}, "ring": _forced(4)}
    ports = rig.first_host_variable("MESHCCL_LAB_PORTS") if rig.wiring else []
    if hosts == 2 and len(ports) > 1:
        variants["ring, all cables"] = {**_forced(4), "btl_tcp_if_include": ",".join(ports)}
    if rig.limited:
        return variants
    btl, eager = ("tcp", 1 << 17) if rig.wiring else ("vader", 1 << 16)
    large_eager = {f"btl_{btl}_{name}": eager for name in ("eager_limit", "max_send_size")}
    variants["recursive doubling, large eager"] = {**_forced(3), **large_eager}
    variants["ring, large eager"] = {**_forced(4), **large_eager}
    variants["segmented ring"] = _forced(5)
    variants["Rabenseifner"] = _forced(6)
    return variants


def open_mpi(rig: Rig) -> Iterator[Contender]:
    """Several, of which the best at each size counts. All get routes and forwarding."""
    ranks = len(rig.first_host_variable("MESHCCL_LAB_HOSTS")) if rig.wiring else 2
    crowded = ranks > len(os.sched_getaffinity(0))
    shared: dict[str, object] = {"pml": "ob1", "mpi_yield_when_idle": int(crowded)}
    if rig.wiring:
        mpirun = [*rig.launcher("--once", "--routes"), PEERS / "mpirun-in-lab", MESHCCL]
        shared |= {"btl": "self,tcp", "btl_tcp_if_include": "routed"}
    else:
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", ranks]
        shared |= {"btl": "self,vader", "oob_tcp_if_include": "lo"}

    def contender(name: str, parameters: dict[str, object]) -> Contender:
        flags = [word for pair in (shared | parameters).items() for word in ("--mca", *pair)]
        program = [*mpirun, *flags, BIN / "mpi_allreduce"]
        return Contender("Open MPI", name, lambda work: [*program, *work.arguments()])

    for name, parameters in _mpi_variants(rig, ranks).items():
        yield contender(name, parameters)


def gloo(rig: Rig, python: str) -> Iterator[Contender]:
    """It has no shared-memory transport."""

    def command(work: Work) -> list[object]:
        # Its small calls take milliseconds.
        arguments = work.arguments(fewer=10 if work.iterations >= 1000 else 1)
        return [*rig.launcher("--routes"), python, PEERS / "gloo_allreduce.py", *arguments]

    if rig.wiring:
        yield Contender("Gloo", "routed", command, {"GLOO_SOCKET_IFNAME": "routed"})

"""QEMU guests, cabled to each other, that run this build's programs on Soft-RoCE.

    with Guests(TRIANGLE) as guests:
        outputs = guests.run([built("meshccl"), "bench", "allreduce"], env={...})  # one rank each
        job = guests.start([built("my_driver")])
        job.wait_for("ready", count=3)
        guests.pull(0)
        job.finish()

Guest i is named ni. Its ports are eth0.. in cable order, with the devices rxe0.., and cable c has
the addresses 10.1.c.0 and 10.1.c.1. A slow management network without RDMA joins them all, as
mgmt0 at 192.168.0.(i + 1). They see the host's files read-only, and reach nothing outside.
They are always emulated, so they prove correctness and never speed.
"""

import itertools
import platform
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import pytest

from tests.rdma.kernel import boot_files
from tests.support.jobs import Variables, Words
from tests.support.rigs import ROOT, missing, require_program

Cables = Sequence[tuple[int, int]]
PAIR: Cables = ((0, 1),)
TRIANGLE: Cables = ((0, 1), (1, 2), (2, 0))
RING_OF_4: Cables = ((0, 1), (1, 2), (2, 3), (3, 0))

TIMEOUT = 300.0
MTU = 9000
# By processor: QEMU's machine, and its console.
MACHINES = {"x86_64": ("q35", "ttyS0"), "aarch64": ("virt", "ttyAMA0")}
# For a machine that can never have a second processor, QEMU 7.2 drops the guest's memory barriers.
# Its devices run on another thread all the same, so a virtio queue can miss a wake-up and stick.
PROCESSORS = "1,maxcpus=2"
KERNEL_OPTIONS = "quiet panic=-1 mitigations=off no_timer_check nr_cpus=1"
KERNEL_TROUBLE = re.compile(r"TX timeout|Oops|BUG:|Kernel panic|blocked for more than")


class Guest:
    """One machine. It takes commands on its console, and leaves their output in `share`."""

    def __init__(
        self, folder: Path, index: int, plugs: Sequence[tuple[str, str]], megabits: int | None
    ) -> None:
        """`plugs` names, for each port, the socket at this end of its cable and at the other."""
        if platform.machine() not in MACHINES:
            missing(f"there are no guests for {platform.machine()}")
        machine, console = MACHINES[platform.machine()]
        kernel, initramfs = boot_files()
        self.name = f"n{index}"
        self.share = folder / self.name
        self.share.mkdir()
        self._commands = itertools.count()
        share = "local,security_model=none,multidevs=remap"
        command = [
            *(require_program("setpriv"), "--pdeathsig", "KILL"),  # It never outlives the test.
            require_program(f"qemu-system-{platform.machine()}"),
            *("-machine", machine, "-accel", "tcg", "-cpu", "max", "-m", "768"),
            *("-smp", PROCESSORS),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", str(kernel), "-initrd", str(initramfs)),
            *("-append", f"console={console} {KERNEL_OPTIONS}"),
            *("-virtfs", f"{share},path=/,mount_tag=host,readonly=on"),
            *("-virtfs", f"{share},path={self.name},mount_tag=share"),
        ]
        for port, (near, far) in enumerate(plugs):
            ends = f"local.type=unix,local.path={near},remote.type=unix,remote.path={far}"
            address = f"52:54:00:00:{index:02x}:{port:02x}"
            command += ["-netdev", f"dgram,id=p{port},{ends}"]
            speed = f",speed={megabits},duplex=full" if megabits else ""
            command += ["-device", f"virtio-net-pci,netdev=p{port},mac={address},romfile={speed}"]
        with (self.share / "console").open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def read(self, name: str) -> str:
        path = self.share / name
        return path.read_text(errors="replace") if path.exists() else ""

    def is_well(self) -> bool:
        return self.process.poll() is None and not KERNEL_TROUBLE.search(self.read("console"))

    def start(self, script: str) -> str:
        """Returns the name of the files NAME.out and, once it has ended, NAME.status."""
        name = str(next(self._commands))
        (self.share / f"{name}.sh").write_text(
            f"export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run; cd {shlex.quote(str(ROOT))}\n"
            f"(set -e\n{script}\n) >/run/share/{name}.out 2>&1 &\n"
            f"echo $! >/run/{name}.pid; wait $!; echo $? >/run/share/{name}.status\n"
        )
        assert self.process.stdin is not None
        self.process.stdin.write(f"{name}.sh\n".encode())
        self.process.stdin.flush()
        return name


class GuestJob:
    """A script on each of some guests. Each call fails the test, showing the output, on trouble."""

    def __init__(self, scripts: dict[Guest, str]) -> None:
        self._names = {guest: guest.start(script) for guest, script in scripts.items()}

    @property
    def outputs(self) -> list[str]:
        """Both streams of each guest, so far."""
        return [guest.read(f"{name}.out") for guest, name in self._names.items()]

    def _statuses(self) -> list[str]:
        return [guest.read(f"{name}.status").strip() for guest, name in self._names.items()]

    def _fail(self, problem: str) -> NoReturn:
        report = [
            f"--- {guest.name}: status {status or 'none'}\n{output[-4000:]}"
            f"{guest.read('console')[-1000:]}"
            for guest, status, output in zip(
                self._names, self._statuses(), self.outputs, strict=True
            )
        ]
        self.signal("KILL")
        pytest.fail("\n".join([problem, *report]), pytrace=False)

    def signal(self, which: str) -> None:
        for (guest, name), status in zip(self._names.items(), self._statuses(), strict=True):
            if not status and guest.process.poll() is None:
                guest.start(f"kill -{which} $(cat /run/{name}.pid)")

    def wait_for(self, pattern: str, count: int = 1, timeout: float = TIMEOUT) -> None:
        """Waits until the guests' output, old lines too, has matched `count` times."""

        def seen() -> bool:
            return len(re.findall(pattern, "\n".join(self.outputs))) >= count

        _wait(lambda: seen() or all(self._statuses()), list(self._names), timeout)
        if not seen():
            self._fail(f"{pattern!r} was not printed {count} times")

    def finish(self, timeout: float = TIMEOUT, check: bool = True) -> list[str]:
        if not _wait(lambda: all(self._statuses()), list(self._names), timeout):
            self._fail(f"a guest stopped, or was still at work after {timeout} s")
        if check and set(self._statuses()) != {"0"}:
            self._fail("a command failed")
        return self.outputs


def _wait(done: Callable[[], bool], guests: Sequence[Guest], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not done():
        if time.monotonic() > deadline or any(guest.process.poll() is not None for guest in guests):
            return False
        time.sleep(0.05)
    return True


class Guests:
    """Boots on entering `with`, and is gone on leaving it."""

    def __init__(self, cables: Cables, megabits: int | None = None) -> None:
        """`megabits` is the speed that the ports report; it limits nothing."""
        self.cables = list(cables)
        self._megabits = megabits
        self.count = 1 + max(itertools.chain(*cables))
        self.guests: list[Guest] = []
        self._folder = tempfile.TemporaryDirectory(prefix="meshccl-guests-")
        self._root_ports = itertools.count(29500)

    def __enter__(self) -> "Guests":
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for guest in self.guests:
            guest.process.kill()
            guest.process.communicate()
        self._folder.cleanup()

    def are_well(self) -> bool:
        return all(guest.is_well() for guest in self.guests)

    def _ends(self, index: int, cables: Cables | None = None) -> list[tuple[int, int]]:
        """For each port of a guest: its cable, and which end of it."""
        listed = enumerate(self.cables if cables is None else cables)
        return [(cable, ends.index(index)) for cable, ends in listed if index in ends]

    def port(self, cable: int, end: int) -> str:
        """The interface at one end of a cable, on guest `cables[cable][end]`."""
        return f"eth{self._ends(self.cables[cable][end]).index((cable, end))}"

    def _boot(self) -> None:
        for tool in ("ip", "tc", "rdma"):
            require_program(tool)
        # The management network is one more cable from each guest to a bridge in the first.
        cables = self.cables + [(0, index) for index in range(1, self.count)]
        for index in range(self.count):
            plugs = [(f"c{c}.{end}", f"c{c}.{1 - end}") for c, end in self._ends(index, cables)]
            self.guests.append(Guest(Path(self._folder.name), index, plugs, self._megabits))
        if not _wait(lambda: all(g.read("ready") for g in self.guests), self.guests, TIMEOUT):
            consoles = "\n".join(guest.read("console")[-2000:] for guest in self.guests)
            pytest.fail(f"the guests did not boot\n{consoles}", pytrace=False)
        GuestJob({guest: self._set_up(i) for i, guest in enumerate(self.guests)}).finish()

    def _set_up(self, index: int) -> str:
        ends = self._ends(index)
        ip = ["link set lo up"]
        for port, (cable, end) in enumerate(ends):
            ip += [f"addr add 10.1.{cable}.{end}/31 dev eth{port}"]
            ip += [f"link set eth{port} mtu {MTU} up"]
        if index == 0:
            ip += ["link add mgmt0 type bridge"]
            ip += [f"link set eth{len(ends) + n} master mgmt0 up" for n in range(self.count - 1)]
        else:
            ip += [f"link set eth{len(ends)} name mgmt0"]
        ip += [f"addr add 192.168.0.{index + 1}/24 dev mgmt0", "link set mgmt0 up"]
        rdma = [f"link add rxe{port} type rxe netdev eth{port}" for port in range(len(ends))]
        return "\n".join(
            [
                f"echo n{index} >/proc/sys/kernel/hostname",
                *("ip -batch - <<END", *ip, "END"),
                *("rdma -b - <<END", *rdma, "END"),
                "tc qdisc add dev mgmt0 root tbf rate 2mbit burst 16k limit 1m",
            ]
        )

    def shell(self, index: int, script: str, timeout: float = TIMEOUT) -> str:
        """Runs a script, which stops at its first failing command, on one guest."""
        return GuestJob({self.guests[index]: script}).finish(timeout)[0]

    def start(self, command: Words, env: Variables = None) -> GuestJob:
        """Starts one rank on each guest, with the variables that torchrun would give it."""
        shared = {
            "WORLD_SIZE": self.count,
            "MASTER_ADDR": "192.168.0.1",
            "MASTER_PORT": next(self._root_ports),
            "MESHCCL_PEER_TIMEOUT": 60,  # An emulated guest on a busy host stalls for seconds.
            **(env or {}),
        }
        words = [f"{name}={value}" for name, value in shared.items()] + list(map(str, command))
        scripts = {g: f"exec env RANK={i} {shlex.join(words)}" for i, g in enumerate(self.guests)}
        return GuestJob(scripts)

    def run(self, command: Words, env: Variables = None, timeout: float = TIMEOUT) -> list[str]:
        return self.start(command, env).finish(timeout)

    def _at_both_ends(self, cable: int, script: str) -> None:
        ends = enumerate(self.cables[cable])
        GuestJob({self.guests[i]: script.format(self.port(cable, end)) for end, i in ends}).finish()

    def pull(self, cable: int, silent: bool = False) -> None:
        """Takes both ports down or, if `silent`, leaves them up and drops all that they send."""
        loss = "tc qdisc replace dev {0} root netem loss 100%"
        # A virtio port keeps its last packets while it is down. Soft-RoCE waits 50 s for them, and
        # its kernel panics if they are freed later. So the port is emptied first.
        self._at_both_ends(cable, loss if silent else loss + "; sleep 0.1; ip link set {0} down")

    def plug(self, cable: int) -> None:
        self._at_both_ends(cable, "tc qdisc del dev {0} root || true; ip link set {0} up")

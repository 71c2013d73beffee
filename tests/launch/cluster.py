"""A lab with a real sshd on each host. Its keys, users and settings exist only inside that lab."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.jobs import Job, Words, run, start_lab
from tests.support.packages import unpacked_program
from tests.support.rigs import built, require_program

# As an ordinary user, sshd needs no second user to drop to, which a lab without root cannot give.
AS_OWNER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]

SERVER = """Port 2222
HostKey {0}/host_key
AuthorizedKeysFile {0}/user_key.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
PidFile none
StrictModes no
UsePAM no
"""
CLIENT = """Port 2222
IdentityFile {0}/user_key
IdentitiesOnly yes
IdentityAgent none
GlobalKnownHostsFile {0}/known_hosts
UserKnownHostsFile /dev/null
"""


class Cluster:
    def __init__(self, lab: Job) -> None:
        self.lab = lab

    def start(self, *words: object, host: str = "n0") -> Job:
        """`meshccl WORDS`, as typed in a shell on that host."""
        enter = [built("meshccl"), "labctl", "--lab", self.lab.process.pid, "enter", host, "--"]
        return Job([*enter, *AS_OWNER, built("meshccl"), *words])


def processes_with(mark: str) -> list[int]:
    """Those on this machine that have `mark` among their arguments or variables."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(
                mark.encode() in (folder / name).read_bytes() for name in ("cmdline", "environ")
            ):
                found.append(int(folder.name))
    return found


def all_end(mark: str, timeout: float = 20) -> bool:
    deadline = time.monotonic() + timeout
    while processes_with(mark) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not processes_with(mark)


@contextlib.contextmanager
def ssh_cluster(wiring: str, folder: Path, options: Words = ()) -> Iterator[Cluster]:
    sshd = unpacked_program("openssh-server", "usr/sbin/sshd")
    for key in ("host_key", "user_key"):
        run([require_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key])
    (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
    (folder / "passwd").write_text(f"owner:x:1000:1000::{folder}:/bin/sh\n")
    (folder / "sshd_config").write_text(SERVER.format(folder))
    (folder / "ssh_config").write_text(CLIENT.format(folder))
    script = (
        'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/ssh_config" /etc/ssh/ssh_config'
        ' && exec "$@" -D -e -f "$0/sshd_config"'
    )
    command = ["sh", "-c", script, folder, *AS_OWNER, sshd]
    with start_lab(wiring, command, options=["--per-host", "--keep-going", *options]) as lab:
        lab.wait_for("Server listening on 0.0.0.0", count=int(wiring.partition(":")[2]))
        yield Cluster(lab)

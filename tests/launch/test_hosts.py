"""meshccl run --hosts, with a remote shell that stays on this machine."""

import json
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.launch.cluster import all_end, processes_with
from tests.support.jobs import Job, environment, meshccl, run, run_lab
from tests.support.rigs import built

WHERE = ["sh", "-c", 'echo "$HOST $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $WORLD_SIZE"']


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def rsh(tmp_path):
    return script(tmp_path / "rsh", 'printf "Welcome to $1"; HOST=$1 exec sh -c "$2"')


@pytest.fixture
def on_two(rsh):
    return [built("meshccl"), "run", "--rsh", rsh, "--hosts", "a,b"]


def lines_of(result):
    return sorted(result.stdout.splitlines())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--hosts", "a,me@b:2"], ["a 0/1 0 3", "me@b 0/2 1 3", "me@b 1/2 1 3"]),
        (["--hosts", "a,b,a"], ["a 0/2 0 3", "b 0/1 1 3", "a 1/2 0 3"]),
        (["--hosts", "a,b", "-n", 3], ["a 0/2 0 3", "a 1/2 0 3", "b 0/1 1 3"]),
        (["--hosts", "a:2,b:2", "-n", 2], ["a 0/2 0 2", "a 1/2 0 2"]),
        (["-H", "fd00::1", "-H", "[fd00::2]:1"], ["fd00::1 0/1 0 2", "fd00::2 0/1 1 2"]),
    ],
)
def test_ranks_are_placed(rsh, flags, expected):
    result = meshccl("run", "--rsh", rsh, *flags, "--", *WHERE)
    assert lines_of(result) == [f"[{rank}] {text}" for rank, text in enumerate(expected)]


@pytest.mark.parametrize(
    "content",
    [
        b"a slots=2 max_slots=8\nme@b\n",
        b"\xef\xbb\xbf# Sparks\r\n\r\n a\tSlots = 2 # head\r\nme@b",
        "a:2\nme@b\n".encode("utf-16"),
        b'[{"ssh": "a", "ips": []}, {"ssh": "a"}, "me@b"]',
        b'{"backend": "jaccl", "Hosts": [{"ssh": "a"}, {"SSH": "a"}, {"ssh": "me@b", "rdma": []}]}',
    ],
)
def test_hostfiles(rsh, tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    result = meshccl("run", "--rsh", rsh, "--hostfile", tmp_path / "hosts", "--", *WHERE)
    assert lines_of(result) == ["[0] a 0/2 0 3", "[1] a 1/2 0 3", "[2] me@b 0/1 1 3"]


@pytest.mark.parametrize(
    ("flags", "content", "message"),
    [
        (["--hosts=-oProxyCommand"], None, "is no host name"),
        (["--hosts", ","], None, "names no host"),
        (["--hosts", "a:0"], None, "no number of slots"),
        (["--hosts", "a:1,b", "-n", 3], None, "have 2 slots"),
        (["--hosts", "a:300"], None, "at most 256 ranks"),
        (["--hosts", "a", "-x", "NOT_SET_HERE"], None, "is not set here"),
        (["--hosts", "a", "-x", "MASTER_PORT=x"], None, "MASTER_PORT"),
        (["--hosts", "a"], "b", "either --hosts or"),
        ([], "a\nb cores=2", 'line 2: cannot read "cores"'),
        ([], '[{"ips": []}]', "host 0: it needs a name"),
        ([], '{"hosts": [', "JSON"),
        ([], '{"hosts": ["a"], "envs": [1]}', "no MLX hostfile"),
        ([], None, "--rsh needs"),
    ],
)
def test_bad_input(rsh, tmp_path, flags, content, message):
    if content:
        (tmp_path / "hosts").write_text(content)
        flags = [*flags, "--hostfile", tmp_path / "hosts"]
    result = meshccl("run", "--rsh", rsh, *flags, "--", "true", check=False)
    assert result.returncode == 1
    assert message in result.stderr


def test_variables_reach_a_host_that_inherits_none(tmp_path):
    rsh = script(tmp_path / "rsh", 'exec env -i PATH=/usr/bin:/bin sh -c "$2"')
    (tmp_path / "hosts").write_text(json.dumps({"envs": ["A=file", "B=file"], "hosts": ["a"]}))
    flags = ["--rsh", rsh, "--hostfile", tmp_path / "hosts", "-x", "B", "-x", "C=[1,2]=3"]
    env = {"B": "shell", "D": "shell", "MESHCCL_LOG": "info", "MESHCCL_ROOT": "outer:1"}
    text = 'echo "$A $B $C ${D-no} $MESHCCL_LOG ${MESHCCL_ROOT-no} $(pwd -P)"'
    result = meshccl("run", *flags, "--", "sh", "-c", text, env=env)
    assert result.stdout == f"[0] file shell [1,2]=3 no info no {Path.cwd()}\n"


def test_the_secret_is_fresh_shared_and_on_no_command_line(on_two):
    tokens = set()
    for _ in range(2):
        with Job([*on_two, "--", "sh", "-c", "echo $MESHCCL_TOKEN; sleep 600"]) as job:
            (token,) = {line.split()[1] for line in job.wait_for(r"\] \w{32}$", count=2)}
            holders = processes_with(token)
            assert holders
            for pid in holders:
                assert token not in Path(f"/proc/{pid}/cmdline").read_text()
            tokens.add(token)
    assert len(tokens) == 2


@pytest.mark.parametrize("remote", [False, True])
def test_stand_ins_are_those_beside_the_running_meshccl(on_two, tmp_path, remote):
    for folder in ("bin", "lib/nccl"):
        (tmp_path / folder).mkdir(parents=True)
    program = shutil.copy(built("meshccl"), tmp_path / "bin")
    launcher = [program, *(on_two[1:] if remote else ["run"])]
    for flag in ("--nccl", "--mlx"):
        assert "install meshccl again" in run([*launcher, flag, "--", "true"], check=False).stderr

    nccl, mpi = tmp_path / "lib/nccl/libnccl.so.2", tmp_path / "lib/libmeshccl-mpi.so"
    nccl.touch()
    mpi.touch()
    text = (
        "echo $LD_PRELOAD $VLLM_NCCL_SO_PATH $MLX_MPI_LIBNAME $MESHCCL_SIZE $MESHCCL_ROOT"
        " $((MASTER_PORT + 2))"
    )
    flags = ["--nccl", "--mlx", "--no-labels", "-x", "LD_PRELOAD=libm.so.6"]
    first, second = run([*launcher, *flags, "--", "sh", "-c", text]).stdout.splitlines()
    port = first.split()[-1]
    assert first == second == f"{nccl}:libm.so.6 {nccl} {mpi} 2 127.0.0.1:{port} {port}"


def test_lines_stay_whole_and_keep_their_stream(on_two):
    with Job([*on_two, "--", "sh", "-c", "seq 50000; printf 'a\\rb\\r\\nend' >&2"]) as job:
        result = job.finish()
    for rank in range(2):
        own = [line for line in result.stdout.splitlines() if line.startswith(f"[{rank}] ")]
        assert own == [f"[{rank}] {number}" for number in range(1, 50001)]
    assert sorted(result.stderr.splitlines()) == [
        f"[{rank}] {text}" for rank in range(2) for text in ("a", "b", "end")
    ]


def test_rank_0_gets_stdin(on_two):
    command = [*map(str, on_two), "--", "wc", "-c"]
    output = subprocess.check_output(command, input=b"x" * 10**6, env=environment(), timeout=60)
    assert sorted(output.splitlines()) == [b"[0] 1000000", b"[1] 0"]


def test_a_closed_pipe_ends_the_job(on_two):
    mark = str(uuid.uuid4())
    with Job(["sh", "-c", '"$@" | head -1', "-", *on_two, "--", "yes", mark]) as job:
        assert job.finish().stdout.endswith(f"] {mark}\n")
    assert all_end(mark)


def test_a_failed_rank_ends_the_others(on_two):
    mark = f"MARK={uuid.uuid4()}"
    text = '[ "$RANK" = 1 ] && exit 7; setsid sleep 600 & sleep 600'
    with Job([*on_two, "--grace", 0, "-x", mark, "--", "sh", "-c", text]) as job:
        result = job.finish(check=False)
    assert result.returncode == 7
    assert "rank 1 on b exited with status 7" in result.stderr
    assert not processes_with(mark)


def test_keep_going_lets_the_others_finish(on_two):
    text = '[ "$RANK" = 0 ] && kill -KILL $$; sleep 0.3; echo finished'
    with Job([*on_two, "--grace", 0, "--keep-going", "--", "sh", "-c", text]) as job:
        result = job.finish(check=False)
    assert (result.returncode, result.stdout) == (128 + signal.SIGKILL, "[1] finished\n")


def test_a_missing_program_is_named_with_its_host(on_two):
    with Job([*on_two, "--", "no-such-program"]) as job:
        result = job.finish(check=False)
    assert result.returncode == 1
    assert 'b: cannot run "no-such-program"' in result.stderr


@pytest.mark.parametrize(
    ("on_path", "message"),
    [
        (None, "meshccl is neither at"),
        ("echo meshccl 99.0.0", "there is meshccl 99.0.0, and this is meshccl"),
        ('[ "$1" = --version ] && exec "$REAL" "$1"; exit 2', "cannot start ranks for this"),
        (
            "echo no libfmt >&2; exit 127",
            "does not run there (RSH exited with status 127: no libfmt",
        ),
        ('exec "$REAL" "$@"', None),
    ],
)
def test_meshccl_is_looked_for_on_the_path_of_a_host(tmp_path, on_path, message):
    (tmp_path / "sh").symlink_to("/bin/sh")
    if on_path:
        script(tmp_path / "meshccl", on_path)
    # On this host, the launcher's own path does not exist.
    moved = 'command=$(printf %s "$2" | sed "s|$REAL|/absent|")'
    rsh = script(tmp_path / "rsh", f'{moved}; PATH={tmp_path} exec sh -c "$command"')
    flags = ["--rsh", rsh, "--hosts", "far", "--", "meshccl", "--version"]
    result = meshccl("run", *flags, env={"REAL": built("meshccl")}, check=False)
    if message:
        assert result.returncode == 1
        assert result.stderr.startswith("meshccl: far: ")
        assert message in result.stderr.replace(str(rsh), "RSH")
    else:
        assert result.stdout == "[0] " + meshccl("--version").stdout


@pytest.mark.lab
def test_the_root_gets_an_address_that_every_host_reaches(tmp_path):
    rsh = script(tmp_path / "rsh", f'exec {built("meshccl")} labctl shell -- "$@"')
    # n0's best-looking address leads nowhere, and n0 cannot be found by its name.
    setup = (
        "mount --bind /dev/null /etc/hosts; [ $MESHCCL_LAB_HOST = n0 ] || exit 0;"
        " ip link add lan up type veth peer name end; ip link set end up;"
        " ip address add 172.30.0.1/24 dev lan; ip route add default dev lan"
    )
    start = [built("meshccl"), "run", "--rsh", rsh, "--hosts", "n0,n1,n2", "--"]
    options = ["--once", "--setup", setup]
    result = run_lab("line:3", [*start, "sh", "-c", "echo $MASTER_ADDR"], options=options)
    assert lines_of(result) == [f"[{rank}] 192.168.0.1" for rank in range(3)]

    options[-1] = "ip link delete mgmt0"
    result = run_lab("line:3", [*start, "true"], options=options)
    assert "n2 cannot connect to 10.1.0.0" in result.stderr

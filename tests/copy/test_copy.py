"""meshccl copy."""

import os
import re
import time

import pytest

from tests.copy.trees import MIB, copy_to_each, listing, small_files, write
from tests.support.jobs import run_lab, run_local, start_lab
from tests.support.rigs import built


def sent_mib(result):
    number, unit = re.search(r": sent ([\d.]+) (\w+)", result.stdout).groups()
    return float(number) * {"B": 1 / MIB, "KiB": 1 / 1024, "MiB": 1}[unit]


def hub_cache(top):
    model = top / "models--org--name"
    snapshot = model / "snapshots/0123"
    (snapshot / "onnx").mkdir(parents=True)
    for name, size in {"config.json": 700, "onnx/model.safetensors": 5 * MIB + 1}.items():
        blob = write(model / "blobs" / f"{size:040x}", size)
        (snapshot / name).symlink_to(os.path.relpath(blob, (snapshot / name).parent))
    write(model / "refs/main", 40)
    return snapshot


@pytest.mark.sanitized
def test_a_tree_arrives_whole_and_is_not_sent_twice(tmp_path):
    source, copies = small_files(tmp_path / "source", 1500), tmp_path / "copies"
    hub_cache(source)
    for name in ("a b\n'$(x)'", "-rf", "é" * 127, os.fsdecode(b"\xff")):
        write(source / name, 10)
    write(source / "large", 70 * MIB + 3).chmod(0o555)
    (source / "empty").mkdir()
    (source / "dangling").symlink_to("nothing")
    (source / "loop").symlink_to(".")
    run_local(3, copy_to_each(source, copies))
    assert sorted(os.listdir(copies)) == ["1", "2"]
    assert listing(copies / "1") == listing(copies / "2") == listing(source)
    before = (copies / "1/large").stat()
    assert before.st_mtime_ns == (source / "large").stat().st_mtime_ns

    assert sent_mib(run_local(3, copy_to_each(source, copies))) == 0
    assert (copies / "1/large").stat().st_ino == before.st_ino


@pytest.mark.parametrize(
    ("offset", "size", "sent"),
    [(0, 40, 1), (35, 40, 1), (None, 38, 2), (None, 41, 0), (None, 0, 40)],
)
def test_only_the_pieces_that_differ_are_sent(tmp_path, offset, size, sent):
    source = write(tmp_path / "source", 40 * MIB)
    run_local(3, copy_to_each(source, tmp_path / "copies"))
    damaged = tmp_path / "copies/2"
    with damaged.open("r+b") as file:
        file.truncate(size * MIB)
        if offset is not None:
            file.seek(offset * MIB + 5)
            file.write(b"damage")
    os.utime(damaged, ns=(0, source.stat().st_mtime_ns))
    assert sent_mib(run_local(3, copy_to_each(source, tmp_path / "copies"))) == sent
    assert listing(damaged) == listing(source)
    assert sorted(os.listdir(tmp_path / "copies")) == ["1", "2"]


def test_a_snapshot_alone_gets_the_files_behind_its_links(tmp_path):
    snapshot = hub_cache(tmp_path / "hub")
    (snapshot / "absolute").symlink_to(snapshot / "onnx")
    run_local(2, copy_to_each(snapshot, tmp_path / "copies"))
    copy = tmp_path / "copies/1"
    for name in ("config.json", "onnx/model.safetensors"):
        assert not (copy / name).is_symlink()
        assert (copy / name).read_bytes() == (snapshot / name).read_bytes()
    assert os.readlink(copy / "absolute") == "onnx"


def test_ranks_that_share_a_place_write_it_once(tmp_path):
    source = small_files(tmp_path / "source", 50)
    before = listing(source)
    assert "Nothing to copy" in run_local(3, [built("meshccl"), "copy", source]).stdout
    result = run_local(3, [built("meshccl"), "copy", source, tmp_path / "new/copy"])
    assert "to 1 place " in result.stdout
    assert listing(tmp_path / "new/copy") == listing(source) == before


def test_nothing_is_deleted_and_nothing_outside_is_written(tmp_path):
    source, copy, outside = tmp_path / "source", tmp_path / "copies/1", tmp_path / "outside"
    for name in ("linked", "shared"):
        write(source / name, 100)
        write(outside / name, 5)
    write(copy / "own", 9)
    (copy / "linked").symlink_to(outside / "linked")
    os.link(outside / "shared", copy / "shared")
    before, own = listing(outside), listing(copy)["own"]
    run_local(2, copy_to_each(source, copy.parent))
    assert listing(copy) == listing(source) | {"own": own}

    write(source / "folder/new", 1)
    (copy / "folder").symlink_to(outside)
    result = run_local(2, copy_to_each(source, copy.parent), check=False)
    assert "it is a link, and the source has a folder there" in result.stderr
    assert listing(outside) == before


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("absent", "new", "No such file or directory"),
        ("tree/file", "other", "DEST is the copy itself"),
        ("tree", "other/file/below", "cannot make the folder"),
        ("tree", "tree/inner", "lies inside the source"),
        ("tree", "other", "it is a folder, and the source has a file there"),
        ("/dev/null", "new", "neither a file nor a folder"),
    ],
)
def test_every_rank_hears_of_bad_input(tmp_path, source, destination, message):
    write(tmp_path / "tree/file", 3)
    write(tmp_path / "other/file/below", 3)
    command = [built("meshccl"), "copy", tmp_path / source, tmp_path / destination]
    result = run_local(2, command, check=False)
    assert result.returncode == 1
    assert result.stderr.count(message) == 2


@pytest.mark.lab
def test_a_full_disk_is_named_with_its_host(tmp_path):
    source, copies = write(tmp_path / "source", 8 * MIB), tmp_path / "copies"
    copies.mkdir()
    setup = f"[ $MESHCCL_LAB_HOST != n2 ] || mount -t tmpfs -o size=3m small {copies}"
    options = ["--unlimited", "--setup", setup]
    result = run_lab("triangle", copy_to_each(source, copies), options=options, check=False)
    assert result.returncode == 1
    assert result.stderr.count("on n2: No space left on device") == 3


def wait_for_parts(copies, size):
    deadline = time.monotonic() + 60
    while sum(path.stat().st_size >= size for path in copies.glob(".meshccl-part-*")) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.lab
def test_a_copy_resumes_after_a_killed_rank_and_outlasts_a_pulled_cable(tmp_path):
    source, copies = write(tmp_path / "source", 96 * MIB), tmp_path / "copies"
    slow = ["--slowdown", 1600]
    with start_lab("ring:4", copy_to_each(source, copies), options=slow) as job:
        wait_for_parts(copies, 16 * MIB)
        job.labctl("signal", 2, "KILL")
        assert job.finish(check=False).returncode != 0
    assert not list(copies.glob("[0-9]"))
    kept = min(path.stat().st_size for path in copies.iterdir())

    with start_lab("ring:4", copy_to_each(source, copies), options=slow) as job:
        wait_for_parts(copies, kept + 4 * MIB)
        job.labctl("pull", "--silent", 0)
        result = job.finish()
    assert sent_mib(result) == 96 - kept // MIB
    assert "% of 96 MiB" in result.stderr
    assert listing(copies) == {name: listing(source)["."] for name in "123"}


def test_a_link_that_has_lost_its_file_does_not_replace_a_good_copy(tmp_path):
    weights, source = write(tmp_path / "mounted/weights", 999), tmp_path / "source"
    source.mkdir()
    (source / "weights").symlink_to(weights)
    content = weights.read_bytes()
    run_local(2, copy_to_each(source, tmp_path / "copies"))
    weights.unlink()
    result = run_local(2, copy_to_each(source, tmp_path / "copies"), check=False)
    assert result.returncode == 1
    assert "a link to nothing" in result.stderr
    assert (tmp_path / "copies/1/weights").read_bytes() == content


def test_a_source_inside_its_destination_is_not_overwritten(tmp_path):
    own = write(tmp_path / "project/notes", 100)
    write(tmp_path / "project/project/notes", 200)
    content = own.read_bytes()
    result = run_local(2, [built("meshccl"), "copy", own.parent, tmp_path], check=False)
    assert result.returncode == 1
    assert "lies inside DEST" in result.stderr
    assert own.read_bytes() == content


def test_folders_keep_their_permissions(tmp_path):
    shared = write(tmp_path / "source/shared/file", 10).parent
    shared.chmod(0o775)
    shared.parent.chmod(0o700)
    run_local(2, copy_to_each(shared.parent, tmp_path / "copies"))
    modes = [(tmp_path / "copies/1" / name).stat().st_mode & 0o777 for name in ("", "shared")]
    assert modes == [0o700, 0o775]

"""A file system that is really full: nothing is lost, reads work, and deleting gets out of it."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

import threadkeep
from tests.saver.support import Writer, noise, stored, thread
from tests.upkeep.support import NOW, fill, ids, lines, said
from threadkeep import DiskFull


@pytest.fixture(params=[4, 16], ids="{} MiB".format)
def disk(tmp_path, request):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={request.param}m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs Linux and root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def take_the_rest(disk):
    with suppress(OSError), open(disk / "ballast", "ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 16))
    assert shutil.disk_usage(disk).free == 0


def until_full(write):
    """How many writes were acknowledged."""
    with pytest.raises(DiskFull):
        for count in range(10_000):
            write(count)
    return count


@pytest.mark.parametrize("reopens", [False, True], ids=["open", "reopened"])
@pytest.mark.parametrize("escape", ["delete", "prune", "maintain", "archive"])
def test_sessions_fill_the_disk_and_removing_some_frees_it(disk, folder, escape, reopens):
    db = threadkeep.open(disk / "history.db", cold=folder.location)
    fill(db, "searched")
    assert db.search("searched")
    count = until_full(lambda number: fill(db, f"{number:04}", count=2, length=60_000))
    if reopens:
        db.close()
    take_the_rest(disk)
    if reopens:
        db = threadkeep.open(disk / "history.db")
    with db:
        names = [f"{number:04}" for number in range(count)]
        assert [said(db, name) for name in names] == [lines(name, 2, 60_000) for name in names]
        if escape == "delete":
            for name in names[count // 2 :]:
                db.session(name).delete()
        elif escape == "prune":
            assert db.prune(NOW).deleted[:count] == names
        elif escape == "maintain":
            assert db.maintain(delete_sessions=NOW).deleted[:count] == names
        else:
            assert db.archive(NOW).archived >= count
        assert shutil.disk_usage(disk).free > shutil.disk_usage(disk).total / 8
        fill(db, "after", length=60_000)
        assert db.check().ok and (escape in ("prune", "maintain") or said(db, names[0]) == lines(names[0], 2, 60_000))


@pytest.mark.parametrize("escape", ["delete", "prune", "saver"])
def test_one_thread_far_larger_than_the_reserve_can_go(disk, escape):
    with threadkeep.open(disk / "history.db") as db:
        fill(db, "kept")
        writer = Writer(saver := db.saver())
        count = until_full(lambda number: writer.put({"value": noise(number, 80_000)}))
        take_the_rest(disk)
        if escape == "delete":
            saver.delete_thread("t")
        else:
            saver.prune(["t"]) if escape == "saver" else db.prune(keep_checkpoints=1)
            assert stored(saver, thread()) == {"value": noise(count - 1, 80_000)}
        assert shutil.disk_usage(disk).free > shutil.disk_usage(disk).total / 4
        fill(db, "after", length=60_000)
        assert db.check().ok and said(db, "kept") == lines("kept")


def test_the_reserve_comes_back_for_the_next_time(disk):
    with threadkeep.open(disk / "history.db") as db:
        for attempt in range(4):
            until_full(lambda number, attempt=attempt: fill(db, f"{attempt} {number}", count=1, length=100_000))
            take_the_rest(disk)
            db.session(ids(db)[0]).delete()
            assert os.path.getsize(disk / "history.db-reserve") >= shutil.disk_usage(disk).total / 10
        assert db.check().ok


def test_a_backup_that_does_not_fit_leaves_nothing(disk, sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        fill(db, "a", count=9, length=shutil.disk_usage(disk).total // 4)
        with pytest.raises(DiskFull):
            db.backup(disk / "backup.db")
    assert os.listdir(disk) == []

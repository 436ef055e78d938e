"""What a rewind must leave alone, and what it does after a kill."""

import os
import shutil
import subprocess
import sys

import pytest

import threadkeep
from tests.files.support import edit, in_process, picture, say, write
from tests.sessions.support import texts


def test_other_peoples_files_are_left_alone(s, db, root):
    edit(s, "made/a", "1", track=".")
    write(root / "made/mine", "by hand")
    other = db.for_project(root).session(create=True)
    edit(other, "theirs", "2", track=".")
    plan = s.rewind(1)
    assert (sorted(picture(root)), plan.skipped) == (["made", "made/mine", "theirs"], ["made"])


@pytest.mark.parametrize("between", [False, True])
def test_a_conflict_changes_nothing_unless_forced_and_redo_returns_what_force_overwrote(s, root, between):
    write(root / "a", "start")
    edit(s, "a", "agent")
    edit(s, "b", "agent")
    write(root / "a", "person")
    if between:
        edit(s, "a", "person and agent")
    present = picture(root)
    (conflict,) = s.rewind(1, dry_run=True).conflicts
    assert conflict == "a" and ("between" in conflict.reason) == between
    with pytest.raises(threadkeep.Conflict, match="'a'"):
        s.rewind(1)
    assert (picture(root), texts(s)) == (present, ["first"])
    s.rewind(1, force=True)
    assert (os.listdir(root), (root / "a").read_text()) == (["a"], "start")
    s.redo()
    assert picture(root) == present


def test_redo_has_conflicts_too(s, root):
    edit(s, "a", "agent")
    s.rewind(1)
    write(root / "a", "person")
    with pytest.raises(threadkeep.Conflict):
        s.redo()
    s.redo(force=True)
    assert (root / "a").read_text() == "agent"


def test_a_file_displaces_a_folder_with_other_peoples_files_only_by_force(s, root):
    write(root / "x", "file")
    with s.track("x"):
        (root / "x").unlink()
        write(root / "x/inner", "agent")
    write(root / "x/more/mine", "person")
    present = picture(root)
    assert s.rewind(1, dry_run=True).conflicts == ["x"]
    s.rewind(1, force=True)
    assert (root / "x").read_text() == "file"
    s.redo()
    assert picture(root) == present


def test_nothing_is_written_through_a_link(s, root, tmp_path):
    outside = tmp_path / "outside"
    for path in (root / "d/f", root / "soft", root / "hard", outside / "f"):
        write(path, "old")
    start = picture(root)
    for name in ("d/f", "soft", "hard"):
        edit(s, name, "new")
    write(outside / "f", "new")
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(outside)
    (root / "soft").unlink()
    (root / "soft").symlink_to(outside / "f")
    (root / "hard").unlink()
    (root / "hard").hardlink_to(outside / "f")
    assert s.rewind(1, force=True).conflicts == ["d", "d/f", "soft"]
    assert (picture(root), (outside / "f").read_text()) == (start, "new")


def test_an_edit_through_a_link_within_the_project_is_undone(s, root):
    write(root / "real", "old")
    (root / "link").symlink_to("real")
    edit(s, "link", "new")
    s.rewind(1)
    assert (root / "real").read_text() == "old"


def test_what_cannot_be_saved_is_reported_and_left(s, root, tmp_path):
    for name, content in {"big": "x" * 200, "grows": "x", ".git/config": "old", "sub/.git": "old"}.items():
        write(root / name, content)
    os.mkfifo(root / "pipe")
    (root / "out").symlink_to(tmp_path)
    with s.track(".", "pipe", "out/beyond", ".git/config", max_file_bytes=100):
        for name in ("grows", "out/beyond", ".git/config", "sub/.git"):
            write(root / name, "y" * 200)
        write(root / "big", "small now")
    present = picture(root)
    plan = s.rewind(1, force=True)
    assert {path: path.reason.split()[-1] for path in plan.skipped} == {
        str(tmp_path.resolve() / "beyond"): "project",
        ".git/config": "git",
        "big": "large",
        "grows": "large",
        "pipe": "socket",
    }
    assert picture(root) == present


UNPRIVILEGED = """
import os, pathlib, tempfile, threadkeep
import threadkeep.files.rewinding, threadkeep.files.tracking  # while they can still be read
if os.geteuid() == 0:
    os.setuid(65534)
with tempfile.TemporaryDirectory() as folder, threadkeep.open(":memory:") as db:
    root = pathlib.Path(folder)
    for name in ("closed/a", "locked/a", "secret"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("old")
    for name, mode in {"closed": 0, "secret": 0, "locked": 0o555}.items():
        (root / name).chmod(mode)
    s = db.for_project(root).session()
    s.append({"role": "user", "content": "go"})
    with s.track():
        (root / "closed").chmod(0o700)
        (root / "secret").chmod(0o600)
        (root / "locked/a").write_text("new")
    assert s.rewind(1).skipped == ["closed", "secret"]
    assert [(root / name).read_text() for name in ("closed/a", "locked/a", "secret")] == ["old"] * 3
    assert (root / "locked").stat().st_mode & 0o777 == 0o555
"""


def test_unreadable_is_not_absent_and_a_read_only_folder_is_no_obstacle():
    assert subprocess.run([sys.executable, "-c", UNPRIVILEGED]).returncode == 0


def test_the_database_is_never_opened_under_any_name(root):
    path = root / "history.db"
    probe = f"import fcntl; fcntl.lockf(open({str(path)!r}, 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with threadkeep.open(path) as db:
        s = db.for_project(root).session()
        say(s)
        (root / "alias").hardlink_to(path)
        (root / ".gitignore").hardlink_to(path)
        with s.track(".", "alias"):
            write(root / "a", "1")
            write(root / "history.db-reserve", "room")
        plan = s.rewind(1)
        assert ([file.path for file in plan.diff.files], plan.skipped) == (["a"], ["alias"])
        assert b"BlockingIOError" in subprocess.run([sys.executable, "-c", probe], capture_output=True).stderr


@pytest.mark.parametrize("tracked", [".", "a"])
def test_a_crash_inside_track_is_a_conflict_that_force_undoes(s, url, root, tracked):
    write(root / "a", "old")
    write(root / "b", "old")
    start = picture(root)
    assert in_process(url, s, f"with s.track({tracked!r}):\n open('a', 'w').close(); os._exit(9)") == 9
    edit(s, "b", "later")
    assert s.rewind(1, dry_run=True).conflicts == ["a"]
    s.rewind(1, force=True)
    assert picture(root) == start


DYING = """
def watch(event, arguments, left=[{calls}]):
    if event in ("os.rename", "os.remove", "os.rmdir", "os.chmod"):
        left[0] -= 1
        if not left[0]:
            os._exit(9)
sys.addaudithook(watch)
s.{action}
"""


@pytest.mark.parametrize("action", ["rewind(2)", "redo()"])
def test_a_kill_at_any_point_is_made_good_by_the_next_one(sqlite_url, root, action):
    with threadkeep.open(sqlite_url) as db:
        s = db.for_project(root).session()
        say(s, "first")
        for name in ("a", "folder/inner", "file"):
            write(root / name, "old")
        start = picture(root)
        say(s, "second")
        with s.track():
            shutil.rmtree(root / "folder")
            (root / "file").unlink()
            for name in ("a", "folder", "file/inner"):
                write(root / name, "new")
        end = picture(root)
        for calls in range(1, 100):
            if action == "redo()":
                s.rewind(2)
            if in_process(sqlite_url, s, DYING.format(calls=calls, action=action)) == 0:
                break
            if action == "rewind(2)" and calls % 3:
                assert s.rewind(2, dry_run=True).conflicts == []
                s.rewind(2)
                assert (picture(root), texts(s)) == (start, ["first"])
            s.redo()
            assert (picture(root), texts(s)) == (end, ["first", "second"])
        assert 8 < calls < 99


def test_a_tree_deeper_than_a_path_can_name_is_reported(s, root, monkeypatch):
    monkeypatch.chdir(root)
    with s.track():
        write(root / "a", "1")
        for _ in range(25):
            os.mkdir("d" * 200)
            os.chdir("d" * 200)
    assert "it cannot be read" in {path.reason for path in s.rewind(1).skipped}
    assert os.listdir(root) == ["d" * 200]


def test_a_rewind_that_fails_half_way_is_undone(s, url, root):
    write(root / "a", "old")
    write(root / "b", bytes(20_000_000))
    with s.track():
        write(root / "a", "new")
        write(root / "b", "new")
    present = picture(root)
    limited = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
sys.addaudithook(lambda event, _: event == "os.rename" and resource.setrlimit(resource.RLIMIT_FSIZE, (19_000_000, -1)))
try:
    s.rewind(1)
except threadkeep.StorageError as error:
    os._exit(7 * ("cannot restore b" in str(error)))
"""
    assert in_process(url, s, limited) == 7
    assert (picture(root), texts(s)) == (present, ["first"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_track(s, root):
    for number in range(60):
        write(root / f"{number}/a", os.urandom(20_000))
    edit(s, "parent", "1", track=".")
    if (child := os.fork()) == 0:
        try:
            edit(s, "child", "2", track=".")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert s.turns()[0].files == ("child", "parent")

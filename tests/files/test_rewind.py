"""What comes back, and when."""

import asyncio
import os
import random
import shutil
import subprocess
import time

import pytest

import threadkeep
from tests.files.support import edit, picture, say, write
from tests.sessions.support import texts

NAMES = ["a", "b.txt", "with space", "new\nline", "-dash", "é中", os.fsdecode(b"\xff\xfe"), 'q"\\*']


def test_files_and_messages_go_back_together_and_redo_returns_them(s, root):
    write(root / "a.txt", "one\n")
    edit(s, "a.txt", "two\n")
    s.append({"role": "assistant", "content": "done"})
    say(s, "second")
    edit(s, "a.txt", "three\n")
    edit(s, "new/deep/b.txt", "b\n")
    end = picture(root)
    assert [turn.files for turn in s.turns()] == [("a.txt",), ("a.txt", "new/deep/b.txt")]

    s.rewind(s.turns()[1])
    assert (os.listdir(root), (root / "a.txt").read_text(), texts(s)) == (["a.txt"], "two\n", ["first", "done"])
    s.rewind(1)
    assert ((root / "a.txt").read_text(), texts(s), s.message_count) == ("one\n", [], 0)
    s.redo()
    assert ((root / "a.txt").read_text(), texts(s)) == ("two\n", ["first", "done"])
    s.redo()
    assert (picture(root), texts(s)) == (end, ["first", "done", "second"])
    with pytest.raises(threadkeep.NotFound, match="no rewind"):
        s.redo()


def disturb(root, chance):
    paths = sorted(root / name for name in picture(root))
    folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    path = chance.choice(paths) if paths and chance.random() < 0.5 else chance.choice(folders) / chance.choice(NAMES)
    action = chance.choice(["write", "write", "append", "remove", "folder", "link", "mode", "move"])

    def act():
        is_folder, is_file = path in folders, path.is_file() and not path.is_symlink()
        if action == "mode" and (is_folder or is_file):
            return path.chmod(chance.choice([0o755, 0o700, 0o1777] if is_folder else [0o755, 0o600, 0o644]))
        if action == "append" and is_file:
            return path.write_bytes(path.read_bytes() + b"more\r\n")
        if action == "move" and os.path.lexists(path) and not os.path.lexists(root / "moved"):
            return path.rename(root / "moved")
        shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
        if action == "folder":
            write(path / "inner" / chance.choice(NAMES), "inside") if chance.random() < 0.7 else path.mkdir()
        elif action == "link":
            path.symlink_to(chance.choice(["a", "..", "/nowhere"]))
        elif action != "remove":
            write(path, chance.randbytes(chance.choice([0, 5, 5, 100_000])))
        return None

    return chance.choice([["."], [path, "moved"]]), act


@pytest.mark.parametrize("seed", range(8))
def test_random_edits_rewind_to_plain_copies(s, root, seed):
    chance, pictures = random.Random(seed), []
    for _ in range(10):
        disturb(root, chance)[1]()
    for _ in range(6):
        pictures.append(picture(root))
        for _ in range(chance.randrange(6)):
            paths, act = disturb(root, chance)
            with s.track(*paths):
                act()
        say(s)
    visited = [picture(root)]
    for turn in sorted(chance.sample(range(6), 3), reverse=True):
        assert s.rewind(turn + 1).conflicts == []
        assert picture(root) == pictures[turn]
        visited.append(pictures[turn])
    for earlier in visited[-2::-1]:
        s.redo()
        assert picture(root) == earlier


def test_a_dry_run_shows_the_diff_and_changes_nothing(s, root):
    write(root / "a.txt", "one\nsame\n")
    edit(s, "a.txt", "two\nsame\n")
    plan = s.rewind(1, dry_run=True)
    assert plan.diff == "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n-two\n+one\n same\n"
    assert (plan.conflicts, plan.skipped, (root / "a.txt").read_text(), texts(s)) == ([], [], "two\nsame\n", ["first"])


def test_a_turns_diff_needs_no_folder_and_git_can_apply_it(s, root, tmp_path):
    lines = [f"line {number}\n" for number in range(60)]
    for name in NAMES:
        write(root / name, "".join(lines))
    copy = shutil.copytree(root, tmp_path / "copy")
    with s.track():
        for number, name in enumerate(NAMES[1:]):
            write(root / name, "".join([*lines[:number], "new\r\n", *lines[3 * number : 9 * number], "no newline"]))
        (root / "a").rename(root / "renamed")
        (root / "b.txt").chmod(0o755)
        (root / "link").symlink_to("b.txt")
        write(root / "empty", "")
    expected = picture(root)
    shutil.rmtree(root)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=s.diff(1).encode(), cwd=copy, check=True)
    assert picture(copy) == expected
    assert ("a", "removed") in [file[:2] for file in s.diff().files]


def test_only_files_or_only_messages(s, root):
    edit(s, "a", "1")
    say(s, "second")
    edit(s, "b", "2")
    s.rewind(2, messages=False)
    assert (os.listdir(root), texts(s)) == (["a"], ["first", "second"])
    s.redo()
    s.rewind(2, files=False)
    assert (sorted(os.listdir(root)), texts(s)) == (["a", "b"], ["first"])
    say(s, "other")
    edit(s, "c", "3")
    s.rewind(2)  # the edit whose turn is gone came before this one
    assert sorted(os.listdir(root)) == ["a", "b"]
    s.rewind(1)
    assert os.listdir(root) == []


def test_a_new_turn_ends_redo(s, root):
    edit(s, "a", "1")
    s.rewind(1)
    say(s)
    with pytest.raises(threadkeep.NotFound, match="new turn"):
        s.redo()
    assert os.listdir(root) == []


def test_a_summary_made_since_is_undone(s):
    for number in range(6):
        s.append({"role": "assistant", "content": "word " * 200}, {"role": "user", "content": f"turn {number}"})
    whole = s.context()
    say(s)
    assert len(s.context(max_tokens=600, summarize=lambda *_: "a summary")) < len(whole)
    s.rewind(-1)
    assert s.context() == whole


def test_a_session_without_a_project_rewinds_its_messages_but_cannot_track(db):
    s = db.session(create=True)
    say(s, "one")
    say(s, "two")
    s.rewind(2)
    assert texts(s) == ["one"]
    s.redo()
    assert texts(s) == ["one", "two"]
    with pytest.raises(threadkeep.InvalidInput, match="for_project"), s.track():
        pass


def test_the_later_state_is_recorded_when_the_tool_fails(s, root):
    with pytest.raises(ZeroDivisionError), s.track("a"):
        write(root / "a", "half")
        raise ZeroDivisionError
    s.rewind(1)
    assert os.listdir(root) == []


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(s, root):
    write(root / "a", "0")
    times = (root / "a").stat()
    for number in range(1, 10):
        say(s)
        with s.track():
            write(root / "a", str(number))
            os.utime(root / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [turn.files for turn in s.turns()[1:]] == [("a",)] * 9


def test_ignored_files_count_only_when_named(s, root):
    write(root / ".gitignore", "\ufeff*.log\r\nbuild/\r\n")
    write(root / "src/.ignore", "!keep.log\n")
    with s.track("src"):
        for name in ("src/a.log", "src/keep.log", "src/build/out"):
            write(root / name, "x")
    edit(s, "build/named.log", "x")
    assert s.turns()[0].files == ("build/named.log", "src/keep.log")


def test_editing_an_ignore_file_makes_and_deletes_nothing_else(s, root):
    for name, content in {".gitignore": "secret\n", "secret/key": "mine", "notes": "old"}.items():
        write(root / name, content)
    start = picture(root)
    with s.track():
        write(root / ".gitignore", "notes\n")
        write(root / "notes", "new")
    assert s.turns()[0].files == (".gitignore", "notes")
    say(s)
    edit(s, "secret/key", "seen now", track=".")
    s.rewind(1)
    assert picture(root) == start


def test_a_reopened_database_sees_the_names_and_rules_that_changed_meanwhile(url, s, root):
    for name in ("same/a", "grown/a", "ruled/a.log", "ruled/a.tmp"):
        write(root / name, "old")
    write(root / ".gitignore", "*.log\n")
    time.sleep(0.1)  # only then are the folders' times trusted
    with s.track():
        pass
    write(root / "grown/b", "old")
    write(root / ".gitignore", "*.tmp\n")
    with threadkeep.open(url) as db:
        s = db.for_project(root).session(s.id)
        with s.track():
            for path in root.glob("*/*"):
                path.write_text("new")
        s.rewind(1)
    assert [path.name for path in root.glob("*/*") if path.read_text() == "new"] == ["a.tmp"]
    assert len([*root.glob("*/*")]) == 5


def test_overlapping_tools_are_no_conflict(s, root):
    write(root / "a", "0")
    with s.track():
        edit(s, "a", "1")
        edit(s, "a", "2")
        write(root / "a", "3")
    edit(s, "a", "4")
    assert s.rewind(1).conflicts == []
    assert (root / "a").read_text() == "0"


def test_rewind_needs_the_lease(s, db):
    with s.run():
        with pytest.raises(threadkeep.Busy):
            db.session(s.id).rewind(1)
        assert s.rewind(1, dry_run=True).conflicts == []


@pytest.mark.parametrize(
    "arguments", [{"keep_turns": 0}, {"max_file_bytes": 1 << 40}, {"max_file_bytes": "1"}, {"keep_turns": None}]
)
def test_bad_limits_are_refused(s, arguments):
    with pytest.raises(threadkeep.InvalidInput, match=next(iter(arguments))):
        s.track(**arguments)


@pytest.mark.anyio
async def test_async_twins(s, root):
    aio = s.aio

    async def tool(name):
        async with aio.track(name):
            await asyncio.sleep(0)
            write(root / name, name)

    await asyncio.gather(*(tool(f"new/{number}") for number in range(8)))
    assert len((await aio.turns())[0].files) == (await aio.diff(1)).count("new file") == 8
    await aio.rewind(1)
    assert os.listdir(root) == []
    await aio.redo()
    assert len(os.listdir(root / "new")) == 8


@pytest.mark.anyio
async def test_a_cancelled_tool_does_not_look_like_a_crash(s, root):
    async def tool():
        async with s.aio.track():
            await asyncio.Event().wait()

    task = asyncio.create_task(tool())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    write(root / "mine", "by hand")
    assert s.rewind(1, dry_run=True) == ("", [], [])

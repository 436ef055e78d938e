"""Backups are whole, and damage is found and named."""

import os
import threading

import pytest

import threadkeep
from tests.saver.support import chat, say, thread
from tests.store.support import ask
from tests.upkeep.support import NOW, change, fill, ids, lines, said, said_afresh
from threadkeep import Conflict, InvalidInput, StorageError


def test_a_backup_is_one_moment_while_a_writer_runs(direct_url, tmp_path):
    with threadkeep.open(direct_url) as db:
        fill(db, "large", count=20, length=100_000)
        first, second, done = db.session("first", create=True), db.session("second", create=True), threading.Event()

        def write():
            while not done.is_set():
                for session in (first, second):
                    session.append({"role": "user", "content": "more"})

        (writer := threading.Thread(target=write)).start()
        try:
            for number in range(3):
                db.backup(tmp_path / f"{number}.db")
        finally:
            done.set()
            writer.join()
    for number in range(3):
        path = tmp_path / f"{number}.db"
        assert os.stat(path).st_mode & 0o077 == 0
        with threadkeep.open(path) as backup:
            assert backup.check().ok and len(said(backup, "first")) - len(said(backup, "second")) in (0, 1)
    assert [name for name in os.listdir(tmp_path) if "partial" in name] == []


def test_postgres_is_restored_from_a_file_with_everything(postgres_url, folder, tmp_path):
    with threadkeep.open(postgres_url, cold=folder.location) as db:
        fill(db, "cold")
        db.archive(NOW)
        fill(db, "hot", count=210, length=10)
        db.stream("s").append("event")
        token = db.tokens.create(name="ci")
        db.backup(tmp_path / "backup.db")
        fill(db, "cold")  # its object is retired, and still there
        db.maintain()
    with threadkeep.open(tmp_path / "backup.db") as backup:
        with pytest.raises(Conflict, match="not empty"):
            backup.backup(postgres_url)
        backup.backup(restored := f"{postgres_url}_restored")
    with threadkeep.open(restored) as db:
        assert db.check().ok and said(db, "cold") == lines("cold") and said(db, "hot") == lines("hot", 210, 10)
        assert (db.stream("s").read()[0].data, db.tokens.list()[0].id) == ("event", token.id)
        with pytest.raises(Conflict, match="adopt"):
            db.archive(NOW)


def test_a_backup_overwrites_nothing(sqlite_url, http_url, tmp_path):
    with threadkeep.open(sqlite_url) as db, threadkeep.open(http_url) as remote:
        fill(db, "a")
        with pytest.raises(Conflict):
            db.backup(sqlite_url)
        with pytest.raises(StorageError, match="No such file"):
            db.backup(tmp_path / "missing" / "backup.db")
        with pytest.raises(InvalidInput, match="not through a server"):
            remote.backup(tmp_path / "backup.db")
        assert ids(db) == ["a"]


def test_check_finds_any_block_missing_or_changed(direct_url):
    with threadkeep.open(direct_url) as db:
        say(chat(db.saver()), thread("bad"), *map(str, range(21)))
        fill(db, "good")
        blocks = ask(db._engine.store, "SELECT number, data FROM tk.blocks WHERE thread = 'bad' ORDER BY number")
        assert db.check().ok and db.check().threads == 2
        for number, data in (*blocks[:8], blocks[-1]):
            where = f"thread = 'bad' AND number = {number}"
            change(db, f"UPDATE tk.blocks SET data = :data WHERE {where}", data=data[:-1] + bytes([data[-1] ^ 1]))
            assert [problem.thread for problem in db.check().problems] == ["bad"]
            change(db, f"DELETE FROM tk.blocks WHERE {where}")
            assert [problem.thread for problem in db.check().problems] == ["bad"]
            change(db, f"INSERT INTO tk.blocks VALUES ('bad', {number}, :data)", data=data)
        assert db.check().ok


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("UPDATE tk.labels SET details = :junk WHERE thread = 'bad'", "metadata of 'bad'"),
        ("UPDATE tk.inbox SET data = :junk", "inbox of 'bad'"),
        ("UPDATE tk.scopes SET details = :junk", "metadata of user"),
        ("UPDATE tk.streams SET newest = :junk", "stream 's'"),
        ("UPDATE tk.file_objects SET data = :junk", ""),
        ("DELETE FROM tk.threads WHERE thread = 'bad'", "'bad', which does not exist"),
    ],
)
def test_check_covers_every_capability(direct_url, tmp_path, harm, words):
    (project := tmp_path / "project").mkdir()
    with threadkeep.open(direct_url) as db:
        fill(db, "good")
        fill(scope := db.for_project(project), "bad")
        with scope.session("bad").track("notes.txt"):
            (project / "notes.txt").write_text("notes\n" * 1000)
        scope.session("bad").send("mail")
        scope.update(meta={"todo": 1})
        db.stream("s").append("event")
        assert db.check().ok
        change(db, harm, junk=b"junk" * 9)
        problems = db.check().problems
        assert words in problems[0].message and {problem.thread for problem in problems} <= {"bad", None}
    assert said_afresh(direct_url, "good") == lines("good")


def test_a_damaged_thread_is_not_archived_and_holds_up_no_other(direct_url, folder):
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, "bad", "good")
        change(db, "UPDATE tk.blocks SET data = :junk WHERE thread = 'bad'", junk=b"junk" * 9)
        report = db.maintain(archive=NOW)
        assert (report.archived, [problem.thread for problem in report.problems]) == (1, ["bad"])
        assert db.prune(NOW).deleted == ["bad", "good"]


def test_check_finds_a_damaged_page(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        fill(db, "a", count=10, length=20_000)
    with open(sqlite_url, "r+b") as file:
        file.seek(-4096 * 5, os.SEEK_END)
        file.write(b"\xff" * 4096)
    with threadkeep.open(sqlite_url) as db:
        assert "the file is damaged" in db.check().problems[0].message


def test_stats_say_where_the_space_goes(tiered, folder):
    fill(tiered, "archived")
    tiered.archive(NOW)
    fill(tiered, "small")
    fill(tiered, "large", length=100_000)
    stats = tiered.stats()
    assert (stats.sessions, stats.messages, stats.archived, list(stats.largest)) == (3, 12, 1, ["large", "small"])
    assert stats.archived_bytes == len(folder.objects.get(folder.names()[0]))
    assert stats.parts[0].name == "history" and 200_000 < stats.parts[0].bytes < stats.database_bytes

"""Deleting objects: the queue, the orphan sweep, and who may."""

import os
import shutil

import pytest

import threadkeep
from tests.store.support import run
from tests.upkeep.support import DAY, NOW, change, fill, lines, put_off_sweep, said, said_afresh
from threadkeep import Conflict, StorageError
from threadkeep.store.cold import records
from threadkeep.store.cold.objects import Folder
from threadkeep.store.cold.tier import Tier

ORPHAN = "ab" + "0" * 30


def home(db):
    return db._engine.store.tier().settings.id


def test_forgetting_erases_every_object_that_held_the_words(tiered, folder):
    session = tiered.session("a", create=True)
    (secret,) = session.append({"role": "user", "content": "the secret"})
    tiered.archive(NOW)
    session.append({"role": "user", "content": "more"})
    tiered.archive(NOW)
    assert len(folder.names()) == 2
    session.forget(secret)
    assert folder.names() == [] and said(tiered, "a")[1:] == ["more"]


def test_deleting_works_when_the_whole_tier_is_gone(tiered, folder):
    fill(tiered, "a")
    tiered.archive(NOW)
    shutil.rmtree(folder.location)
    tiered.session("a").delete()
    assert (tiered.stats().sessions, tiered.stats().objects_queued) == (0, 0)


def test_deletes_go_in_batches_and_a_failed_one_is_tried_again(direct_url, folder, monkeypatch):
    batches, delete = [], Folder.delete

    def failing_once(self, names):
        batches.append(len(names))
        if len(batches) == 1:
            raise StorageError("the tier is away")
        delete(self, names)

    monkeypatch.setattr(Folder, "delete", failing_once)
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, "a")
        db.archive(NOW)
        db.session("a").delete()
        assert len(folder.names()) == 1
        queued = [(f"{n:032x}", "", records.DOOMED, 0) for n in range(2100)]
        run(db._engine.store, lambda tx: tx.insert(records.LOOSE, queued), writes=True)
    with threadkeep.open(direct_url) as db:
        assert db.maintain(dry_run=True).objects_deleted == db.maintain().objects_deleted == 2101
    assert batches == [1, 1000, 1000, 101] and folder.names() == []


def test_the_sweep_takes_only_our_own_orphans(sqlite_url, shelf):
    with threadkeep.open(sqlite_url, cold=shelf.location) as db:
        fill(db, "live", "retired")
        db.archive(NOW)
        fill(db, "retired")
        ours = home(db)
        strangers = [f"{ours}/ab/notes.txt", f"{ours}/ab/{ORPHAN}.bak", f"{ours}/cd/{ORPHAN}", f"other/ab/{ORPHAN}"]
        uploading = "ab" + "1" * 30
        for name in (*strangers, f"{ours}/ab/{uploading}"):
            shelf.objects.put(name, b"?")
        change(db, "UPDATE tk.loose_objects SET since = since * 2")
        db._engine.store.run(db._tenant, records.begin_uploads, [records.Upload("new", 1, uploading, 1)])
        kept = shelf.names()
        shelf.objects.put(f"{ours}/ab/{ORPHAN}", b"?")
        report = db.maintain(grace=NOW)
        assert (report.orphans_found, report.objects_deleted, shelf.names()) == (1, 1, kept)


def test_the_sweep_resumes_and_is_due_weekly_whatever_restarts(direct_url, folder, monkeypatch):
    listed, listing = [], Tier.list
    monkeypatch.setattr(Tier, "list", lambda self, prefix: listed.append(prefix) or listing(self, prefix))
    with threadkeep.open(direct_url, cold=folder.location) as db:
        folder.objects.put(f"{home(db)}/ab/{ORPHAN}", b"?")
        assert [db.maintain(budget=NOW).finished for _ in range(3)] == [False] * 3 and listed == ["00", "01", "02"]
    with threadkeep.open(direct_url) as db:
        assert db.maintain().orphans_found == 0  # it is too young
        assert listed == [f"{n:02x}" for n in range(256)]
    with threadkeep.open(direct_url) as db:
        assert db.maintain(grace=NOW).orphans_found == 0 and len(listed) == 256
        change(db, "UPDATE tk.settings SET value = '1' WHERE name = 'swept_at'")
        assert db.maintain(grace=NOW, dry_run=True).orphans_found == 1 and len(folder.names()) == 1
        assert db.maintain(grace=NOW).orphans_found == 1 and folder.names() == []


@pytest.mark.parametrize("how", ["copied", "moved", "restored in place"])
def test_a_database_that_is_not_the_original_deletes_nothing_until_adopted(sqlite_url, folder, tmp_path, how):
    other = str(tmp_path / "other.db")
    with threadkeep.open(sqlite_url, cold=folder.location) as db:
        fill(db, "a", "b")
        db.archive(NOW)
        db.backup(backup := tmp_path / "backup.db")
    if how == "restored in place":
        shutil.copyfile(backup, other := sqlite_url)
    else:
        (shutil.copy if how == "copied" else os.rename)(sqlite_url, other)
    with threadkeep.open(other) as db:
        assert said(db, "a") == lines("a")
        db.session("a").delete()
        fill(db, "c")
        with pytest.raises(Conflict, match="threadkeep adopt"):
            db.archive(NOW)  # the original would sweep its objects away
        (problem,) = db.maintain(grace=NOW).problems
        assert "threadkeep adopt" in problem.message and len(folder.names()) == 2
        assert db.adopt() == folder.location
        assert db.maintain(grace=NOW).objects_deleted == 1 and said_afresh(other, "b") == lines("b")


def test_the_original_deletes_nothing_once_a_copy_has_adopted_the_tier(direct_url, shelf, tmp_path):
    with threadkeep.open(direct_url, cold=shelf.location) as db:
        put_off_sweep(db)
        fill(db, "a")
        db.archive(NOW)
        db.backup(heir := tmp_path / "heir.db")
        with threadkeep.open(heir) as copy:
            copy.adopt()
        db.session("a").delete()
        assert "has adopted" in db.maintain(grace=NOW).problems[0].message
        assert said_afresh(heir, "a") == lines("a")


def test_a_dumped_postgres_database_is_not_the_original(postgres, folder):
    original, copy = (f"{postgres.url.rpartition('/')[0]}/upkeep_{name}" for name in ("original", "copy"))
    postgres.sql("CREATE DATABASE upkeep_original")
    threadkeep.open(original, cold=folder.location).close()
    postgres.sql("CREATE DATABASE upkeep_copy TEMPLATE upkeep_original")
    with threadkeep.open(copy) as db, pytest.raises(Conflict, match="copied"):
        db.archive(DAY)


def test_a_postgres_role_without_special_rights_can_own_a_tier(postgres, folder):
    postgres.sql("CREATE ROLE upkeeper LOGIN PASSWORD 'dummy'")
    postgres.sql("CREATE DATABASE upkeep_owned OWNER upkeeper")
    url = postgres.url.replace("postgres@", "upkeeper:dummy@").rpartition("/")[0] + "/upkeep_owned"
    with threadkeep.open(url, cold=folder.location) as db:
        fill(db, "a")
        assert db.archive(NOW).archived == 1 and db.stats().database_bytes > 0


def test_a_forked_child_is_told_that_it_cannot_use_the_bucket(sqlite_url, bucket):
    with threadkeep.open(sqlite_url, cold=bucket.location) as db:
        fill(db, "a")
        db.archive(NOW)
        if not (child := os.fork()):
            try:
                said_afresh(sqlite_url, "a")
            except StorageError as error:
                os._exit(7 * ("forked" in str(error)))
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert said_afresh(sqlite_url, "a") == lines("a")

"""Archived sessions read, write, copy and go like any other."""

import os
import shutil
import threading

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import threadkeep
from tests.saver.support import DeltaState, PlainState, chat, dialogue, say, texts, thread
from tests.store.support import ask
from tests.upkeep.support import DAY, NOW, age, fill, lines, put_off_sweep, said, said_afresh
from threadkeep import Damaged, Forbidden, InvalidInput, NotFound, StorageError
from threadkeep.store import EVERYONE
from threadkeep.store.cold import records
from threadkeep.store.cold.objects import Folder
from threadkeep.store.cold.tier import Tier


def test_a_session_goes_to_the_tier_and_comes_back(direct_url, shelf):
    with threadkeep.open(direct_url, cold=shelf.location) as db:
        put_off_sweep(db)
        fill(db, "old", "new")
        age(db, "old")
        assert db.archive(idle=30 * DAY, dry_run=True).archived == 1 and shelf.names() == []
        report = db.archive(idle=30 * DAY)
        assert (report.archived, report.finished, report.problems, len(shelf.names())) == (1, True, [], 1)
        assert ask(db._engine.store, "SELECT DISTINCT thread FROM tk.blocks") == [("new",)]
        assert not any("dummy" in value for (value,) in ask(db._engine.store, "SELECT value FROM tk.settings"))
    with threadkeep.open(direct_url) as db:
        assert said(db, "old") == lines("old") and db.stats().archived == 1
        db.session("old").append({"role": "user", "content": "back"})
        assert db.stats().archived == 0 and db.check().ok
        assert db.maintain().objects_deleted == 0  # a backup may need it
        assert db.maintain(grace=NOW).objects_deleted == 1 and shelf.names() == []
    assert said_afresh(direct_url, "old") == [*lines("old"), "back"]


@pytest.mark.parametrize("schema", [PlainState, DeltaState])
def test_a_graph_goes_on_from_the_tier(tiered, url, schema):
    questions = [str(n) for n in range(30)]
    say(graph := chat(tiered.saver(), schema), thread(), *questions)
    history = list(graph.get_state_history(thread()))
    assert tiered.archive(NOW).archived == 1
    with threadkeep.open(url) as other:
        assert list(chat(other.saver(), schema).get_state_history(thread())) == history
    assert tiered.stats().archived == 1
    say(graph, thread(), "more")
    with threadkeep.open(url) as other:
        assert texts(chat(other.saver(), schema), thread()) == dialogue(*questions, "more")


def test_listing_usage_and_search_cover_it_and_a_read_is_one_request(tiered, url, monkeypatch):
    fill(tiered, "first")
    assert tiered.search("first")
    fill(tiered, "a", "b", count=40, length=20_000)
    tiered.session("a").append(
        {"role": "assistant", "content": "refund"}, usage={"input_tokens": 5, "output_tokens": 2}
    )
    listed = [(s.id, s.title, s.updated_at) for s in tiered.sessions()]
    tiered.archive(NOW)
    requests, get = [], Folder.get
    monkeypatch.setattr(Folder, "get", lambda self, name: requests.append(name) or get(self, name))
    with threadkeep.open(url) as db:
        assert [(s.id, s.title, s.updated_at) for s in db.sessions()] == listed
        assert db.usage().total == 7 and db.search("absent") == [] and requests == []
        assert [hit.session.id for hit in db.search("refund")] == ["a"]
        assert len(said(db, "a")) == 41 and len(requests) == 1


def test_the_first_search_covers_what_was_archived_before_it(tiered):
    fill(tiered, "alpha", "beta", count=1)
    tiered.archive(NOW)
    assert [hit.session.id for hit in tiered.search("beta")] == ["beta"] and tiered.stats().archived == 2


def test_a_pass_is_bounded_and_leaves_running_sessions(tiered):
    fill(tiered, *"abcdef", count=1)
    with tiered.session("a").run():
        assert [(r.archived, r.finished) for r in (tiered.archive(NOW, limit=3) for _ in "12")] == [
            (3, False),
            (2, True),
        ]
    assert tiered.archive(NOW).archived == 1


def test_copies_are_whole_and_share_no_object(tiered, url, folder, tmp_path):
    fill(tiered, "a")
    tiered.archive(NOW)
    fork = tiered.session("a").fork()
    tiered.saver().copy_thread("a", "copy")
    threadkeep.copy(url, elsewhere := tmp_path / "other.db")
    tiered.session("a").delete()
    assert folder.names() == []
    assert said_afresh(url, fork.id) == said_afresh(url, "copy") == said_afresh(elsewhere, "a") == lines("a")


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped", "swapped"])
def test_a_bad_object_is_an_error_and_never_an_empty_thread(direct_url, shelf, harm):
    with threadkeep.open(direct_url, cold=shelf.location) as db:
        fill(db, "a")
        db.archive(NOW)
        (name,) = shelf.names()
        fill(db, "b")
        db.archive(NOW)
        good, (other,) = shelf.objects.get(name), set(shelf.names()) - {name}
        bad = {
            "cut": good[:-9],
            "flipped": good[:99] + bytes([good[99] ^ 1]) + good[100:],
            "swapped": shelf.objects.get(other),
        }
        shelf.objects.put(name, bad[harm]) if harm in bad else shelf.objects.delete([name])
        with pytest.raises(Damaged, match="'a'"):  # this process knows the thread, but cannot bring it back
            db.session("a").append({"role": "user", "content": "more"})
        with pytest.raises(Damaged, match="'a'"):
            said_afresh(direct_url, "a")
        assert [problem.thread for problem in db.check().problems] == ["a"]
        assert said_afresh(direct_url, "b") == lines("b")
        db.session("a").delete()
        assert shelf.names() == [other] and db.check().ok and db.stats().objects_queued == 0


@pytest.mark.parametrize("rival", ["write", "delete", "run", "archive"])
def test_what_comes_between_upload_and_move_wins(direct_url, folder, monkeypatch, rival):
    with threadkeep.open(direct_url, cold=folder.location) as db, threadkeep.open(direct_url) as other:
        fill(db, "a")
        session, write = other.session("a"), Tier.write
        run = session.run()
        rivals = {
            "write": lambda: session.append({"role": "user", "content": "more"}),
            "delete": session.delete,
            "run": run.__enter__,
            "archive": lambda: other.archive(NOW),
        }

        def late(*arguments):
            monkeypatch.setattr(Tier, "write", write)
            rivals[rival]()
            write(*arguments)

        monkeypatch.setattr(Tier, "write", late)
        assert db.archive(NOW).archived == 0
        assert len(folder.names()) == (rival == "archive") and db.check().ok
        if rival == "run":
            run.__exit__(None, None, None)
        if rival != "delete":
            assert said_afresh(direct_url, "a") == lines("a") + ["more"] * (rival == "write")


def test_an_upload_is_erased_even_if_another_process_has_struck_it_off(direct_url, folder, monkeypatch):
    """The other deletes the object before it lands, and strikes it off after the upload has ended."""
    with threadkeep.open(direct_url, cold=folder.location) as db, threadkeep.open(direct_url) as other:
        fill(db, "a")
        write, delete_doomed, store = Tier.write, db._engine.store.delete_doomed, other._engine.store

        def late(*arguments):
            other.session("a").delete()
            write(*arguments)

        def overtaken():
            store.run(EVERYONE, records.settle_deletes, store.run(EVERYONE, records.list_doomed, 10), succeeded=True)
            return delete_doomed()

        monkeypatch.setattr(Tier, "write", late)
        monkeypatch.setattr(db._engine.store, "delete_doomed", overtaken)
        assert (db.archive(NOW).archived, folder.names()) == (0, [])


def test_the_object_of_a_thread_that_a_slower_pass_brought_back_goes_after_the_grace(direct_url, folder, monkeypatch):
    with threadkeep.open(direct_url, cold=folder.location) as db, threadkeep.open(direct_url) as other:
        fill(db, "a", count=1)
        commit = db._engine.store.commit

        def late(writes):
            monkeypatch.undo()
            other.archive(NOW)
            return commit(writes)

        monkeypatch.setattr(db._engine.store, "commit", late)
        db.archive(NOW)
        assert len(folder.names()) == 2
        db.maintain(grace=NOW)
        assert (len(folder.names()), said_afresh(direct_url, "a")) == (1, lines("a", 1))


def test_a_read_whose_object_goes_meanwhile_follows_the_thread(direct_url, folder, monkeypatch):
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, "a")
        db.archive(NOW)
        read = Tier.read

        def late(*arguments):
            monkeypatch.setattr(Tier, "read", read)
            db.session("a").append({"role": "user", "content": "more"})
            db.maintain(archive=NOW, grace=NOW)
            return read(*arguments)

        monkeypatch.setattr(Tier, "read", late)
        assert said_afresh(direct_url, "a") == [*lines("a"), "more"]


def test_no_write_is_lost_beside_two_passes(tiered, url, folder):
    fill(tiered, "a", count=1)
    done, archived = threading.Event(), []

    def keep_archiving():
        with threadkeep.open(url) as db:
            while not done.is_set():
                archived.append(db.archive(NOW).archived)

    passes = [threading.Thread(target=keep_archiving) for _ in "12"]
    for one in passes:
        one.start()
    written = lines("a", 1)
    try:
        while sum(archived) < 8 and all(one.is_alive() for one in passes):
            written.append(str(len(written)))
            tiered.session("a").append({"role": "user", "content": written[-1]})
            done.wait(0.003 * (len(written) % 20))
    finally:
        done.set()
        for one in passes:
            one.join()
    assert sum(archived) >= 8 and said_afresh(url, "a") == written
    tiered.maintain(grace=NOW)
    assert len(folder.names()) == tiered.stats().archived


def test_another_user_neither_reads_nor_moves_it(tiered):
    fill(tiered.for_user("ada"), "a")
    tiered.archive(NOW)
    with pytest.raises(NotFound):
        say(chat(tiered.for_user("bob").saver()), thread("a"), "hello")
    assert said(tiered.for_user("ada"), "a") == lines("a") and tiered.stats().archived == 1


def test_archiving_through_a_server_leaves_a_thread_as_trusted_as_it_was(sqlite_url, http_url, folder):
    with threadkeep.open(sqlite_url, cold=folder.location) as db, threadkeep.open(http_url) as remote:
        fill(db, "a")
        assert remote.archive(NOW).archived == 1
        assert ask(db._engine.store, "SELECT origin FROM tk.threads") == [("",)]


def test_a_users_token_cannot_archive(http_url):
    with threadkeep.open(http_url) as db, threadkeep.open(http_url, token=db.tokens.create(user="ada").secret) as ada:
        for refused in (lambda: ada.archive(NOW), ada.maintain, ada.adopt, ada.check, ada.stats):
            with pytest.raises(Forbidden):
                refused()
        fill(ada, "hers")
        fill(db, "his")
        assert ada.prune(NOW).deleted == ["hers"]


def test_upkeep_needs_no_key_and_encrypts_nothing_that_was_plain(direct_url, folder):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with threadkeep.open(direct_url, cold=folder.location) as plain, threadkeep.open(direct_url, serde=serde) as keyed:
        say(chat(keyed.saver()), thread("sealed"), "secret", "words")
        report = plain.maintain(keep_checkpoints=1, archive=NOW)
        assert (report.sealed, report.checkpoints_removed, report.archived) == (["sealed"], 0, 1)
        assert b"secret" not in folder.objects.get(folder.names()[0])
        assert (plain.check().sealed, plain.check().ok, keyed.check().sealed) == (["sealed"], True, [])
        say(chat(keyed.saver()), thread("sealed"), "again")
        say(chat(plain.saver()), thread("plain"), "open")
        report = keyed.maintain(keep_checkpoints=1, archive=NOW)
        assert (report.sealed, report.checkpoints_removed, report.archived) == ([], 10, 2)
        assert said_afresh(direct_url, "plain") == dialogue("open")
        assert texts(chat(keyed.saver()), thread("sealed")) == dialogue("secret", "words", "again")


def test_the_tier_moves_only_to_where_its_objects_are(direct_url, folder, tmp_path):
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, "a")
        db.archive(NOW)
        with pytest.raises(InvalidInput, match="copy the objects there first"):
            threadkeep.open(direct_url, cold=tmp_path / "moved")
        shutil.move(folder.location, tmp_path / "moved")
        threadkeep.open(direct_url, cold=tmp_path / "moved").close()
        assert db.check().ok and db.stats().cold == str(tmp_path / "moved")


def test_a_tier_that_is_away_loses_nothing(direct_url, shelf):
    is_folder = not shelf.location.startswith("s3://")
    with threadkeep.open(direct_url, cold=shelf.location.replace("s3://cold", "s3://no-such-bucket")) as db:
        fill(db, "a")
        if is_folder:
            os.rmdir(shelf.location)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
            with pytest.raises(StorageError, match="cold tier"):
                db.archive(NOW)
            assert db.maintain(archive=NOW).problems
    assert said_afresh(direct_url, "a") == lines("a")


@pytest.mark.parametrize("cold", ["", "gs://bucket", "s3://", "s3://key:secret@bucket", "s3://bucket?token=secret"])
def test_a_bad_location_is_refused_without_its_secret(sqlite_url, cold):
    with pytest.raises(InvalidInput) as refused:
        threadkeep.open(sqlite_url, cold=cold)
    assert "secret" not in str(refused.value)


def test_archiving_needs_a_tier(db):
    with pytest.raises(InvalidInput, match="no cold tier"):
        db.archive(NOW)

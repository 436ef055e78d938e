import pytest

import threadkeep
from tests.transfer.support import AES, approval, chat, config, contents, our_saver, talk


@pytest.fixture
def other(tmp_path):
    return str(tmp_path / "other.db")


def test_there_and_onward_without_the_key(url, other, tmp_path):
    with our_saver(other, AES) as saver:
        talk(chat(saver), "long", 20)
        approval(saver).invoke({"messages": ["hello"]}, config("paused"))
        expected = contents(saver)
    assert threadkeep.copy(other, url).copied == threadkeep.copy(url, tmp_path / "third.db").copied == 2
    with our_saver(tmp_path / "third.db", AES) as saver:
        assert contents(saver) == expected


def test_running_again_updates_what_the_destination_has_not_touched(url, other):
    with our_saver(other) as source, our_saver(url) as dest:
        for thread in ("same", "source", "dest", "both"):
            talk(chat(source), thread)
        threadkeep.copy(other, url)
        for saver, thread in ((source, "source"), (dest, "dest"), (source, "both"), (dest, "both")):
            talk(chat(saver), thread)
        kept = contents(dest, "both") | contents(dest, "dest")
        report = threadkeep.copy(other, url)
        assert (report.copied, report.unchanged, list(report.failed)) == (1, 2, ["both"])
        assert contents(dest) == kept | contents(source, "same") | contents(source, "source")


def test_a_users_scope_sends_and_replaces_only_that_users_threads(db, other):
    with threadkeep.open(other) as source:
        for user, thread in (("ada", "a"), ("ada", "taken"), ("bob", "b")):
            talk(chat(source.for_user(user).saver()), thread)
        talk(chat(db.for_user("bob").saver()), "taken")
        kept = contents(db.saver())
        report = threadkeep.copy(source.for_user("ada"), db.for_user("ada"))
        assert (report.threads, list(report.failed)) == (2, ["taken"])
        assert contents(db.saver()) == kept | contents(source.saver(), "a")


def test_streams_come_along_and_keep_their_owners(db, other):
    def events(scope, name):
        return [event.data for event in scope.stream(name).read()]

    with threadkeep.open(other) as source:
        source.stream("jobs").append("a", producer="worker", seq=0)
        source.for_user("ada").stream("jobs").extend(["b"] * 300)
        assert [threadkeep.copy(other, db).streams for _ in range(2)] == [2, 0]
        assert (events(db, "jobs"), events(db.for_user("ada"), "jobs")) == (["a"], ["b"] * 300)
        assert db.stream("jobs").append("a", producer="worker", seq=0) == 1
        source.stream("jobs").append("c")
        assert threadkeep.copy(other, db).streams == 1
        db.stream("jobs").append("here")
        assert threadkeep.copy(other, db).failed == {}
        source.stream("jobs").append("there")
        assert list(threadkeep.copy(other, db).failed) == ["stream jobs"]
        assert events(db, "jobs") == ["a", "c", "here"]


def test_a_session_brings_all_that_belongs_to_it(db, other, tmp_path):
    with threadkeep.open(other) as source:
        project = source.for_project(tmp_path)
        project.update(meta={"name": "first"})
        session = project.session("a", create=True)
        session.append({"role": "user", "content": "a needle"})
        session.update(title="Sewing", meta={"pinned": True})
        session.record_usage({"input_tokens": 3, "output_tokens": 4})
        threadkeep.copy(other, db)
        assert len(db.search("needle")) == 1  # which indexes it, and is no change
        project.update(meta={"name": "second"})
        session.update(title="Mending")
        assert threadkeep.copy(other, db).copied == 1
        copied = db.for_project(tmp_path).session("a")
        assert (copied.title, copied.meta, copied.usage()) == ("Mending", {"pinned": True}, session.usage())
        assert (db.for_project(tmp_path).meta, len(db.search("needle"))) == ({"name": "second"}, 1)
        db.for_project(tmp_path).update(meta={"name": "here"})
        project.update(meta={"name": "there"})
        assert len(threadkeep.copy(other, db).failed) == 1
        assert db.for_project(tmp_path).meta == {"name": "here"}
    assert list(threadkeep.copy(db, tmp_path / "stock.db", format="langgraph").skipped) == ["a"]


def test_a_session_brings_its_mail_and_its_events(db, other):
    with threadkeep.open(other) as source:
        session = source.for_user("ada").session("a", create=True)
        for request in ("first", "request"):
            with session.run() as run:
                run.receive()
                run.emit("token")
            session.send("waiting", id=request)
            assert threadkeep.copy(other, db).copied == 1
        copied = db.for_user("ada").session("a")
        assert list(copied.events()) == list(session.events())
        copied.send("waiting", id="request")
        with copied.run() as run:
            assert len(run.receive()) == 1
        assert len(list(copied.events())) == 8

"""Each call answers the same if the reply to every one of its writes is lost, so that each is made twice."""

from datetime import timedelta

import pytest

import threadkeep
from tests.saver.support import chat, say, texts, thread
from tests.sessions.support import texts as said


def stutter(db):
    store = db._engine.store
    commit, run = store.commit, store.run

    def commit_twice(writes):
        return commit(writes) if not any(outcomes := commit(writes)) else outcomes

    def run_twice(tenant, operation, *args, **kwargs):
        if operation.writes:
            run(tenant, operation, *args, **kwargs)
        return run(tenant, operation, *args, **kwargs)

    store.commit, store.run = commit_twice, run_twice


def mail(db, s):
    sent = [s.send(text, id=text) for text in "abc"]
    withdrawn = [s.unsend("b"), s.unsend("b"), s.unsend("never sent")]
    with s.run() as run:
        received = [one.id for one in run.receive()]
        run.emit("event")
        stopped = s.stop()
    return sent, withdrawn, received, stopped, s.unsend("a"), said(s), len(s.events())


def details(db, s):
    s.update(title="Title", meta={"a": 1})
    s.annotate("first", {"b": 2})
    db.update(meta={"c": 3})
    s.record_usage({"input_tokens": 1, "output_tokens": 2})
    s.refresh()
    return s.title, s.meta, s.messages()[0].meta, db.meta, s.usage().total


def edits(db, s):
    s.forget("first")
    s.context(1000, lambda messages: "summary", force=True)
    return said(s), len(db.search("two"))


def copies(db, s):
    exported = s.export()
    forks = [said(s.fork()), said(s.fork(2, id="fork"))]
    s.delete()
    return forks, [said(one) for one in db.import_(exported)], db.sessions().total


def rewinds(db, s):
    s.rewind(2)
    earlier = said(s)
    s.redo()
    return earlier, said(s)


def streams(db, s):
    stream = db.stream("events")
    ids = [stream.append("a"), stream.extend(["b", "c"]), stream.append("d", producer="p", seq=0)]
    stream.close(["e"])
    return ids, [event.data for event in stream.read()]


def graphs(db, s):
    graph = chat(saver := db.saver())
    say(graph, thread(), "a", "b")
    db.session("t").append({"role": "user", "content": "c"})
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    return texts(graph, thread()), texts(graph, thread("copy")), len(list(saver.list(None)))


def tokens(db, s):
    db.tokens.create(user="ann")
    (token,) = db.tokens.list()
    return db.tokens.revoke(token.id), db.tokens.list()


def upkeep(db, s):
    db.stream("closed").close(["a", "b"])
    db.stream("abandoned").append("c")
    report = db.maintain(expire_streams=timedelta(0), close_streams=timedelta(0))
    return report.events_removed, report.streams_closed, db.prune(timedelta(0)).deleted


@pytest.mark.parametrize("calls", [mail, details, edits, copies, rewinds, streams, graphs, tokens, upkeep])
def test_a_lost_reply_changes_no_answer(calls, url, tmp_path):
    def answers(db):
        s = db.session("s", create=True)
        return s.append({"role": "user", "content": "one", "id": "first"}, "two", "three")[0], calls(db, s)

    with threadkeep.open(tmp_path / "plain.db") as plain, threadkeep.open(url) as db:
        stutter(db)
        assert answers(db) == answers(plain)

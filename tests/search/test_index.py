"""What the index keeps, and what it reads to get there."""

import pytest
from langchain_core.messages import HumanMessage

import threadkeep
from tests.search.test_search import chat, echo, found
from tests.store.support import ask, run
from threadkeep import _core
from threadkeep.store import postings, search
from threadkeep.store.postings import Postings


@pytest.fixture
def db(direct_url):
    with threadkeep.open(direct_url) as database:
        yield database


def is_indexed(db, word):
    return bool(run(db._engine.store, lambda tx: Postings(tx).match(_core.Query(word).terms)))


def before_first(monkeypatch, db, operation, interruption):
    store, pending = db._engine.store, [interruption]
    real = store.run

    def interrupted(tenant, called, *args):
        if called is operation and pending:
            pending.pop()()
        return real(tenant, called, *args)

    monkeypatch.setattr(store, "run", interrupted)


def test_a_write_indexes_nothing_and_a_search_only_its_scope(db):
    chat(db.for_user("ann"), "a", "apple")
    chat(db.for_user("bob"), "b", "banana")
    assert not is_indexed(db, "apple")
    db.for_user("ann").search("anything")
    assert (is_indexed(db, "apple"), is_indexed(db, "banana")) == (True, False)


def test_deleting_a_session_takes_its_words_out_of_merged_volumes(db):
    for number in range(15):
        chat(db, f"s{number % 3}", f"shared only{number % 3}")
        db.search("shared")
    db.saver().delete_thread("s1")
    assert [is_indexed(db, f"only{number}") for number in range(3)] == [True, False, True]
    db.saver().prune(["s0", "s2"], strategy="delete")
    assert ask(db._engine.store, "SELECT count(*) FROM tk.search_shards")[0][0] == 0


def test_forgetting_takes_the_words_out_at_once(db):
    session = chat(db, "a", "apple", "banana")
    session.forget(db.search("banana")[0].message.id)
    assert not is_indexed(db, "banana")
    assert (found(db, "apple"), found(db, "banana")) == (["apple"], [])


def test_forgetting_defeats_indexing_under_way(db, monkeypatch):
    session = chat(db, "a", "apple", "banana")
    before_first(monkeypatch, db, search.amend_index, lambda: session.forget(session.messages()[1].id))
    assert found(db, "apple") == ["apple"]
    assert not is_indexed(db, "banana")


def test_the_next_search_finishes_a_forgetting_that_was_cut_short(db, monkeypatch):
    def die():
        raise SystemExit

    session = chat(db, "a", "apple", "banana")
    (hit,) = db.search("banana")
    before_first(monkeypatch, db, search.unindex, die)
    with pytest.raises(SystemExit):
        session.forget(hit.message.id)
    assert found(db, "apple") == ["apple"]
    assert not is_indexed(db, "banana")


def test_deleting_a_run_takes_its_words_out(db):
    graph = echo(db.saver())
    for word in ("apple", "banana"):
        graph.invoke({"messages": [HumanMessage(word)]}, {"configurable": {"thread_id": "g", "run_id": word}})
    assert found(db, "banana")
    db.saver().delete_for_runs(["banana"])
    assert not is_indexed(db, "banana")
    assert found(db, "apple")


def test_no_byte_of_a_deleted_index_stays_in_the_files(sqlite_url, tmp_path):
    with threadkeep.open(sqlite_url) as db:
        chat(db, "a", "some words that are to be erased without a trace")
        db.search("words")
        ((shard,),) = ask(db._engine.store, "SELECT data FROM tk.search_shards")

    def is_on_disk():
        return any(shard in path.read_bytes() for path in tmp_path.rglob("*.db*"))

    assert is_on_disk()
    with threadkeep.open(sqlite_url) as db:
        db.saver().delete_thread("a")
    assert not is_on_disk()


def test_words_read_before_a_delete_do_not_enter_the_index_after_it(db, monkeypatch):
    def replace():
        db.saver().delete_thread("a")
        chat(db, "a", "banana")

    chat(db, "a", "apple")
    before_first(monkeypatch, db, search.amend_index, replace)
    assert found(db, "banana") == ["banana"]
    assert not is_indexed(db, "apple")


def test_a_write_during_indexing_is_found_by_the_next_search(db, monkeypatch):
    chat(db, "a", "apple")
    before_first(monkeypatch, db, search.amend_index, lambda: chat(db, "a", "banana"))
    assert found(db, "apple") == ["apple"]
    assert found(db, "banana") == ["banana"]


def test_a_damaged_session_is_skipped_and_counted(db):
    chat(db, "a", "apple")
    chat(db, "b", "apple")
    run(db._engine.store, lambda tx: tx.change("DELETE FROM tk.blocks WHERE thread = 'b'"), writes=True)
    hits = db.search("apple")
    assert ([hit.session.id for hit in hits], hits.skipped) == (["a"], 1)


def test_merging_keeps_volumes_few_and_rewrites_little(sqlite_url, monkeypatch):
    monkeypatch.setattr(postings, "VOLUME_BYTES", 8000)
    written, insert = [], Postings._write

    def counted(self, first, end, shards):
        written.append(sum(map(len, shards)))
        return insert(self, first, end, shards)

    monkeypatch.setattr(Postings, "_write", counted)
    with threadkeep.open(sqlite_url) as db:
        for step in range(300):
            chat(db, "a", " ".join(f"w{step}x{word}" for word in range(12)))
            db.search("nothing")
        ((volumes, size),) = ask(db._engine.store, "SELECT count(*), sum(length(data)) FROM tk.search_shards")
    assert volumes < 20
    assert sum(written) < 6 * size

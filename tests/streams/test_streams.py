import asyncio
import multiprocessing
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import threadkeep
from benches.stream_shapes import SHAPES, reply_text
from tests.patience import PATIENCE_S
from threadkeep.store.streams import named_key, reserve_stream
from threadkeep.streams.upkeep import check_streams, maintain_streams

VALUES = [b"", b"\xff\0", "", "h\0é", "\ud83d", None, True, 2**70, 1.5, [], {"a": ["\ud83d", {"b": None}]}]
NOW = timedelta(0)


def data(events):
    return [event.data for event in events]


def maintain(db, **rules):
    return maintain_streams(db._engine.streams, db._tenant, **rules)


def test_events_come_back_as_they_went_in(db):
    stream = db.stream("s")
    assert [stream.append(value) for value in VALUES] == list(range(1, len(VALUES) + 1))
    assert repr(data(stream.read())) == repr(VALUES)
    stream.close()
    assert repr(data(stream.follow())) == repr(VALUES)


@pytest.mark.parametrize("bad", [{1: 2}, (1,), float("nan"), object()])
def test_what_would_come_back_changed_is_refused_with_its_batch(db, bad):
    with pytest.raises(threadkeep.Unserializable):
        db.stream("s").extend(["fine", bad])
    assert db.streams() == []


def test_an_oversized_event_and_an_append_after_the_close_are_refused(db):
    stream = db.stream("s")
    with pytest.raises(threadkeep.InvalidInput, match="64 MiB"):
        stream.append(bytes(2**26 + 1))
    stream.close(["last"])
    stream.close()
    with pytest.raises(threadkeep.StreamClosed):
        stream.append("late")
    assert data(stream.follow()) == ["last"]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_exact_and_linear(sqlite_url, shape):
    with threadkeep.open(sqlite_url) as db:
        for size in (1000, 8000):
            events, stream = list(SHAPES[shape](reply_text(size), 1)), db.stream(size)
            stream.close(events)
            assert data(stream.follow()) == events
        assert db.stream(8000).info().stored_bytes < 12 * db.stream(1000).info().stored_bytes


def test_pages_start_anywhere_in_packs_and_tail(db, monkeypatch):
    monkeypatch.setattr("threadkeep.streams.writer.TAIL_ROWS", 5)
    events = [os.urandom(2000) for _ in range(500)] + ["reply " * number for number in range(40)]
    stream = db.stream("s")
    stream.extend(events[:500])
    for event in events[500:]:
        stream.append(event)
    for after in [*range(0, 500, 61), *range(499, 543)]:
        assert data(stream.read(after, limit=3)) == events[after : after + 3]
    assert data(stream.read(last=7)) == data(stream.read(-7)) == events[-7:]
    seen = page = stream.read(max_bytes=50_000)
    while not page.up_to_date:
        page = stream.read(str(page.cursor), max_bytes=50_000)
        seen = seen + page
    assert data(seen) == events and not page.closed


def test_a_reader_keeps_up_with_writers_that_take_turns(url, db, monkeypatch):
    monkeypatch.setattr("threadkeep.streams.writer.TAIL_ROWS", 4)
    events = [f"{number} {'reply ' * number}" for number in range(150)]
    cursor = db.stream("s")._cursor(None)
    with threadkeep.open(url) as other:
        for number, event in enumerate(events):
            (other if number % 70 > 66 else db).stream("s").append(event)
            cursor.refresh()
            assert data(cursor.take(10, 1 << 20)) == [event]
    assert data(db.stream("s").read()) == events
    assert db.stream("s").info().raw_bytes == len("".join(events))


def test_a_stream_that_lost_its_end_is_not_appended_to(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        db.stream("s").extend([os.urandom(1000)])
    with closing(sqlite3.connect(sqlite_url)) as connection, connection:
        connection.execute("DELETE FROM stream_tail")
    with threadkeep.open(sqlite_url) as db, pytest.raises(threadkeep.Damaged, match="stream 's'"):
        db.stream("s").append("more")


def test_trimmed_events_leave_the_file(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        db.session("t", create=True)
        db._engine.streams.of_thread(db._tenant, "t").append("swordfish")
        maintain(db, trim_threads=NOW)
    with open(sqlite_url, "rb") as file:
        assert b"swordfish" not in file.read()


def test_names_belong_to_their_owner(db):
    scopes = [db, db.for_user("a"), db.for_user("ab"), db.for_user("é😀")]
    for number, scope in enumerate(scopes):
        scope.stream("bc").append(number)
    db.for_user("ab").stream("c").append("other")
    db.for_user("ab").stream("c").delete()
    assert [[(s.name, data(s.read())) for s in scope.streams()] for scope in scopes] == [
        [("bc", [n])] for n in range(4)
    ]


def test_a_retry_adds_nothing_and_a_replaced_producer_is_fenced(url, db):
    stream = db.stream("s")
    assert [stream.append(seq, producer="p", seq=seq) for seq in (0, 1, 0, 1)] == [1, 2, 1, 2]
    with pytest.raises(threadkeep.OutOfOrder, match="expected seq 2"):
        stream.append(3, producer="p", seq=3)
    assert stream.append(2, producer="p", seq=2) == 3
    with threadkeep.open(url) as other:
        other.stream("s").append("new", producer="p", epoch=1, seq=0)
    with pytest.raises(threadkeep.Fenced):
        stream.append(3, producer="p", seq=3)
    assert data(stream.read()) == [0, 1, 2, "new"]


@pytest.mark.parametrize("packs", [False, True])
def test_an_append_whose_reply_was_lost_is_stored_once(url, db, monkeypatch, packs):
    commit = db._engine.store.commit

    def twice(writes):
        commit(writes)
        with threadkeep.open(url) as other:
            other.stream("s").append("same")
            maintain(other, pack_idle=NOW if packs else None)
        return commit(writes)

    monkeypatch.setattr(db._engine.store, "commit", twice)
    assert db.stream("s").append("same") == 1
    assert data(db.stream("s").read()) == ["same", "same"]


def test_racing_writers_lose_nothing_and_a_follower_sees_each_once(url, db):
    def write(name):
        with threadkeep.open(url) as own:
            return {own.stream("s").append(f"{name} {n}"): f"{name} {n}" for n in range(40)}

    with ThreadPoolExecutor() as pool:
        followed = pool.submit(lambda: list(db.stream("s").follow()))
        written = sorted(pair for ids in pool.map(write, "abc") for pair in ids.items())
        db.stream("s").close()
        assert [(event.id, event.data) for event in followed.result()] == written
    assert len(written) == 120


def test_acknowledged_events_survive_a_kill(url, db):
    script = "import sys, threadkeep\ns = threadkeep.open(sys.argv[1]).stream('s')\n"
    script += "for n in range(10**6): print(s.append('x' * n), flush=True)"
    with subprocess.Popen([sys.executable, "-c", script, url], stdout=subprocess.PIPE) as writer:
        follower = db.stream("s").follow()
        assert [next(follower).data for _ in range(30)] == ["x" * n for n in range(30)]
        writer.kill()
        acknowledged = len(writer.stdout.readlines())
    assert db.stream("s").append("after") > acknowledged
    assert data(db.stream("s").read(limit=acknowledged)) == ["x" * n for n in range(acknowledged)]


@pytest.mark.anyio
async def test_many_async_followers_hear_of_appends_and_deletes_elsewhere(url, db):
    async def collect(name, arrived):
        async for event in db.aio.stream(name).follow():
            arrived.put_nowait(event.data)

    arrived = asyncio.Queue()
    tasks = [asyncio.create_task(collect(f"s{n}", arrived)) for n in range(20)]
    async with threadkeep.open(url).aio as other, asyncio.timeout(PATIENCE_S):
        for _ in range(2):
            await asyncio.gather(*(other.stream(f"s{n}").append({"n": n}) for n in range(20)))
            assert sorted([(await arrived.get())["n"] for _ in range(20)]) == list(range(20))
        first, *rest = await other.streams()
        await first.delete()
        await asyncio.gather(*(stream.close() for stream in rest), *tasks)
    assert sorted(await asyncio.gather(*(db.aio.stream("one").append(n) for n in range(50)))) == list(range(1, 51))


def test_a_threads_stream_is_private_trimmed_and_erased_with_it(db):
    me, streams = db.for_user("me"), db._engine.streams
    me.session("t", create=True)
    stream = streams.of_thread(me._tenant, "t")
    emitter = stream.emitter()
    for number in range(300):
        emitter.emit(number)
    emitter.flush()
    assert data(streams.of_thread(db._tenant, "t").read()) == list(range(300))
    assert me.streams() == []
    with pytest.raises(threadkeep.NotFound):
        next(streams.of_thread(db.for_user("you")._tenant, "t").follow())

    assert maintain(db, trim_threads=NOW, close_abandoned=NOW).trimmed == 1
    assert stream.append("kept") == 301
    follower = stream.follow()
    assert next(follower).data == "kept"
    db.saver().delete_thread("t")
    assert list(follower) == []
    emitter.emit("late")
    with pytest.raises(threadkeep.NotFound):
        emitter.flush()


def test_retention_keeps_the_end_marker(db):
    db.stream("done").close(["a", "c"])
    db.stream("left").append("x")
    assert maintain(db, expire_closed=NOW, close_abandoned=NOW, dry_run=True).events_removed == 2
    assert maintain(db, expire_closed=timedelta(hours=1)).expired == 0
    report = maintain(db, expire_closed=NOW, close_abandoned=NOW, pack_idle=NOW)
    assert (report.expired, report.closed, report.packed) == (1, 1, 1)
    assert list(db.stream("done").follow()) == list(db.stream("done").follow(2)) == []
    with pytest.raises(threadkeep.Gone):
        db.stream("done").read(1)
    assert data(db.stream("left").follow()) == ["x"]


def test_a_damaged_pack_is_named(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        db.stream("s").close(["one", "two"])
        assert list(check_streams(db._engine.streams, db._tenant)) == []
        with closing(sqlite3.connect(sqlite_url)) as connection, connection:
            connection.execute("UPDATE stream_packs SET data = substr(data, 1, 20)")
        with pytest.raises(threadkeep.Damaged, match="stream 's'"):
            db.stream("s").read()
        assert len(list(check_streams(db._engine.streams, db._tenant))) == 1


def test_encrypted_events_never_reach_the_disk_in_the_clear(sqlite_url):
    with threadkeep.open(sqlite_url, serde=EncryptedSerializer.from_pycryptodome_aes(key=bytes(16))) as db:
        db.stream("tail").append("swordfish")
        db.stream("pack").close(["swordfish"])
        assert [data(stream.read()) for stream in db.streams()] == [["swordfish"]] * 2
    with open(sqlite_url, "rb") as file:
        assert b"swordfish" not in file.read()
    with threadkeep.open(sqlite_url) as db, pytest.raises(threadkeep.Sealed):
        db.stream("pack").read()


def test_resuming_a_deleted_stream_does_not_wait(db):
    db.stream("s").append("x")
    db.stream("s").delete()
    with pytest.raises(threadkeep.NotFound):
        next(db.stream("s").follow(after=1))


def test_a_dead_writers_reservation_is_taken_over(db, monkeypatch):
    monkeypatch.setattr("threadkeep.streams.appender.PATIENCE_S", 0.01)
    db.stream("s").append("x")
    assert db._engine.store.run(db._tenant, reserve_stream, named_key("", "s"), 7, 0) == 7
    assert db.stream("s").append("y") == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_appends_to_the_same_stream(db):
    stream = db.stream("s")
    stream.append("parent")
    child = multiprocessing.get_context("fork").Process(target=stream.append, args=("child",))
    child.start()
    child.join()
    assert stream.append("parent") == 3
    assert data(stream.read()) == ["parent", "child", "parent"]

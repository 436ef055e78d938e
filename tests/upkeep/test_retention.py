"""`prune` and `maintain` remove what a rule names, and nothing else."""

import inspect
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import threadkeep
from tests.saver.support import DeltaState, PlainState, Writer, chat, dialogue, say, stored, texts, thread
from tests.upkeep.support import DAY, NOW, age, fill, ids, lines, said, said_afresh
from threadkeep import Gone, InvalidInput, UpkeepReport


def checkpoints(db, name="t"):
    return len(list(db.saver().list(thread(name))))


def test_without_a_rule_nothing_goes(db):
    say(chat(db.saver()), thread(), "a", "b")
    (stream := db.stream("s")).append("event")
    stream.close()
    report = db.maintain()
    assert report == UpkeepReport(freed_bytes=report.freed_bytes)
    assert (checkpoints(db), len(stream.read())) == (6, 1)


def test_old_sessions_go_and_a_dry_run_names_them(direct_url, folder):
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, "archived", "hot", "new", "running", "with mail")
        age(db, "archived")
        db.archive(30 * DAY)
        db.session("with mail").send("hello")
        with db.session("running").run():
            age(db, "hot", "running", "with mail")
            assert db.prune(older_than=30 * DAY, dry_run=True).deleted == ["archived", "hot"] and len(ids(db)) == 5
            assert db.prune(older_than=30 * DAY).deleted == ["archived", "hot"]
        assert ids(db) == ["new", "running", "with mail"] and folder.names() == []
        assert db.search("archived") == [] and db.check().ok


def test_a_graph_without_messages_is_not_idle_while_it_is_written(direct_url):
    with threadkeep.open(direct_url) as db:
        (writer := Writer(db.saver())).put({"count": 1})
        age(db, "t")
        writer.put({"count": 2})
        assert db.prune(30 * DAY).deleted == [] and stored(db.saver(), thread()) == {"count": 2}
        age(db, "t")
        assert db.prune(keep_checkpoints=1).checkpoints_removed == 1  # which is no sign of life
        assert db.prune(30 * DAY).deleted == ["t"]


def test_a_scope_prunes_its_own(db, tmp_path):
    fill(db.for_user("ada"), "hers")
    fill(db.for_project(tmp_path), "the project's")
    fill(db, "nobody's")
    assert db.for_user("ada").prune(NOW).deleted == ["hers"]
    assert db.for_project(tmp_path).prune(NOW).deleted == ["the project's"]
    assert ids(db) == ["nobody's"]


@pytest.mark.parametrize("schema", [PlainState, DeltaState])
def test_checkpoints_go_by_age_or_count_and_the_state_stays(db, schema, monkeypatch):
    say(graph := chat(db.saver(), schema), thread(), "a", "b")
    assert db.maintain(prune_checkpoints=DAY).checkpoints_removed == 0
    a_day_later_us = time.time_ns() // 1000 + DAY // timedelta(microseconds=1)
    say(graph, thread(), "c")
    with monkeypatch.context() as patch:
        patch.setattr("threadkeep.upkeep.maintaining.now_us", lambda: a_day_later_us)
        assert db.maintain(prune_checkpoints=DAY).checkpoints_removed == 6 and checkpoints(db) == 3
    assert db.maintain(keep_checkpoints=2, dry_run=True).checkpoints_removed == 1 and checkpoints(db) == 3
    assert db.maintain(keep_checkpoints=2).checkpoints_removed == 1 and checkpoints(db) == 2
    assert db.maintain(prune_checkpoints=NOW).checkpoints_removed == 1 and checkpoints(db) == 1
    say(graph, thread(), "d")
    assert texts(graph, thread()) == said(db, "t") == dialogue(*"abcd") and db.check().ok


def test_streams_expire(db):
    for number in range(7):
        (stream := db.stream(str(number))).append("event")
        stream.close()
    (silent := db.stream("silent")).append("event")
    assert db.maintain(expire_streams=NOW, dry_run=True).events_removed == 7 and len(stream.read()) == 1
    assert db.maintain(expire_streams=NOW).events_removed == 7 and len(silent.read()) == 1
    with pytest.raises(Gone):
        stream.read(after=0)
    assert db.maintain(close_streams=NOW).streams_closed == 1


def test_passes_without_any_time_still_get_through_every_task(tiered):
    for name in "abcdefg":
        say(chat(tiered.saver()), thread(name), "hello")
    reports = [tiered.maintain(keep_checkpoints=1, budget=NOW) for _ in range(5)]
    assert [report.checkpoints_removed for report in reports] == [4, 4, 4, 2, 0] and not reports[0].finished
    assert [tiered.maintain(archive=NOW, budget=NOW).archived for _ in range(4)] == [2, 2, 2, 1]


def test_several_passes_at_once_do_each_thing_once(direct_url, folder):
    with threadkeep.open(direct_url, cold=folder.location) as db:
        fill(db, *(names := [f"{n:02}" for n in range(16)]), count=1)
        age(db, *names[:8])

    def one_pass(_):
        with threadkeep.open(direct_url) as db:
            return db.maintain(delete_sessions=30 * DAY, archive=NOW, budget=timedelta(seconds=2))

    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(one_pass, range(3)))
    with threadkeep.open(direct_url) as db:
        # A pass that loses the race for a thread may bring it back, and its first object then waits out the grace.
        reports.append(db.maintain(delete_sessions=30 * DAY, archive=NOW, grace=NOW))
    assert sorted(name for report in reports for name in report.deleted) == names[:8]
    assert [problem for report in reports for problem in report.problems] == [] and len(folder.names()) == 8
    assert [said_afresh(direct_url, name) for name in names[8:]] == [lines(name, 1) for name in names[8:]]


def test_the_file_shrinks(sqlite_url, folder):
    with threadkeep.open(sqlite_url, cold=folder.location) as db:
        fill(db, *map(str, range(20)), count=1, length=400_000)
        before = db.stats().database_bytes
        report = db.archive(NOW)
        assert report.freed_bytes > 0.9 * report.archived_bytes > 0.7 * before
        assert os.path.getsize(sqlite_url) + os.path.getsize(f"{sqlite_url}-wal") < before / 5


@pytest.mark.parametrize("rule", [{"older_than": 30}, {"older_than": -DAY}, {"keep_checkpoints": 0}, {}])
def test_a_rule_that_is_unclear_is_refused(sqlite_url, rule):
    with threadkeep.open(sqlite_url) as db:
        fill(db, "a")
        with pytest.raises(InvalidInput):
            db.prune(**rule)
        assert db.prune(timedelta.max).deleted == [] and ids(db) == ["a"]


@pytest.mark.anyio
async def test_async_twins(sqlite_url, folder, tmp_path):
    for name in ("archive", "maintain", "prune", "adopt", "backup", "check", "stats"):
        twins = (getattr(kind, name) for kind in (threadkeep.Database, threadkeep.AsyncDatabase))
        assert len({str(inspect.signature(twin)) for twin in twins}) == 1
    with threadkeep.open(sqlite_url, cold=folder.location) as db:
        fill(db, "a", "b")
        assert (await db.aio.archive(NOW, limit=1)).archived == (await db.aio.maintain(archive=NOW)).archived == 1
        await db.aio.backup(tmp_path / "backup.db")
        assert (await db.aio.check()).ok and (await db.aio.stats()).cold == await db.aio.adopt()
        assert (await db.aio.prune(NOW)).deleted == ["a", "b"]

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware

import threadkeep
from tests.patience import PATIENCE_S, eventually
from tests.runs.support import FORK, build, die, drain, endings, start, texts, was_killed


def test_one_holder_at_a_time(db):
    s = db.session()
    with s.run():
        assert [s.status, db.session(s.id).status, db.sessions()[0].status] == ["running"] * 3
        for handle in (s, db.session(s.id)):
            with pytest.raises(threadkeep.Busy), handle.run(resume=True):
                pass
    assert [s.status, db.sessions()[0].status] == ["idle"] * 2


def test_racing_runs_never_overlap(db):
    id, inside, overlaps = db.session().id, [], []

    def contend(_):
        for _ in range(10):
            with suppress(threadkeep.Busy), db.session(id).run() as run:
                inside.append(run)
                db.session(id).inbox()
                overlaps.append(len(inside))
                inside.remove(run)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert set(overlaps) == {1}


def test_a_lease_is_renewed_while_its_holder_is_silent(db):
    s = db.session()
    with s.run(lease_seconds=0.3):
        time.sleep(0.4)  # so it has expired, unless it has been renewed
        eventually(lambda: db.session(s.id).status == "running")


@pytest.mark.parametrize("write", ["append", "saver", "emit"])
def test_a_holder_that_was_replaced_writes_nothing(db, write):
    s = db.session()
    agent, asleep, replaced = build(db), FORK.Event(), FORK.Event()

    def sleeper():
        with pytest.raises(threadkeep.Fenced), s.run(lease_seconds=0.1) as run:
            db._engine.keeper.close()  # so that only the database can tell it
            eventually(s.events)
            asleep.set()
            assert replaced.wait(PATIENCE_S)
            if write == "emit":
                run.emit("stale")
            else:
                with pytest.raises(threadkeep.Fenced):
                    s.append("stale") if write == "append" else agent.update_state(run.config, {"messages": ["stale"]})

    process = start(sleeper)
    try:
        assert asleep.wait(PATIENCE_S)
        eventually(lambda: db.session(s.id).status == "interrupted")
        with s.run() as run:
            replaced.set()
            process.join()
            run.emit("fresh")
    finally:
        process.kill()
    assert (process.exitcode, texts(s)) == (0, [])
    assert [event.data for event in s.events() if isinstance(event.data, str)] == ["fresh"]
    assert endings(s) == ["interrupted", "completed"]


def test_a_killed_holder_leaves_its_text_and_need_not_be_waited_for(db):
    s = db.session()

    def crash():
        with s.run() as run:
            run.emit("partial")
            eventually(lambda: len(s.events()) == 2)
            die()

    assert was_killed(crash)
    with s.run():
        pass
    assert s.events()[1].data == "partial"
    assert endings(s) == ["interrupted", "completed"]


def test_stop_ends_a_run_and_keeps_its_text_and_mail(db):
    s = db.session()
    s.send("waiting")
    with pytest.raises(threadkeep.Stopped), s.run() as run:
        run.emit("partial")
        assert db.session(s.id).stop()
        run.emit("never")
    assert [event.data for event in s.events()][1:] == [
        "partial",
        {"type": "run_end", "run": run.id, "status": "stopped"},
    ]
    assert not s.stop()
    with s.run() as run:
        assert len(run.receive()) == 1


def test_stop_reaches_a_run_in_another_process(db):
    s = db.session()

    def talk():
        with pytest.raises(threadkeep.Stopped), s.run() as run:
            eventually(lambda: run.emit("token"))

    process = start(talk)
    eventually(s.stop)
    process.join()
    assert (process.exitcode, endings(s)) == (0, ["stopped"])


def test_a_failure_lets_go_and_is_told_to_followers(db):
    s = db.session()
    with pytest.raises(ZeroDivisionError), s.run() as run:
        run.emit(1 / 0)
    assert (endings(s), db.session(s.id).status) == (["failed"], "idle")
    with pytest.raises(threadkeep.Closed):
        run.emit("late")


def test_a_follower_rejoins_across_runs_and_ends_with_the_session(db):
    s = db.session()
    with s.run() as run:
        run.emit("a")
    following = s.follow(after=1)
    with s.run() as run:
        run.emit("b")
    kinds = [event.data if isinstance(event.data, str) else event.data["type"] for event in islice(following, 5)]
    assert kinds == ["a", "run_end", "run_start", "b", "run_end"]
    db.saver().delete_thread(s.id)
    assert list(following) == []


def test_deleting_a_session_fences_its_run(db):
    s = db.session()
    with pytest.raises(threadkeep.Fenced), s.run() as run:
        db.saver().delete_thread(s.id)
        build(db).invoke({"messages": ["hi"]}, run.config)
    assert list(db.sessions()) == []


@pytest.mark.anyio
@pytest.mark.parametrize("turns", [1, 5, 200])
async def test_a_cancelled_task_lets_go(db, turns):
    s = await db.aio.session()

    async def hold():
        async with s.run():
            await asyncio.Event().wait()

    task = asyncio.create_task(hold())
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    await asyncio.to_thread(eventually, lambda: not db._engine.keeper._leases and db.session(s.id).status == "idle")


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "5", 10**9])
def test_a_senseless_lease_is_refused(sqlite_url, seconds):
    with threadkeep.open(sqlite_url) as db, pytest.raises(threadkeep.InvalidInput):
        db.session().run(lease_seconds=seconds)


def test_a_fork_from_before_an_approval_is_not_paused_and_has_no_mail(db):
    s, agent = db.session(), build(db, middleware=[HumanInTheLoopMiddleware({"work": True})])
    for text in ("one", "work"):
        s.send(text)
        drain(agent, s)
    s.send("for the source")
    fork = s.fork(s.turns()[-1])
    assert (s.status, fork.status, fork.inbox()) == ("paused", "idle", [])
    fork.send("two")
    drain(agent, fork)
    assert texts(fork) == ["one", "re: one", "two", "re: two"]

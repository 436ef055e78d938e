"""Exactly once, in order, wherever the process dies."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

import threadkeep
from tests.runs.support import assert_calls_answered, build, die, die_after_write, drain, endings, texts, was_killed

MAIL = ["first", "work", "during the tool"]
STRIDE = 5  # out of step with a node's two writes, so that kills fall after both; 1 tries every point


async def adrain(agent, session, **options):
    while await session.inbox():
        async with session.run() as run:
            await agent.ainvoke({"messages": []}, run.config, **options)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("kind", ["create_agent", "deepagents"])
def test_a_graph_is_killed_between_its_writes(db, kind, durability):
    agent = build(db, kind, during_work=lambda: s.send(MAIL[2], id=MAIL[2]))

    def serve(writes):
        die_after_write(db, writes)
        if writes % 2:
            drain(agent, s, durability=durability)
        else:
            asyncio.run(adrain(agent, s.aio, durability=durability))

    for writes in count(1, 1 if durability == "exit" else STRIDE):
        s = db.session(create=True)
        s.send(MAIL[0])
        drain(agent, s, durability=durability)
        s.send(MAIL[1])
        is_killed = was_killed(serve, writes)
        if writes % 3 == 0:  # going on from the checkpoint applies the writes that a fresh input would drop
            with suppress(threadkeep.Undelivered), s.run(resume=True) as run:
                agent.invoke(None, run.config, durability=durability)
        s.send(MAIL[2], id=MAIL[2])
        s.send("last")
        drain(agent, s, durability=durability)
        state = agent.get_state({"configurable": {"thread_id": s.id}}).values["messages"]
        assert [message.text for message in state if message.type == "human"] == texts(s, "user") == [*MAIL, "last"]
        assert state[-1].text == "re: last"
        assert_calls_answered(state)
        if not is_killed:
            break
    assert writes > 5


def test_a_plain_loop_is_killed_after_each_write(db):
    def serve(writes=0):
        if writes:
            die_after_write(db, writes)
        for text in MAIL:
            s.send(text, id=text)
            with s.run() as run:
                run.receive()

    for writes in count(1):
        s = db.session(create=True)
        is_killed = was_killed(serve, writes)
        serve()
        assert (texts(s), s.inbox()) == (MAIL, [])
        if not is_killed:
            break
    assert writes > 10


def test_a_rewind_after_a_crash_tells_followers_that_the_run_is_over(sqlite_url):
    def crash():
        with threadkeep.open(sqlite_url).session().run():
            die()

    with threadkeep.open(sqlite_url) as db:
        session = db.session()
        session.append("one")
        assert was_killed(crash)
        session.rewind(1)
        assert (endings(session), session.status) == (["interrupted"], "idle")

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import threadkeep
from tests.runs.support import build, drain, texts
from threadkeep.limits import MAX_MAIL_BYTES

CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "out"}


def test_mail_is_delivered_once_and_in_order(db):
    s = db.session()
    ids = [s.send("one", id="a"), s.send({"role": "system", "content": "two"}), s.send(HumanMessage("three", id="c"))]
    s.send("one", id="a")
    assert [(mail.id, mail.role, mail.text) for mail in s.inbox()] == [
        ("a", "user", "one"),
        (ids[1], "system", "two"),
        ("c", "user", "three"),
    ]
    with s.run() as run:
        assert [mail.id for mail in run.receive()] == ids
        assert run.receive() == []
    s.send("one", id="a")
    assert s.inbox() == []
    assert [message.id for message in s.messages()] == ids


@pytest.mark.anyio
async def test_the_same_for_async_callers(db):
    s = await db.aio.for_user("ann").session("chat", create=True)
    await s.send("one", id="a")
    await s.send("never", id="b")
    assert await s.unsend("b")
    async with s.run() as run:
        assert s.status == "running"
        assert [mail.text for mail in await run.receive()] == ["one"]
    assert (await s.inbox(), s.status, await s.stop()) == ([], "idle", False)


def test_each_senders_order_is_kept_while_a_run_receives(db):
    s = db.session()
    with ThreadPoolExecutor(3) as pool, s.run() as run:
        sending = [pool.submit(lambda who: [s.send(f"{who}{n}") for n in range(15)], who) for who in "abc"]
        while not all(one.done() for one in sending) or s.inbox():
            run.receive()
    for who in "abc":
        assert [text for text in texts(s) if text[0] == who] == [f"{who}{n}" for n in range(15)]


def test_unsend_withdraws_only_what_waits_and_frees_its_id(db):
    s = db.session()
    s.send("draft", id="a")
    assert (s.unsend("a"), s.unsend("a"), s.inbox()) == (True, False, [])
    s.send("final", id="a")
    with s.run() as run:
        run.receive()
    assert (s.unsend("a"), texts(s)) == (False, ["final"])


def test_mail_never_comes_between_a_call_and_its_result(db):
    s = db.session()
    with s.run() as run:
        s.append("go", CALL)
        s.send("wait")
        assert run.receive() == []
        s.append(RESULT)
        run.receive()
    assert texts(s) == ["go", "", "out", "wait"]


def test_a_call_that_an_earlier_run_left_open_does_not_hold_mail_back(db):
    s = db.session()
    with s.run():
        s.append("go", CALL)
    s.send("do not")
    with s.run() as run:
        assert [mail.text for mail in run.receive()] == ["do not"]


def test_a_run_that_ignores_its_mail_raises_and_loses_none(db):
    s = db.session()
    with s.run():
        s.send("late")
    with pytest.raises(threadkeep.Undelivered), s.run():
        pass
    assert [mail.text for mail in s.inbox()] == ["late"]


@pytest.mark.parametrize("text", ["", "a\0b", "再见 '; DROP TABLE inbox --", "x" * 100_000], ids=len)
def test_any_text_comes_back(db, text):
    s = db.session()
    s.send(text)
    with s.run() as run:
        run.receive()
    assert texts(s) == [text]


def test_bad_mail_is_refused(db):
    s = db.session()
    for bad in (7, {"content": "no role"}, CALL, RESULT, {"role": "user"}):
        with pytest.raises(threadkeep.InvalidInput):
            s.send(bad)
    with pytest.raises(threadkeep.InvalidInput, match="empty"):
        s.send("hi", id="")
    for part in (object(), "\ud800", json.loads("[" * 400 + "]" * 400)):
        with pytest.raises(threadkeep.Unserializable):
            s.send({"role": "user", "content": [part]})
    with pytest.raises(threadkeep.TooLarge):
        s.send("x" * MAX_MAIL_BYTES)
    assert s.inbox() == []


def test_a_handle_cannot_reach_the_session_that_another_user_made_under_its_id(db):
    stale = db.for_user("ann").session("chat", create=True)
    db.saver().delete_thread("chat")
    with pytest.raises(threadkeep.NotFound):
        stale.send("hi")
    theirs = db.for_user("bob").session("chat", create=True)
    theirs.send("mine", id="a")
    for attempt in (
        lambda: stale.send("hi"),
        lambda: stale.unsend("a"),
        stale.inbox,
        stale.stop,
        stale.run().__enter__,
    ):
        with pytest.raises(threadkeep.NotFound):
            attempt()
    assert [mail.text for mail in theirs.inbox()] == ["mine"]


class Reversing:
    def dumps_typed(self, value):
        tag, data = JsonPlusSerializer().dumps_typed(value)
        return tag, data[::-1]

    def loads_typed(self, typed):
        return JsonPlusSerializer().loads_typed((typed[0], typed[1][::-1]))


@pytest.mark.parametrize("serde", [Reversing(), EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)], ids=type)
def test_sealed_mail_never_reaches_the_disk_in_the_clear(sqlite_url, serde):
    with threadkeep.open(sqlite_url, serde=serde) as db:
        s = db.session()
        s.send("a swordfish plan")
        drain(build(db), s)
        s.append("a swordfish note")
        s.send("a swordfish still waiting")
        assert texts(s, "user") == ["a swordfish plan", "a swordfish note"]
        assert not any(b"swordfish" in file.read_bytes() for file in Path(sqlite_url).parent.iterdir())
    with threadkeep.open(sqlite_url) as db:
        for attempt in (lambda: db.session().send("bare"), db.session().inbox, db.session().run().__enter__):
            with pytest.raises(threadkeep.Sealed):
                attempt()

"""A session that began in the clear keeps none of it once it is sealed, and loses none of it either."""

import asyncio
from datetime import timedelta
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

import threadkeep
from tests.patience import eventually
from tests.runs.support import Echo, drain
from tests.sessions.support import (
    CHANNELS,
    SERIALIZERS,
    Branded,
    ask,
    config,
    counting_graph,
    in_files,
    reply,
    stored_bytes,
    texts,
)
from threadkeep.store.streams import load_stream, thread_key


class Reversing(JsonPlusSerializer):
    """Custom, and able to read what the default wrote."""

    def dumps_typed(self, value):
        tag, data = super().dumps_typed(value)
        return f"reversed {tag}", data[::-1]

    def loads_typed(self, stored):
        tag, data = stored
        return super().loads_typed((tag.split()[1], data[::-1]) if " " in tag else stored)


@pytest.fixture(params=[Reversing, SERIALIZERS["encrypted"]], ids=["custom", "encrypted"])
def serde(request):
    return request.param()


def assert_hidden(db, url, thread):
    _, packs, tail, newest, _ = db._engine.store.run(db._tenant, load_stream, thread_key(thread))
    assert all(chunk[-1].startswith(b"\xff") for chunk in (*packs, *tail, *newest))
    assert b"hunter2" not in stored_bytes(db, thread)
    if "://" not in url:
        eventually(lambda: not in_files(url, "hunter2"))  # the keeper of a lease may be reading


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_mail_from_before_a_saver_with_its_own_serializer_is_delivered_and_leaves_no_trace(db, url, serde, durability):
    session = db.session("chat", create=True)
    session.send("my password is hunter2")
    session.update(title="hunter2")
    agent = create_agent(Echo(), [], checkpointer=db.saver(serde=serde), middleware=[db.middleware()])
    drain(agent, session, durability=durability)
    assert_hidden(db, url, "chat")
    for write in (session.send, session.append, lambda text: session.update(title=text)):
        with pytest.raises(threadkeep.Sealed):
            write("hunter2")
    with threadkeep.open(url, serde=serde) as keyed:
        assert texts(keyed.session()) == ["my password is hunter2", "re: my password is hunter2"]


@pytest.mark.parametrize("first_write", ["append", "send"])
def test_all_that_a_session_has_is_sealed_with_it(db, url, serde, first_write):
    def everything(session):
        return session.title, session.meta, session.messages()[:2], session.inbox()[:1], list(session.events())

    clear = db.session("chat", create=True)
    _, answer = clear.append("hunter2?", reply("hunter2!", model="hunter2"), usage={"input_tokens": 3})
    clear.annotate(answer, {"about": "hunter2"})
    clear.update(meta={"about": "hunter2"})
    with clear.run() as run:
        run.emit("hunter2")
    clear.send("hunter2 waits")
    assert (len(db.search("hunter2")), [*db.usage("model")]) == (2, ["hunter2"])
    with threadkeep.open(url, serde=serde) as keyed:
        before = everything(db.session("chat"))
        getattr(keyed.session("chat"), first_write)("more hunter2")
        assert everything(keyed.session("chat")) == before
        assert keyed.check().ok
    assert_hidden(db, url, "chat")
    assert {part.name: part.rows for part in db.stats().parts}.get("search_spans", 0) == 0


@pytest.mark.anyio
@pytest.mark.parametrize("channel", CHANNELS)
async def test_a_graphs_earlier_checkpoints_are_sealed_and_read_as_they_did(db, url, serde, channel):
    def history(graph):
        return [(state.values, state.next, state.tasks) for state in graph.get_state_history(config("chat"))]

    clear, keyed = counting_graph(db.saver(), channel), counting_graph(db.saver(serde=serde), channel)
    ask(clear, "chat", Branded("hunter2", id="branded"), *(HumanMessage("hunter2 " * 3000 * n) for n in (0, 1)))
    before = history(clear)
    await keyed.ainvoke({"messages": ["hunter2 again"]}, config("chat"))
    assert_hidden(db, url, "chat")
    with threadkeep.open(url, serde=serde) as cold:
        assert history(counting_graph(cold.saver(), channel))[-len(before) :] == before
        assert texts(cold.session())[-4:] == ["hunter2 " * 3000, "seen 5", "hunter2 again", "seen 7"]
        assert cold.session().message_count == 8


def test_its_object_leaves_the_cold_tier(sqlite_url, serde, tmp_path):
    def objects():
        return {path for path in Path(tmp_path, "cold").rglob("*") if path.is_file()}

    with threadkeep.open(sqlite_url, cold=tmp_path / "cold") as db:
        db.session().append("hunter2")
        others = objects()
        assert db.archive(timedelta(0)).archived == 1
        archived = objects() - others
    with threadkeep.open(sqlite_url, serde=serde) as keyed:
        keyed.session().append("more")
        assert (texts(keyed.session()), len(archived - objects())) == (["hunter2", "more"], 1)


def test_a_run_without_the_serializer_emits_no_more(db, url, serde):
    session = db.session("chat", create=True)
    with pytest.raises(threadkeep.Sealed), session.run() as run:
        ask(counting_graph(db.saver(serde=serde)), "chat", "Hello")
        run.emit("hunter2")
    assert_hidden(db, url, "chat")


@pytest.mark.parametrize("kind", SERIALIZERS)
def test_events_pass_through_any_serializer(db, url, kind):
    with threadkeep.open(url, serde=SERIALIZERS[kind]()) as keyed:
        with keyed.session("chat", create=True).run() as run:
            run.emit("hunter2")
        keyed.stream("named").append("hunter2")
    with threadkeep.open(url, serde=SERIALIZERS[kind]()) as keyed:
        assert keyed.session().events()[1].data == keyed.stream("named").read()[0].data == "hunter2"
    assert_hidden(db, url, "chat")
    with pytest.raises(threadkeep.Sealed):
        db.stream("named").read()


@pytest.mark.parametrize("turn", [None, 2])
def test_a_fork_that_is_made_through_a_serializer_is_sealed_whole(db, url, serde, turn):
    db.session("chat", create=True).append("hunter2?", reply("hunter2!"), "more")
    with threadkeep.open(url, serde=serde) as keyed:
        fork = keyed.session("chat").fork(turn, id="fork")
        assert (fork.title, texts(fork)[:2]) == ("hunter2?", ["hunter2?", "hunter2!"])
    assert texts(db.session("chat")) == ["hunter2?", "hunter2!", "more"]
    db.session("chat").delete()
    assert_hidden(db, url, "fork")


def test_a_copy_through_a_serializer_seals_what_an_earlier_one_brought(db, url, serde, tmp_path):
    with SqliteSaver.from_conn_string(source := str(tmp_path / "stock.sqlite")) as stock:
        ask(counting_graph(stock), "chat", "hunter2")
        assert threadkeep.copy(source, db).copied == 1
        stock.serde = serde
        ask(counting_graph(stock), "chat", "more")
        history = [found.checkpoint for found in stock.list(config("chat"))]
    assert threadkeep.copy(source, db, serde=serde).copied == 1
    assert [found.checkpoint for found in db.saver(serde=serde).list(config("chat"))] == history
    assert_hidden(db, url, "chat")
    assert ask(counting_graph(db.saver(serde=serde)), "chat", "end")[::2] == ["hunter2", "more", "end"]


def test_a_write_of_nothing_does_not_let_later_ones_past_the_seal(db, url):
    clear = db.session("chat", create=True)
    asyncio.run(clear.openai().pop_item())
    with threadkeep.open(url, serde=Reversing()) as keyed:
        keyed.session("chat").send("Hello")
    with pytest.raises(threadkeep.Sealed):
        clear.append("hunter2")

import operator
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from openai.types import CompletionUsage

import threadkeep
from tests.usage.support import SEALING, reply
from threadkeep import Usage

CONFIG = {"configurable": {"thread_id": "t"}}
ANSWER = {"role": "assistant", "content": "hi"}
CHANNELS = {
    "list": add_messages,
    "concatenated": operator.add,
    "transcript": TranscriptChannel(list),
    "delta": DeltaChannel(lambda state, writes: add_messages(state, [one for write in writes for one in write])),
}


def graph_of(saver, node=lambda state: {"messages": [reply()]}, channel=add_messages):
    class State(TypedDict):
        messages: Annotated[list, channel]

    return StateGraph(State).add_node("model", node).add_edge(START, "model").compile(checkpointer=saver)


def ask(graph, config=CONFIG, **options):
    graph.invoke({"messages": [("user", "hi")]}, config, **options)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)
def test_each_stored_reply_counts_once(db, channel, durability):
    graph = graph_of(db.saver(), channel=channel)
    for _ in range(3):
        ask(graph, durability=durability)
    assert db.session("t").usage() == db.usage() == Usage(300, 30, 120, None, calls=3)
    assert db.usage().total == 330


def test_time_travel_and_pruning_refund_nothing(db):
    graph = graph_of(db.saver())
    ask(graph)
    earlier = graph.get_state(CONFIG).config
    ask(graph)
    ask(graph, earlier)
    db.saver().prune(["t"])
    assert (db.session("t").message_count, db.usage().calls) == (4, 3)


def test_a_copy_pays_only_for_its_own_calls_even_if_it_edits_the_others(db):
    graph, fork = graph_of(db.saver()), {"configurable": {"thread_id": "fork"}}
    ask(graph)
    db.saver().copy_thread("t", "fork")
    assert db.session("fork").usage().total == 0
    inherited = graph.get_state(fork).values["messages"][-1]
    graph.update_state(fork, {"messages": [reply("edited", id=inherited.id)]})
    ask(graph, fork)
    assert {id: usage.calls for id, usage in db.usage("session").items()} == {"t": 1, "fork": 1}


@pytest.mark.parametrize("id", [None, "r"])
def test_a_reply_appended_to_a_graph_counts_once(db, id):
    graph = graph_of(db.saver())
    ask(graph)
    db.session("t").append(reply(id=id))
    db.session("t").append({**ANSWER, "id": id and "other"}, usage={"input_tokens": 1})
    ask(graph)
    assert (db.usage().total, db.usage().calls) == (331, 4)


def test_a_reply_that_reaches_a_graph_through_the_inbox_counts_once(db):
    graph = graph_of(db.saver())
    ask(graph)
    session = db.session("t")
    with session.run():
        (id,) = session.append(reply(), usage=reply().usage_metadata)
    graph.update_state(CONFIG, {"messages": [reply(id=id)]})
    assert (session.usage().total, session.usage().calls) == (220, 2)


def test_a_fork_starts_at_zero(db):
    session = db.session("s", create=True)
    session.append("hi", reply(id="r"))
    fork = session.fork()
    fork.append(reply(id="r"))
    assert (fork.usage(), db.usage().calls) == (Usage(), 1)


def test_copying_in_again_adds_nothing_and_keeps_the_day(db, url, tmp_path):
    stock, middle = str(tmp_path / "stock.db"), str(tmp_path / "middle.db")
    with SqliteSaver.from_conn_string(stock) as saver:
        ask(graph_of(saver))
        for one in [*saver.list(None)]:
            old = {**one.checkpoint, "ts": "2020-01-02T03:04:05+00:00"}
            saver.put(
                one.parent_config or {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, old, one.metadata, {}
            )
    for _ in range(2):
        threadkeep.copy(stock, middle)
        threadkeep.copy(middle, url)
        assert db.usage("day") == {date(2020, 1, 2): Usage(100, 10, 40, None, calls=1)}
        assert len(db.search("done")) == 1


def test_counts_that_come_later_fill_in_the_call(db):
    graph = graph_of(db.saver(), lambda state: {"messages": [AIMessage("…", id="r")]})
    ask(graph)
    assert db.usage() == Usage(None, None, None, None, calls=1, unreported=1)
    assert db.usage().total is None
    graph.update_state(CONFIG, {"messages": [reply(id="r")]})
    assert db.usage("model") == {"big": Usage(100, 10, 40, None, calls=1)}


def test_subgraphs_and_other_message_classes_count(db):
    chunk = AIMessageChunk("hi", id="c", usage_metadata=reply().usage_metadata)
    inner = graph_of(None, lambda state: {"messages": [reply()]})
    ask(graph_of(db.saver(), lambda state: inner.invoke(state) and {"messages": [chunk]}, operator.add))
    assert db.usage().total == 220


@pytest.mark.parametrize("serde", SEALING.values(), ids=SEALING)
def test_a_sealed_session_has_counts_but_no_model_names(url, serde):
    with threadkeep.open(url, serde=serde) as db:
        ask(graph_of(db.saver()))
        db.session("s", create=True).append(reply(), ANSWER, usage={"input_tokens": 1, "model": "big"})
        assert {model: usage.total for model, usage in db.usage("model").items()} == {None: 221}


def test_every_spelling_means_the_same(db):
    from agents.usage import Usage as AgentsUsage

    chat = {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 110,
        "prompt_tokens_details": {"cached_tokens": 40},
    }
    responses = {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 40}}
    anthropic = {
        "input_tokens": 35,
        "output_tokens": 10,
        "cache_read_input_tokens": 40,
        "cache_creation_input_tokens": 25,
    }
    agents = AgentsUsage(input_tokens=100, output_tokens=10)
    agents.input_tokens_details.cached_tokens = 40
    spellings = [chat, CompletionUsage(**chat), {"usage": chat}, responses, anthropic, reply().usage_metadata, agents]
    for usage in [*spellings, reply(), Usage(100, 10, 40)]:
        session = db.session(create=True)
        session.append(ANSWER, usage=usage)
        assert (session.usage()[:3], session.usage().calls) == ((100, 10, 40), 1), usage


def test_appending_or_recording_an_id_again_adds_nothing(db):
    session = db.session("s", create=True)
    for _ in range(2):
        session.append(reply(id="a"))
        session.append(reply(id="b"), usage=reply().usage_metadata)
        session.record_usage({"input_tokens": 5, "output_tokens": 1}, id="summary", model="small")
    assert {model: usage.total for model, usage in session.usage("model").items()} == {"big": 220, "small": 6}


@pytest.mark.parametrize("usage", [7, "many", {"tokens": 7}, {"input_tokens": -1}, {"prompt_tokens": 1e30}])
def test_usage_that_makes_no_sense_is_refused_with_its_message(db, usage):
    session = db.session("s", create=True)
    with pytest.raises(threadkeep.InvalidInput, match="tokens"):
        session.append(ANSWER, usage=usage)
    assert (session.messages(), session.usage()) == ([], Usage())


def test_scopes_and_days(db, tmp_path):
    for id, scope in [("a", db.for_user("ann")), ("b", db.for_user("bob")), ("p", db.for_project(tmp_path))]:
        scope.session(id, create=True).append(reply())
    assert [*db.for_user("ann").usage("session")] == ["a"]
    assert [*db.for_project(tmp_path).usage("session")] == ["p"]
    day = max(db.usage("day"))
    assert timedelta(0) <= datetime.now(UTC).date() - day <= timedelta(1)
    assert db.usage(until=day + timedelta(1)).calls == 3
    assert db.usage(since=day + timedelta(1)) == Usage()
    session = db.session("a")
    db.saver().delete_thread("a")
    assert db.usage().calls == 2
    for gone in (session.usage, lambda: session.record_usage({"input_tokens": 1})):
        with pytest.raises(threadkeep.NotFound):
            gone()
    with pytest.raises(threadkeep.InvalidInput, match="week"):
        db.usage("week")


@pytest.mark.anyio
async def test_async(db):
    session = await db.aio.session("s", create=True)
    await session.append(reply())
    await session.record_usage({"output_tokens": 5})
    assert (await session.usage()).total == (await db.aio.usage("session"))["s"].total == 115

import operator
from contextlib import closing
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from deepagents._messages_reducer import _messages_delta_reducer
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, interrupt

import threadkeep
from tests.runs.support import endings, texts
from tests.sessions.support import SERIALIZERS, calling, reply, result

CONFIG = {"configurable": {"thread_id": "t"}}
CHANNELS = {
    "list": add_messages,
    "delta": DeltaChannel(_messages_delta_reducer, snapshot_frequency=50),
    "snapshot": DeltaChannel(_messages_delta_reducer, snapshot_frequency=1),
    "transcript": TranscriptChannel,
}


@pytest.fixture(params=CHANNELS)
def channel(request):
    return CHANNELS[request.param]


def count_reply(state):
    return {"messages": [AIMessage(f"saw {len(state['messages'])}")]}


def build(db, channel, node=count_reply, **options):
    state = TypedDict("State", {"messages": Annotated[list, channel], "topic": str})  # noqa: UP013
    graph = StateGraph(state).add_node("reply", node, input_schema=state).add_edge(START, "reply")
    return graph.compile(db.saver(), **options)


def held(graph, config=CONFIG):
    return [message.text for message in graph.get_state(config).values["messages"]]


def test_at_rest_it_is_a_child_checkpoint_that_starts_nothing(url, db, channel):
    graph = build(db, channel)
    graph.invoke({"messages": [HumanMessage("one", id="a")], "topic": "tea"}, CONFIG)
    before, s = graph.get_state(CONFIG), db.session("t")
    ids = s.append({"role": "user", "content": "changed", "id": "a"}, "two", AIMessage("three", id="c"))
    assert s.append(AIMessage("three", id="c")) == ["c"]
    after = graph.get_state(CONFIG)
    assert (after.next, after.parent_config, after.values["topic"]) == ((), before.config, "tea")
    assert [message.id for message in after.values["messages"] if message.text != "saw 1"] == ids
    assert held(graph, before.config) == ["one", "saw 1"]
    s.append("four")
    with threadkeep.open(url) as cold:
        build(cold, channel).invoke({"messages": [HumanMessage("five")]}, CONFIG)
    assert held(graph) == texts(s) == ["one", "saw 1", "two", "three", "four", "five", "saw 6"]


def test_it_follows_the_branch_that_time_travel_made(db, channel):
    graph = build(db, channel)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    early = graph.get_state(CONFIG).config
    graph.invoke({"messages": [HumanMessage("abandoned")]}, CONFIG)
    graph.update_state(early, {"topic": "tea"}, as_node="reply")
    db.session("t").append("two")
    assert held(graph) == texts(db.session("t")) == ["one", "saw 1", "two"]


@pytest.mark.parametrize("pause", ["interrupt", "breakpoint"])
def test_pending_work_is_left_alone(db, channel, pause):
    if pause == "interrupt":
        graph, resume = build(db, channel, lambda state: interrupt("?") and count_reply(state)), Command(resume=True)
    else:
        graph, resume = build(db, channel, interrupt_before=["reply"]), None
    graph.invoke({"messages": [HumanMessage("one", id="a")]}, CONFIG)
    before, s = graph.get_state(CONFIG), db.session("t")
    s.append(HumanMessage("one", id="a"), "two")
    assert (graph.get_state(CONFIG), [mail.text for mail in s.inbox()]) == (before, ["two"])
    with s.run(resume=True) as run:
        assert run.receive() == []
        graph.invoke(resume, run.config)
        run.receive()
    assert (held(graph), s.inbox()) == (["one", "saw 1", "two"], [])


@pytest.mark.anyio
async def test_during_a_run_it_goes_through_the_inbox(db):
    graph = build(db, add_messages)
    await graph.ainvoke({"messages": ["one"]}, CONFIG)
    s, other = await db.aio.session("t"), await db.aio.session("t")
    async with s.run():
        await other.append("two")
        await s.append("three")
    assert ([mail.text for mail in await s.inbox()], held(graph)) == (["two", "three"], ["one", "saw 1"])


def test_a_graph_of_plain_dicts_gets_dicts(db):
    graph = build(db, operator.add, lambda state: {})
    graph.invoke({"messages": [{"role": "user", "content": "one"}]}, CONFIG)
    db.session("t").append({"role": "user", "content": "two", "id": "b"})
    assert graph.get_state(CONFIG).values["messages"][1] == {"role": "user", "content": "two", "id": "b"}


def test_what_cannot_be_appended_is_refused(db):
    build(db, add_messages).invoke({"messages": ["one"]}, CONFIG)
    with pytest.raises(threadkeep.InvalidInput):
        db.session("t").append({"role": "narrator", "content": "two"})
    counter = StateGraph(int).add_node("add", lambda number: number + 1).add_edge(START, "add").compile(db.saver())
    counter.invoke(1, {"configurable": {"thread_id": "counter"}})
    with pytest.raises(threadkeep.Conflict, match="no `messages`"):
        db.session("counter").append("one")


def test_a_graph_that_has_no_messages_yet_takes_them(db, channel):
    graph = build(db, channel, lambda state: {})
    graph.invoke({"messages": [], "topic": "tea"}, CONFIG)
    db.session("t").append("one")
    assert held(graph) == texts(db.session("t")) == ["one"]
    graph.invoke({"messages": [HumanMessage("two")]}, CONFIG)
    assert held(graph) == texts(db.session("t")) == ["one", "two"]


def test_a_graph_that_was_rewound_to_its_start_takes_messages(db, channel):
    graph = build(db, channel)
    graph.invoke({"messages": [HumanMessage("abandoned")]}, CONFIG)
    s = db.session("t")
    s.rewind(1)
    db.prune(keep_checkpoints=1)
    s.append("one")
    graph.invoke({"messages": [HumanMessage("two")]}, CONFIG)
    assert held(graph) == texts(s) == ["one", "two", "saw 2"]


DURABILITIES = ["sync", "async", "exit"]


def append_after_next_read(graph, session, *messages):
    """Between a run's read of its checkpoint and its first write, which is the time in which it cannot be seen."""
    saver = graph.checkpointer

    def get_tuple(config):
        del saver.get_tuple
        found = saver.get_tuple(config)
        for message in messages:
            session.append(message)
        return found

    saver.get_tuple = get_tuple


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("earlier", ["nothing", "plain", "graph"])
def test_a_run_without_the_lease_does_not_lose_what_is_appended(url, db, channel, durability, earlier):
    graph, s = build(db, channel), db.session("t", create=True)
    if earlier == "plain":
        s.append("one", AIMessage("saw 1"))
    elif earlier == "graph":
        graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    before = texts(s)
    append_after_next_read(graph, s, "late", "later")
    graph.invoke({"messages": [HumanMessage("two")]}, CONFIG, durability=durability)
    expected = [*before, "two", f"saw {len(before) + 1}", "late", "later"]
    with threadkeep.open(url) as cold:
        assert held(build(cold, channel)) == [message["content"] for message in cold.session("t").context()] == expected
        assert (sorted(texts(s)), cold.session("t").message_count, s.inbox()) == (sorted(expected), len(expected), [])
    graph.invoke({"messages": [HumanMessage("three")]}, CONFIG)
    assert held(graph) == [*expected, "three", f"saw {len(expected) + 1}"]


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_run_that_overtakes_an_append_and_pauses_gets_it_afterwards(db, channel, durability):
    def ask_first(state):
        if state["messages"][-1].text == "two":
            if durability == "exit" and "late" not in texts(s):  # its checkpoint then has the smaller id
                s.append("late")
            interrupt("?")
        return count_reply(state)

    graph, s = build(db, channel, ask_first), db.session("t", create=True)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    append_after_next_read(graph, s, *["late"] * (durability != "exit"))
    graph.invoke({"messages": [HumanMessage("two")]}, CONFIG, durability=durability)
    assert (graph.get_state(CONFIG).interrupts[0].value, db.session("t").status) == ("?", "paused")
    assert "late" in texts(s)
    db.prune(keep_checkpoints=1)
    graph.invoke(Command(resume=True), CONFIG, durability=durability)
    assert (held(graph), db.session("t").status) == (["one", "saw 1", "two", "saw 3", "late"], "idle")


def test_an_update_of_the_state_does_not_lose_it_either_but_time_travel_leaves_it(db, channel):
    graph = build(db, channel)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    s, early = db.session("t"), graph.get_state(CONFIG).config
    append_after_next_read(graph, s, "late")
    graph.update_state(CONFIG, {"topic": "tea"}, as_node="reply")
    assert (held(graph), graph.get_state(CONFIG).values["topic"]) == (["one", "saw 1", "late"], "tea")
    latest = graph.get_state(CONFIG)
    graph.invoke({"messages": [HumanMessage("two")]}, early)
    assert texts(s) == held(graph) == ["one", "saw 1", "two", "saw 3"]
    assert held(graph, latest.config) == ["one", "saw 1", "late"]


@pytest.mark.parametrize(("durability", "kind"), [("sync", "custom"), ("async", None), ("exit", "encrypted")])
def test_a_graph_goes_on_from_a_plain_session(url, channel, durability, kind):
    with threadkeep.open(url, serde=kind and SERIALIZERS[kind]()) as db:
        graph, s = build(db, channel), db.session("t", create=True)
        ids = s.append("one", calling("a"), result("a"), reply("well"), usage={"input_tokens": 5}, note="Noon.")
        s.annotate(ids[0], {"seen": True})
        before = [(m.id, m.text, m.created_at, m.meta, m.tool_calls) for m in s.messages()]
        assert held(graph) == ["Noon.\n\none", "", "done", "well"]
        assert (list(graph.get_state_history(CONFIG)), s.openai().session_id) == ([], "t")
        graph.invoke({"messages": [HumanMessage("two")]}, CONFIG, durability=durability)
    with threadkeep.open(url, serde=kind and SERIALIZERS[kind]()) as db:
        graph, s = build(db, channel), db.session("t")
        assert [(m.id, m.text, m.created_at, m.meta, m.tool_calls) for m in s.messages()][:-2] == before
        assert (held(graph)[3:], s.usage().total, s.title) == (["well", "two", "saw 5"], 5, "one")
        s.forget(ids[3])
        assert held(graph)[3] == "[forgotten]"


def test_it_sees_a_summary_and_the_agents_sdks_items_as_a_model_would(db):
    s = db.session("t", create=True)
    s.append("old", reply("older"), {"role": "user", "content": "one", "type": "message"})
    s.context(summarize=lambda _: "gist", force=True)
    calls = [{"type": "function_call", "call_id": id, "name": "look", "arguments": "{}"} for id in "ab"]
    s.append(calls, [{"type": "function_call_output", "call_id": id, "output": id} for id in "ab"])
    state = build(db, add_messages).invoke({"messages": [HumanMessage("two")]}, CONFIG)
    assert [message.text for message in state["messages"]] == ["gist", "one", "", "a", "b", "two", "saw 6"]
    assert [call["id"] for call in state["messages"][2].tool_calls] == ["a", "b"]
    assert texts(s)[:3] == ["old", "older", "one"]


@pytest.mark.parametrize("turn", [1, 2, 3])
def test_it_can_be_rewound_to_before_the_graph_came(db, channel, turn):
    graph, s = build(db, channel), db.session("t", create=True)
    s.append("one", reply("1"), "two", reply("2"))
    graph.invoke({"messages": [HumanMessage("three")]}, CONFIG)
    kept = texts(s)[: 2 * turn - 2]
    assert texts(s.fork(turn)) == kept
    s.rewind(turn)
    graph.invoke({"messages": [HumanMessage("again")]}, CONFIG)
    assert held(graph) == texts(s) == [*kept, "again", f"saw {len(kept) + 1}"]


@pytest.mark.anyio
@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("place", [{"interrupt_before": ["reply"]}, {"interrupt_after": ["think"]}])
async def test_a_run_that_stops_at_a_breakpoint_pauses_its_session(db, durability, place):
    steps = StateGraph(MessagesState).add_sequence([("think", lambda state: {}), ("reply", count_reply)])
    graph, s = steps.add_edge(START, "think").compile(db.saver(), **place), db.session("t", create=True)
    async with s.aio.run() as run:
        await graph.ainvoke({"messages": ["one"]}, run.config, durability=durability)
    assert (s.status, db.session("t").status, endings(s)) == ("paused", "paused", ["paused"])
    assert graph.checkpointer.get_tuple(CONFIG).pending_writes == []
    with pytest.raises(threadkeep.Busy), s.run():
        pass
    with s.run(resume=True) as run:
        graph.invoke(None, run.config, durability=durability)
    assert (db.session("t").status, held(graph)) == ("idle", ["one", "saw 1"])


def test_a_breakpoint_after_the_last_node_does_not(db):
    with db.session("t", create=True).run() as run:
        build(db, add_messages, interrupt_after=["reply"]).invoke({"messages": ["one"]}, run.config)
    assert db.session("t").status == "idle"


def test_a_stream_that_is_only_abandoned_does_not(db):
    graph, s = build(db, add_messages), db.session("t", create=True)
    with s.run() as run, closing(graph.stream({"messages": ["one"]}, run.config, stream_mode="values")) as states:
        next(states)
    assert (graph.get_state(CONFIG).next, db.session("t").status) == (("reply",), "idle")


@pytest.mark.parametrize("node", ["reply", "__copy__"])
def test_a_fork_of_an_earlier_state_leaves_an_append_where_it_is(db, channel, node):
    graph = build(db, channel)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    s, early = db.session("t"), graph.get_state(CONFIG).config
    graph.invoke({"messages": [HumanMessage("two")]}, CONFIG)
    s.append("late")
    latest = graph.get_state(CONFIG).config
    graph.update_state(early, None, as_node=node)
    assert held(graph) == texts(s) == ["one", "saw 1"]
    assert held(graph, latest) == ["one", "saw 1", "two", "saw 3", "late"]


def test_a_run_that_is_given_an_appends_metadata_is_not_taken_for_one(db):
    graph = build(db, add_messages)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    db.session("t").append("late")
    config, saver = CONFIG | {"metadata": graph.get_state(CONFIG).metadata}, graph.checkpointer

    def get_tuple(wanted):
        del saver.get_tuple
        found = saver.get_tuple(wanted)
        graph.invoke({"messages": [HumanMessage("quick")]}, config)
        return found

    saver.get_tuple = get_tuple
    graph.invoke({"messages": [HumanMessage("slow")]}, CONFIG)
    assert held(graph) == ["one", "saw 1", "late", "slow", "saw 4"]
    assert ["one", "saw 1", "late", "quick", "saw 4"] in [
        held(graph, s.config) for s in graph.get_state_history(CONFIG)
    ]


def test_a_checkpoints_id_may_be_given_as_a_uuid(db):
    def at(id):
        return {"configurable": {"thread_id": "t", "checkpoint_id": id}}

    graph = build(db, add_messages)
    graph.invoke({"messages": [HumanMessage("one")]}, CONFIG)
    assert graph.checkpointer.get_tuple(at(UUID(int=1))) is None
    latest = UUID(graph.get_state(CONFIG).config["configurable"]["checkpoint_id"])
    graph.invoke({"messages": [HumanMessage("two")]}, at(latest))
    assert held(graph) == ["one", "saw 1", "two", "saw 3"]

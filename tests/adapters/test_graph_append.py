import operator
from typing import Annotated, TypedDict

import pytest
from deepagents._messages_reducer import _messages_delta_reducer
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, interrupt

import threadkeep
from tests.runs.support import texts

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

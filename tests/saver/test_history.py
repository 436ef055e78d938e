"""Forks, interrupts, searches and clean-ups."""

import time

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.saver.support import (
    DeltaState,
    PlainState,
    Writer,
    ai,
    all_channels,
    ask,
    chat,
    contents,
    dialogue,
    human,
    pipeline,
    reply,
    say,
    texts,
    thread,
)


@pytest.mark.parametrize("how", ["invoke", "update_state"])
def test_delta_channel_fork(open_saver, how):
    """When I branch from an earlier checkpoint, neither branch shows the other's messages."""

    def check(graph):
        assert texts(graph, thread()) == dialogue("a", "other", "more")
        assert texts(graph, fork) == dialogue("a", "other")
        assert texts(graph, original) == dialogue("a", "b")

    with open_saver() as saver:
        graph = chat(saver, DeltaState)
        say(graph, thread(), "a")
        base = graph.get_state(thread()).config
        say(graph, thread(), "b")
        original = graph.get_state(thread()).config
        if how == "invoke":
            graph.invoke(ask("other"), base)
        else:
            graph.update_state(base, {"messages": [human("other"), ai("re other")]}, as_node="reply")
        fork = graph.get_state(thread()).config
        say(graph, thread(), "more")
        check(graph)
    with open_saver() as saver:
        check(chat(saver, DeltaState))


def test_parallel_writes_order(open_saver):
    """Results of parallel tasks reload in the order the run gave them, whichever task finished first."""
    tasks = range(12)
    expected = ["go", *(f"result {n}" for n in tasks)]

    def work(n):
        time.sleep(0.005 * (len(tasks) - n))
        return {"messages": [ai(f"result {n}")]}

    builder = StateGraph(DeltaState).add_node("work", work)
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in tasks])
    with open_saver() as saver:
        graph = builder.compile(checkpointer=saver)
        assert contents(graph.invoke(ask("go"), thread())) == expected
        assert texts(graph, thread()) == expected
    with open_saver() as saver:
        assert texts(builder.compile(checkpointer=saver), thread()) == expected
        _, fan_out, *_ = saver.list(thread())
        results = [value[0].content for _, channel, value in fan_out.pending_writes if channel == "messages"]
        assert results == expected[1:]


def test_subgraph_interrupt_resume(open_saver):
    """After a restart, a paused subgraph carries on where it stopped and does not repeat finished work."""
    drafts = []

    def draft(state):
        drafts.append("ran")
        return {"messages": [ai("draft")]}

    def approve(state):
        return {"messages": [human(interrupt("send it?"))]}

    def build(saver):
        builder = StateGraph(PlainState).add_sequence([("inner", pipeline(None, draft, approve)), ("reply", reply)])
        return builder.add_edge(START, "inner").compile(checkpointer=saver)

    with open_saver() as saver:
        say(build(saver), thread(), "write")
    with open_saver() as saver:
        graph = build(saver)
        paused = graph.get_state(thread(), subgraphs=True)
        assert [pending.value for pending in paused.interrupts] == ["send it?"]
        assert contents(paused.values) == ["write"]
        assert contents(paused.tasks[0].state.values) == ["write", "draft"]
        graph.invoke(Command(resume="yes"), thread())
    with open_saver() as saver:
        assert texts(build(saver), thread()) == ["write", "draft", "yes", "re yes"]
    assert drafts == ["ran"]


def test_writes_before_checkpoint(open_saver):
    """A task's writes are kept even when they reach the saver ahead of the checkpoint they belong to."""
    with open_saver() as saver:
        writer = Writer(saver)
        first = writer.put({"messages": [human("a")]})
        second = writer.draft({"messages": [human("a"), ai("b")]})
        early = {"configurable": {**first["configurable"], "checkpoint_id": second["id"]}}
        saver.put_writes(early, [("messages", [ai("c")])], "task-1")
        assert saver.get_tuple(early) is None
        assert [saved.config for saved in saver.list(thread())] == [first]
        writer.commit(second)
    with open_saver() as saver:
        latest = saver.get_tuple(thread())
        assert latest.checkpoint["channel_values"] == {"messages": [human("a"), ai("b")]}
        assert [tuple(write) for write in latest.pending_writes] == [("task-1", "messages", [ai("c")])]
        assert not saver.get_tuple(first).pending_writes


FILTERS = {
    "own_key": ({"tenant": "acme"}, [0]),
    "two_keys": ({"tenant": "acme", "source": "input"}, []),
    "unknown_key": ({"region": "north"}, []),
    "number": ({"order": 7}, [0]),
    "digits": ({"order": "7"}, [1]),
    "false": ({"urgent": False}, [1]),
    "non_ascii": ({"tenant": "m\u00fcller"}, [2]),
    "non_ascii_in_list": ({"tags": ["caf\u00e9"]}, [2]),
    "dict_written_differently": ({"owner": {"team": "red", "desk": 4}}, [0]),
}


@pytest.mark.parametrize("case", FILTERS)
def test_metadata_filter_mismatch(open_saver, case):
    """Filtering history by metadata finds the checkpoints that hold an equal value, and no others."""
    query, steps = FILTERS[case]
    with open_saver() as saver:
        writer = Writer(saver)
        writer.put({"notes": 0}, tenant="acme", order=7, urgent=True, owner={"desk": 4, "team": "red"})
        writer.put({"notes": 1}, tenant="acme-2", order="7", urgent=False, owner={"desk": 5, "team": "red"})
        writer.put({"notes": 2}, tenant="m\u00fcller", tags=["caf\u00e9"])
    with open_saver() as saver:
        assert [saved.metadata["step"] for saved in saver.list(thread(), filter=query)] == steps


@all_channels
def test_prune_breaks_live_thread(open_saver, schema):
    """Pruning to the latest checkpoint leaves a paused conversation whole and ready to resume."""

    def gate(state):
        return {"notes": interrupt("go on?")} if state["messages"][-1].content == "pause" else {}

    with open_saver() as saver:
        graph = pipeline(saver, gate, reply, schema=schema)
        say(graph, thread(), "a", "b", "c", "pause")
        say(graph, thread("bystander"), "a", "b")
        untouched = [saved.checkpoint for saved in saver.list(thread("bystander"))]
        saver.prune(["t"], strategy="keep_latest")
        assert len(list(saver.list(thread()))) == 1
        say(graph, thread("later"), "a")
    with open_saver() as saver:
        graph = pipeline(saver, gate, reply, schema=schema)
        assert texts(graph, thread()) == [*dialogue("a", "b", "c"), "pause"]
        assert [pending.value for pending in graph.get_state(thread()).interrupts] == ["go on?"]
        graph.invoke(Command(resume="yes"), thread())
        assert texts(graph, thread()) == dialogue("a", "b", "c", "pause")
        assert [saved.checkpoint for saved in saver.list(thread("bystander"))] == untouched


@pytest.mark.parametrize("deleted_by", ["same_saver", "other_saver"])
def test_late_write_after_delete(open_saver, deleted_by):
    """A thread deleted during a run is afterwards gone or whole, never half there, and its id can be reused."""
    # Whether a late checkpoint brings the thread back is the saver's choice; LangGraph does not say.
    whole = {"messages": [human("a"), ai("re a"), human("b"), ai("re b")], "notes": {"plan": ["keep"]}}

    with open_saver() as saver, open_saver() as other:

        def reply_too_late(state):
            (saver if deleted_by == "same_saver" else other).delete_thread("t")
            assert saver.get_tuple(thread()) is None
            return reply(state)

        chat(saver).invoke({**ask("a"), "notes": {"plan": ["keep"]}}, thread())
        pipeline(saver, reply_too_late).invoke(ask("b"), thread(), durability="sync")
    with open_saver() as saver:
        graph = chat(saver)
        assert graph.get_state(thread()).values in ({}, whole)
        saver.delete_thread("t")
        assert list(saver.list(thread())) == []
        say(graph, thread(), "fresh")
        assert graph.get_state(thread()).values == {"messages": [human("fresh"), ai("re fresh")]}

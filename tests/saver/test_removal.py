"""Pruning, `keep`, `delete_for_runs` and deleting: what goes, what stays, and what the disk holds afterwards."""

import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import threadkeep
from tests.patience import eventually
from tests.saver.support import (
    DeltaState,
    PlainState,
    Writer,
    add_batches,
    ai,
    all_channels,
    ask,
    chat,
    dialogue,
    human,
    noise,
    pipeline,
    reply,
    say,
    stored,
    texts,
    thread,
)


def run(name):
    return {**thread(), "metadata": {"run_id": name}}


def transcript(saver):
    return [message.text for message in saver.scope.session("t").messages()]


@all_channels
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_keep_bounds_the_history_and_loses_no_state(open_saver, schema, durability):
    lines = [str(n) for n in range(25)]
    with open_saver(keep=3) as saver:
        graph = chat(saver, schema)
        for line in lines:
            graph.invoke(ask(line), thread(), durability=durability)
    with open_saver() as saver:
        history = list(chat(saver, schema).get_state_history(thread()))
        assert 3 <= len(history) <= 3 + 16
        for state in history:
            said = [message.content for message in state.values["messages"]]
            assert said == dialogue(*lines)[: len(said)] and len(said) > 8
        assert texts(chat(saver, schema), thread()) == transcript(saver) == dialogue(*lines)


def test_delta_channels_with_different_snapshots_survive_repeated_pruning(saver):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=3)]
        tally: Annotated[list, DeltaChannel(lambda state, writes: state + writes, snapshot_frequency=7)]

    graph = pipeline(saver, reply, schema=State)
    for n in range(12):
        graph.invoke({**ask(str(n)), "tally": n}, thread())
        saver.prune(["t"])
        assert graph.get_state(thread()).values["tally"] == list(range(n + 1))
        assert texts(graph, thread()) == dialogue(*map(str, range(n + 1)))
        asked = {"config": thread(), "channels": ["messages", "tally"]}
        assert BaseCheckpointSaver.get_delta_channel_history(saver, **asked) == saver.get_delta_channel_history(**asked)
    assert len(list(saver.list(thread()))) == 1


def test_pruning_drops_finished_subgraph_calls_and_keeps_a_paused_one(saver):
    def gate(state):
        return {"notes": interrupt("go on?")} if state["messages"][-1].content == "pause" else {}

    builder = StateGraph(PlainState).add_node("inner", pipeline(None, gate, reply))
    graph = builder.add_edge(START, "inner").compile(checkpointer=saver)
    say(graph, thread(), "a", "b", "pause")
    saver.prune(["t"])
    assert len(list(saver.list(thread()))) == 2
    graph.invoke(Command(resume="yes"), thread())
    assert texts(graph, thread()) == dialogue("a", "b", "pause")


def test_pruning_keeps_writes_that_came_before_their_checkpoint(saver):
    writer = Writer(saver)
    first, second = writer.put({"notes": 1}), writer.draft({"notes": 2})
    saver.put_writes({"configurable": {**first["configurable"], "checkpoint_id": second["id"]}}, [("notes", 3)], "task")
    saver.prune(["t"])
    assert saver.get_tuple(writer.commit(second)).pending_writes == [("task", "notes", 3)]


@pytest.mark.parametrize("keeps_transcript", [True, False])
def test_pruning_frees_what_nothing_needs(open_file, keeps_transcript):
    with open_file(transcript=keeps_transcript) as saver:
        writer = Writer(saver)
        for n in range(20):
            writer.put(
                {"messages": [ai(noise(n, 50_000)).model_copy(update={"id": str(n)})], "notes": noise(-n - 1, 50_000)}
            )
    before = open_file.size()
    with open_file() as saver:
        saver.prune(["t"])
        assert stored(saver, thread())["notes"] == noise(-20, 50_000)
    assert before - open_file.size() == pytest.approx(19 * 25_000 * (1 if keeps_transcript else 2), rel=0.25)


@all_channels
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_rolling_back_the_last_run(saver, schema, durability):
    graph = chat(saver, schema)
    for line in "abc":
        graph.invoke(ask(line), run(line), durability=durability)
    saver.delete_for_runs(["c"])
    assert texts(graph, thread()) == transcript(saver) == dialogue("a", "b")
    say(graph, thread(), "d")
    assert texts(graph, thread()) == transcript(saver) == dialogue("a", "b", "d")


@all_channels
def test_deleting_an_earlier_run_leaves_later_ones_whole(saver, schema):
    graph = chat(saver, schema)
    for line in "abc":
        graph.invoke(ask(line), run(line))
    saver.delete_for_runs(["b"])
    assert {found.metadata["run_id"] for found in saver.list(thread())} == {"a", "c"}
    assert texts(graph, thread()) == dialogue("a", "b", "c")


@all_channels
def test_a_deleted_runs_messages_go_with_the_last_run_that_built_on_them(saver, schema):
    for line in "abc":
        chat(saver, schema).invoke(ask(line), run(line))
    saver.delete_for_runs(["a"])
    saver.delete_for_runs(["c"])
    assert transcript(saver) == dialogue("a", "b")
    saver.delete_for_runs(["b"])
    assert transcript(saver) == []


def test_rolling_back_after_pruning_keeps_the_earlier_transcript(saver):
    for line in "ab":
        chat(saver).invoke(ask(line), run(line))
    saver.prune(["t"])
    saver.delete_for_runs(["b"])
    assert transcript(saver) == dialogue("a")


@pytest.mark.parametrize("deleted, question", [("first", "two?"), ("second", "one?")])
def test_deleting_a_run_leaves_the_other_runs_interrupt(saver, deleted, question):
    def twice(state):
        return {"notes": [interrupt("one?"), interrupt("two?")]}

    graph = pipeline(saver, twice, schema=DeltaState)
    graph.invoke(ask("a"), run("first"))
    graph.invoke(Command(resume=1), run("second"))
    saver.delete_for_runs([deleted])
    assert [pending.value for pending in graph.get_state(thread()).interrupts] == [question]
    assert texts(graph, thread()) == ["a"]


def test_a_delta_run_fails_rather_than_go_on_from_a_deleted_thread(saver):
    def too_late(state):
        saver.delete_thread("t")
        return reply(state)

    say(chat(saver, DeltaState), thread(), "a")
    with pytest.raises(threadkeep.NotFound, match="was removed"):
        pipeline(saver, too_late, schema=DeltaState).invoke(ask("b"), thread(), durability="sync")
    assert saver.get_tuple(thread()) is None


def test_deleting_erases_the_bytes_and_gives_the_disk_back(open_file):
    with open_file() as saver:
        Writer(saver, "bystander").put({"messages": [human("stays")]})
        Writer(saver, "name-of-the-doomed").put({"notes": noise(0, 2_000_000)})
        Writer(saver, "name-of-the-doomed").put({"messages": [human("top-secret")]})
        assert open_file.holds("top-secret")
        saver.delete_thread("name-of-the-doomed")
        assert not open_file.holds("top-secret") and not open_file.holds("name-of-the-doomed")
        assert open_file.size() < 400_000
        assert stored(saver, thread("bystander")) == {"messages": [human("stays")]}


def test_erasure_follows_once_a_reader_has_left(open_file):
    with open_file() as saver, closing(sqlite3.connect(open_file.url, isolation_level=None)) as reader:
        Writer(saver).put({"messages": [human("top-secret")]})
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        saver.delete_thread("t")
        assert saver.get_tuple(thread()) is None and open_file.holds("top-secret")
        reader.execute("ROLLBACK")
        eventually(lambda: not open_file.holds("top-secret"))


@all_channels
def test_a_copy_stands_alone(saver, schema):
    graph = chat(saver, schema)
    say(graph, thread(), "a", "b")
    saver.copy_thread("t", "copy")
    say(graph, thread(), "c")
    with pytest.raises(threadkeep.Conflict):
        saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    say(graph, thread("copy"), "d")
    assert texts(graph, thread("copy")) == dialogue("a", "b", "d")


@all_channels
@pytest.mark.parametrize("prunes", [False, True])
def test_a_graph_whose_checkpoints_have_all_been_deleted_starts_afresh(saver, schema, prunes):
    graph = chat(saver, schema)
    for line in "ab":
        graph.invoke(ask(line), run(line))
    saver.prune(["t"]) if prunes else saver.delete_for_runs(["a"])
    saver.delete_for_runs(["b"])
    assert saver.get_tuple(thread()) is None
    say(graph, thread(), "c")
    assert texts(graph, thread()) == dialogue("c")


@all_channels
def test_a_copy_of_a_checkpoint_whose_parent_was_pruned_has_its_transcript(saver, schema):
    graph = chat(saver, schema)
    say(graph, thread(), "a")
    first = graph.get_state(thread()).values["messages"][0]
    graph.invoke({"messages": [RemoveMessage(first.id), HumanMessage("b")]}, thread())
    before = (texts(graph, thread()), transcript(saver))
    saver.prune(["t"])
    graph.update_state(thread(), None, as_node="__copy__")
    assert (texts(graph, thread()), transcript(saver)) == before

"""Real agents and workflows end in the same state as on the stock saver, whatever is pruned along the way."""

import sqlite3
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.models import FakeModel
from tests.saver.support import DeltaState, add_batches, ai, ask, contents, pipeline, thread
from threadkeep.history import pruning

APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def pay(amount: str) -> str:
    """Pays."""
    return f"paid {amount}"


class Obedient(FakeModel):
    """Calls the tool that the last message names, or else says how many messages it has seen."""

    def answer(self, messages):
        verb, _, rest = str(messages[-1].text).partition(" ")
        arguments = {
            "pay": {"amount": rest},
            "task": {"description": rest, "subagent_type": "general-purpose"},
            "write_file": {"file_path": f"/{rest}", "content": rest * 99},
        }.get(verb)
        calls = [{"name": verb, "args": arguments, "id": f"call-{verb}-{rest}"}] if arguments else []
        return AIMessage(f"seen {len(messages)}", tool_calls=calls)


def summarising(saver):
    summaries = SummarizationMiddleware(Obedient(), trigger=("messages", 7), keep=("messages", 2))
    middleware = [summaries, HumanInTheLoopMiddleware({"pay": True})]
    agent = create_agent(Obedient(), [pay], middleware=middleware, checkpointer=saver)
    return agent, [ask("hi"), ask("pay 1"), APPROVE, ask("pay 2"), APPROVE, ask("bye")]


def deep(saver):
    agent = create_deep_agent(Obedient(), [pay], interrupt_on={"pay": True}, checkpointer=saver)
    return agent, [ask("write_file a"), ask("task pay 1"), APPROVE, ask("task write_file b"), ask("bye")]


def nested_deltas(saver):
    def first(state):
        return {"messages": [ai(f"first {len(state['messages'])}")]}

    def confirm(state):
        return {"messages": [ai(f"{interrupt('one')} {interrupt('two')} {len(state['messages'])}")]}

    inner = pipeline(None, first, confirm, schema=DeltaState)
    outer = StateGraph(DeltaState).add_sequence([first, ("inner", inner)]).add_edge(START, "first")
    answers = [Command(resume="x"), Command(resume="y")]
    return outer.compile(checkpointer=saver), [ask("a"), *answers, ask("b"), *answers]


def functional(saver):
    @task
    def shout(text):
        return ai(text.upper())

    @entrypoint(checkpointer=saver)
    def workflow(given, *, previous=None):
        loud = [shout(message.content).result() for message in given["messages"]]
        return {"messages": add_batches((previous or {}).get("messages"), [loud, [ai(interrupt("go on?"))]])}

    return workflow, [ask("a"), Command(resume="x"), ask("b"), Command(resume="y")]


class Ledger(BaseModel):
    entries: list[str] = []


class ModelState(BaseModel):
    messages: Annotated[list, add_messages] = []
    notes: Ledger = Ledger()


@dataclass
class DataState:
    messages: Annotated[list, add_messages] = field(default_factory=list)
    notes: Ledger = field(default_factory=Ledger)


def typed(schema):
    def make(saver):
        def note(state):
            entries = [*state.notes.entries, state.messages[-1].text]
            return Command(update={"notes": Ledger(entries=entries)}, goto=[Send("echo", state), Send("echo", state)])

        def echo(state):
            return {"messages": [ai(f"{type(state).__name__} {state.notes.entries} {len(state.messages)}")]}

        builder = StateGraph(schema).add_node(note).add_node(echo).add_edge(START, "note")
        return builder.compile(checkpointer=saver), [ask("a"), ask("b"), ask("c")]

    make.__name__ = schema.__name__
    return make


def seen(graph, config):
    state = graph.get_state(config)
    values = state.values or {}
    files = {path: file["content"] for path, file in values.get("files", {}).items()}
    return contents(values), files, values.get("notes"), state.next, len(state.interrupts)


def play(make, saver, durability, between=lambda: None):
    """What is seen after each input, and after one more run that is rolled back or never made."""
    (graph, inputs), states = make(saver), []
    for given in inputs:
        graph.invoke(given, thread(), durability=durability)
        between()
        states.append(seen(graph, thread()))
    return graph, states


def stock():
    return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("make", [summarising, deep, nested_deltas, functional, typed(ModelState), typed(DataState)])
def test_pruning_and_rolling_back_change_nothing(open_file, monkeypatch, make, durability):
    monkeypatch.setattr(pruning, "BATCH_CHECKPOINTS", 1)
    _, expected = play(make, stock(), durability)
    with open_file(keep=1, cache_bytes=0) as saver, open_file() as other:
        graph, states = play(make, saver, durability, lambda: other.prune(["t"]))
        assert states == expected
    with open_file() as saver:
        graph, _ = make(saver)
        graph.invoke(ask("undone"), {**thread(), "metadata": {"run_id": "undone"}}, durability=durability)
        saver.delete_for_runs(["undone"])
        assert seen(graph, thread()) == expected[-1]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("make", [summarising, nested_deltas, typed(ModelState)])
def test_time_travel_under_pruning(open_file, monkeypatch, make, durability):
    monkeypatch.setattr(pruning, "BATCH_CHECKPOINTS", 1)

    def travel(saver):
        graph, _ = play(make, saver, durability)
        graph.invoke(None, [*graph.get_state_history(thread(), limit=2)][1].config, durability=durability)
        states = [seen(graph, thread())]
        if states[0][-1]:
            graph.invoke(make(saver)[1][-1], thread(), durability=durability)
        return [*states, seen(graph, thread())]

    with open_file(keep=2) as saver:
        assert travel(saver) == travel(stock())

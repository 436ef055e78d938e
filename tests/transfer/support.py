"""Graphs that leave every kind of value behind, and the comparison of two savers."""

import operator
import sqlite3
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Overwrite, Send, interrupt

import threadkeep

KEY = "k" * 32
AES = EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode())
PLAIN = JsonPlusSerializer(pickle_fallback=True)


@dataclass
class Order:
    number: int


class Reply(AIMessage):
    pass


def merge(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


def config(thread, **more):
    return {"configurable": {"thread_id": thread, "checkpoint_ns": "", **more}}


@contextmanager
def stock_saver(location, serde=None):
    if "://" in location:
        with PostgresSaver.from_conn_string(location) as saver:
            saver.serde = serde or saver.serde
            saver.setup()
            yield saver
    else:
        with closing(sqlite3.connect(location, check_same_thread=False)) as connection:
            yield SqliteSaver(connection, serde=serde)


@contextmanager
def our_saver(location, serde=None):
    with threadkeep.open(location, serde=serde) as db:
        yield db.saver(trust=True)


def chat(saver, channel=add_messages):
    def answer(state):
        return {"messages": [AIMessage(f"answer {len(state['messages'])}", id=str(uuid.uuid4()))]}

    class State(TypedDict):
        messages: Annotated[list, channel]

    return StateGraph(State).add_node("answer", answer).add_edge(START, "answer").compile(checkpointer=saver)


def delta_chat(saver):
    return chat(saver, DeltaChannel(merge, snapshot_frequency=5))


def talk(graph, thread, turns=1, **more):
    for _ in range(turns):
        question = HumanMessage("a secret question", id=str(uuid.uuid4()))
        state = graph.invoke({"messages": [question]}, config(thread, **more))
    return state["messages"]


class Busy(TypedDict):
    messages: Annotated[list, add_messages]
    parts: Annotated[list, operator.add]
    things: Any
    approved: Any


def approval(saver):
    """Fans out, keeps objects of many kinds, and pauses inside a subgraph."""

    def plan(state):
        call = AIMessage("", tool_calls=[{"name": "f", "args": {"x": 1}, "id": "c"}])
        result = ToolMessage("done", tool_call_id="c", artifact=datetime(2030, 1, 2, tzinfo=UTC))
        things = {"order": Order(1), "set": {1}, (1, 2): b"\0", uuid.UUID(int=1): 2**63, "text": "北\0"}
        return {"messages": [call, result, Reply("own class")], "things": things, "parts": Overwrite(["start"])}

    inner = StateGraph(Busy).add_node("ask", lambda state: {"approved": interrupt("go on?")}).add_edge(START, "ask")
    graph = StateGraph(Busy).add_node(plan).add_node("part", lambda n: {"parts": [n["n"]]})
    graph.add_node("inner", inner.compile()).add_edge(START, "plan").add_edge("part", "inner")
    graph.add_conditional_edges("plan", lambda state: [Send("part", {"n": n, **state}) for n in range(3)])
    return graph.compile(checkpointer=saver)


def put(saver, thread, values, parent=None, version="1.0", **header):
    checkpoint = {**empty_checkpoint(), "v": 4, "channel_values": values, **header}
    checkpoint["channel_versions"] = versions = dict.fromkeys(values, version)
    return saver.put(parent or config(thread), checkpoint, {"step": 0}, versions)


def comparable(value):
    """Messages compare without their ids, and `1 == True`, so compare what they are made of."""
    if isinstance(value, dict):
        return {key: comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [comparable(part) for part in value]
    if type(value).__module__.startswith(("langchain", "tests")):
        return type(value), comparable(vars(value))
    return type(value), value


def contents(saver, thread=None):
    found = {
        tuple(one.config["configurable"].values()): comparable(one) for one in saver.list(thread and config(thread))
    }
    assert found
    return found

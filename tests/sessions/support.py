"""Graphs of each kind of channel, and builders of messages."""

import pickle
from typing import Annotated, TypedDict

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

from tests.saver.support import Opener
from threadkeep import _core
from threadkeep.store import threads


def _add_all(messages, writes):
    for write in writes:
        messages = add_messages(messages or [], write)
    return messages


CHANNELS = {
    "list": lambda: add_messages,
    "delta": lambda: DeltaChannel(_add_all),
    "transcript": lambda: TranscriptChannel(list),
}


def counting_graph(saver, channel="list"):
    """Answers with the number of messages that it was given."""

    def answer(state):
        count = len(state["messages"])
        return {"messages": [AIMessage(f"seen {count}", id=f"answer-{count}")]}

    state = TypedDict("State", {"messages": Annotated[list, CHANNELS[channel]()]})  # noqa: UP013
    return StateGraph(state).add_node(answer).add_edge(START, "answer").compile(checkpointer=saver)


def config(thread):
    return {"configurable": {"thread_id": thread}}


def ask(graph, thread, *messages):
    for message in messages:
        result = graph.invoke({"messages": [message]}, config(thread))
    return [message.content for message in result["messages"]]


def texts(session, **window):
    return [message.text for message in session.messages(**window)]


def user(text, **more):
    return {"role": "user", "content": text, **more}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


def calling(*ids, arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}} for id in ids]
    return reply(None, tool_calls=calls)


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


class Branded(HumanMessage):
    brand: str = "ours"


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Backwards:
    """A serializer whose output shows nothing of its input."""

    def dumps_typed(self, value):
        return "backwards", pickle.dumps(value)[::-1]

    def loads_typed(self, data):
        return pickle.loads(data[1][::-1])


SERIALIZERS = {"custom": Backwards, "encrypted": lambda: EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)}


def stored_bytes(db, thread):
    """The thread's rows, with whatever is compressed opened."""
    dump = db._engine.store.run(db._tenant, threads.dump_thread, thread)
    blocks = [row["data"] for row in dump["blocks"]] + [row["details"] for row in dump["labels"] if row["details"]]
    return b"".join(map(_core.unpack_block, blocks)) + repr(dump).encode()


def in_files(sqlite_url, text):
    return Opener(sqlite_url).holds(text)

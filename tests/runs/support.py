"""A scripted model, the agents built on it, and processes that die."""

import multiprocessing
import os
import signal
import uuid
from collections.abc import Callable
from contextlib import suppress

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import Field

import threadkeep
from tests.models import FakeModel

FORK = multiprocessing.get_context("fork")


class Echo(FakeModel):
    """Calls `work` when told to, and otherwise repeats the last message. Like a provider, it refuses a broken turn."""

    seen: list = Field(default_factory=list)
    meanwhile: Callable = lambda: None

    def answer(self, messages):
        assert_calls_answered(messages)
        self.seen.append([message.text for message in messages if message.type != "system"])
        self.meanwhile()
        reply = AIMessage(f"re: {messages[-1].text}")
        if messages[-1].type == "human" and messages[-1].text.startswith("work"):
            reply = AIMessage("", tool_calls=[{"name": "work", "args": {}, "id": uuid.uuid4().hex}])
        return reply


def assert_calls_answered(messages):
    for position, message in enumerate(messages):
        calls = {call["id"] for call in getattr(message, "tool_calls", ())}
        results = messages[position + 1 : position + 1 + len(calls)]
        assert {getattr(result, "tool_call_id", None) for result in results} == calls


def build(db, kind="create_agent", model=None, during_work=lambda: None, middleware=()):
    @tool
    def work() -> str:
        """Does some work."""
        during_work()
        return "done"

    create = create_agent if kind == "create_agent" else create_deep_agent
    return create(model or Echo(), [work], checkpointer=db.saver(), middleware=[*middleware, db.middleware()])


def drain(agent, session, **options):
    while session.inbox():
        with session.run() as run:
            agent.invoke({"messages": []}, run.config, **options)


async def post(db, agent, text, request_id):
    """What a chat server does with a request of Ann's."""
    s = await db.aio.for_user("ann").session("chat", create=True)
    await s.send(text, id=request_id)
    with suppress(threadkeep.Busy):
        while await s.inbox():
            async with s.run() as run:
                async for chunk, meta in agent.astream({"messages": []}, run.config, stream_mode="messages"):
                    if meta["langgraph_node"] == "model":
                        await run.emit(chunk.text)


def texts(session, role=None):
    return [message.text for message in session.messages() if role in (None, message.role)]


def endings(session):
    return [
        event.data["status"] for event in session.events() if isinstance(event.data, dict) and "status" in event.data
    ]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def start(work, *arguments):
    process = FORK.Process(target=work, args=arguments)
    process.start()
    return process


def was_killed(work, *arguments):
    process = start(work, *arguments)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def die_after_write(db, count):
    """Only a write changes what a crash leaves behind, so counting them reaches every state."""
    store, numbers = db._engine.store, iter(range(1, 10**6))
    commit, run = store.commit, store.run

    def counted(result, writes=True):
        if writes and next(numbers) == count:
            die()
        return result

    store.commit = lambda writes: counted(commit(writes))
    store.run = lambda tenant, operation, *rest: counted(run(tenant, operation, *rest), operation.writes)

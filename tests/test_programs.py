"""Whole programs of the kinds that threadkeep is for, on scripted models."""

import asyncio
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
from agents import Agent, RunConfig, Runner
from agents.testing import ModelStep, ScriptedModel, assistant_message
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware

import threadkeep
from tests.runs.support import post
from tests.sessions.support import calling, reply, texts
from tests.usage.support import Scripted

pytestmark = pytest.mark.anyio


@pytest.fixture
def folder(url, tmp_path, monkeypatch):
    """A project to work in, with the database as the default one."""
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("THREADKEEP_URL", url)
    return project


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
async def test_a_chat_server_and_its_sidebar(db, create):
    model, condenser = Scripted(), Scripted(label="small")
    summarizer = SummarizationMiddleware(condenser, trigger=("messages", 4), keep=("messages", 1))
    agent = create(model, [], checkpointer=db.saver(), middleware=[summarizer, db.middleware()])
    agent = agent.with_config(callbacks=[db.meter()])

    for number, text in enumerate(["a refund, please", "two", "three"]):
        await post(db, agent, text, number)
    await asyncio.gather(*(post(db, agent, text, text) for text in ("four", "four", "five")))

    me = db.for_user("ann")
    ((title, status, total),) = [(s.title, s.status, s.usage().total) for s in me.sessions(limit=20)]
    assert (title, status, total) == ("a refund, please", "idle", 110 * (model.calls + condenser.calls))
    hit = me.search("refund")[0]
    assert (hit.snippet, hit.message.in_context) == ("a refund, please", False)
    s = hit.session
    s.update(title="Refund", meta={"pinned": True})
    page = s.messages(last=50)
    tail = s.messages(after=page.cursor)
    assert (tail, tail.reset) == ([], False)
    assert sorted(turn.text for turn in s.turns()) == ["a refund, please", "five", "four", "three", "two"]
    assert [(event.id, event.data) for event in islice(s.follow(after="1"), 1)] == [(2, "done")]
    assert db.for_user("bob").search("refund") == []


def test_a_coding_agent_and_its_undo(folder):
    write = SimpleNamespace(id="a", args={"path": "notes.txt"})
    shell = SimpleNamespace(id="b", args={})
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    replies = [
        SimpleNamespace(message=calling("a", "b"), usage=usage, tool_calls=[write, shell]),
        SimpleNamespace(message=reply("Written."), usage=usage, tool_calls=[]),
    ]

    def execute(call):
        Path(call.args.get("path", "by-shell.txt")).write_text("new\n")
        return "ok"

    with threadkeep.open() as db:
        s = db.for_project(".").session()
        s.send("Take notes")
        with s.run() as run:
            while True:
                run.receive()
                assert s.context(max_tokens=100_000, summarize=str)[0]["content"] == "Take notes"
                answer = replies.pop(0)
                s.append(answer.message, usage=answer.usage)
                for call in answer.tool_calls:
                    with s.track(call.args.get("path", ".")):
                        out = execute(call)
                    s.append({"role": "tool", "tool_call_id": call.id, "content": out})
                if not answer.tool_calls and not s.inbox():
                    break

    with threadkeep.open() as db:
        s = db.for_project(".").session()
        turn = s.turns()[-1]
        plan = s.rewind(turn, dry_run=True)
        assert (plan.conflicts, plan.skipped, plan.diff.count("-new")) == ([], [], 2)
        s.rewind(turn)
        assert (texts(s), [*folder.iterdir()], s.usage().total) == ([], [], 22)
        s.redo()
        assert (texts(s), len([*folder.iterdir()])) == (["Take notes", "", "ok", "ok", "Written."], 2)


async def test_an_agent_of_the_agents_sdk(folder):
    agent = Agent("helper", model=ScriptedModel([ModelStep([assistant_message("Hello")])]))
    async with threadkeep.open().aio as db:
        s = await db.for_project(".").session()
        async with s.run() as run:
            await Runner.run(agent, "Hi", session=s.openai(), run_config=RunConfig(input_queue=run.input_queue))
        assert [message.text for message in await s.messages()] == ["Hi", "Hello"]

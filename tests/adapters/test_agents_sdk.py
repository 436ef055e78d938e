import asyncio
from itertools import count

import pytest
from agents import Agent, RunConfig, Runner, RunState, SessionSettings, SQLiteSession, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from agents.usage import Usage

import threadkeep
from tests.runs.support import build, die_after_write, texts, was_killed

pytestmark = pytest.mark.anyio


def scripted(*replies, during_work=lambda: None, needs_approval=False):
    @function_tool(needs_approval=needs_approval)
    def work() -> str:
        during_work()
        return "done"

    steps = [
        ModelStep(
            [function_call("work", {}, call_id=f"c{n}") if reply == "work" else assistant_message(reply)],
            Usage(requests=1, input_tokens=10, output_tokens=1, total_tokens=11),
        )
        for n, reply in enumerate(replies)
    ]
    return Agent("helper", model=ScriptedModel(steps), tools=[work])


async def converse(s, agent, text, *, streamed=False, resume=False):
    async with s.aio.run(resume=resume) as run:
        options = {"session": s.aio.openai(), "run_config": RunConfig(input_queue=run.input_queue)}
        if not streamed:
            return await Runner.run(agent, text, **options)
        result = Runner.run_streamed(agent, text, **options)
        async for _ in result.stream_events():
            pass
        return result


async def test_it_behaves_as_the_sdks_own_session(db):
    s = db.session()
    ours, theirs = s.openai(), SQLiteSession("t")
    for session in (ours, theirs):
        for text in ("one", "one"):
            await Runner.run(scripted("work", "answer"), text, session=session)
        await session.add_items([{"role": "user", "content": "same", "id": "x", "note": 7}] * 2)
    for limit in (None, 0, 1, 3, 99):
        assert await ours.get_items(limit) == await theirs.get_items(limit)
    assert await s.openai(SessionSettings(limit=2)).get_items() == await theirs.get_items(2)
    (await ours.get_items())[0]["content"] = "changed by a caller"
    assert await ours.pop_item() == await theirs.pop_item()
    assert await ours.get_items() == await theirs.get_items()
    await ours.clear_session()
    assert (await ours.get_items(), await ours.pop_item()) == ([], None)
    assert len(s.messages()) == 10
    theirs.close()


async def test_what_only_readers_should_see_does_not_reach_the_model(db):
    s = db.session()
    s.append({"role": "user", "content": "one", "id": "a"}, {"role": "assistant", "content": "two"}, thinking="hm")
    assert await s.openai().get_items() == [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]


@pytest.mark.parametrize("streamed", [False, True])
async def test_mail_goes_before_the_input_or_after_the_tools_result(db, streamed):
    s = db.session()
    s.send("older")
    agent = scripted("work", "answer", during_work=lambda: [s.send(text) for text in ("yes", "yes")])
    await converse(s, agent, "yes", streamed=streamed)
    assert (texts(s), s.inbox()) == (["older", "yes", "", "done", "yes", "yes", "answer"], [])
    assert [item["content"] for item in agent.model.last_call.input if "content" in item] == texts(s, "user")
    assert s.usage().total == 22


async def test_mail_that_the_queue_cannot_hold_keeps_its_place(db):
    s, mail = db.session(), [*map(str, range(70)), "x" * 70_000, "last"]
    await converse(s, scripted("work", "a", "b", during_work=lambda: [s.send(text) for text in mail]), "go")
    await converse(s, scripted("c"), [])
    assert (texts(s, "user"), s.inbox()) == (["go", *mail], [])


async def test_an_approval_is_resumed_from_a_saved_state_and_charged_once(db):
    s, agent = db.session(), scripted("work", "answer", needs_approval=True)
    saved = (await converse(s, agent, "go")).to_state().to_string()
    s.send("meanwhile")
    assert db.session(s.id).status == "paused"
    with pytest.raises(threadkeep.Busy):
        await converse(s, agent, "again")
    state = await RunState.from_string(agent, saved)
    state.approve(state.get_interruptions()[0])
    await converse(s, agent, state, resume=True)
    assert (texts(s), db.session(s.id).status) == (["go", "", "done", "meanwhile", "answer"], "idle")
    assert s.usage().total == 22


async def test_equal_runs_and_nested_agents_are_all_charged(db):
    s = db.session()
    for _ in range(2):
        await Runner.run(scripted("answer"), "hi", session=s.openai())
    model = ScriptedModel([[function_call("ask", {"input": "hi"}, call_id="c")], [assistant_message("ok")]])
    outer = Agent("outer", model=model, tools=[scripted("inner").as_tool("ask", "Asks.")])
    await Runner.run(outer, "hi", session=s.openai())
    assert s.usage().total == 33


async def test_stop_ends_the_run_once_the_tools_result_is_saved(db):
    s = db.session()
    with pytest.raises(threadkeep.Stopped):
        await converse(s, scripted("work", "never", during_work=s.stop), "go")
    assert texts(s) == ["go", "", "done"]


async def test_a_graphs_session_is_refused(db):
    build(db).invoke({"messages": ["hi"]}, {"configurable": {"thread_id": "t"}})
    with pytest.raises(threadkeep.Conflict):
        db.session("t").openai()
    with pytest.raises(threadkeep.Conflict):
        await db.session("t").aio.openai().add_items([{"role": "user", "content": "hi"}])


def test_the_runner_is_killed_after_each_write(db):
    def serve(writes):
        die_after_write(db, writes)
        asyncio.run(converse(s, scripted("work", "answer", during_work=lambda: s.send("two", id="two")), []))

    for writes in count(1):
        s = db.session(create=True)
        s.send("one")
        is_killed = was_killed(serve, writes)
        s.send("two", id="two")
        asyncio.run(converse(s, scripted("answer"), "three"))
        assert (texts(s, "user"), s.inbox()) == (["one", "two", "three"], [])
        if not is_killed:
            break
    assert writes > 8


async def test_a_warm_read_sees_what_another_process_added(url, db):
    ours, items = db.session("t", create=True).openai(), [{"role": "user", "content": text} for text in "ab"]
    await ours.add_items(items[:1])
    assert await ours.get_items() == items[:1]
    with threadkeep.open(url) as other:
        await other.session("t").openai().add_items(items[1:])
    assert await ours.get_items() == items


async def test_a_rewind_ends_a_pause_for_approval_and_redo_brings_it_back(db):
    s = db.session()
    await converse(s, scripted("work", needs_approval=True), "go")
    s.rewind(1)
    assert db.sessions()[0].status == s.status == "idle"
    s.redo()
    assert db.sessions()[0].status == s.status == "paused"

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, before_model
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

import threadkeep
from tests.runs.support import Echo, build, drain, endings, post, texts

KINDS = pytest.mark.parametrize("kind", ["create_agent", "deepagents"])
DURABILITIES = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@KINDS
@pytest.mark.anyio
async def test_a_chat_server_answers_posts_that_race(db, kind):
    agent = build(db, kind)
    await asyncio.gather(*(post(db, agent, f"question {n % 6}", n % 6) for n in range(12)))
    s = db.for_user("ann").session("chat")
    assert sorted(texts(s, "user")) == [f"question {n}" for n in range(6)]
    assert texts(s)[-1] == f"re: {texts(s, 'user')[-1]}"
    assert [event.data for event in s.events() if isinstance(event.data, str)] == texts(s, "assistant")
    assert not any(text.startswith("re: re:") for text in texts(s))


@KINDS
def test_mail_sent_during_a_tool_follows_its_result(db, kind):
    s = db.session()
    s.send("work")
    with s.run() as run:
        result = build(db, kind, during_work=lambda: s.send("also this")).invoke({"messages": []}, run.config)
    assert texts(s) == ["work", "", "done", "also this", "re: also this"]
    assert not any(key.startswith("threadkeep") for key in result)


def test_mail_sent_during_the_last_answer_is_answered_in_the_same_run(db):
    s = db.session()
    s.send("one")
    drain(build(db, model=Echo(meanwhile=lambda: s.send("two", id="two"))), s)
    assert (texts(s), endings(s)) == (["one", "re: one", "two", "re: two"], ["completed"])


def test_a_graph_without_a_run_takes_mail_too(db):
    agent, config = build(db), {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": ["one"]}, config, durability="exit")
    s = db.session("t")
    s.send("two")
    agent.invoke({"messages": []}, config)
    assert (texts(s, "user"), s.inbox()) == (["one", "two"], [])


def test_a_run_whose_mail_another_took_calls_no_model(db):
    s, model = db.session(), Echo()
    agent = build(db, model=model)
    s.send("one")
    drain(agent, s)
    with s.run() as run:
        agent.invoke({"messages": []}, run.config)
    assert model.seen == [["one"]]


@DURABILITIES
def test_summaries_neither_repeat_mail_nor_swallow_it_unread(db, durability):
    s, later = db.session(), iter(["two", "three", "four"])
    model = Echo(meanwhile=lambda: (text := next(later, None)) and s.send(text))
    summariser = SummarizationMiddleware(Echo(), trigger=("messages", 2), keep=("messages", 1))
    s.send("one")
    drain(build(db, model=model, middleware=[summariser]), s, durability=durability)
    assert [seen[-1] for seen in model.seen] == ["one", "two", "three", "four"]


@KINDS
@DURABILITIES
def test_approval_pauses_the_session_and_mail_waits_for_it(db, kind, durability):
    s = db.session()
    agent = build(db, kind, middleware=[HumanInTheLoopMiddleware({"work": True})])
    s.send("work")
    drain(agent, s, durability=durability)
    s.send("meanwhile")
    s.append("and a note")
    assert [s.status, db.sessions()[0].status] == ["paused"] * 2
    with pytest.raises(threadkeep.Busy, match="approval"):
        drain(agent, s)
    with s.run(resume=True) as run:
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), run.config, durability=durability)
    assert texts(s) == ["work", "", "done", "meanwhile", "and a note", "re: and a note"]
    assert (db.session(s.id).status, endings(s)) == ("idle", ["paused", "completed"])


def test_stop_takes_effect_at_the_next_hook(db):
    s = db.session()
    s.send("work")
    with pytest.raises(threadkeep.Stopped):
        drain(build(db, during_work=lambda: (s.send("kept"), s.stop())), s)
    assert (texts(s), [mail.text for mail in s.inbox()]) == (["work", "", "done"], ["kept"])


def test_mail_that_the_model_is_reading_cannot_be_withdrawn(db):
    s, outcomes = db.session(), []
    model = Echo(meanwhile=lambda: outcomes.extend([s.unsend("a"), s.unsend(s.send("second thoughts"))]))
    s.send("one", id="a")
    drain(build(db, model=model), s, durability="exit")
    assert (outcomes, texts(s)) == ([False, True], ["one", "re: one"])


def test_a_hook_that_ends_every_attempt_does_not_make_the_loop_spin(db):
    @before_model(can_jump_to=["end"])
    def over_budget(state, runtime):
        return {"jump_to": "end"}

    s = db.session()
    s.send("one")
    with pytest.raises(threadkeep.Undelivered):
        drain(build(db, middleware=[over_budget]), s)


def test_agents_that_a_tool_calls_take_no_mail_and_no_lease(db):
    s, nested = db.session(), Echo()

    def delegate():
        s.send("for the parent")
        create_agent(nested, middleware=[db.middleware()]).invoke({"messages": ["sub"]})
        build(db).invoke({"messages": ["elsewhere"]}, {"configurable": {"thread_id": "other"}})

    s.send("work")
    drain(build(db, during_work=delegate), s)
    assert (nested.seen, texts(s, "user")) == ([["sub"]], ["work", "for the parent"])
    assert texts(db.session("other")) == ["elsewhere", "re: elsewhere"]


def test_a_call_left_open_before_direct_input_gets_its_result_first(db):
    call = AIMessage("", tool_calls=[{"name": "work", "args": {}, "id": "c"}])
    result = build(db).invoke({"messages": [call, HumanMessage("never mind")]}, {"configurable": {"thread_id": "t"}})
    assert [message.type for message in result["messages"]] == ["ai", "tool", "human", "ai"]


def test_a_copy_of_a_thread_takes_its_own_mail(db):
    s, agent = db.session(), build(db)
    s.send("one")
    drain(agent, s)
    db.saver().copy_thread(s.id, "copy")
    copy = db.session("copy")
    copy.send("two")
    drain(agent, copy)
    assert (texts(copy, "user"), texts(s, "user")) == (["one", "two"], ["one"])


def test_mail_that_langchain_would_refuse_does_not_block_the_inbox(db):
    s = db.session()
    s.send({"role": "user", "content": "one", "name": ["not", "text"]})
    drain(build(db), s)
    assert texts(s) == ["one", "re: one"]

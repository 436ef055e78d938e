import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware

from tests.usage.support import Scripted

CONFIG = {"configurable": {"thread_id": "t", "user_id": "ann"}}
QUESTION = {"messages": [("user", "hi")]}


def look() -> str:
    """Looks."""
    return "seen"


def calls_by_model(scope):
    assert scope.usage().total == 110 * scope.usage().calls
    return {model: usage.calls for model, usage in scope.usage("model").items()}


def summarizing_agent(db, saver):
    big, small = Scripted(script=[("look", {}), ("look", {}), None]), Scripted(label="small")
    summarizer = SummarizationMiddleware(small, trigger=("messages", 4), keep=("messages", 2))
    agent = create_agent(big, [look], checkpointer=saver, middleware=[summarizer])
    return agent.with_config(callbacks=[db.meter()]), big, small


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_summaries_count_and_nothing_counts_twice(db, durability):
    agent, big, small = summarizing_agent(db, db.for_user("bob").saver())
    for _ in range(2):
        agent.invoke(QUESTION, CONFIG, durability=durability)
    assert calls_by_model(db.for_user("bob")) == {"big": big.calls, "small": small.calls}


@pytest.mark.anyio
async def test_a_streamed_run_counts_the_same(db):
    agent, big, small = summarizing_agent(db, db.saver())
    async for _ in agent.astream(QUESTION, CONFIG, stream_mode="messages"):
        pass
    assert calls_by_model(db.for_user("ann")) == {"big": big.calls, "small": small.calls}


def test_a_run_without_a_saver_gets_a_session_of_its_user(db):
    agent, _, small = summarizing_agent(db, None)
    agent.invoke(QUESTION, CONFIG)
    agent.invoke(QUESTION)
    assert calls_by_model(db.for_user("ann")) == calls_by_model(db) == {"big": 3, "small": small.calls // 2}


@pytest.mark.parametrize("metered", [True, False])
def test_a_subagent_counts(db, metered):
    big = Scripted(script=[("task", {"description": "look", "subagent_type": "helper"}), None])
    helper = {"name": "helper", "description": "Looks.", "system_prompt": "Look.", "tools": [look]}
    helper["model"] = Scripted(label="small", script=[("look", {}), None])
    agent = create_deep_agent(big, subagents=[helper], checkpointer=db.saver())
    agent.invoke(QUESTION, {**CONFIG, "callbacks": [db.meter()] * metered})
    assert calls_by_model(db) == {"big": 2, "small": 2}

import subprocess
import sys

import pytest
from deepagents import create_deep_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

import threadkeep
from tests.sessions.support import (
    CHANNELS,
    SERIALIZERS,
    Backwards,
    Branded,
    Scripted,
    ask,
    config,
    counting_graph,
    reply,
    texts,
    user,
)
from threadkeep import InvalidInput, NotFound


@pytest.mark.parametrize("channel", CHANNELS)
def test_the_transcript_outlives_removal_and_pruning(db, channel):
    graph = counting_graph(db.saver(), channel)
    ask(graph, "chat", HumanMessage("one", id="q"), "two")
    before = db.session("chat").messages()
    graph.update_state(config("chat"), {"messages": [RemoveMessage("q")]})
    db.saver().prune(["chat"])
    after = db.session("chat").messages()
    assert [(m.role, m.text) for m in after[:2]] == [("user", "one"), ("assistant", "seen 1")]
    assert after == [before[0]._replace(in_context=False), *before[1:]]


def test_after_gives_the_tail_until_something_earlier_changes(db, url):
    session = db.session()
    session.append(user("one", id="q"), reply("two"), user("three"))
    page = session.messages(last=2)
    assert [m.text for m in page] == ["two", "three"]
    assert texts(session, last=5, before=page[0].position) == ["one"]
    changes = [
        (lambda s: s.append("four"), False, ["four"]),
        (lambda s: s.annotate("q", {"seen": True}), False, []),
        (lambda s: s.append(user("edited", id="q")), True, ["edited", "two", "three", "four"]),
        (lambda s: s.context(summarize=lambda _: "gist", force=True), True, ["edited", "two", "three", "four", "gist"]),
        (lambda s: s.append("five"), False, ["five"]),
    ]
    with threadkeep.open(url) as other:
        for change, reset, expected in changes:
            change(other.session())
            page = session.messages(after=page.cursor)
            assert (page.reset, [m.text for m in page]) == (reset, expected)
    with pytest.raises(InvalidInput, match="cursor"):
        session.messages(after="nonsense")


def test_time_travel_hides_the_abandoned_branch(db):
    graph = counting_graph(db.saver())
    ask(graph, "chat", "one")
    fork_point = graph.get_state(config("chat")).config
    ask(graph, "chat", "abandoned")
    cursor = db.session("chat").messages().cursor
    graph.invoke({"messages": ["kept"]}, fork_point)
    page = db.session("chat").messages(after=cursor)
    assert (page.reset, [m.text for m in page]) == (True, ["one", "seen 1", "kept", "seen 3"])


def test_a_subclass_is_read_without_importing_any_framework(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        ask(counting_graph(db.saver()), "chat", Branded("Hello", id="q"))
    program = """if True:
        import sys, threadkeep
        session = threadkeep.open(sys.argv[1]).session()
        first = session.messages()[0]
        print(session.title, first.id, first.role, first.original["brand"], "langchain_core" in sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", program, sqlite_url], capture_output=True, text=True, check=True)
    assert printed.stdout == "Hello q user ours False\n"


def test_a_sealed_graph_is_read_through_its_serializer_or_as_placeholders(db, url):
    ask(counting_graph(db.saver(serde=Backwards())), "chat", "Hello")
    assert [(m.role, m.text) for m in db.session().messages()] == [
        ("user", "[unreadable]"),
        ("assistant", "[unreadable]"),
    ]
    with threadkeep.open(url, serde=Backwards()) as unsealed:
        assert (texts(unsealed.session()), unsealed.session().title) == (["Hello", "seen 1"], "Hello")


def test_a_subagents_messages_are_read_by_their_call(db):
    task = {"id": "call", "name": "task", "args": {"description": "Look it up", "subagent_type": "general-purpose"}}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[task]), AIMessage("Found"), AIMessage("Done")]))
    create_deep_agent(model, checkpointer=db.saver()).invoke({"messages": ["Go"]}, config("chat"))
    session = db.session("chat")
    assert (texts(session), texts(session, call="call")) == (["Go", "", "Found", "Done"], ["Look it up", "Found"])
    with pytest.raises(NotFound):
        session.messages(call="other")


def test_the_context_of_a_deep_agent_starts_at_its_summary(db):
    from deepagents import create_deep_agent

    agent = create_deep_agent(Scripted(messages=iter(["a", "b", "c"])), checkpointer=db.saver())
    ask(agent, "chat", "one", "two")
    event = {"cutoff_index": 2, "summary_message": HumanMessage("gist"), "file_path": None}
    agent.update_state(config("chat"), {"_summarization_event": event})
    assert [m["content"] for m in db.session("chat").context()] == ["gist", "two", "b"]
    ask(agent, "chat", "three")
    assert [m["content"] for m in db.session("chat").context()] == ["gist", "two", "b", "three", "c"]


@pytest.mark.parametrize("kind", [None, *SERIALIZERS])
def test_what_a_deep_agents_summary_stands_for_is_out_of_context(sqlite_url, kind):
    with threadkeep.open(sqlite_url, serde=kind and SERIALIZERS[kind]()) as db:
        agent = create_deep_agent(Scripted(messages=iter(["a", "b"])), checkpointer=db.saver())
        ask(agent, "chat", "one", "two")
        cursor = db.session("chat").messages().cursor
        event = {"cutoff_index": 2, "summary_message": HumanMessage("gist"), "file_path": None}
        agent.update_state(config("chat"), {"_summarization_event": event})
        page = db.session("chat").messages(after=cursor)
        assert (page.reset, [message.in_context for message in page]) == (True, [False, False, True, True])
        assert [hit.message.in_context for hit in db.search("one")] == ([] if kind else [False])

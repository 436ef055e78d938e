import json
import os
import random
import time
from itertools import islice

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

import threadkeep
from tests.sessions.support import (
    CHANNELS,
    SERIALIZERS,
    Branded,
    Scripted,
    ask,
    calling,
    config,
    counting_graph,
    in_files,
    reply,
    result,
    stored_bytes,
    texts,
    user,
)
from threadkeep import NotFound, Sealed

SECRET = "my password is hunter2"
GONE = "[forgotten]"
FORMS = {
    "message": lambda: HumanMessage(SECRET),
    "subclass": lambda: Branded(SECRET),
    "dict": lambda: user(SECRET),
    "tuple": lambda: ("user", SECRET),
    "string": lambda: SECRET,
    "short": lambda: "hunter2",
    "long": lambda: os.urandom(20_000).hex() + SECRET,
}


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("form", FORMS)
def test_no_copy_is_left_and_the_graph_goes_on(sqlite_url, channel, form):
    with threadkeep.open(sqlite_url) as db:
        graph = counting_graph(db.saver(), channel)
        ask(graph, "chat", FORMS[form](), "next")
        session, checkpoints = db.session("chat"), len(list(graph.get_state_history(config("chat"))))
        assert b"hunter2" in stored_bytes(db, "chat")
        session.forget(session.messages()[0].id)
        assert b"hunter2" not in stored_bytes(db, "chat") and not in_files(sqlite_url, "hunter2")
        assert len(list(graph.get_state_history(config("chat")))) == checkpoints
        assert ask(graph, "chat", "more") == [GONE, "seen 1", "next", "seen 3", "more", "seen 5"] == texts(session)


def test_every_version_goes_from_other_processes_and_from_search_too(db, url):
    session = db.session()
    session.append(user(SECRET, id="q"), reply("Noted"))
    session.context(summarize=lambda _: "gist", force=True)
    session.append(user("hunter2, edited", id="q"), user("Later"))
    session.annotate("q", {"seen": True})
    with threadkeep.open(url) as other:
        page = other.session().messages()
        assert len(other.search("hunter2")) == 1
        session.forget("q")
        session.forget("q")
        page = other.session().messages(after=page.cursor)
        assert (page.reset, page[0].text, page[0].meta, other.session().title) == (True, GONE, {}, GONE)
        assert other.search("hunter2") == []
    assert b"hunter2" not in stored_bytes(db, session.id)
    assert session.fork(2).context() == session.context()[:-1]
    with pytest.raises(NotFound):
        session.forget("missing")


def test_another_message_with_the_same_words_stays(db):
    plain = db.session()
    plain.forget(plain.append("yes", "yes")[0])
    graph = counting_graph(db.saver())
    ask(graph, "chat", "yes", "yes")
    db.session("chat").forget(db.session("chat").messages()[2].id)
    assert (texts(plain), ask(graph, "chat", "no")[:3]) == ([GONE, "yes"], ["yes", "seen 1", GONE])


def test_a_forgotten_call_keeps_its_result_and_leaves_the_carry(db):
    session = db.session()
    _, asked, *_ = session.append(
        "Go", calling("a", arguments='{"p": "hunter2"}'), result("a"), calling("b"), result("b")
    )
    assert "hunter2" in session.context(summarize=lambda _: "gist", force=True)[0]["content"]
    session.forget(asked)
    assert b"hunter2" not in stored_bytes(db, session.id)
    assert session.messages()[1].tool_calls == [("a", "look", "{}")]


def test_a_calls_arguments_go_from_pending_writes_and_subgraphs(db):
    inner = counting_graph(None)

    def delegate(task: str, passcode: int) -> str:
        """Asks a subagent."""
        return inner.invoke({"messages": [HumanMessage(task)]})["messages"][-1].content

    call = {"id": "a", "name": "delegate", "args": {"task": SECRET, "passcode": 7}}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[call], id="call"), "Done", "Again"]))
    agent = create_agent(model, [delegate], checkpointer=db.saver())
    ask(agent, "chat", "Go")
    db.session("chat").forget("call")
    assert not any(word in stored_bytes(db, "chat") for word in (b"hunter2", b"passcode"))
    assert ask(agent, "chat", "More") == ["Go", GONE, "seen 1", "Done", "More", "Again"]


@pytest.mark.parametrize("kind", SERIALIZERS)
def test_a_sealed_thread_forgets_through_its_serializer(url, kind):
    with threadkeep.open(url, serde=SERIALIZERS[kind]()) as db, threadkeep.open(url) as blind:
        graph = counting_graph(db.saver())
        ask(graph, "chat", SECRET)
        id = db.session().messages()[0].id
        with pytest.raises(Sealed):
            blind.session().forget(id)
        db.session().forget(id)
        assert "hunter2" not in repr(list(db.saver().list(config("chat"))))
        assert b"2retnuh" not in stored_bytes(db, "chat")
        assert ask(graph, "chat", "more")[:2] == [GONE, "seen 1"]


def run_emitting(session, *events, says=()):
    time.sleep(0.002)  # a message of the very millisecond in which a run starts counts for the one before too
    with session.run() as run:
        for event in events:
            run.emit(event)
        time.sleep(0.002)
        return session.append(*says)


def emitted(session):
    return [event.data for event in session.events() if not (isinstance(event.data, dict) and "run" in event.data)]


def test_only_the_run_that_made_it_loses_all_its_events(db, url):
    session = db.session()
    run_emitting(session, "before")
    (id,) = run_emitting(session, 'data: {"d": "my passw"}', b"ord is hunt", ["er2"], says=[reply(SECRET, id="it")])
    run_emitting(session, "after", {"messages": [reply(SECRET, id="it"), user("Hi")]}, f"«{SECRET}»".encode(), b"\xff")
    run_emitting(session, "spelt: ", *({"delta": letter} for letter in SECRET))
    ids, reader = [event.id for event in session.events()], session.follow()
    assert next(reader).id == 1
    with session.run() as run:
        run.emit("meanwhile")
        session.forget(id)
        run.emit("later")
    with threadkeep.open(url) as other:
        copies = [{"messages": [reply(GONE, id="it"), user("Hi")]}, f"«{GONE}»".encode(), GONE]
        spelt = [GONE] * (len(SECRET) + 1)
        assert emitted(other.session()) == ["before", GONE, GONE, GONE, "after", *copies, *spelt, "meanwhile", "later"]
        assert [event.id for event in other.session().events()][:-4] == ids
        assert other.check().ok
    assert [event.data for event in islice(reader, len(ids) + 3)][-3:-1] == ["meanwhile", "later"]


def test_a_users_message_costs_no_run_its_other_events(sqlite_url):
    with threadkeep.open(sqlite_url, serde=SERIALIZERS["custom"]()) as db:
        session, noise = db.session(), [random.Random(n).randbytes(500_000).hex() for n in range(12)]
        (id,) = run_emitting(session, *noise, json.dumps({"echo": "é" + SECRET}), "kept", says=["é" + SECRET])
        session.forget(id)
        events = list(islice(session.follow(), 15))[1:]
        assert [event.data for event in events] == [*noise, json.dumps({"echo": GONE}), "kept"]


def test_the_summaries_that_were_made_of_it_go_too(db):
    session, ids = db.session(), []
    for turn in range(3):
        ids += session.append(f"question {turn}", reply(f"answer {turn}"), f"next {turn}")
        session.context(summarize=lambda _, turn=turn: f"gist {turn}", force=True)

    def summaries():
        return [message.text for message in session.messages() if message.kind == "summary"]

    session.forget(ids[-1])
    assert summaries() == ["gist 0", "gist 1", "gist 2"]
    session.forget(ids[4])
    assert summaries() == ["gist 0", GONE, GONE]
    assert b"gist 1" not in stored_bytes(db, session.id)


def test_so_do_a_graphs_summaries_of_either_kind_and_state_that_quotes_it(db):
    class State(MessagesState):
        _summarization_event: dict
        log: str

    def summary(text):
        return HumanMessage(text, additional_kwargs={"lc_source": "summarization"})

    graph = StateGraph(State).add_node("idle", lambda state: {}).add_edge(START, "idle").compile(db.saver())
    graph.invoke({"messages": ["Hello", HumanMessage(SECRET, id="it"), "Bye"]}, config("chat"))
    for cutoff, text in enumerate(["a greeting", "they said hunter2"], 1):
        event = {"cutoff_index": cutoff, "summary_message": summary(text)}
        graph.update_state(config("chat"), {"_summarization_event": event, "log": f"Human: {SECRET}."})
    other = db.session("chat").fork(id="other")
    db.session("chat").forget("it")
    assert (b"hunter2" in stored_bytes(db, "chat"), b"a greeting" in stored_bytes(db, "chat")) == (False, True)
    assert graph.get_state(config("chat")).values["log"] == f"Human: {GONE}."
    graph.update_state(config("other"), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), summary("hunter2, I hear")]})
    other.forget("it")
    assert (b"hunter2" in stored_bytes(db, "other"), ask(graph, "other", "Go on")) == (False, [GONE, "Go on"])

import os

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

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
    file_bytes,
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
        assert b"hunter2" not in stored_bytes(db, "chat") + file_bytes(sqlite_url)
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

    def delegate(task: str, pin: int) -> str:
        """Asks a subagent."""
        return inner.invoke({"messages": [HumanMessage(task)]})["messages"][-1].content

    call = {"id": "a", "name": "delegate", "args": {"task": SECRET, "pin": 7}}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[call], id="call"), "Done", "Again"]))
    agent = create_agent(model, [delegate], checkpointer=db.saver())
    ask(agent, "chat", "Go")
    db.session("chat").forget("call")
    assert not any(word in stored_bytes(db, "chat") for word in (b"hunter2", b"pin"))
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


def test_the_events_so_far_go_too_and_a_run_goes_on_emitting(db, url):
    session = db.session()
    with session.run() as run:
        for piece in ("hunt", "er2", SECRET):
            run.emit(piece)
        (id,) = session.append(reply(SECRET))
        session.forget(id)
        run.emit("later")
    with threadkeep.open(url) as other:
        events = other.session().events()
        assert [(event.id, event.data) for event in events][:-1] == [(5, "later")]
        with pytest.raises(threadkeep.Gone):
            other.session().events(after=1)

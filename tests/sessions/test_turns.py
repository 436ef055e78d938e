import pytest
from langchain_core.messages import HumanMessage

from tests.sessions.support import CHANNELS, ask, config, counting_graph, reply, stored_bytes, texts, user
from threadkeep import Conflict, NotFound


def test_a_fork_has_the_conversation_as_it_was_before_the_turn(db):
    session, before = db.session(create=True), []
    for number in range(1, 7):
        before.append((texts(session), session.context()))
        session.append(user(f"question {number}"), reply("long " * 20, id=f"reply {number}"))
        if number in (2, 4):
            session.context(summarize=lambda _: f"summary {number}", force=True)  # noqa: B023
        if number == 5:
            session.append(reply("edited", id="reply 4"))
    turns = session.turns()
    assert [(turn.number, turn.text) for turn in turns] == [(n, f"question {n}") for n in range(1, 7)]
    forks = [session.fork(turn) for turn in turns]
    session.delete()
    assert [(texts(fork), fork.context()) for fork in forks] == before
    assert forks[-1].fork(-3).context() == before[2][1]
    assert b"question 3" not in stored_bytes(db, forks[2].id)
    assert (forks[0].title, forks[2].title, forks[2].message_count) == (None, "question 1", 5)


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_graph_goes_on_from_before_the_turn_of_a_fork(db, channel):
    graph = counting_graph(db.saver(), channel)
    ask(graph, "chat", HumanMessage("one"), HumanMessage("two"), HumanMessage("three"))
    session = db.session("chat")
    second, first, whole = session.fork(2), session.fork(1), session.fork()
    assert b"three" not in stored_bytes(db, second.id)
    assert ask(graph, second.id, HumanMessage("other")) == ["one", "seen 1", "other", "seen 3"] == texts(second)
    assert ask(graph, first.id, HumanMessage("anew")) == ["anew", "seen 1"]
    assert texts(whole) == texts(session) == ["one", "seen 1", "two", "seen 3", "three", "seen 5"]


def test_a_fork_that_cannot_be_made_leaves_nothing(db):
    ask(counting_graph(db.saver()), "chat", "one", "two")
    db.saver().prune(["chat"])
    session = db.session("chat")
    for turn, problem in ((2, "pruned"), (3, "no turn 3"), ("missing", "no turn")):
        with pytest.raises(NotFound, match=problem):
            session.fork(turn)
    with pytest.raises(Conflict):
        session.fork(1, id="chat")
    assert [(s.id, s.message_count) for s in db.sessions()] == [("chat", 4)]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("earlier", [[], ["one", "seen 1"]])
def test_a_fork_keeps_a_turn_that_came_in_one_step_with_its_own(db, channel, earlier):
    graph = counting_graph(db.saver(), channel)
    if earlier:
        ask(graph, "chat", HumanMessage("one"))
    graph.invoke({"messages": [HumanMessage("two"), HumanMessage("three")]}, config("chat"))
    fork = db.session("chat").fork(-1)
    assert b"three" not in stored_bytes(db, fork.id)
    assert ask(graph, fork.id, HumanMessage("new"))[:-1] == texts(fork)[:-1] == [*earlier, "two", "new"]


def test_a_fork_has_the_metadata_of_its_own_messages_only(db):
    session = db.session()
    for id in session.append(user("one", id="a"), user("two", id="b")):
        session.annotate(id, {"of": id})
    fork = session.fork(2)
    fork.append(user("other", id="b"))
    assert [message.meta for message in fork.messages()] == [{"of": "a"}, {}]

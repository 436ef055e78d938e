"""Rewinding a thread that a graph owns, and tracking a deepagents backend."""

import os
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, LocalShellBackend, StateBackend
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

import threadkeep
from tests.files.support import edit, picture, write
from tests.saver.support import add_batches
from tests.sessions.support import Scripted, texts

CONFIG = {"configurable": {"thread_id": "t"}}
CHANNELS = {
    "list": add_messages,
    "delta": DeltaChannel(add_batches, snapshot_frequency=3),
    "transcript": TranscriptChannel(list),
}


def answer(state):
    question = state["messages"][-1].text
    if question == "ask":
        question = interrupt("sure?")
    reply = [AIMessage(f"re {question}")]
    if question == "summarize":
        summary = HumanMessage("summary", additional_kwargs={"lc_source": "summarization"})
        reply = [RemoveMessage(REMOVE_ALL_MESSAGES), summary, *reply]
    return {"messages": reply, "count": state.get("count", 0) + 1}


@pytest.fixture(params=CHANNELS)
def graph(request, db, root):
    state = TypedDict("State", {"messages": Annotated[list, CHANNELS[request.param]], "count": int})  # noqa: UP013
    builder = StateGraph(state).add_node(answer).add_edge(START, "answer")
    return builder.compile(checkpointer=db.for_project(root).saver())


def ask(graph, *questions, **options):
    state = graph.invoke({"messages": [HumanMessage(text) for text in questions]}, CONFIG, **options)
    return [message.text for message in state["messages"]], state.get("count")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("turn", [1, 2, 3])
def test_the_next_run_goes_on_from_before_the_turn(graph, db, turn, durability):
    states = [graph.get_state(CONFIG).values.get("messages", [])]
    for question in ("one", "two", "summarize" if durability == "sync" else "three"):
        ask(graph, question, durability=durability)
        states.append(graph.get_state(CONFIG).values["messages"])
    s, kept = db.session("t"), [message.text for message in states[turn - 1]]
    s.rewind(turn)
    state = graph.get_state(CONFIG)
    assert (state.values.get("messages", []), state.next, texts(s)) == (states[turn - 1], (), kept)
    s.redo()
    assert graph.get_state(CONFIG).values["messages"] == states[-1]
    s.rewind(turn)
    assert ask(graph, "new", durability=durability) == ([*kept, "new", "re new"], turn)
    assert texts(s) == [*kept, "new", "re new"]
    s.rewind(-1)
    assert ask(graph, "newer", durability=durability) == ([*kept, "newer", "re newer"], turn)


@pytest.mark.parametrize("earlier", [[], ["one"]])
def test_a_turn_that_came_in_one_step_with_another(graph, db, earlier):
    kept = ask(graph, *earlier)[0] if earlier else []
    ask(graph, "two", "three")
    s = db.session("t")
    s.rewind(-1)
    assert (texts(s), graph.get_state(CONFIG).next) == ([*kept, "two"], ())
    assert ask(graph, "new")[0] == texts(s) == [*kept, "two", "new", "re new"]


def test_redo_brings_back_a_pending_approval(graph, db):
    ask(graph, "one")
    ask(graph, "ask")
    s = db.session("t")
    s.rewind(2)
    assert (graph.get_state(CONFIG).interrupts, s.status) == ((), "idle")
    s.redo()
    assert s.status == "paused"
    assert graph.invoke(Command(resume="yes"), CONFIG)["messages"][-1].text == "re yes"


def test_a_pruned_turn_is_marked_and_refused_before_any_file_changes(graph, db, root):
    ask(graph, "one")
    ask(graph, "two")
    s = db.session("t")
    edit(s, "a", "1")
    graph.checkpointer.prune(["t"])
    ask(graph, "three")
    assert [turn.pruned for turn in s.turns()] == [True, True, False]
    with pytest.raises(threadkeep.NotFound, match="pruned"):
        s.rewind(2)
    assert os.listdir(root) == ["a"]
    s.rewind(3)
    assert ask(graph, "new")[0] == ["one", "re one", "two", "re two", "new", "re new"]
    s.rewind(2, messages=False)
    assert os.listdir(root) == []


@pytest.mark.parametrize("durability", ["async", "exit", "around"])
def test_an_edit_belongs_to_its_turn_before_the_saver_has_stored_that(db, root, durability):
    project = db.for_project(root)
    s = project.session("t", create=True)

    def work(state):
        name = state["messages"][-1].text
        write(root / name, "") if durability == "around" else edit(s, name, "")

    graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile(checkpointer=project.saver())
    for name in "abc":
        if durability == "around":
            with s.track():
                ask(graph, name)
        else:
            ask(graph, name, durability=durability)
    assert [turn.files for turn in s.turns()] == [("a",), ("b",), ("c",)]


def test_mail_is_delivered_after_a_rewind_and_what_was_rewound_is_not_found(db):
    model = Scripted(messages=iter(["apple", "banana", "cherry"]))
    agent, s = create_agent(model, checkpointer=db.saver(), middleware=[db.middleware()]), db.session("t", create=True)
    for text in ("one", "two", "three"):
        if text == "three":
            s.rewind(2)
        s.send(text)
        with s.run() as run:
            state = agent.invoke({"messages": []}, run.config)
    assert [message.text for message in state["messages"]] == texts(s) == ["one", "apple", "three", "cherry"]
    assert (len(db.search("apple")), len(db.search("banana"))) == (1, 0)


def test_files_are_not_stored_in_the_clear_for_a_saver_that_encrypts(db, root):
    saver = db.saver(serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    backend = db.backend(FilesystemBackend(root, virtual_mode=True))
    builder = StateGraph(MessagesState).add_node("work", lambda state: backend.write("/a", "1")).add_edge(START, "work")
    with pytest.raises(threadkeep.Sealed, match="serializer"):
        ask(builder.compile(checkpointer=saver), "go", durability="exit")
    assert os.listdir(root) == []


def call(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": os.urandom(4).hex()}])


@pytest.mark.anyio
@pytest.mark.parametrize(("durability", "is_async"), [("async", False), ("async", True), ("exit", False)])
async def test_a_deep_agent_and_its_subagent_are_tracked(db, root, durability, is_async):
    write(root / "old/a.txt", "one")
    script = [
        call("edit_file", file_path="/old/a.txt", old_string="one", new_string="two"),
        "edited",
        call("task", description="Write it.", subagent_type="general-purpose"),
        call("write_file", file_path="/sub/b.txt", content="by a subagent"),
        "written",
        call("execute", command="echo shell > c.txt"),
        call("delete", file_path="/old"),
        "done",
        "again",
    ]
    backend = db.backend(CompositeBackend(LocalShellBackend(root, virtual_mode=True), {"/notes/": StateBackend()}))
    agent = create_deep_agent(Scripted(messages=iter(script)), backend=backend, checkpointer=db.saver())
    config, pictures = {"configurable": {"thread_id": "t", "user_id": "ada"}}, []
    for text in ("first", "second"):
        pictures.append(picture(root))
        run = (agent.ainvoke if is_async else agent.invoke)(
            {"messages": [("user", text)]}, config, durability=durability
        )
        if is_async:
            await run
    s = db.for_user("ada").for_project(root).session("t")
    assert [turn.files for turn in s.turns()] == [("old/a.txt",), ("c.txt", "old/a.txt", "sub/b.txt")]
    s.rewind(2)
    assert picture(root) == pictures[1]
    messages = agent.invoke({"messages": [("user", "third")]}, config)["messages"]
    assert [message.text for message in messages[3:]] == ["edited", "third", "again"]
    s.rewind(1)
    assert picture(root) == pictures[0]


def test_a_backend_works_untracked_outside_a_thread_and_one_without_files_is_refused(db, root):
    assert db.backend(FilesystemBackend(root, virtual_mode=True)).write("/a", "1").error is None
    assert (root / "a").read_text() == "1"
    with pytest.raises(threadkeep.InvalidInput, match="StateBackend"):
        db.backend(StateBackend())

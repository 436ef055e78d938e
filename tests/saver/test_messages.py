"""What comes back is what was saved."""

import base64
import copy
import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from tests.saver.support import (
    Writer,
    ai,
    all_channels,
    ask,
    chat,
    contents,
    dialogue,
    human,
    pipeline,
    reply,
    say,
    stored,
    texts,
    thread,
)


def tool_request():
    return AIMessage(
        [{"type": "text", "text": "looking"}],
        id="request",
        tool_calls=[{"name": "weather", "args": {"cities": ["Oslo"]}, "id": "call-1"}],
        additional_kwargs={"review": {"state": "open"}},
    )


EDITS = {
    "content": lambda message: setattr(message, "content", "withdrawn"),
    "content_block": lambda message: message.content[0].update(text="LOOKING"),
    "tool_argument": lambda message: message.tool_calls[0]["args"]["cities"].append("Lima"),
    "nested_kwarg": lambda message: message.additional_kwargs["review"].update(state="done"),
}


@all_channels
def test_caller_mutates_returned_state(open_saver, schema):
    """Changing objects that I passed in or got back does not change the saved conversation."""
    expected = {"messages": [tool_request(), human("a"), ai("re a")], "notes": {"tags": ["x"]}}

    def scribble(values):
        for edit in reversed(EDITS.values()):
            edit(values["messages"][0])
        values["messages"].pop()
        values["notes"]["tags"].append("y")

    with open_saver() as saver:
        graph = chat(saver, schema)
        scribble(graph.invoke({"messages": [tool_request(), human("a")], "notes": {"tags": ["x"]}}, thread()))
        for read in (graph.get_state, graph.get_state, lambda config: next(graph.get_state_history(config))):
            values = read(thread()).values
            assert values == expected
            scribble(values)
        say(graph, thread(), "b")
    expected["messages"] += [human("b"), ai("re b")]
    with open_saver() as saver:
        assert chat(saver, schema).get_state(thread()).values == expected


@pytest.mark.parametrize("written_back", [True, False], ids=["written_back", "left_in_list"])
@pytest.mark.parametrize("edit", EDITS)
def test_message_edited_in_place(open_saver, edit, written_back):
    """When a node edits an older message object, later checkpoints show the edit and earlier ones do not."""
    before = [tool_request(), human("a"), ai("re a")]
    after = [*copy.deepcopy(before), ai("revised")]
    EDITS[edit](after[0])

    def revise(state):
        first = state["messages"][0]
        EDITS[edit](first)
        return {"messages": [first, ai("revised")] if written_back else [ai("revised")]}

    def check(graph):
        for name in ("one run", "two runs"):
            latest, previous = list(graph.get_state_history(thread(name)))[:2]
            assert (latest.values["messages"], previous.values["messages"]) == (after, before)

    with open_saver() as saver:
        graph = pipeline(saver, reply, revise)
        # durability="sync" has each checkpoint saved before the next node can touch its objects.
        graph.invoke({"messages": [tool_request(), human("a")]}, thread("one run"), durability="sync")
        graph.invoke({"messages": [tool_request(), human("a")]}, thread("two runs"), interrupt_before=["revise"])
        graph.invoke(None, thread("two runs"), durability="sync")
        check(graph)
    with open_saver() as saver:
        check(pipeline(saver, reply, revise))


@all_channels
def test_remove_all_then_summary(open_saver, schema):
    """After I replace a conversation with a summary, the old messages stay gone but remain in its history."""

    def check(graph):
        assert texts(graph, thread()) == ["summary", "re c", *dialogue("d", "e")]
        assert texts(graph, before) == dialogue("a", "b", "c")

    with open_saver() as saver:
        graph = chat(saver, schema)
        say(graph, thread(), "a", "b", "c")
        before = graph.get_state(thread()).config
        graph.update_state(thread(), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ai("summary"), ai("re c")]})
        assert texts(graph, thread()) == ["summary", "re c"]
        say(graph, thread(), "d", "e")
        check(graph)
    with open_saver() as saver:
        check(chat(saver, schema))


@pytest.mark.parametrize(
    "text",
    ["left\x00right", "left\\u0000right", "\ufeffe\u0301 \u00e9 \u6f22 \U0001f9f5\r\n", "left\ud83dright"],
    ids=["nul", "escaped_nul", "non_ascii", "lone_surrogate"],
)
def test_nul_and_surrogate_text(open_saver, text):
    """Odd characters in a tool's output neither fail the run nor cost me any of the text around them."""
    serde = JsonPlusSerializer()
    # The default serializer swaps a lone surrogate for a placeholder. All other text must come back unchanged.
    allowed = ([text] * 3, [serde.loads_typed(serde.dumps_typed(text))] * 3)

    def tool(state):
        result = ToolMessage(text, id="result", tool_call_id="call-1", artifact={"raw": text})
        return {"messages": [result], "notes": text}

    def read(saver):
        values = pipeline(saver, tool).get_state(thread()).values
        return [values["messages"][-1].content, values["messages"][-1].artifact["raw"], values["notes"]]

    with open_saver() as saver:
        say(pipeline(saver, tool), thread(), "fetch")
        live = read(saver)
        assert live in allowed
    with open_saver() as saver:
        assert read(saver) == live


def test_large_message_stored_repeatedly(open_file):
    """An attachment takes up disk space when I send it, not again on every later step."""
    attachment = base64.b64encode(random.Random(0).randbytes(750_000)).decode()  # will not compress away
    lines = [f"question {n}" for n in range(6)]

    with open_file() as saver:
        chat(saver).invoke({"messages": [HumanMessage(attachment, id="attachment"), human("look")]}, thread())
    first_turn = open_file.size()
    with open_file() as saver:
        for line in lines:
            chat(saver).invoke(ask(line), thread())
    copies_added = (open_file.size() - first_turn) / len(attachment)
    with open_file() as saver:
        first, *rest = contents(chat(saver).get_state(thread()).values)
    intact = first == attachment  # kept out of the assert, which would print a megabyte
    assert intact
    assert rest == dialogue("look", *lines)
    assert copies_added < 0.5


KEPT_PARTS = {
    "message": lambda message: message,
    "fields": lambda message: message.__dict__,
    "extras": lambda message: message.model_extra,
    "fields_set": lambda message: message.model_fields_set,
    "nested": lambda message: message.tool_calls[0]["args"]["cities"],
}


@pytest.mark.parametrize("part", KEPT_PARTS)
def test_no_part_of_a_message_that_i_still_hold_is_returned_again(open_file, part):
    with open_file() as saver:
        config = Writer(saver).put({"messages": [tool_request()]})
        held = KEPT_PARTS[part](stored(saver, config)["messages"][0])
        assert KEPT_PARTS[part](stored(saver, config)["messages"][0]) is not held


SCRIBBLES = {
    **EDITS,
    "extra": lambda message: setattr(message, "mood", "glad"),
    "fields_set": lambda message: message.model_fields_set.discard("name"),
    "tuple": lambda message: setattr(message, "invalid_tool_calls", ()),
}


@pytest.mark.parametrize("scribble", SCRIBBLES)
def test_a_message_that_i_changed_and_let_go_of_is_not_returned_again(open_file, scribble):
    with open_file() as saver:
        config = Writer(saver).put({"messages": [tool_request()]})
        SCRIBBLES[scribble](stored(saver, config)["messages"][0])
        (message,) = stored(saver, config)["messages"]
    assert (repr(message), message.model_fields_set) == (repr(tool_request()), set(AIMessage.model_fields))


def test_a_dict_message_is_fresh_whether_i_keep_a_part_of_it_or_change_it(open_file):
    message = {"role": "user", "content": [{"type": "text", "text": "a"}]}
    with open_file() as saver:
        config = Writer(saver).put({"messages": [message]})
        held = stored(saver, config)["messages"][0]["content"]
        assert stored(saver, config)["messages"][0]["content"] is not held
        stored(saver, config)["messages"][0]["content"][0]["text"] = "b"
        assert stored(saver, config) == {"messages": [message]}


class Bag:
    pass


def with_a_deleted_key():
    table = {"gone": 0, "state": "open", "by": "me"}
    del table["gone"]
    return table


def of_an_instance():
    bag = Bag()
    bag.state, bag.by = "open", "me"
    return vars(bag)


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"state": "open", "by": "me"},
        lambda: {1: 2, "state": "open", "by": "me"},
        lambda: {**dict.fromkeys(map(str, range(300))), "state": "open", "by": "me"},
        with_a_deleted_key,
        of_an_instance,
    ],
    ids=["plain", "mixed_keys", "wide", "deleted_key", "instance"],
)
def test_edits_show_however_the_interpreter_lays_a_dict_out(open_file, make):
    table, message = make(), human("b")
    message.additional_kwargs["review"] = table
    edits = [dict, dict, lambda t: t.update(state="done"), lambda t: t.update(state=t.pop("state")), dict.popitem]
    with open_file() as saver:
        writer = Writer(saver)
        for edit in [*edits, lambda t: t.update(late=[]), lambda t: t["late"].append(1), dict.clear]:
            edit(table)
            found = saver.get_tuple(writer.put({"messages": [human("a"), message]}))
            read = found.checkpoint["channel_values"]["messages"][1].additional_kwargs["review"]
            assert list(read.items()) == list(table.items())

"""Any value reads back as the stock serializer would return it, types included."""

import dataclasses
import enum
import itertools
from collections import OrderedDict, deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import messages as lc
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Interrupt, Overwrite, Send
from pydantic import BaseModel

from tests.saver.support import Writer, human, stored

SERDE = JsonPlusSerializer()
NAMES = itertools.count()


class Colour(enum.StrEnum):
    RED = "red"


class Note(BaseModel):
    body: object = None


@dataclasses.dataclass
class Box:
    held: object


class Flagged(lc.HumanMessage):
    flag: bool = False


def exactly(value):
    """Tells apart what `==` does not: 1 and True, 0.0 and -0.0, the order of keys, automatic ids."""
    if isinstance(value, BaseModel):
        return type(value), exactly(value.__dict__), exactly(value.__pydantic_extra__), sorted(value.model_fields_set)
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(part)) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [exactly(part) for part in value]
    if isinstance(value, Send):
        return Send, value.node, exactly(value.arg), value.timeout
    if dataclasses.is_dataclass(value):
        return type(value), [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return type(value), repr(value)


def as_stock(value):
    return exactly(SERDE.loads_typed(SERDE.dumps_typed(value)))


def edited(message, **fields):
    message.__dict__.update(fields)
    return message


texts = st.text(max_size=8) | st.text(max_size=3).map(lambda text: text * 9000) | st.just("lone \ud83d")
plain = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | texts | st.binary(max_size=300)
leaves = (
    plain | st.datetimes() | st.uuids() | st.decimals(allow_nan=False) | st.sampled_from([Colour.RED, bytearray(b"x")])
)
keys = st.text(max_size=4) | st.integers(-5, 5) | st.sampled_from([None, 1.5, b"k", (1, 2), "role", "content"])
ids = st.sampled_from([None, "a", "b"])


def containers(inner):
    fields = st.dictionaries(st.text(max_size=3), inner, max_size=3)
    calls = st.lists(st.fixed_dictionaries({"args": fields, "name": st.just("f"), "id": ids}), max_size=2)
    return st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=3).map(lambda parts: parts * 9),
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=2).map(deque),
        st.dictionaries(keys, inner, max_size=4),
        inner.map(lambda part: {f"key {n}": part if n % 7 == 0 else n for n in range(40)}),
        fields.map(OrderedDict),
        st.builds(lambda content: {"role": "user", "content": content}, inner),
        st.one_of(st.builds(wrap, inner) for wrap in (Box, Overwrite, _DeltaSnapshot, Interrupt)),
        st.builds(Send, st.just("node"), inner, timeout=st.sampled_from([None, 2.0])),
        st.builds(Note, body=inner),
        st.builds(lc.HumanMessage, st.text(), id=ids, additional_kwargs=fields),
        st.builds(Flagged, st.text(), id=ids),
        st.builds(lc.AIMessage, st.text(), id=ids, tool_calls=calls),
        st.builds(lambda extra: lc.SystemMessage("s", id="s", extra=extra), inner),
        st.builds(lambda artifact: lc.ToolMessage("t", id="t", tool_call_id="c", artifact=artifact), inner),
        st.builds(lambda given: edited(lc.AIMessage("a", id="a"), tool_calls=given), calls),
    )


def is_storable(value):
    try:
        SERDE.dumps_typed(value)
    except TypeError:
        return False
    return True


values = st.recursive(leaves, containers, max_leaves=12).filter(is_storable)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@settings(max_examples=250)
@given(first=values, second=values)
def test_arbitrary_values(open_file, first, second):
    with open_file() as saver, open_file(cache_bytes=0) as cold:
        writer = Writer(saver, next(NAMES))
        for state in ({"a": first, "messages": [second]}, {"a": [second, first], "messages": [second, first]}):
            config = writer.put(state)
            writes = [("messages", first), ("b", second)]
            saver.put_writes(config, writes, "task")
            for reader in (saver, cold):
                found = reader.get_tuple(config)
                assert exactly(found.checkpoint["channel_values"]) == as_stock(state)
                assert [exactly(write[2]) for write in found.pending_writes] == [as_stock(value) for _, value in writes]


RAW_CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
UNSTABLE = {
    "calls_only_in_kwargs": lambda: edited(lc.AIMessage("", id="a"), additional_kwargs={"tool_calls": [RAW_CALL]}),
    "usage_out_of_order": lambda: edited(
        lc.AIMessage("", id="a"), usage_metadata={"total_tokens": 3, "output_tokens": 2, "input_tokens": 1}
    ),
    "tool_content_not_text": lambda: edited(lc.ToolMessage("", id="a", tool_call_id="c"), content=7),
    "invalid": lambda: edited(lc.HumanMessage("", id="a"), content=None),
    "chunk": lambda: lc.AIMessageChunk("x", id="a"),
}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("case", UNSTABLE)
def test_messages_that_validators_change(saver, case):
    state = {"messages": [human("a"), UNSTABLE[case]()]}
    for _ in range(2):
        assert exactly(stored(saver, Writer(saver).put(state))) == as_stock(state)


@pytest.mark.parametrize("before, after", [(1, True), (1, 1.0), (0.0, -0.0), ("a", b"a"), ([], {})])
@pytest.mark.parametrize(
    "holder", [lambda part: lc.HumanMessage("m", id="m", additional_kwargs=part), Box, lambda part: Note(body=part)]
)
def test_an_edit_that_equality_would_miss(open_file, holder, before, after):
    part = {"value": before}
    state = {"messages": [human("a"), held := holder(part)]}
    with open_file() as saver:
        writer = Writer(saver)
        writer.put(state)
        getattr(held, "additional_kwargs", part)["value"] = after
        assert exactly(stored(saver, writer.put(state))) == as_stock(state)


def test_a_value_that_grows_deeper_at_each_step_always_reads_back(open_file):
    with open_file() as saver:
        writer, value = Writer(saver), [human("leaf")]
        for _ in range(115):
            value = [human("first"), {"inner": value}]
            config = writer.put({"notes": value})
    with open_file() as saver:
        assert SERDE.dumps_typed(stored(saver, config)["notes"]) == SERDE.dumps_typed(value)


def calling(arguments):
    call = {**RAW_CALL, "function": {"name": "f", "arguments": arguments}}
    return edited(lc.AIMessage("", id="a"), additional_kwargs={"tool_calls": [call]})


def typed_call(kind):
    return edited(lc.AIMessage("", id="a"), tool_calls=[{"name": "f", "args": {}, "id": "c", "type": kind}])


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    "make, left_alone, changed",
    [
        (calling, "[1]", "{ }"),
        (typed_call, "tool_call", "functions"),
        (lambda id: edited(human("a"), id=id), "7", 7),
    ],
)
def test_a_message_is_not_judged_by_one_that_only_looks_like_it(open_file, make, left_alone, changed):
    state = {"messages": [make(left_alone), make(changed)]}
    with open_file() as saver:
        assert exactly(stored(saver, Writer(saver).put(state))) == as_stock(state)

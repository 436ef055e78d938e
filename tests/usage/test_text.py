import collections
import datetime
import enum
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from threadkeep import InvalidInput, cap_carry, estimate_tokens

TEXT = st.text(st.characters(codec=None, exclude_categories=()) | st.sampled_from('"\\\n\x0b\x7f\ud800北'))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner), max_leaves=8)


def length(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))


def assert_measured_exactly(entries):
    assert cap_carry(entries, length(entries)) == entries
    assert cap_carry(entries, length(entries) - 1) == entries[1:]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_a_carry_is_measured_as_json_writes_it(entries):
    assert_measured_exactly(entries)


def test_floats_and_unusual_types_are_measured_as_json_writes_them():
    floats = [sign * digits * 10.0**power for sign in (1, -1) for digits in (0, 1, 1.25) for power in range(-110, 110)]
    unusual = [enum.IntEnum("N", "a").a, enum.Enum("S", {"a": "é\n"}, type=str).a, collections.OrderedDict(a=(1, 2))]
    for value in [*floats, *unusual, datetime.date(2020, 1, 2), 10**30, -(2**63), "".join(map(chr, range(300)))]:
        assert_measured_exactly([value])


def test_the_cap_stops_at_the_first_misfit_and_leaves_its_argument():
    entries = ["a", "b" * 70_000, "c", "d"]
    assert cap_carry(entries) == ["c", "d"]
    assert cap_carry(entries[:2]) == []
    assert len(entries) == 4
    assert cap_carry(["x" * 65_532]) and not cap_carry(["x" * 65_533])


def test_bad_input_is_refused():
    cyclic = []
    cyclic.append(cyclic)
    for call in (cap_carry, estimate_tokens):
        with pytest.raises(InvalidInput, match="cyclic"):
            call(cyclic)
    with pytest.raises(InvalidInput, match="not a str"):
        cap_carry("abc")
    with pytest.raises(InvalidInput, match="negative"):
        cap_carry([], limit=-1)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("", 0), ("abcd", 1), ("abcde", 2), ("éééé", 1), ("北京。", 3), ("ひらカナ한글𠀀", 7), ("hi 北\ud800", 2)],
)
def test_text_is_estimated(text, tokens):
    assert estimate_tokens(text) == tokens


def test_a_tool_call_counts_once_in_any_spelling():
    arguments = {"city": "北京" * 10}
    text = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    block = {"type": "tool_use", "id": "1", "name": "find", "input": arguments}
    spellings = [
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": text}}]},
        {"role": "assistant", "content": [block]},
        {"type": "function_call", "call_id": "1", "name": "find", "arguments": text},
        AIMessage("", tool_calls=[{"id": "1", "name": "find", "args": arguments}]),
        AIMessage([block], tool_calls=[{"id": "1", "name": "find", "args": arguments}]),
    ]
    assert {estimate_tokens(message) for message in spellings} == {estimate_tokens("find" + text)}


def test_a_list_is_the_sum_of_its_messages_and_an_image_has_a_flat_price():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
    messages = [HumanMessage("a"), {"role": "user", "content": [{"type": "text", "text": "b"}, image]}]
    assert estimate_tokens(messages) == 1 + 1 + 1000

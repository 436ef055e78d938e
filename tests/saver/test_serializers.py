"""The serializer that the user chose decides what is written and what is revived."""

import gc
import hashlib
import os
import pickle

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import threadkeep
from tests.saver.support import Writer, all_channels, human, noise, pipeline, stored, thread

PLACES = ("input", "argument", "result", "artifact", "channel", "question", "answer")
SECRETS = {place: hashlib.sha256(place.encode()).hexdigest()[:24] for place in PLACES}


def call_tool(state):
    call = {"name": "lookup", "args": {"account": SECRETS["argument"]}, "id": "call-1"}
    result = ToolMessage(SECRETS["result"], id="result", tool_call_id="call-1", artifact=[SECRETS["artifact"]])
    return {"messages": [AIMessage("", id="request", tool_calls=[call]), result], "notes": SECRETS["channel"]}


def confirm(state):
    return {"messages": [HumanMessage(interrupt(SECRETS["question"]), id="answer")]}


def handle_secrets(saver, schema):
    graph = pipeline(saver, call_tool, confirm, schema=schema)
    graph.invoke({"messages": [HumanMessage(SECRETS["input"], id="input")]}, thread())
    graph.invoke(Command(resume=SECRETS["answer"]), thread())


def everything(saver):
    return repr([(saved.checkpoint, saved.pending_writes) for saved in saver.list(thread())])


def secrets_in(text):
    return [place for place, secret in SECRETS.items() if secret in text]


def encrypted(key):
    return EncryptedSerializer.from_pycryptodome_aes(key=key * 32)


class Masking:
    """A serializer that masks each secret as it is written."""

    inner = JsonPlusSerializer()

    def dumps_typed(self, value):
        kind, data = self.inner.dumps_typed(value)
        for place, secret in SECRETS.items():
            data = data.replace(secret.encode(), f"<{place}>".ljust(len(secret)).encode())
        return f"masked-{kind}", data

    def loads_typed(self, typed):
        kind, data = typed
        assert kind.startswith("masked-"), "given bytes that this serializer did not write"
        return self.inner.loads_typed((kind.removeprefix("masked-"), data))


@all_channels
def test_serializer_bypassed_custom(open_saver, schema):
    """Every value in my state and pending writes is stored as my own serializer wrote it."""
    with open_saver(serde=Masking()) as saver:
        handle_secrets(saver, schema)
    with open_saver(serde=Masking()) as saver:
        text = everything(saver)
    assert secrets_in(text) == []
    assert [place for place in PLACES if f"<{place}>" not in text] == []


@all_channels
def test_serializer_bypassed_encrypted(open_file, schema):
    """With an encrypting serializer no file holds my values in the clear, and only my key reads them back."""
    with open_file(serde=encrypted(b"k")) as saver:
        handle_secrets(saver, schema)
    files = open_file.files()
    assert files
    assert secrets_in("".join(path.read_bytes().decode("latin-1") for path in files)) == []
    for wrong in (encrypted(b"x"), None):
        with pytest.raises(threadkeep.Sealed), open_file(serde=wrong) as saver:
            everything(saver)
    with open_file(serde=encrypted(b"k")) as saver:
        assert secrets_in(everything(saver)) == list(PLACES)


class Ticket(BaseModel):
    number: int


def test_allowlist_ignored(open_saver):
    """A strict serializer revives my class only through the copy of the saver that was told to allow it."""
    with open_saver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)) as strict:
        # In strict mode, LangGraph makes such a copy whenever it compiles a graph.
        allowing = strict.with_allowlist([(Ticket.__module__, "Ticket")])
        config = Writer(allowing).put({"messages": [human("a"), Ticket(number=7)]})
        for _ in range(2):
            assert stored(allowing, config) == {"messages": [human("a"), Ticket(number=7)]}
            assert stored(strict, config) == {"messages": [human("a"), {"number": 7}]}
        del allowing
        gc.collect()
        assert stored(strict, Writer(strict, "later").put({"notes": "still open"})) == {"notes": "still open"}


class Counting:
    """A serializer with a nonce, as an encrypting one has, so that its output never repeats."""

    def __init__(self):
        self.dumps = 0

    def dumps_typed(self, value):
        self.dumps += 1
        return "counted", os.urandom(8) + pickle.dumps(value)[::-1]

    def loads_typed(self, typed):
        return pickle.loads(typed[1][8:][::-1])


def test_custom_serializer_is_asked_only_about_what_changed(open_file):
    serde = Counting()
    values = {"messages": [human(n) for n in map(str, range(200))], "files": {f"f{n}": (n, {n}) for n in range(50)}}
    with open_file(serde=serde) as saver:
        config = Writer(saver).put(values)
    with open_file(serde=serde) as saver:
        loaded = stored(saver, config)
        assert loaded == values
        loaded["messages"][7].content = "edited"
        serde.dumps = 0
        assert stored(saver, Writer(saver).put(loaded)) == loaded
        assert serde.dumps == 2  # the edited message, and the checkpoint's header


def test_custom_serializer_sees_keys_and_short_strings(open_file):
    values = {"notes": {"key-" + noise(n, 8): noise(-n, 8) for n in range(1, 40)}, "word": "short-one"}
    with open_file(serde=Counting()) as saver:
        assert stored(saver, Writer(saver).put(values)) == values
        config = Writer(saver, "small").put({"notes": {"tiny-key": [human("tiny-text")]}})
        assert stored(saver, config) == {"notes": {"tiny-key": [human("tiny-text")]}}
        assert not any(map(open_file.holds, ["key-", noise(-1, 8), "short-one", "tiny-key", "tiny-text"]))


def test_pickle_fallback_takes_what_msgpack_cannot(open_saver):
    cycle = []
    cycle.append(cycle)
    with open_saver(serde=JsonPlusSerializer(pickle_fallback=True)) as saver:
        values = stored(saver, Writer(saver).put({"number": 3j, "cycle": cycle}))
    assert values["number"] == 3j
    assert values["cycle"][0] is values["cycle"]


def test_a_serializers_own_hook_decides_how_messages_are_read(open_saver):
    with open_saver() as saver:
        config = Writer(saver).put({"messages": [human("a")]})
    with open_saver(serde=JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: f"ext {code}")) as saver:
        assert stored(saver, config) == {"messages": ["ext 5"]}

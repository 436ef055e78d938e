"""Ids, values and ways of calling that real programs bring."""

import sqlite3
import uuid
from contextlib import closing
from enum import StrEnum

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import threadkeep
from tests.saver.support import DeltaState, Writer, all_channels, ask, chat, dialogue, say, stored, texts, thread
from threadkeep.errors import Sealed


class Colour(StrEnum):
    RED = "red"


class Rated(AIMessage):
    stars: int = 0


@all_channels
@pytest.mark.parametrize("place", ["metadata", "configurable"])
def test_a_run_named_by_a_uuid_is_rolled_back_whole(open_file, schema, place):
    run, config = uuid.uuid4(), thread(uuid.uuid4())
    with open_file() as saver:
        say(graph := chat(saver, schema), config, "a")
        kept = [found.checkpoint["id"] for found in saver.list(config)]
        graph.invoke(ask("b"), {**config, place: {**config.get(place, {}), "run_id": run}})
        saver.delete_for_runs([run])
        assert [found.checkpoint["id"] for found in saver.list(config)] == kept
        say(graph, config, "c")
        assert texts(graph, config) == dialogue("a", "c")


@pytest.mark.parametrize("name", [7, 0, uuid.UUID(int=5)])
def test_a_thread_id_that_is_not_a_string(open_file, name):
    with open_file() as saver:
        say(graph := chat(saver), thread(name), "a")
        saver.copy_thread(name, 8)
        saver.prune([name])
        assert texts(graph, thread(str(name))) == texts(graph, thread(8)) == dialogue("a")
        saver.delete_thread(name)
        assert saver.get_tuple(thread(name)) is None


@pytest.mark.parametrize("allowed", [True, None], ids=["lax", "strict"])
def test_unusual_values_read_back_as_the_serializer_would(open_file, allowed):
    serde, text = JsonPlusSerializer(allowed_msgpack_modules=allowed), AIMessage("said").text
    edited = AIMessage("edited", id="e")
    edited.content, edited.additional_kwargs["colour"] = text, Colour.RED
    values = {
        "messages": [
            *(Rated("good", stars=5, id="r"), HumanMessage("hi", id="h", mood="calm"), AIMessageChunk("ch", id="c")),
            *(edited, ToolMessage("done", tool_call_id="1", artifact={1, 2}, id="t")),
            *({"role": "user", "content": text}, text, "cut \ud83d", ("user", Colour.RED)),
        ],
        "text": text,
        "keys": {text: 1, Colour.RED: [text] * 20},
    }
    expected = serde.loads_typed(serde.dumps_typed(values))
    with open_file(serde=serde) as saver:
        config = Writer(saver).put(values)
        warm = stored(saver, config)
    with open_file(serde=serde) as saver:
        for found in (warm, stored(saver, config)):
            assert serde.dumps_typed(found) == serde.dumps_typed(expected)
            assert repr(found) == repr(expected)


@pytest.mark.parametrize("text", [AIMessage("said").text, "cut \ud83d"], ids=["subclass", "surrogate"])
@pytest.mark.parametrize("serde", [None, JsonPlusSerializer()], ids=["none", "default"])
def test_unusual_text_is_text_to_every_reader(sqlite_url, text, serde):
    message, expected = {"role": "user", "content": text}, text.replace("\ud83d", "?")
    with threadkeep.open(sqlite_url, serde=serde) as db:
        Writer(db.saver(), "graph").put({"messages": [message]})
        db.session("loop", create=True).append(message)
        for session in db.sessions():
            assert [session.title, session.messages()[0].text] == [expected] * 2
        assert len(db.search(expected.strip(" ?"))) == 2


def test_the_inherited_walk_over_a_pruned_delta_channel(open_file):
    """Agent Server's adapter does not forward `get_delta_channel_history`."""
    with open_file() as saver:
        for line in "abcdefg":
            say(chat(saver, DeltaState), thread(), line)
            saver.prune(["t"])
            query = {"config": saver.get_tuple(thread()).config, "channels": ["messages"]}
            assert BaseCheckpointSaver.get_delta_channel_history(saver, **query) == saver.get_delta_channel_history(
                **query
            )


@all_channels
def test_an_encrypted_thread_among_several_savers(sqlite_url, schema):
    def encrypting(key):
        return EncryptedSerializer.from_pycryptodome_aes(key=key * 32)

    with threadkeep.open(sqlite_url) as db:
        graphs = [chat(db.saver(serde=encrypting(b"k")), schema) for _ in range(2)]
        for turn, line in enumerate(lines := "abcdefghijklmnopqrstuvwx"):
            say(graphs[turn % 2], thread(), line)
        for stranger in (db.saver(), db.saver(serde=encrypting(b"x"))):
            with pytest.raises(Sealed):
                Writer(stranger).put({"notes": 1})
        assert [texts(graph, thread()) for graph in graphs] == [dialogue(*lines)] * 2


@all_channels
@pytest.mark.parametrize("later", ["c", "cdefghijklmnopqrstuvwxyz"], ids=["same_log", "folded"])
def test_an_old_copy_restored_under_a_warm_cache(open_file, tmp_path, schema, later):
    def copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    with open_file() as saver, open_file() as other:
        say(graph := chat(saver, schema), thread(), "a", "b")
        copy(open_file.url, tmp_path / "old.db")
        say(graph, thread(), *later)
        copy(tmp_path / "old.db", open_file.url)
        say(chat(other, schema), thread(), *later.upper())  # the same item numbers, for other messages
        say(graph, thread(), "c")
        assert texts(graph, thread()) == texts(chat(other, schema), thread()) == dialogue("a", "b", *later.upper(), "c")

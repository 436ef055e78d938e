import gc
import json
import logging
import os
import sqlite3
import zlib
from contextlib import closing
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path

import ormsgpack
import psycopg
import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.postgres import ShallowPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import TASKS, _DeltaSnapshot
from langgraph.types import Command, Send

import threadkeep
from tests.transfer.support import (
    AES,
    PLAIN,
    approval,
    chat,
    config,
    contents,
    delta_chat,
    our_saver,
    put,
    stock_saver,
    talk,
)
from threadkeep.transfer import inbound


class Zipped(JsonPlusSerializer):
    def dumps_typed(self, value):
        tag, data = super().dumps_typed(value)
        return f"zipped {tag}", zlib.compress(data)

    def loads_typed(self, typed):
        return super().loads_typed((typed[0].removeprefix("zipped "), zlib.decompress(typed[1])))


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def assert_same(stock, url, serde=None):
    with stock_saver(stock, serde) as theirs, our_saver(url, serde) as ours:
        assert contents(ours) == contents(theirs)


@pytest.fixture
def small_commits(monkeypatch):
    monkeypatch.setattr(inbound, "COMMIT_ENTRIES", 7)
    monkeypatch.setattr(inbound, "THREAD_BYTES", 1)


def test_every_checkpoint_reads_back_and_a_paused_thread_resumes(stock, url):
    with stock_saver(stock) as saver:
        approval(saver).invoke({"messages": ["hello"]}, config("paused"))
        talk(chat(saver), "chat", 3)
        said = talk(delta_chat(saver), "delta", 7)
        count = len(contents(saver))
    report = threadkeep.copy(stock, url)
    assert (report.threads, report.copied, report.checkpoints, report.failed) == (3, 3, count, {})
    assert_same(stock, url)
    with our_saver(url) as saver:
        assert approval(saver).invoke(Command(resume="yes"), config("paused"))["approved"] == "yes"
        assert talk(delta_chat(saver), "delta")[:-2] == said


@pytest.mark.parametrize(
    "serde", [AES, Zipped(), EncryptedSerializer(AES.cipher, Zipped())], ids=["aes", "own", "both"]
)
def test_a_serializer_keeps_hiding_what_it_hid(stock, sqlite_url, tmp_path, serde):
    with stock_saver(stock, serde) as saver:
        approval(saver).invoke({"messages": ["a secret question"]}, config("paused"))
        talk(delta_chat(saver), "delta", 4)
    assert all("serializer" in reason for reason in threadkeep.copy(stock, sqlite_url).failed.values())
    assert threadkeep.copy(stock, sqlite_url, serde=serde).copied == 2
    assert_same(stock, sqlite_url, serde)
    with our_saver(sqlite_url) as saver, pytest.raises(threadkeep.Sealed):
        saver.get_tuple(config("paused"))
    back = str(tmp_path / "back.db")
    assert len(threadkeep.copy(sqlite_url, back, format="langgraph").failed) == 2
    assert threadkeep.copy(sqlite_url, back, format="langgraph", serde=serde).copied == 2
    assert_same(back, sqlite_url, serde)
    assert b"secret question" not in Path(back).read_bytes() + Path(sqlite_url).read_bytes()


def test_the_garbage_collector_is_left_as_it_was(stock_file, tmp_path):
    thresholds = gc.get_threshold()
    with stock_saver(stock_file) as saver:
        put(saver, "a", {"count": 1})

    def copy(name, meanwhile):
        threadkeep.copy(
            stock_file, tmp_path / name, progress=lambda _: gc.get_threshold() != thresholds and meanwhile()
        )

    copy("outer", lambda: threadkeep.copy(stock_file, tmp_path / "inner"))
    with pytest.raises(ZeroDivisionError):
        copy("failed", lambda: 1 / 0)
    assert (gc.get_threshold(), (tmp_path / "inner").exists()) == (thresholds, True)
    try:
        copy("overruled", lambda: gc.set_threshold(1234))
        assert gc.get_threshold()[0] == 1234
    finally:
        gc.set_threshold(*thresholds)


def test_a_wrong_key_is_named(stock_file, sqlite_url):
    with stock_saver(stock_file, AES) as saver:
        talk(chat(saver), "a")
    other = EncryptedSerializer.from_pycryptodome_aes(key=b"x" * 16)
    assert "another key" in threadkeep.copy(stock_file, sqlite_url, serde=other).failed["a"]


def test_running_again_picks_up_only_what_is_new(stock, url):
    with stock_saver(stock) as saver:
        talk(chat(saver), "chat")
        talk(chat(saver), "still")
        approval(saver).invoke({"messages": ["hello"]}, config("paused"))
        asked = put(saver, "asked", {})
        saver.put_writes(asked, [("__interrupt__", "first")], "task")
        threadkeep.copy(stock, url)
        assert threadkeep.copy(stock, url).unchanged == 4
        before = len(contents(saver))
        talk(chat(saver), "chat")
        approval(saver).invoke(Command(resume="yes"), config("paused"))
        saver.put_writes(asked, [("__interrupt__", "second")], "task")
        report = threadkeep.copy(stock, url)
        assert (report.copied, report.unchanged, report.checkpoints) == (3, 1, len(contents(saver)) - before)
    assert_same(stock, url)


def test_a_thread_that_went_on_at_the_destination_is_left_alone(stock_file, url):
    with stock_saver(stock_file) as theirs, our_saver(url) as ours:
        talk(chat(theirs), "a")
        threadkeep.copy(stock_file, url)
        talk(chat(ours), "a")
        ours.prune(["a"])
        kept = contents(ours)
        assert threadkeep.copy(stock_file, url).unchanged == 1
        talk(chat(theirs), "a")
        assert "its own steps" in threadkeep.copy(stock_file, url).failed["a"]
        assert contents(ours) == kept


def test_an_interrupted_copy_resumes(stock, sqlite_url, small_commits):
    with stock_saver(stock) as saver:
        said = talk(delta_chat(saver), "long", 9)

    def stop(report):
        if report.checkpoints > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threadkeep.copy(stock, sqlite_url, progress=stop)
    assert 0 < threadkeep.copy(stock, sqlite_url).checkpoints < 27 - 10
    assert_same(stock, sqlite_url)
    with threadkeep.open(sqlite_url) as db:
        assert delta_chat(db.saver()).get_state(config("long")).values["messages"] == said


@pytest.mark.parametrize("damage", ["x'c1'", "x'01'", "NULL", "substr(checkpoint, 1, 200)", "CAST(x'ff' AS TEXT)"])
def test_a_damaged_thread_is_named_and_leaves_nothing(stock_file, sqlite_url, small_commits, caplog, damage):
    with stock_saver(stock_file) as saver:
        for thread in "abc":
            talk(chat(saver), thread, 4)
    newest = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = 'b'"
    sql(stock_file, f"UPDATE checkpoints SET checkpoint = {damage} WHERE checkpoint_id = ({newest})")
    with caplog.at_level(logging.WARNING):
        report = threadkeep.copy(stock_file, sqlite_url)
    assert (report.copied, list(report.failed)) == (2, ["b"])
    assert "'b' was not copied" in caplog.text
    with our_saver(sqlite_url) as saver:
        assert {key[0] for key in contents(saver)} == {"a", "c"}


def test_nothing_that_the_data_names_is_run_or_flattened(stock_file, sqlite_url, tmp_path):
    trap, back = tmp_path / "made", str(tmp_path / "back.db")
    call = ormsgpack.Ext(0, ormsgpack.packb(["os", "mkdir", str(trap)]))
    absent = ormsgpack.Ext(5, ormsgpack.packb(["not_installed", "Model", {"content": "x"}, "model_validate_json"]))

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(trap),)

    with stock_saver(stock_file, PLAIN) as saver:
        put(
            saver,
            "packed",
            {"call": call, "unknown": ormsgpack.Ext(99, b"\xc1"), "messages": [absent, HumanMessage("hi", id="1")]},
        )
        put(saver, "pickled", {"trap": Trap()})
    assert threadkeep.copy(stock_file, sqlite_url).copied == 2
    assert threadkeep.copy(sqlite_url, back, format="langgraph").copied == 2
    assert not trap.exists()
    packed = "SELECT checkpoint FROM checkpoints WHERE thread_id = 'packed'"
    assert sql(back, packed) == sql(stock_file, packed)


def test_pickled_checkpoints_go_in_and_out(stock, sqlite_url, tmp_path):
    values = {"part": Fraction(1, 3), "pair": (1, 2), "big": [2**80], "seed": _DeltaSnapshot([1]), "n": 1}
    values |= {"messages": [HumanMessage("hi", id="1")], TASKS: [Send("node", 1)]}
    with stock_saver(stock, PLAIN) as saver:
        saver.put_writes(put(saver, "a", values), [("part", Fraction(1, 2)), ("raw", bytearray(b"x"))], "task")
    assert threadkeep.copy(stock, sqlite_url).copied == 1
    assert_same(stock, sqlite_url, PLAIN)
    assert threadkeep.copy(sqlite_url, tmp_path / "back.db", format="langgraph").copied == 1
    assert_same(str(tmp_path / "back.db"), sqlite_url, PLAIN)


def test_messages_load_as_the_stock_saver_loads_them(stock_file, sqlite_url):
    edited = AIMessage("", id="1")
    edited.additional_kwargs["tool_calls"] = [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]
    invalid = ToolMessage("result", tool_call_id="c", id="3")
    invalid.status = "unheard of"
    with stock_saver(stock_file) as saver:
        put(saver, "a", {"messages": [AIMessage("", id="0"), edited, invalid, edited.model_copy(update={"id": "4"})]})
        put(saver, "b", {"messages": [edited, HumanMessage("old", id="2", example=False), {"role": "user"}]})
    threadkeep.copy(stock_file, sqlite_url)
    assert_same(stock_file, sqlite_url)


def test_an_old_file_with_json_and_no_task_paths(stock_file, sqlite_url, tmp_path):
    with stock_saver(stock_file) as saver:
        first = put(saver, "a", {}, v=1, pending_sends=[Send("node", 1)])
        saver.put_writes(first, [("n", 1)], "task")
        old = saver.get(put(saver, "json", {"messages": []}, v=1))
    old["channel_values"]["messages"].append(dumpd(HumanMessage("hi", id="1")))
    sql(
        stock_file,
        "UPDATE checkpoints SET type = 'json', checkpoint = ? WHERE thread_id = 'json'",
        json.dumps(old).encode(),
    )
    sql(stock_file, "ALTER TABLE writes DROP COLUMN task_path")
    assert threadkeep.copy(stock_file, sqlite_url).copied == 2
    assert_same(stock_file, sqlite_url)
    threadkeep.copy(sqlite_url, tmp_path / "back.db", format="langgraph")
    assert_same(str(tmp_path / "back.db"), sqlite_url)


def test_old_postgres_sends_come_from_the_parents_writes(postgres, stock_database, sqlite_url):
    with stock_saver(stock_database) as saver:
        first = put(saver, "a", {"n": [1]}, v=3)
        saver.put_writes(first, [(TASKS, Send("b", 2)), (TASKS, Send("a", 1))], "task")
        put(saver, "a", {"n": [2]}, first, "2.0", v=3)
        expected = contents(saver)
        saver.conn.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    threadkeep.copy(stock_database, sqlite_url)
    with our_saver(sqlite_url) as saver:
        assert contents(saver) == expected
        assert saver.get(config("a"))["channel_values"][TASKS] == [Send("b", 2), Send("a", 1)]


def test_postgres_switches_within_one_database(postgres, stock_database, sqlite_url):
    with stock_saver(stock_database) as saver:
        for _ in range(2):
            talk(chat(saver), "a")
            assert threadkeep.copy(stock_database, stock_database).checkpoints == 3
    assert_same(stock_database, stock_database)
    with pytest.raises(threadkeep.InvalidInput, match="both"):
        threadkeep.copy(stock_database, sqlite_url)
    assert threadkeep.copy(f"{stock_database}?schema=public", sqlite_url).checkpoints == 6
    with our_saver(stock_database) as saver:
        talk(chat(saver), "a")
    assert threadkeep.copy(stock_database, stock_database, format="langgraph").checkpoints == 3
    assert_same(stock_database, stock_database)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_shallow_tables_are_refused_by_name(postgres, stock_database, sqlite_url):
    with psycopg.connect(stock_database, autocommit=True) as connection:
        ShallowPostgresSaver(connection).setup()
    with pytest.raises(threadkeep.WrongFormat, match="ShallowPostgresSaver"):
        threadkeep.copy(stock_database, sqlite_url)


def test_owners_come_from_metadata_and_credentials_stay_behind(stock_file, db):
    with stock_saver(stock_file) as saver:
        talk(chat(saver), "a", user_id="ada", api_key="sk-1", model="m")
    assert threadkeep.copy(stock_file, db, threads=["a", "b"]).failed == {"b": "the source has no such thread"}
    metadata = db.for_user("ada").saver().get_tuple(config("a")).metadata
    assert (metadata["model"], "api_key" in metadata) == ("m", False)
    with pytest.raises(threadkeep.NotFound):
        db.for_user("bob").saver().get_tuple(config("a"))


@pytest.mark.parametrize("graph", [chat, delta_chat])
def test_a_copied_thread_is_a_session_like_any_other(stock_file, db, graph):
    with stock_saver(stock_file) as saver:
        said = talk(graph(saver), "a", 4)
    threadkeep.copy(stock_file, db)
    said += talk(graph(db.saver()), "a")[-2:]
    session = db.session("a")
    assert [message.id for message in session.messages()] == [message.id for message in said]
    assert (session.title, session.message_count, session.usage().calls) == ("a secret question", 10, 5)
    assert len(db.search("secret")) == 5


def test_times_and_usage_are_those_of_the_checkpoints(stock_file, db):
    first, last = datetime(2024, 5, 1, tzinfo=UTC), datetime(2024, 5, 3, tzinfo=UTC)
    question = HumanMessage("hi", id="1")
    reply = AIMessage("hello", id="2", usage_metadata={"input_tokens": 3, "output_tokens": 4, "total_tokens": 7})
    with stock_saver(stock_file) as saver:
        asked = put(saver, "a", {"messages": [question]}, ts=first.isoformat())
        threadkeep.copy(stock_file, db)
        saver.put_writes(asked, [("messages", [reply])], "task")
        put(saver, "a", {"messages": [question, reply]}, asked, ts=last.isoformat())
    threadkeep.copy(stock_file, db)
    session = db.session("a")
    assert [session.created_at, session.updated_at] == [m.created_at for m in session.messages()] == [first, last]
    assert {day: usage.output for day, usage in db.usage("day").items()} == {first.date(): 4}

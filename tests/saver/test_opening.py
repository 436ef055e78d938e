"""Opening and closing, and the ways in which a database or a value can be wrong."""

import asyncio
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

import threadkeep
from tests.saver.support import (
    Writer,
    chat,
    dialogue,
    fresh_processes,
    human,
    noise,
    running,
    say,
    stored,
    texts,
    thread,
)
from threadkeep.langgraph import ThreadkeepSaver


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_every_way_to_name_a_file(tmp_path, monkeypatch):
    path = tmp_path / "a b?.db"
    monkeypatch.setenv("THREADKEEP_URL", str(path))
    for n, url in enumerate([path, str(path), f"sqlite:///{path}", None]):
        with threadkeep.open(url) as db:
            say(chat(db.saver()), thread(), str(n))
            assert len(texts(chat(db.saver()), thread())) == 2 * n + 2
            assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_the_default_file_is_in_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("THREADKEEP_URL", raising=False)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    threadkeep.open().close()
    assert [path.parent.name for path in tmp_path.rglob("history.db")] == ["threadkeep"]


def test_in_memory_setup_and_closing_twice():
    async def use():
        async with ThreadkeepSaver.from_conn_string(":memory:") as saver:
            saver.setup()
            await saver.setup()
            await chat(saver).ainvoke({"messages": [human("a")]}, thread())
            assert texts(chat(saver), thread()) == dialogue("a")
        return saver

    saver = asyncio.run(use())
    saver.close()
    for call in (
        lambda: saver.get_tuple(thread()),
        lambda: Writer(saver).put({}),
        lambda: asyncio.run(saver.aget_tuple(thread())),
    ):
        with pytest.raises(threadkeep.Closed):
            call()


def test_importing_loads_no_framework():
    script = "import sys, threadkeep; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "threadkeep" in loaded
    assert not {"langgraph", "langchain_core", "pydantic", "psycopg", "asyncio"} & set(loaded)


def stock_database(path):
    with SqliteSaver.from_conn_string(path) as saver:
        say(chat(saver), thread(), "a")


def newer_database(path):
    threadkeep.open(path).close()
    sql(path, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda path: Path(path).write_text("Dear diary, " * 100), "not a threadkeep database"),
        (lambda path: sql(path, "CREATE TABLE recipes(name)"), "another program"),
        (stock_database, "threadkeep copy"),
        (newer_database, "format 2"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_untouched(open_file, make, cause):
    make(open_file.url)
    before = {path: path.read_bytes() for path in open_file.files()}
    with pytest.raises(threadkeep.WrongFormat, match=cause):
        open_file()
    assert {path: path.read_bytes() for path in open_file.files()} == before


def open_in_read_only_folder(folder):
    os.chdir(folder)
    if os.geteuid() == 0:  # permissions do not bind root
        threadkeep.open(":memory:").close()  # imports all that is needed, while it can be reached
        os.chroot(".")
        os.setuid(65534)
    for name in ("new.db", "history.db"):
        with pytest.raises(threadkeep.StorageError, match=name):
            threadkeep.open(name)


def test_a_read_only_folder(open_file):
    open_file().close()
    folder = Path(open_file.url).parent
    folder.chmod(0o555)
    with running(fresh_processes().Process(target=open_in_read_only_folder, args=(folder,))):
        pass
    assert [path.name for path in open_file.files()] == ["history.db"]


def fill_the_disk(open_file):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with open_file() as saver:
        writer = Writer(saver)
        writer.put({"notes": "first"})
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, hard))
        with pytest.raises(threadkeep.DiskFull):
            writer.put({"notes": noise(0, 4 << 20)})
        assert stored(saver, thread()) == {"notes": "first"}
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        writer.put({"notes": noise(0, 4 << 20)})


def test_a_full_disk_changes_nothing_and_the_write_can_be_made_again(open_file):
    with running(fresh_processes().Process(target=fill_the_disk, args=(open_file,))):
        pass
    with open_file() as saver:
        assert [found.checkpoint["channel_values"]["notes"] for found in saver.list(thread())] == [
            noise(0, 4 << 20),
            "first",
        ]


@pytest.mark.parametrize(
    "damage",
    [
        """UPDATE blocks SET data = CAST(
            substr(data, 1, 20) || iif(substr(data, 21, 1) = x'00', x'01', x'00') || substr(data, 22) AS BLOB)""",
        "DELETE FROM blocks",
    ],
    ids=["changed", "missing"],
)
def test_any_damaged_block_is_an_error_and_spares_other_threads(tmp_path, damage):
    original = tmp_path / "original.db"
    with threadkeep.open(original) as db:
        say(chat(db.saver()), thread(), *(noise(n) for n in range(6)))
    with threadkeep.open(original) as db:
        say(chat(db.saver()), thread(), "last")
        say(chat(db.saver()), thread("other"), "a")
    numbers = [number for (number,) in sql(original, "SELECT number FROM blocks WHERE thread = 't'")]
    assert len(numbers) > 4
    for number in numbers:
        (path := tmp_path / f"{number}.db").write_bytes(original.read_bytes())
        sql(path, f"{damage} WHERE thread = 't' AND number = {number}")
        with threadkeep.open(path) as db:
            with pytest.raises(threadkeep.Damaged, match="'t'"):
                list(db.saver().list(thread())), list(db.session("t").messages())
            assert texts(chat(db.saver()), thread("other")) == dialogue("a")
            db.saver().delete_thread("t")


def cyclic():
    value = {}
    value["left"] = value["right"] = [value]
    return value


@pytest.mark.parametrize(
    "make", [cyclic, object, lambda: 2**70, lambda: human("a").model_copy(update={"additional_kwargs": cyclic()})]
)
@pytest.mark.parametrize("channel", ["messages", "notes"])
def test_a_value_that_cannot_be_stored_changes_nothing(open_file, make, channel):
    with open_file() as saver:
        writer = Writer(saver)
        config = writer.put({"notes": "fine"})
        with pytest.raises(threadkeep.Unserializable):
            writer.put({channel: [human("a"), make()]})
        with pytest.raises(threadkeep.Unserializable):
            saver.put_writes(config, [("notes", 1), (channel, make())], "task")
        assert [(found.config, found.pending_writes) for found in saver.list(thread())] == [(config, [])]


@pytest.mark.parametrize("name", ["nul\0", "lone\ud83d", "x" * 2000])
def test_an_id_that_cannot_be_a_key_is_refused(saver, name):
    with pytest.raises(threadkeep.InvalidInput, match="thread id"):
        Writer(saver, name).put({})


def test_credentials_stay_out_of_metadata(saver):
    secret = ["api_key", "OPENAI_API_KEY", "password", "db_passwd", "access_token", "authToken", "token", "x-api-key"]
    secret += ["client_secret", "Authorization", "aws_secret_access_key", "apikey", "github_token", "private_key"]
    harmless = ["max_tokens", "token_limit", "model", "user_id", "author", "cache_key", "passage", "tokenizer"]
    config = {"configurable": {"thread_id": "t", **dict.fromkeys(secret[::2] + harmless, "value")}}
    say(chat(saver), {**config, "metadata": dict.fromkeys(secret[1::2], "value")}, "a")
    assert {name for name, value in saver.get_tuple(thread()).metadata.items() if value == "value"} == set(harmless)


def test_a_users_saver_cannot_reach_another_users_thread(db):
    say(chat(db.saver()), {"configurable": {"thread_id": "t", "user_id": "first"}}, "a")
    mine, theirs = db.for_user("first").saver(), db.for_user("second").saver()
    for call in (
        lambda: theirs.get_tuple(thread()),
        lambda: Writer(theirs).put({}),
        lambda: theirs.delete_thread("t"),
        lambda: theirs.copy_thread("t", "copy"),
        lambda: theirs.prune(["t"]),
    ):
        with pytest.raises(threadkeep.NotFound):
            call()
    assert list(theirs.list(None)) == []
    assert texts(chat(mine), thread()) == dialogue("a")

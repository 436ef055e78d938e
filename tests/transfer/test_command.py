import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import threadkeep
from tests.transfer.support import AES, KEY, chat, contents, our_saver, stock_saver, talk
from threadkeep.cli import main


def run(*arguments, **environment):
    result = CliRunner().invoke(main, ["copy", *map(str, arguments)], env=environment, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_it_reports_counts_and_sizes(stock_file, sqlite_url):
    with stock_saver(stock_file) as saver:
        talk(chat(saver), "a", 2)
        talk(chat(saver), "b")
    status, printed, _ = run(stock_file, sqlite_url, "--thread", "a")
    assert (status, printed.splitlines()[:2]) == (0, ["threads      1 copied", "checkpoints  6 copied"])
    before = os.path.getsize(sqlite_url)
    report = json.loads(run(stock_file, sqlite_url, "--json")[1])
    assert (report["copied"], report["unchanged"], report["failed"]) == (1, 1, {})
    sizes = [report[name] for name in ("source_bytes", "dest_bytes_before", "dest_bytes")]
    assert sizes == [os.path.getsize(stock_file), before, os.path.getsize(sqlite_url)]


@pytest.mark.parametrize(
    ("options", "environment"), [([], {"LANGGRAPH_AES_KEY": KEY}), (["--serde", "tests.transfer.support:AES"], {})]
)
def test_an_encrypted_source_needs_its_key(stock_file, sqlite_url, options, environment):
    with stock_saver(stock_file, AES) as saver:
        talk(chat(saver), "a\x1b[2J")
    status, _, error = run(stock_file, sqlite_url)
    assert (status, error.count("\n"), "\x1b" in error) == (1, 1, False)
    assert "'a\\x1b[2J'" in error
    assert run(stock_file, sqlite_url, *options, **environment)[0] == 0
    with stock_saver(stock_file, AES) as theirs, our_saver(sqlite_url, AES) as ours:
        assert contents(ours) == contents(theirs)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.db new.db", "no database file"),
        ("notes.txt new.db", "not a SQLite database"),
        ("stock.db ./stock.db", "same file"),
        ("ours.db stock.db", "SqliteSaver"),
        ("stock.db new.db --format langgraph", "already"),
        ("ours.db notes.txt --format langgraph", "not a SQLite database"),
        ("stock.db new.db --serde nowhere:serde", "nowhere"),
        ("stock.db new.db --user ada", "leave out"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("not a database " * 20)
    with stock_saver("stock.db") as theirs, our_saver("ours.db") as ours:
        talk(chat(theirs), "a")
        talk(chat(ours), "b")
    before = files(tmp_path)
    status, _, error = run(*arguments.split())
    assert (status > 0, error.count("\n"), files(tmp_path)) == (True, 1, before)
    assert words in error


@pytest.mark.parametrize("opened", [stock_saver, our_saver])
def test_the_source_may_be_in_use_and_is_never_written_to(stock_file, sqlite_url, opened):
    with opened(stock_file) as saver:
        talk(chat(saver), "a")
        assert threadkeep.copy(stock_file, sqlite_url).copied == 1  # all of it is still in the log
        talk(chat(saver), "b")
    before = files(Path(stock_file).parent)
    assert threadkeep.copy(stock_file, sqlite_url).failed == {}
    assert files(Path(stock_file).parent) == before


def test_a_writer_may_start_during_the_copy(stock_file, sqlite_url):
    with stock_saver(stock_file) as saver:
        talk(chat(saver), "a")
        talk(chat(saver), "b")

    def write(report):
        if not report.done:
            with stock_saver(stock_file) as saver:
                talk(chat(saver), "b", 3)

    threadkeep.copy(stock_file, sqlite_url, progress=write)
    threadkeep.copy(stock_file, sqlite_url)
    with stock_saver(stock_file) as theirs, our_saver(sqlite_url) as ours:
        assert contents(ours) == contents(theirs)


# Permissions do not bind root, so the child gives that up once it has imported what it needs.
COPY_AS_NOBODY = """
import os, sys, threadkeep
threadkeep.copy(sys.argv[1], sys.argv[3] + ".warm")
if os.getuid() == 0:
    os.setuid(65534)
print(threadkeep.copy(sys.argv[2], sys.argv[3]).checkpoints)
"""


@pytest.mark.parametrize("sidecars", [[], ["-wal"], ["-wal", "-shm"]])
def test_a_source_in_a_read_only_folder(stock_file, sidecars):
    with tempfile.TemporaryDirectory() as folder:
        locked = Path(folder, "locked")
        locked.mkdir()
        with stock_saver(stock_file) as saver:
            talk(chat(saver), "a")
            if not sidecars:
                saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            for suffix in ["", *sidecars]:
                os.chmod(shutil.copy(stock_file + suffix, locked / f"a.db{suffix}"), 0o444)
        locked.chmod(0o555)
        os.chmod(folder, 0o777)
        command = [sys.executable, "-c", COPY_AS_NOBODY, stock_file, locked / "a.db", Path(folder, "new.db")]
        assert subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout == b"3\n"

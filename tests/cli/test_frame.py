import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.cli.probe import TITLE, program
from threadkeep.cli import output

PROBE = [sys.executable, "-m", "tests.cli.probe", "probe"]


def invoke(*arguments):
    result = CliRunner().invoke(program, arguments, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def test_global_options_go_before_or_after_the_command(url):
    options = ["--db", url, "--user", "ada"]
    assert invoke(*options, "probe", "scope") == invoke("probe", "scope", *options) == (0, '["ada", ""]\n', "")


def test_the_database_opens_only_when_asked_for(tmp_path):
    invoke("--db", str(tmp_path / "a.db"), "probe", "table")
    assert os.listdir(tmp_path) == []
    assert invoke("--db", str(tmp_path / "a.db"), "probe", "database") == (0, "Database\n", "")
    assert os.listdir(tmp_path) == ["a.db"]  # no log is left, so it was closed


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("probe fail", 1, "no such \\x1b[2Jthing"),
        ("--nope", 2, "--nope"),
        ("nope", 2, "nope"),
        ("--user a probe scope --project b", 2, "not both"),
        ("--user a probe database", 2, "whole database"),
        ("probe table postgresql://ada:secret@127.0.0.1/db", 2, "ada:***@"),
    ],
)
def test_an_error_is_one_line(arguments, status, words):
    code, printed, error = invoke(*arguments.split())
    assert (code, printed, error.count("\n")) == (status, "", 1)
    assert words in error


def test_tables_in_a_pipe_and_as_json():
    line = "[bold]a\\tb\\n\\x1b]0;x\\x07\\x9b\\u202e\\ud800北\t1536\t2030-01-02T00:00:00+00:00\n"
    assert invoke("probe", "table") == (0, line, "")
    records = json.loads(invoke("--json", "probe", "table")[1])
    assert records == [{"title": TITLE, "bytes": 1536, "at": "2030-01-02T00:00:00+00:00"}]


def test_tables_on_a_terminal():
    screen, terminal = os.openpty()
    subprocess.run([*PROBE, "table"], stdout=terminal, check=True, env={**os.environ, "COLUMNS": "120"})
    os.close(terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    assert "[bold]a\\tb\\n\\x1b]0;x" in shown
    assert "1.5 KiB" in shown


@pytest.mark.parametrize("status", [1, 130])
def test_a_broken_pipe_and_ctrl_c_end_quietly(status):
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROBE, "flood"], preexec_fn=heed_ctrl_c, **pipes) as process:
        process.stdout.readline()
        if status == 130:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


def test_starting_imports_nothing_slow():
    code = "import sys, threadkeep.cli; print({'rich', 'psycopg', 'asyncio', 'langgraph'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_sizes():
    assert [output.size(count) for count in (0, 1023, 1024, 2**20 - 1)] == ["0 B", "1023 B", "1.0 KiB", "1.0 MiB"]


def test_version_is_the_installed_one(tmp_path):
    (tmp_path / "threadkeep-9.8.dist-info").mkdir()
    (tmp_path / "threadkeep-9.8.dist-info" / "METADATA").write_text("Name: threadkeep\nVersion: 9.8\n")
    assert (
        subprocess.check_output([sys.executable, "-m", "threadkeep", "--version"], cwd=tmp_path) == b"threadkeep 9.8\n"
    )

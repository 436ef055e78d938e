import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.files.support import edit, say, write
from tests.sessions.support import texts
from threadkeep.cli import main


@pytest.fixture
def run(url):
    def invoke(*arguments):
        result = CliRunner().invoke(main, ["--db", url, *arguments], catch_exceptions=False)
        return result.exit_code, result.stdout_bytes.decode(), result.stderr

    return invoke


def test_turns_diff_rewind_and_redo(run, s, root):
    edit(s, "a", "one\r\n")
    say(s, "second")
    edit(s, "a", "two\r\n")
    assert [line.split("\t")[2:] for line in run("turns", "last")[1].splitlines()] == [
        ["first", "1", "all"],
        ["second", "1", "all"],
    ]
    assert json.loads(run("turns", s.id[:6], "--json")[1])[1]["files"] == ["a"]
    assert run("diff", "last", "-1")[1].endswith("-one\r\n+two\r\n")
    assert run("diff", "last")[1].endswith("@@ -0,0 +1,1 @@\n+two\r\n")
    assert run("rewind", "last", "2", "--dry-run")[1].endswith("-two\r\n+one\r\n")
    assert run("rewind", "last", "last") == (0, "changed\ta\n", "")
    assert ((root / "a").read_bytes(), texts(s)) == (b"one\r\n", ["first"])
    assert run("redo", "last")[0] == run("rewind", "last", "1", "--only", "files")[0] == 0
    assert (list(root.iterdir()), texts(s)) == ([], ["first", "second"])


def test_conflicts_and_mistakes_fail_with_their_cause(run, s, root):
    edit(s, "a\x1b[2J", "agent")
    write(root / "a\x1b[2J", "person")
    for arguments, words in {
        ("rewind", "last", "1"): "a\\x1b[2J",
        ("rewind", "last", "1", "--dry-run"): "conflict at a\\x1b[2J",
        ("rewind", "last", "7"): "no turn 7",
        ("diff", "last", "--nope"): "--nope",
        ("redo", "last"): "no rewind",
    }.items():
        status, _, complaint = run(*arguments)
        assert status != 0 and words in complaint
    status, printed, _ = run("rewind", "last", "1", "--force", "--json")
    assert (status, json.loads(printed)["conflicts"][0]["path"], list(root.iterdir())) == (0, "a\x1b[2J", [])


def test_the_example_runs():
    example = Path(__file__).parents[2] / "examples/coding_agent.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert "after rewind: ['greet.py', 'test_greet.py']" in printed
    assert "after redo: ['hello.py', 'test_greet.py']" in printed
    assert "[summarized" in printed

import json

from click.testing import CliRunner

from threadkeep.cli import main


def test_tail_and_streams(url, db):
    def run(*arguments):
        return CliRunner().invoke(main, ["--db", url, *arguments])

    db.stream("s").close(["first", "a\x1b[2J\n", b"\xff", {"n": 1}])
    assert run("tail", "s", "-n", "3").stdout == '2\ta\\x1b[2J\\n\n3\t\\xff\n4\t{"n": 1}\n'
    followed = run("tail", "s", "-f", "--after", "2", "--json").stdout.splitlines()
    assert list(map(json.loads, followed)) == [{"id": 3, "base64": "/w=="}, {"id": 4, "data": {"n": 1}}]
    assert "does not exist" in run("tail", "other").stderr
    (listed,) = json.loads(run("streams", "--json").stdout)
    assert (listed["name"], listed["events"], listed["raw_bytes"]) == ("s", 4, 19)

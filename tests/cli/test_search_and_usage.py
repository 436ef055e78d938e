import json

from click.testing import CliRunner

import threadkeep
from threadkeep.cli import main


def printed(url, *arguments):
    result = CliRunner().invoke(main, ["--db", url, *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_search_prints_a_harmless_line_for_each_hit(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        db.for_user("ann").session("a", create=True).append({"role": "user", "id": "m", "content": "a\trefund \x1b[2J"})
    session, _, role, snippet = printed(sqlite_url, "search", "refund", "A").rstrip("\n").split("\t")
    assert (session, role, snippet) == ("a", "user", r"a refund \x1b[2J")
    assert [hit["message"] for hit in json.loads(printed(sqlite_url, "search", "refund", "--json"))] == ["m"]
    assert printed(sqlite_url, "--user", "bob", "search", "refund") == ""


def test_usage_prints_totals_and_groups(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        session = db.session("a", create=True)
        session.record_usage({"input_tokens": 1000, "output_tokens": 5}, model="big")
        session.record_usage({"input_tokens": 10, "output_tokens": 1}, model="small")
        (day,) = db.usage("day")
    assert json.loads(printed(sqlite_url, "usage", "--json"))["total"] == 1016
    assert printed(sqlite_url, "usage", "--by", "model").splitlines()[0] == "big\t1\t1000\t\t5\t\t1005\t0"
    assert json.loads(printed(sqlite_url, "usage", "--by", "day", "--json"))[0]["day"] == day.isoformat()
    assert printed(sqlite_url, "usage", "--by", "session", "--until", day.isoformat()) == ""

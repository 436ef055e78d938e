"""The commands of upkeep."""

import json
import os

import pytest
from click.testing import CliRunner

import threadkeep
from tests.upkeep.support import age, fill, ids
from threadkeep.cli import main


def invoke(url, *arguments):
    result = CliRunner().invoke(main, ["--db", str(url), *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def test_a_year_in_commands(direct_url, folder, tmp_path):
    with threadkeep.open(direct_url) as db:
        fill(db, "ancient\x1b[2J", "old", "new")
        age(db, "ancient\x1b[2J", days=400)
        age(db, "old")
        dry = invoke(direct_url, "prune", "--older-than", "365d", "--dry-run")
        assert dry == (0, "would delete ancient\\x1b[2J\nwould delete 1 session\n") and len(ids(db)) == 3
        assert invoke(direct_url, "prune", "--older-than", "365D")[1].startswith("deleted 1 session\n")
    status, printed = invoke(direct_url, "maintain", "--archive", "30d", "--cold", folder.location, "--json")
    assert (status, json.loads(printed)["archived"]) == (0, 1)
    assert invoke(direct_url, "maintain", "--archive", "30d", "--budget", "1m") == (0, "nothing is due\n")
    assert f"in {folder.location}, 1 session" in invoke(direct_url, "stats")[1]
    assert json.loads(invoke(direct_url, "stats", "--json")[1])["sessions"] == 2
    backup = tmp_path / "backup.db"
    assert invoke(direct_url, "backup", backup)[0] == 0
    assert invoke(backup, "check") == (0, "checked 2 sessions: no damage\n")
    status, printed = invoke(backup, "maintain")
    assert status == 1 and "threadkeep adopt" in printed
    assert invoke(backup, "adopt")[0] == invoke(backup, "maintain")[0] == 0
    folder.objects.delete([name for name in folder.names() if "adopted" not in name])
    status, printed = invoke(backup, "check")
    assert status == 1 and printed.startswith("old: ") and "missing" in printed
    assert json.loads(invoke(backup, "check", "--json")[1])["problems"][0]["thread"] == "old"


@pytest.mark.parametrize("rule", [[], ["--older-than", "30"], ["--older-than", "6M"], ["--older-than", "9" * 30 + "d"]])
def test_an_unclear_rule_is_refused(sqlite_url, rule):
    with threadkeep.open(sqlite_url) as db:
        fill(db, "a")
        assert invoke(sqlite_url, "prune", *rule)[0] == 2 and ids(db) == ["a"]


@pytest.mark.parametrize("command", ["check", "stats", "maintain", "backup b.db", "prune --older-than 1d"])
def test_a_mistyped_path_makes_no_database(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    status, printed = invoke("typo.db", *command.split())
    assert status == 1 and "typo.db" in printed and os.listdir() == []

"""What gets loaded decides how soon a command starts."""

import subprocess
import sys

import pytest

import threadkeep

CAPABILITIES = [
    *("aio", "files", "langgraph", "server", "streams", "tokens", "transfer", "upkeep"),
    *("sessions.aio", "sessions.context", "sessions.lease", "sessions.search", "history.transcript"),
    *("store.cold.chores", "store.cold.objects", "store.postgres", "store.remote"),
]
SLOW = ["asyncio", "concurrent", "hashlib", "logging", "pathlib", "pickle", "psycopg", "pydantic", "rich.console"]


def loaded_by(code, *arguments):
    script = f"import sys\nbefore = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_importing_loads_only_the_core_and_the_errors():
    loaded = loaded_by("import threadkeep")
    assert {name for name in loaded if "threadkeep" in name} == {"threadkeep", "threadkeep._core", "threadkeep.errors"}
    assert loaded.isdisjoint([*SLOW, "dataclasses", "inspect"])


@pytest.mark.parametrize("on_terminal", [False, True])
def test_listing_loads_no_other_capability(tmp_path, on_terminal):
    path = tmp_path / "history.db"
    with threadkeep.open(path) as db:
        db.session("one", create=True).append({"role": "user", "content": "Hello"})
    code = f"""from threadkeep.cli import main
sys.stdout.isatty = lambda: {on_terminal}
main(["ls", "--db", sys.argv[1]], standalone_mode=False)"""
    loaded = loaded_by(code, path)
    assert "threadkeep.sessions.listing" in loaded
    assert not loaded & {*SLOW, *(f"threadkeep.{name}" for name in CAPABILITIES)}


def test_every_public_name_is_there_and_no_other():
    assert all(getattr(threadkeep, name).__name__ == name for name in threadkeep.__all__)
    assert set(threadkeep.__all__) <= set(dir(threadkeep))
    with pytest.raises(AttributeError, match="no attribute 'Nothing'"):
        threadkeep.Nothing  # noqa: B018

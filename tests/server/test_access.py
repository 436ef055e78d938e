import json
from datetime import timedelta

import httpx
import pytest
from click.testing import CliRunner

import threadkeep
from tests.saver.support import chat
from tests.server.hosting import TOKEN, Running
from tests.server.support import config, get, put, say
from threadkeep import Forbidden, InvalidInput, NotFound
from threadkeep.cli import main
from threadkeep.langgraph import ThreadkeepSaver
from threadkeep.server import create_app
from threadkeep.store import EVERYONE, Tenant, threads
from threadkeep.store.remote import wire


@pytest.mark.parametrize("path", [wire.HELLO, wire.RUN, wire.COMMIT])
@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", b"Bearer \xff"]
)
def test_a_token_is_always_required(http_url, path, header):
    reply = httpx.post(http_url + path, headers={"authorization": header} if header else {}, trust_env=False)
    assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")


def test_the_token_comes_from_the_argument_the_link_or_the_environment(http_url, monkeypatch):
    threadkeep.open(http_url).close()
    with pytest.raises(Forbidden, match="wrong, has expired or has been revoked"):
        threadkeep.open(http_url, token="other")
    monkeypatch.delenv("THREADKEEP_TOKEN")
    with pytest.raises(Forbidden, match="THREADKEEP_TOKEN"):
        threadkeep.open(http_url)
    threadkeep.open(f"{http_url}/#token={TOKEN}").close()
    with ThreadkeepSaver.from_conn_string(http_url, token=f"{TOKEN}\r\n") as saver:
        assert say(chat(saver), "a") == ["a", "re a"]


def test_a_token_is_not_ignored_by_a_file(sqlite_url):
    with pytest.raises(InvalidInput, match="http"):
        threadkeep.open(sqlite_url, token="limited")


def test_a_server_without_its_own_token_takes_only_stored_ones(local, monkeypatch):
    monkeypatch.setenv("THREADKEEP_TOKEN", "")
    with pytest.raises(InvalidInput):
        create_app(local, token="")
    with Running(create_app(local)) as server:
        assert (
            httpx.post(server.url + wire.HELLO[1:], headers={"authorization": "Bearer"}, trust_env=False).status_code
            == 401
        )
        threadkeep.open(server.url, token=local.tokens.create().secret).close()


def test_a_users_token_is_that_users_scope(http_url, local, connect):
    put(local.for_user("bob").saver(), "his", "b")
    ada = connect(http_url, token=local.tokens.create(user="ada").secret)
    put(ada.saver(), "hers", "a")
    assert get(local.for_user("ada").saver(), "a") == get(ada.for_user("ada").saver(), "a") == "hers"
    assert len(list(ada.saver().list(None))) == 1
    for attempt in (lambda: get(ada.saver(), "b"), lambda: put(ada.saver(), "x", "b")):
        with pytest.raises(NotFound):
            attempt()
    with pytest.raises(Forbidden):
        ada.for_user("bob")
    with pytest.raises(Forbidden):
        ada._engine.store.run(Tenant("bob"), threads.read_log, "b", 0)
    assert ada._engine.store.run(EVERYONE, threads.list_threads, None, 10)[0][0] == "a"


def test_a_read_only_token_reads(http_url, local, connect):
    put(local.saver(), "kept")
    saver = connect(http_url, token=local.tokens.create(read_only=True).secret).saver()
    with pytest.raises(Forbidden, match="read-only"):
        put(saver, "lost")
    with pytest.raises(Forbidden, match="read-only"):
        saver.delete_thread("t")
    assert get(saver) == "kept"


def test_revoking_holds_from_the_next_request(http_url, local, connect):
    token = local.tokens.create()
    saver = connect(http_url, token=token.secret).saver()
    put(saver, 1)
    local.tokens.revoke(token.id)
    for attempt in (lambda: get(saver), lambda: put(saver, 2)):
        with pytest.raises(Forbidden):
            attempt()
    with pytest.raises(NotFound):
        local.tokens.revoke(token.id)


def test_a_token_expires(http_url, local):
    lasting, brief = local.tokens.create(expires_in=timedelta(hours=1)), local.tokens.create(expires_in=1e-6)
    assert lasting.expires_at - lasting.created_at == timedelta(hours=1)
    threadkeep.open(http_url, token=lasting.secret).close()
    with pytest.raises(Forbidden):
        threadkeep.open(http_url, token=brief.secret)
    assert [token.id for token in local.tokens.list()] == [lasting.id]


@pytest.mark.parametrize("options", [{"user": ""}, {"expires_in": 0}, {"expires_in": float("nan")}, {"name": "\0"}])
def test_a_limit_that_means_nothing_is_refused(db, options):
    with pytest.raises(InvalidInput):
        db.tokens.create(**options)


def test_only_the_servers_own_token_manages_tokens(http_url, connect):
    made = connect(http_url).tokens.create(expires_in=3600)
    tokens = connect(http_url, token=made.secret).tokens
    for attempt in (tokens.create, tokens.list, lambda: tokens.revoke(made.id)):
        with pytest.raises(Forbidden, match="own token"):
            attempt()


def test_only_a_hash_is_stored(local, tmp_path):
    token = local.tokens.create(name="findable")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "database").iterdir())
    assert b"findable" in stored and token.secret.encode() not in stored
    assert token.secret not in repr(token)


def test_the_token_commands(url):
    def command(*arguments):
        return CliRunner().invoke(main, ["--db", url, "token", *arguments], catch_exceptions=False)

    secret = command("create", "--user", "ada", "--read-only", "--expires", "2H", "--name", "viewer").stdout.strip()
    other = json.loads(command("create", "--json").stdout)
    (listed,) = json.loads(command("list", "--json", "--user", "ada").stdout)
    assert (listed["name"], listed["user"], listed["read_only"]) == ("viewer", "ada", True)
    assert listed["expires_at"] and "secret" not in listed
    assert command("create", "--expires", "soon").exit_code == 2
    assert [command("revoke", which).exit_code for which in (secret, other["id"], secret)] == [0, 0, 1]
    assert command("list").stdout == ""


def test_a_runner_may_name_the_user_of_a_thread(http_url, local, connect):
    named = {"configurable": config()["configurable"] | {"user_id": "bob"}}
    chat(connect(http_url).saver()).invoke({"messages": ["a"]}, named)
    assert local.for_user("bob").saver().get_tuple(config()) is not None


@pytest.mark.anyio
async def test_tokens_have_an_async_twin(db):
    tokens = db.aio.tokens
    token = await tokens.create(user="ada", read_only=True)
    assert await tokens.list() == [await tokens.find(token.secret)] == db.tokens.list()
    await tokens.revoke(token.id)
    assert db.tokens.list() == []

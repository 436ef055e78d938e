"""Server-Sent Events."""

import json
import logging
import os
import resource
import socket
from base64 import b64decode
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

import threadkeep
from benches import followers
from benches.remote import serving
from tests.patience import eventually
from tests.server.hosting import TOKEN, Running
from tests.server.support import client_of
from tests.upkeep.support import change
from threadkeep.server import create_app, events


def parse(reply):
    """`(id, event, data)` of each event, by the standard's rules."""
    fields, rest = {}, b""
    for chunk in reply.iter_bytes():
        assert b"\r" not in chunk
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line:
                name, _, value = line.decode().partition(": ")
                assert name not in fields
                fields[name] = value
                continue
            if "data" in fields:
                kind = fields.get("event", "message")
                yield int(fields.get("id", 0)), kind, (b64decode if kind == "binary" else json.loads)(fields["data"])
            fields = {}


@contextmanager
def following(api, headers=None, **parameters):
    with api.stream("GET", "events", params=parameters, headers=headers) as reply:
        assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream; charset=utf-8")
        yield parse(reply)


END = (0, "end", {})


def test_every_value_arrives_as_it_was_given(direct_url, http_host):
    values = [
        "",
        " a\r\nb\rc\n",
        "\n\nevent: end\nid: 9\ndata: x\n\n",
        "é\0\u2028🧵",
        {"a": [1, None]},
        b"",
        b"\xff\r\n",
    ]
    with threadkeep.open(direct_url) as db, http_host.serving(direct_url) as url, client_of(url, TOKEN) as api:
        with following(api, stream="a/b ü") as live:  # it does not exist yet
            db.stream("a/b ü").close(values)
            seen = list(live)
        with following(api, stream="a/b ü") as replayed:
            assert list(replayed) == seen
    kinds = ["binary" if isinstance(value, bytes) else "message" for value in values]
    assert seen == [*zip(range(1, 8), kinds, values, strict=True), END]


def test_it_resumes_and_the_header_wins(api, local):
    local.stream("s").close(list("abcd"))
    for headers, after, ids in [({}, 2, [3, 4]), ({}, -1, [4]), ({"last-event-id": "3"}, 1, [4])]:
        with following(api, headers, stream="s", after=after) as seen:
            assert [id for id, *_ in seen] == [*ids, 0]
    assert api.get("events?stream=s", headers={"last-event-id": "4"}).status_code == 204


def test_the_start_is_named_before_any_event_and_idle_connections_are_kept_alive(api, local, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_S", 0.01)
    local.stream("s").extend(["a", "b"])
    with api.stream("GET", "events?stream=s&after=2") as reply:
        lines = reply.iter_lines()
        assert [next(lines) for _ in range(6)] == ["retry: 1000", "id: 2", "", ": keep-alive", "", ": keep-alive"]


def test_a_cursor_that_leads_nowhere_has_its_own_status(api, local):
    local.stream("old").close(["a", "b"])
    local.maintain(expire_streams=timedelta(microseconds=1))
    local.stream("short").append("a")
    asked = ("old&after=1", "old&after=2", "old", "short&after=2", "missing&after=1")
    assert [api.get(f"events?stream={query}").status_code for query in asked] == [410, 204, 204, 410, 404]


def test_a_session_is_followed_until_it_is_deleted(api, local):
    session = local.session("s", create=True)
    with following(api, session="s") as seen:
        with session.run() as run:
            run.emit("Hel")
        start, text, end = (next(seen)[2] for _ in range(3))
        assert (start["type"], text, end["status"]) == ("run_start", "Hel", "completed")
        session.delete()
        assert list(seen) == [END]


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_token_that_ends_ends_its_followers_and_no_others(direct_url, http_host, ending):
    with threadkeep.open(direct_url) as db, http_host.serving(direct_url) as url, client_of(url, None) as api:
        lasting, token = db.tokens.create(), db.tokens.create(expires_in=3600)
        with (
            following(api, stream="s", token=token.secret) as ended,
            following(api, stream="s", token=lasting.secret) as kept,
        ):
            if ending == "revoked":
                db.tokens.revoke(token.id)
            else:
                change(db, "UPDATE tk.tokens SET expires_at = 1 WHERE id = :id", id=token.id)
            assert [(kind, data["error"]) for _, kind, data in ended] == [("failure", "Forbidden")]
            db.stream("s").close(["still here"])
            assert list(kept) == [(1, "message", "still here"), END]
        assert api.get("events", params={"stream": "s", "token": token.secret}).status_code == 401


def test_a_token_in_the_address_is_only_for_events_and_is_not_logged(local, caplog):
    local.stream("s").close()
    server = Running(create_app(local, token="a-secret"))
    server.start()
    logger = logging.getLogger("uvicorn.access")
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, logger.name), client_of(server.url, None) as api:
            assert api.get("events?token=a-secret&stream=s").status_code == 204
            assert "/api/events?stream=s" in caplog.text
            assert "a-secret" not in caplog.text
            assert api.get("sessions?token=a-secret").status_code == 401
    finally:
        logger.removeHandler(caplog.handler)
        server.stop()


def test_a_follower_that_leaves_is_let_go(local):
    with Running(create_app(local, token=TOKEN)) as server, client_of(server.url, TOKEN) as api:
        local.stream("s").append("a")
        with following(api, stream="s") as seen:
            next(seen)
            assert local._engine.streams.hub._channels
        assert api.head("events?stream=s").status_code == 200
        eventually(lambda: not local._engine.streams.hub._channels)


def test_a_stalled_client_holds_up_neither_others_nor_the_shutdown(sqlite_url, capfd):
    megabytes = [os.urandom(1 << 20) for _ in range(12)]
    with socket.socket() as stalled, client_of("http://127.0.0.1", None) as api:
        with serving(sqlite_url) as link, threadkeep.open(link) as db:
            url, token = link.split("#token=")
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect(("127.0.0.1", urlsplit(url).port))
            stalled.sendall(f"GET /api/events?stream=s&token={token} HTTP/1.1\r\nhost: here\r\n\r\n".encode())
            reply = api.send(api.build_request("GET", f"{url}api/events?stream=s&token={token}"), stream=True)
            seen = parse(reply)
            for data in megabytes:
                db.stream("s").append(data)
                assert next(seen)[2] == data
        assert list(seen) == []  # a whole response, without `end`, so that it comes back
    assert capfd.readouterr().err == ""  # it would complain of any response that it had to cut off


def test_many_followers_lose_and_repeat_nothing(direct_url):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))  # too few, unless the server asks for more
    try:
        outcome = followers.measure(direct_url, followers=130, writers=5, events=30, rate=100)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (outcome.delivered, outcome.wrong) == (130 * 30, 0)
    assert outcome.reconnections

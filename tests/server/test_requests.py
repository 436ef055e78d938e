"""What a server does with requests that no client of this release would send."""

import gzip
import random
import socket
from urllib.parse import urlsplit

import httpx
import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadkeep
from tests.server.hosting import TOKEN, Running
from tests.server.support import get, put
from threadkeep import InvalidInput, TooLarge, WrongFormat
from threadkeep.limits import MAX_REQUEST_VALUES
from threadkeep.server import create_app
from threadkeep.server.arguments import operation_checks
from threadkeep.server.bodies import unpack_body
from threadkeep.store import EVERYONE, Write, threads
from threadkeep.store.remote import wire
from threadkeep.store.sql import OPERATIONS

HEADERS = {"authorization": f"Bearer {TOKEN}", wire.PROTOCOL_HEADER: wire.PROTOCOL}
ANYONE = ["", ""]


@pytest.fixture(scope="module")
def client():
    with httpx.Client(headers=HEADERS, trust_env=False) as client:
        yield client


@pytest.fixture
def post(client, http_url):
    """Returns the status, and the class and message of the failure."""

    def send(path, body, **headers):
        reply = client.post(http_url + path, content=body, headers=headers)
        return reply.status_code, *wire.unpack(reply.content)

    return send


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_has_annotations_that_can_be_checked(name):
    checks, required = operation_checks(name)
    assert required <= checks.keys()


@pytest.mark.parametrize("path", [wire.RUN, wire.COMMIT])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xc1",
        b"{}",
        b"\x92\x01",
        b"\xa1\xff",
        b"\x91" * 100_000 + b"\x01",
        b"\x81\x90\x01",
        b"\xd4\x05\x00",
        b"\x01",
    ],
    ids=range(9),
)
def test_malformed_bodies(post, path, body):
    assert post(path, body)[:2] == (400, "InvalidInput")


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "words"),
    [
        ("read_log", ["t"], {}, "(thread, since)"),
        ("read_log", ["t", 0, 0], {}, "(thread, since)"),
        ("read_log", ["t", 0], {"since": 0}, "(thread, since)"),
        ("read_log", ["t", 0], {"tx": 0}, "(thread, since)"),
        ("read_log", ["t", "0"], {}, "`since`"),
        ("read_log", ["t", 1 << 63], {}, "64 bits"),
        ("read_log", ["t" * 2000, 0], {}, "limit"),
        ("read_blocks", ["t", [1, None]], {}, "`numbers`"),
        ("restore_thread", ["t", {}], {}, "exactly one"),
        ("restore_thread", ["t", {"threads": [{"owner": 1}]}], {}, "threads.owner"),
        ("eval", [], {}, "no operation 'eval'"),
    ],
)
def test_wrong_arguments_of_an_operation(post, name, args, kwargs, words):
    status, _, message = post(wire.RUN, wire.pack([ANYONE, name, args, kwargs]))
    assert status == 400 and words in message


@pytest.mark.parametrize(
    "call",
    [[], [[]], ["nothing"], ["note_run", "t"], ["note_run", "t", "1"], ["create_thread", "t", "", 1, "ada", ""]],
)
def test_wrong_arguments_of_a_procedure(post, call):
    assert post(wire.COMMIT, wire.pack([[ANYONE, [call]]]))[0] == 400


def test_a_malformed_write_does_not_take_others_down(http_url, connect):
    calls = [
        threads.create_thread("a", "", 1),
        threads.create_thread("b", "", "now"),
        threads.create_thread("c", "", 1),
    ]
    outcomes = connect(http_url)._engine.store.commit([Write(EVERYONE, [call]) for call in calls])
    assert [type(outcome) for outcome in outcomes] == [type(None), InvalidInput, type(None)]


def test_an_oversized_body_is_refused_before_it_is_sent(http_url):
    url = urlsplit(http_url)
    lines = [f"POST {url.path}{wire.COMMIT} HTTP/1.1", "host: x", f"content-length: {1 << 40}"]
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall("\r\n".join([*lines, *map(": ".join, HEADERS.items()), "", ""]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_without_a_length_and_the_client_knows_it(http_host, sqlite_url, client):
    with http_host.serving(sqlite_url, max_request_bytes=100_000) as url:
        assert client.post(url + wire.COMMIT, content=iter([bytes(60_000)] * 2)).status_code == 413
        with threadkeep.open(url, token=TOKEN) as db:
            put(db.saver(), "small")
            with pytest.raises(TooLarge, match="100,000"):
                put(db.saver(), random.Random(0).randbytes(200_000))
            assert get(db.saver()) == "small"


def test_bodies_that_would_expand(post):
    empty_lists = b"\xdd" + MAX_REQUEST_VALUES.to_bytes(4) + b"\x90" * MAX_REQUEST_VALUES
    assert post(wire.RUN, empty_lists)[:2] == post(wire.RUN, b"\xdd\xff\xff\xff\xff")[:2] == (413, "TooLarge")
    assert post(wire.RUN, gzip.compress(bytes(1 << 20)), **{"content-encoding": "gzip"})[0] == 415


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(1 << 63), 1 << 63) | st.floats(-1e9, 1e9) | st.text() | st.binary(),
        lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner, max_size=20),
        max_leaves=25,
    )
)
def test_any_plain_value_is_let_through_and_none_cut_short(value):
    body = ormsgpack.packb(value)
    assert unpack_body(body) == value
    with pytest.raises(InvalidInput):
        unpack_body(body[:-1])


def test_a_failure_does_not_say_where_the_database_is(sqlite_url, client, caplog):
    db = threadkeep.open(sqlite_url)
    with Running(create_app(db, token=TOKEN)) as server:
        db.close()
        reply = client.post(server.url + wire.COMMIT[1:], content=wire.pack([[ANYONE, [threads.note_run("t", 1)]]]))
    assert reply.status_code == 503
    assert sqlite_url.encode() not in reply.content and sqlite_url in caplog.text


def test_another_version_is_refused_by_name(post):
    status, kind, message = post(wire.HELLO, b"\xc0", **{wire.PROTOCOL_HEADER: "9.9"})
    assert (status, kind) == (400, "WrongFormat") and "9.9" in message and wire.PROTOCOL in message


def test_a_client_of_another_version_says_so(http_url, monkeypatch):
    ours = wire.PROTOCOL
    monkeypatch.setattr(wire, "PROTOCOL", "9.9")  # the server's replies keep the version that it was loaded with
    with pytest.raises(WrongFormat, match=f"version 9.9 .* version {ours}"):
        threadkeep.open(http_url)

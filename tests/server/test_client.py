import asyncio
import json
import multiprocessing
import os
import random
import signal
import ssl
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from urllib.parse import urlsplit

import pytest
import trustme
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

import threadkeep
from tests.patience import PATIENT
from tests.saver.support import chat
from tests.server.hosting import HOST, TOKEN, Running
from tests.server.support import config, get, put, say
from tests.servers import Proxy, free_port
from threadkeep import Closed, InvalidInput, StorageError, WrongFormat
from threadkeep.server import create_app


@contextmanager
def serve_command(location, port=0, token=""):
    command = [sys.executable, "-m", "threadkeep", "serve", "--db", location, "--port", str(port), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"THREADKEEP_TOKEN": token}) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def test_a_call_is_one_request_on_one_connection(http_url, connect):
    with Proxy(http_url) as proxy:
        saver = connect(proxy.url).saver()
        latest = put(saver, 0)
        for call in (lambda: put(saver, 1), lambda: saver.put_writes(latest, [("a", 1)], "x"), lambda: get(saver)):
            proxy.reset()
            call()
            assert proxy.trips == 1
        assert len(proxy._sockets) == 2  # the two ends of one connection


def test_bytes_per_step_do_not_grow_with_the_history(http_url):
    def bytes_per_turn(history):
        chance, thread = random.Random(0), str(history)
        graph.invoke({"messages": [chance.randbytes(200).hex() for _ in range(history)]}, config(thread))
        one_by_one = config(thread) | {"max_concurrency": 1}  # or chance decides which writes share a request
        sizes = []
        for _ in range(9):
            proxy.reset()
            graph.invoke({"messages": [chance.randbytes(200).hex()]}, one_by_one, durability="sync")
            sizes.append(proxy.sent + proxy.received)
        return sorted(sizes)[4]

    with Proxy(http_url) as proxy, threadkeep.open(proxy.url) as db:
        graph = chat(db.saver())
        assert bytes_per_turn(1000) < 1.2 * bytes_per_turn(10)


@pytest.mark.parametrize("after", range(4))
def test_a_lost_reply_loses_and_repeats_nothing(http_url, local, connect, after):
    with Proxy(http_url) as proxy:
        saver = connect(proxy.url).saver()
        proxy.drop_reply(after=after)
        chat(saver).invoke({"messages": ["a"]}, config(), durability="sync")
        assert proxy._reply_to_drop is None
        proxy.drop_reply(after=1)
        saver.copy_thread("t", "copy")
    for thread in ("t", "copy"):
        assert len(list(local.saver().list(config(thread)))) == 3
        assert say(chat(local.saver()), "b", thread) == ["a", "re a", "b", "re b"]


def test_a_client_outlasts_a_server_that_is_killed(sqlite_url, connect):
    port = free_port()
    with ThreadPoolExecutor(1) as background:
        with serve_command(sqlite_url, port, TOKEN) as (_, printed):
            assert TOKEN not in json.dumps(printed)
            graph = chat(connect(f"{printed['url']}?{PATIENT}", token=TOKEN).saver())
            say(graph, "a")
        waiting = background.submit(say, graph, "b")
        with serve_command(sqlite_url, port, TOKEN):
            assert waiting.result() == ["a", "re a", "b", "re b"]


def test_serve_makes_a_token_and_ends_cleanly(sqlite_url, tmp_path):
    with serve_command(sqlite_url) as (process, printed):
        assert printed["link"] == f"{printed['url']}/#token={printed['token']}" and f"//{HOST}:" in printed["url"]
        with threadkeep.open(printed["link"]) as db:
            put(db.saver(), 1)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert os.listdir(tmp_path / "database") == ["history.db"]  # no log is left, so it was closed


def test_a_server_that_stays_away_is_named(local, connect):
    with Running(create_app(local, token=TOKEN)) as server:
        saver = connect(f"{server.url}?reconnect_timeout=0", token=TOKEN).saver()
    with pytest.raises(StorageError, match=f"cannot reach http://{HOST}:{server.port}") as raised:
        put(saver, 1)
    assert TOKEN not in str(raised.value)
    with pytest.raises(StorageError, match="cannot reach"):
        threadkeep.open(f"http://{HOST}:{free_port()}", token=TOKEN)


def test_a_proxys_bad_gateway_is_waited_out(local, connect):
    app, statuses = create_app(local, token=TOKEN), []

    async def gateway(scope, receive, send):
        await (Response("<html>", statuses.pop()) if statuses else app)(scope, receive, send)

    with Running(gateway) as server:
        saver = connect(server.url, token=TOKEN).saver()
        statuses += [502, 503, 504]
        put(saver, 1)
        assert (get(saver), statuses) == (1, [])


def test_a_redirect_is_not_followed(http_url):
    with Proxy(http_url) as elsewhere:
        redirect = RedirectResponse(f"{elsewhere.url}/store/hello")
        with Running(Starlette(routes=[Route("/store/hello", redirect)])) as server:
            with pytest.raises(WrongFormat, match="redirect"):
                threadkeep.open(server.url)
            with pytest.raises(WrongFormat, match="404, not as a threadkeep server"):
                threadkeep.open(f"{server.url}other")
        assert elsewhere.sent == 0


@pytest.fixture
def https_url(local, tmp_path, monkeypatch):
    """A server whose authority is trusted."""
    authority = trustme.CA()
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", HOST)
    settings = {"ssl_certfile": tmp_path / "server.pem", "ssl_version": ssl.PROTOCOL_TLS_SERVER}
    with Running(create_app(local, token=TOKEN), **settings) as server:
        yield server.url.replace("http:", "https:")


def test_https_checks_the_certificate(https_url, monkeypatch):
    with threadkeep.open(https_url, token=TOKEN) as db:
        assert say(chat(db.saver()), "a") == ["a", "re a"]
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(StorageError, match="certificate"):
        threadkeep.open(https_url, token=TOKEN)


class Tunnel(Proxy):
    """Answers `CONNECT` before it forwards."""

    request = b""

    def _forward(self, source, sink, is_request, awaiting_reply):
        if is_request:
            with source.makefile("rb", buffering=0) as lines:
                self.request = b"".join(takewhile(bytes.strip, lines))
            source.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        super()._forward(source, sink, is_request, awaiting_reply)


def test_https_goes_through_the_proxy_that_the_environment_names(https_url, monkeypatch):
    with Tunnel(https_url) as tunnel:
        monkeypatch.setenv("https_proxy", tunnel.url.replace("https://", "http://ada:p%40ss@"))
        threadkeep.open(https_url, token=TOKEN).close()
        assert tunnel.sent == 0
        monkeypatch.setenv("no_proxy", "")
        with threadkeep.open(https_url, token=TOKEN) as db:
            assert say(chat(db.saver()), "a") == ["a", "re a"]
        assert tunnel.request.startswith(f"CONNECT {urlsplit(https_url).netloc} ".encode())
        assert (b64encode(b"ada:p@ss") in tunnel.request, TOKEN.encode() in tunnel.request) == (True, False)
    with pytest.raises(StorageError, match="proxy"):
        threadkeep.open(https_url, token=TOKEN)
    monkeypatch.setenv("https_proxy", f"socks5://{HOST}:1")
    with pytest.raises(InvalidInput, match="HTTPS_PROXY"):
        threadkeep.open(https_url, token=TOKEN)


@pytest.mark.parametrize(
    "url",
    ["http://", f"http://{HOST}:port", f"http://ada:hunter2@{HOST}:1", f"http://{HOST}:1?token=hunter2", "http://[::1"],
)
def test_a_malformed_url_is_refused_without_its_secrets(url):
    with pytest.raises(InvalidInput) as raised:
        threadkeep.open(url, token=TOKEN)
    assert "hunter2" not in str(raised.value)


def test_a_token_cannot_add_headers(http_url):
    with pytest.raises(InvalidInput, match="printable"):
        threadkeep.open(http_url, token="a\r\nhost: b")


def test_forked_children_do_not_share_a_connection(http_url, connect):
    saver = connect(http_url).saver()

    def count(thread):
        for number in range(30):
            put(saver, number, thread)
            assert get(saver, thread) == number

    count("before")
    children = [multiprocessing.get_context("fork").Process(target=count, args=(name,)) for name in "ab"]
    for child in children:
        child.start()
    count("parent")
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]


def test_a_large_value_and_a_large_copy_fit(http_url, connect):
    value = random.Random(0).randbytes(40 << 20)
    saver = connect(http_url).saver()
    put(saver, value)
    saver.copy_thread("t", "copy")
    assert get(connect(http_url).saver(), "copy") == value


def test_a_closed_client_says_so(http_url):
    with threadkeep.open(http_url) as db:
        saver = db.saver()
    with pytest.raises(Closed):
        get(saver)


@pytest.mark.anyio
async def test_many_async_callers(http_url, connect):
    graphs = [chat(connect(http_url).saver()) for _ in range(5)]
    states = await asyncio.gather(*(graphs[n % 5].ainvoke({"messages": [str(n)]}, config(n)) for n in range(30)))
    assert [state["messages"][-1].content for state in states] == [f"re {n}" for n in range(30)]


def test_several_servers_in_front_of_one_postgres(postgres_url, http_host, connect):
    with http_host.serving(postgres_url) as first, http_host.serving(postgres_url) as second:
        secret = connect(first, token=TOKEN).tokens.create(user="ada").secret
        with threadkeep.open(first, token=secret) as one, threadkeep.open(second, token=secret) as other:
            savers = [one.saver(), other.saver()]
            with ThreadPoolExecutor(4) as workers:
                list(workers.map(lambda number: put(savers[number % 2], number), range(60)))
            for saver in savers:
                assert sorted(found.checkpoint["channel_values"]["value"] for found in saver.list(None)) == [*range(60)]


def test_the_client_needs_no_extra(http_url):
    script = "import sys, threadkeep; threadkeep.open(sys.argv[1]).close(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script, http_url], capture_output=True, text=True, check=True)
    assert {"starlette", "uvicorn", "asyncio"}.isdisjoint(loaded.stdout.split())

"""What only PostgreSQL has: URLs, roles, round trips, poolers and restarts."""

import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.patience import PATIENCE_S, PATIENT
from tests.servers import Proxy, free_port
from tests.store.support import append, ask, log, run
from threadkeep.errors import DiskFull, InvalidInput, Refused, StorageError, WrongFormat
from threadkeep.store import EVERYONE, connect, threads


@pytest.fixture
def schema(postgres_url):
    return postgres_url.rpartition("=")[2]


@pytest.fixture
def proxy(postgres_url):
    with Proxy(postgres_url) as proxy:
        yield proxy


def on_insert(postgres, schema, action):
    postgres.sql(
        f"""CREATE FUNCTION {schema}.hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NEW; END $$;
            CREATE CONSTRAINT TRIGGER hook AFTER INSERT ON {schema}.blocks INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION {schema}.hook()"""
    )


@pytest.mark.parametrize("scheme", ["postgres", "PostgreSQL", "postgresql+psycopg"])
def test_schemes(postgres_url, open_store, scheme):
    open_store(postgres_url).commit([append("a", 0)])
    assert log(open_store(postgres_url.replace("postgresql", scheme)), "a") == [b"data"]


def test_any_schema_name_is_only_a_name(postgres, open_store):
    name = "Odd \"x\"; 'y' $$ :user tk. \\ %s 北"
    store = open_store(f"{postgres.url}?schema={quote(name)}")
    assert store.commit([append("a", 0)]) == [None]
    assert log(store, "a") == [b"data"]
    assert postgres.sql("SELECT count(*) FROM pg_namespace WHERE nspname = %s", [name]) == [(1,)]


@pytest.mark.parametrize(
    ("url", "kind", "words"),
    [
        ("ada:hunter2@127.0.0.1:{port}/postgres", StorageError, "password authentication failed"),
        ("postgres:hunter2@127.0.0.1:{port}/absent", StorageError, '"absent" does not exist'),
        ("127.0.0.1:{unused}/postgres?password=hunter2", StorageError, "refused"),
        ("ada:x@hunter2@127.0.0.1:{port}/postgres", InvalidInput, "percent-encode"),
        ("ada:hunter2/x@127.0.0.1:{port}/postgres", InvalidInput, "percent-encode"),
        ("ada:hunter2%zz@127.0.0.1:{port}/postgres", InvalidInput, "percent-encode"),
        ("ada:hunter2@127.0.0.1:{port}/postgres?schema=" + "x" * 64, InvalidInput, "63 bytes"),
        ("ada:hunter2@127.0.0.1:{port}/postgres?pool_size=0", InvalidInput, "pool_size"),
    ],
)
def test_a_failure_to_open_names_its_cause_and_no_password(postgres, url, kind, words):
    with pytest.raises(kind, match=words) as caught:
        connect("postgresql://" + url.format(port=postgres.port, unused=free_port()))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_missing_extra_is_named(postgres_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "threadkeep.store.postgres", None)
    with pytest.raises(StorageError, match=r"threadkeep\[postgres\]"):
        connect(postgres_url)


def test_a_newer_format_is_refused(postgres, postgres_url, schema):
    connect(postgres_url).close()
    postgres.sql(f"UPDATE {schema}.threadkeep_format SET version = 99")
    with pytest.raises(WrongFormat, match="format 99"):
        connect(postgres_url)


def test_another_programs_schema_is_left_alone(postgres, postgres_url, schema):
    postgres.sql(f"CREATE SCHEMA {schema} CREATE TABLE settings (name text)")
    with pytest.raises(WrongFormat, match="another program"):
        connect(postgres_url)
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema]) == [("settings",)]


def test_a_role_needs_no_ddl_rights_once_set_up(postgres, postgres_url, schema, open_store):
    role = f"role_{uuid.uuid4().hex}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss'")
    limited = postgres_url.replace("postgres@", f"{role}:p%40ss@")
    with pytest.raises(StorageError, match="lacks a right"):
        connect(limited)
    open_store(postgres_url)
    postgres.sql(
        f"""GRANT USAGE ON SCHEMA {schema} TO {role};
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"""
    )
    store = open_store(limited)
    assert store.commit([append("a", 0), append("b", 0)]) == [None, None]
    store.run(EVERYONE, threads.delete_threads, ["a"])
    assert (log(store, "a"), log(store, "b")) == ([], [b"data"])


@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_writes_are_durable_and_read_committed_whatever_the_defaults(
    postgres, postgres_url, schema, open_store, isolation
):
    options = quote(f"-c synchronous_commit=off -c default_transaction_isolation={isolation}")
    store = open_store(f"{postgres_url}&options={options}")
    seen = "current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')"
    on_insert(postgres, schema, f"INSERT INTO {schema}.settings VALUES ('seen ' || NEW.number, {seen})")
    store.commit([append("a", 0)])
    run(store, lambda tx: tx.insert(threads.BLOCKS, [("a", 1, b"")]), writes=True)
    run(store, lambda tx: tx.change("INSERT INTO tk.blocks VALUES ('a', 2, '')"), writes=True, single=True)
    assert ask(store, "SELECT value FROM tk.settings WHERE name LIKE 'seen %'") == [("on, read committed",)] * 3


def test_a_full_disk(postgres, postgres_url, schema, open_store):
    store = open_store(postgres_url)
    on_insert(postgres, schema, "RAISE disk_full")
    assert isinstance(store.commit([append("a", 0)])[0], DiskFull)


@pytest.mark.parametrize("write", [append("a\0", 0), append("\ud800", 0), append("a", 0, 7), append("a", 2**63)])
def test_a_bad_value_fails_alone(postgres_url, open_store, write):
    bad, good = open_store(postgres_url).commit([write, append("b", 0)])
    assert (type(bad), good) == (InvalidInput, None)


@pytest.mark.parametrize("route", ["postgres_url", "pgbouncer_url"])
def test_a_call_is_one_round_trip_of_steady_size(postgres, request, open_store, route):
    with Proxy(request.getfixturevalue(route)) as proxy:
        store, sizes = open_store(proxy.url), []
        for number in range(20):
            proxy.reset()
            assert store.commit([append("a", number), append("b", number)]) == [None, None]
            store.run(EVERYONE, threads.read_log, "a", number)
            run(store, lambda tx: tx.change("UPDATE tk.threads SET messages = 1"), writes=True, single=True)
            assert proxy.trips == 3
            sizes.append(proxy.sent + proxy.received)
    assert len(set(sizes[1:])) == 1


def test_many_clients_share_a_pooler(pgbouncer_url, open_store):
    def work(thread):
        store = open_store(pgbouncer_url)
        for number in range(20):
            assert store.commit([append(thread, number)]) == [None]
            assert len(log(store, thread)) == len(store.run(EVERYONE, threads.dump_thread, thread)["blocks"])
        return len(log(store, thread))

    with ThreadPoolExecutor(6) as workers:
        assert list(workers.map(work, "abcdef")) == [20] * 6


def test_a_lost_reply_neither_loses_nor_repeats_a_write(proxy, open_store):
    store = open_store(proxy.url)
    for number in range(2):  # one that is being prepared, and one that has been
        proxy.drop_reply()
        assert isinstance(store.commit([append("a", number)])[0], Refused)
    proxy.drop_reply(after=1)
    assert len(store.run(EVERYONE, threads.dump_thread, "a")["blocks"]) == 2


@pytest.mark.parametrize("route", ["postgres_url", "pgbouncer_url"])
def test_writers_carry_on_through_a_crash(postgres, request, open_store, route):
    store = open_store(f"{request.getfixturevalue(route)}&{PATIENT}")
    writing, restarted = threading.Barrier(5), threading.Event()

    def work(thread):
        number, is_last = 0, False
        while not is_last:
            is_last = number > 5 and restarted.is_set()
            (error,) = store.commit([append(thread, number, b"%d" % number)])
            assert error is None or isinstance(error, Refused)  # by its own first attempt
            number += 1
            if number == 5:
                writing.wait(PATIENCE_S)
        assert log(store, thread) == [b"%d" % written for written in range(number)]

    with ThreadPoolExecutor(4) as workers:
        results = workers.map(work, "abcd")
        try:
            writing.wait(PATIENCE_S)
            postgres.restart()
        finally:
            restarted.set()
        list(results)


def test_retries_end(postgres_url, open_store):
    with Proxy(postgres_url) as proxy:
        store = open_store(f"{proxy.url}&reconnect_timeout=1")
    with pytest.raises(StorageError, match="refused"):
        log(store, "a")


def test_a_deadlock_is_retried(postgres_url, open_store):
    store = open_store(f"{postgres_url}&options={quote('-c deadlock_timeout=10')}")
    store.commit([append("a", 0), append("b", 0)])
    holds = {"a": threading.Event(), "b": threading.Event()}

    def work(order):
        def body(tx):
            for thread in order:
                tx.change("UPDATE tk.threads SET messages = messages + 1 WHERE thread = :thread", thread=thread)
                holds[order[0]].set()
                holds[order[1]].wait(PATIENCE_S)

        run(store, body, writes=True)

    with ThreadPoolExecutor(2) as workers:
        list(workers.map(work, ["ab", "ba"]))
    assert ask(store, "SELECT messages FROM tk.threads") == [(2,), (2,)]

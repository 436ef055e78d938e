"""A step of a framework-free loop against a table of JSON rows, and first pages in small and large databases.

python -m benches.sessions [--messages 5000] [--sessions 100000] [--transcript 50000] [--corpus chats.jsonl.gz]
"""

import argparse
import json
import sqlite3
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import threadkeep
from benches import corpus
from benches.timing import elapsed_ms
from threadkeep.store import EVERYONE, Write, sessions, threads

ROUNDS = 200
SMALL = 100


class JsonRows:
    """The usual way, as durable: a row for each message, and all of them read for each call of the model."""

    def __init__(self, path):
        self.connection = sqlite3.connect(path)
        self.connection.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
               CREATE TABLE messages (id INTEGER PRIMARY KEY, session TEXT, body TEXT);
               CREATE INDEX by_session ON messages (session, id)"""
        )

    def append(self, messages):
        with self.connection:
            rows = [(json.dumps(message),) for message in messages]
            self.connection.executemany("INSERT INTO messages (session, body) VALUES ('chat', ?)", rows)

    def context(self):
        rows = self.connection.execute("SELECT body FROM messages WHERE session = 'chat' ORDER BY id")
        return [json.loads(body) for (body,) in rows]


def conversation(source, count):
    """No two are equal, so that none is stored for free."""
    numbered = enumerate(islice(cycle(source), count))
    return [message | {"content": f"{message['content'] or ''} {number}"} for number, message in numbered]


def medians(*works, rounds=ROUNDS):
    """In milliseconds. They take turns, so that noise hits all alike."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            taken.append(elapsed_ms(work))
    return [statistics.median(taken) for taken in times]


def loop(folder, source, count):
    messages = conversation(source, count + ROUNDS)

    def stepper(history):
        history.append(messages[:count])
        history.context()
        coming = iter(messages[count:])
        return lambda: (history.append([next(coming)]), history.context())

    with threadkeep.open(folder / f"loop-{count}.db") as db:
        return medians(stepper(JsonRows(folder / f"rows-{count}.db")), stepper(db.session()))


def first_pages(folder, count):
    def filled(count):
        db = threadkeep.open(folder / f"sessions-{count}.db")
        # A listing reads only these rows, and so many sessions would take minutes to append to one by one.
        calls = [threads.create_thread(f"s{n}", f"user {n % 2}", n) for n in range(count)]
        calls += [sessions.set_automatic_title(f"s{n}", f"Question {n}", b"") for n in range(count)]
        for start in range(0, len(calls), 200):
            assert db._engine.store.commit([Write(EVERYONE, calls[start : start + 200])]) == [None]
        return db

    with filled(count) as large, filled(SMALL) as small:
        yield "first page", medians(partial(large.sessions, 20), partial(small.sessions, 20))
        yield "a user's first page", medians(*(partial(db.for_user("user 1").sessions, 20) for db in (large, small)))


def last_messages(folder, source, count):
    def filled(count):
        messages = conversation(source, count)
        with threadkeep.open(path := folder / f"transcript-{count}.db") as db:
            for start in range(0, count, 10):
                db.session("chat", create=True).append(messages[start : start + 10])
            db.session("other", create=True).append("Hello")
        return path

    def cold(db):
        db._engine.history._cache.evict({"chat"})
        return db.session("chat").messages(last=50)

    with ExitStack() as stack:
        databases = [stack.enter_context(threadkeep.open(filled(size))) for size in (count, SMALL)]
        yield "last 50, not cached", medians(*(partial(cold, db) for db in databases))
        yield "last 50, cached", medians(*(partial(db.session("chat").messages, last=50) for db in databases))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, nargs="+", default=[10, 500, 5000])
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--transcript", type=int, default=50_000)
    parser.add_argument("--corpus", type=Path)
    options = parser.parse_args()
    source = corpus.read(options.corpus) if options.corpus else corpus.built_in()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{'append, then context':34}{'JSON rows, ms':>15}{'threadkeep, ms':>16}{'faster':>8}")
        for count in options.messages:
            rows, ours = loop(folder, source, count)
            print(f"{f'{count:,} messages':34}{rows:15.3f}{ours:16.3f}{rows / ours:8.1f}")
        print(f"\n{'':34}{'large, ms':>15}{f'{SMALL}, ms':>16}{'slower':>8}")
        for work, (large, small) in (
            *first_pages(folder, options.sessions),
            *last_messages(folder, source, options.transcript),
        ):
            print(f"{work:34}{large:15.3f}{small:16.3f}{large / small:8.2f}")


if __name__ == "__main__":
    main()

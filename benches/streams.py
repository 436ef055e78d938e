"""Streams beside one SQLite row per event: `python -m benches.streams [size] [growth] [speed] [append] [follow]`."""

import asyncio
import multiprocessing
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import deque
from contextlib import closing, contextmanager
from itertools import islice

import zstandard

import threadkeep
from benches.stream_shapes import SHAPES, reply_text
from benches.timing import elapsed_s

REPLY_CHARACTERS = 21_000
BATCH = 100
ROUNDS = 3


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "events.db")


@contextmanager
def plain_table(path):
    """A row per event, as durable as threadkeep's."""
    with closing(sqlite3.connect(f"{path}.plain", check_same_thread=False)) as connection:
        connection.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
               CREATE TABLE events (id INTEGER PRIMARY KEY, data BLOB)"""
        )
        yield connection


def insert(connection, events):
    with connection:
        connection.executemany("INSERT INTO events (data) VALUES (?)", zip(events))


def batches(events):
    events = iter(events)
    while batch := list(islice(events, BATCH)):
        yield batch


def file_growth(events):
    with scratch() as path:
        threadkeep.open(path).close()
        empty = os.path.getsize(path)
        with threadkeep.open(path) as db:
            stream = db.stream("reply")
            for batch in batches(events):
                stream.extend(batch)
            stream.close()
            info = stream.info()
        return info, os.path.getsize(path) - empty


def zstd_stream_bytes(events):
    """One frame with a 128 MiB window. It keeps no event boundaries, and cannot commit an event alone."""
    settings = zstandard.ZstdCompressionParameters.from_level(3, window_log=27, enable_ldm=True)
    zstd = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    return sum(len(zstd.compress(event)) for event in events) + len(zstd.flush())


def size():
    print(f"{'KB':20}{'raw':>10}{'zstd stream':>13}{'stored':>10}{'file growth':>13}")
    for name, shape in SHAPES.items():
        events = list(shape(reply_text(REPLY_CHARACTERS), 0))
        info, grown = file_growth(events)
        figures = info.raw_bytes, zstd_stream_bytes(events), info.stored_bytes, grown
        print("{:20}{:10,.0f}{:13,.1f}{:10,.1f}{:13,.1f}".format(name, *(figure / 1000 for figure in figures)))


def growth():
    print(f"{'stored KB':20}{'a reply':>10}{'8 times':>10}{'ratio':>8}")
    for name, shape in SHAPES.items():
        short, long = (file_growth(shape(reply_text(times * REPLY_CHARACTERS), 0))[0].stored_bytes for times in (1, 8))
        print(f"{name:20}{short / 1000:10.1f}{long / 1000:10.1f}{long / short:7.1f}x", flush=True)


def write_and_replay(events):
    """Seconds to write, then to replay, for us and then for the plain table."""
    with scratch() as path, threadkeep.open(path) as db, plain_table(path) as table:
        warm_up = db.stream("warm-up")  # a connection prepares each statement once
        warm_up.append(events[0])
        warm_up.append(events[0])
        warm_up.close()
        deque(warm_up.follow(), 0)
        stream, chunks = db.stream("reply"), list(batches(events))
        return (
            elapsed_s(lambda: ([stream.extend(chunk) for chunk in chunks], stream.close())),
            elapsed_s(lambda: deque(stream.follow(), 0)),
            elapsed_s(lambda: [insert(table, chunk) for chunk in chunks]),
            elapsed_s(lambda: deque(table.execute("SELECT id, data FROM events ORDER BY id"), 0)),
        )


def speed():
    print(f"{'us per event':20}{'extend':>9}{'rows':>9}{'ratio':>8}{'replay':>9}{'rows':>9}{'ratio':>8}")
    for name, shape in SHAPES.items():
        events = list(shape(reply_text(REPLY_CHARACTERS), 0))
        runs = [write_and_replay(events) for _ in range(ROUNDS)]
        write, replay, row_write, row_replay = (min(times) * 1e6 / len(events) for times in zip(*runs, strict=True))
        print(f"{name:20}{write:9.2f}{row_write:9.2f}{row_write / write:7.1f}x", end="")
        print(f"{replay:9.2f}{row_replay:9.2f}{row_replay / replay:7.1f}x")


def append():
    events = list(SHAPES["langgraph_partial"](reply_text(REPLY_CHARACTERS // 2), 0))
    with scratch() as path, threadkeep.open(path) as db, plain_table(path) as table:
        table.isolation_level = None
        stream, ours, tiny = db.stream("reply"), [], []
        for batch in batches(events):
            ours += [elapsed_s(stream.append, event) for event in batch]
            tiny += [elapsed_s(table.execute, "INSERT INTO events (data) VALUES (x'00')") for _ in batch]
        for average in (statistics.median, statistics.mean):
            one, other = average(ours) * 1e6, average(tiny) * 1e6
            print(f"append, {average.__name__}: {one:.0f} us; a tiny synced insert: {other:.0f} us; {one / other:.2f}x")

        async def write(name):
            stream = db.aio.stream(name)
            for event in events[:200]:
                await stream.append(event)

        async def crowd():
            await asyncio.gather(*(write(f"reply-{number}") for number in range(100)))

        together = 100 * 200 / elapsed_s(asyncio.run, crowd())
        singly = 2000 / elapsed_s(lambda: [insert(table, [event]) for event in events[:200] * 10])
        print(f"100 streams: {together:,.0f} events/s; a commit per event: {singly:,.0f}; {together / singly:.1f}x")


def send_times(db):
    stream = db.stream("clock")
    for _ in range(400):
        stream.append(time.monotonic())
        time.sleep(0.005)
    stream.close()


def send_times_from_afar(path):
    with threadkeep.open(path) as db:
        send_times(db)


async def delays(path, *, elsewhere):
    async def idle(name):
        async for _ in db.stream(name).follow():
            pass

    with threadkeep.open(path) as blocking:
        db = blocking.aio
        await asyncio.gather(*(db.stream(f"idle-{number}").append("hello") for number in range(1000)))
        idlers = [asyncio.create_task(idle(f"idle-{number}")) for number in range(1000)]
        await asyncio.sleep(4)
        start = time.process_time()
        await asyncio.sleep(3)
        load = (time.process_time() - start) / 3
        if elsewhere:
            process = multiprocessing.get_context("spawn").Process(target=send_times_from_afar, args=(path,))
            process.start()
        writer = asyncio.create_task(asyncio.to_thread(process.join if elsewhere else lambda: send_times(blocking)))
        waits = [time.monotonic() - event.data async for event in db.stream("clock").follow()]
        await writer
        for task in idlers:
            task.cancel()
    median, p99 = statistics.median(waits) * 1000, statistics.quantiles(waits, n=100)[98] * 1000
    print(f"from {'another' if elsewhere else 'this'} process: median {median:.1f} ms, p99 {p99:.1f} ms", end="; ")
    print(f"1,000 idle followers: {load:.1%} of a core")


def follow():
    for elsewhere in (False, True):
        with scratch() as path:
            asyncio.run(delays(path, elsewhere=elsewhere))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (size, growth, speed, append, follow)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()

"""One server, many followers and many writers, all on loopback.

Each writer appends to a stream of its own over HTTP. Each follower reads one of them as Server-Sent Events, and
checks every event. One follower in ten hangs up now and then and resumes, and another stops reading for a while.
"""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import psutil

import threadkeep
from benches.remote import serving
from threadkeep.server.running import allow_many_connections

RESUME_EVERY = 25
FILLER = "the quick brown fox jumps over the lazy dog " * 2


@dataclass
class Outcome:
    delivered: int = 0
    wrong: int = 0  # lost, repeated, out of order or altered
    reconnections: int = 0
    delays: list[float] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)  # the server's: idle, then as the writers go on
    seconds: float = 0
    server_seconds: float = 0


def write(link, writers, events, rate):
    def one(writer):
        with threadkeep.open(link) as db:
            stream, start = db.stream(f"s{writer}"), time.monotonic()
            for number in range(1, events + 1):
                time.sleep(max(0, start + (number + writer / writers) / rate - time.monotonic()))
                stream.append([writer, number, time.time(), FILLER])
            stream.close()

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(one, range(writers)))


async def connect(link, writer, after):
    address, token = urlsplit(link), link.partition("#token=")[2]
    reader, sender = await asyncio.open_connection(address.hostname, address.port)
    headers = f"authorization: Bearer {token}\r\nlast-event-id: {after}\r\n"
    sender.write(f"GET /api/events?stream=s{writer} HTTP/1.1\r\nhost: loopback\r\n{headers}\r\n".encode())
    status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
    assert status in (200, 204), status
    return reader, sender, status


async def frames(reader):
    """The server never splits an event between two chunks."""
    while size := int(await reader.readline(), 16):
        for frame in (await reader.readexactly(size + 2)).split(b"\n\n")[:-1]:
            yield dict(line.split(b": ", 1) for line in frame.split(b"\n"))


async def follow(link, writer, habit, connection, events, outcome):
    last = 0
    while True:
        reader, sender, status = connection
        has_ended = status == 204
        if not has_ended:
            async for frame in frames(reader):
                has_ended = frame.get(b"event") == b"end"
                if b"data" not in frame or has_ended:
                    continue
                author, number, sent, filler = json.loads(frame[b"data"])
                outcome.wrong += (int(frame[b"id"]), number, author, filler) != (last + 1, last + 1, writer, FILLER)
                outcome.delivered += 1
                last = int(frame[b"id"])
                if habit == "steady":
                    outcome.delays.append(time.time() - sent)
                elif last % RESUME_EVERY == 0 and habit == "resumes":
                    break
                elif last % RESUME_EVERY == 0:
                    await asyncio.sleep(1)
        sender.close()
        if has_ended:
            outcome.wrong += last != events
            return
        outcome.reconnections += 1
        connection = await connect(link, writer, last)


async def crowd(link, server, writing, followers, writers, events):
    outcome, tasks = Outcome(memory=[server.memory_info().rss]), []
    for number in range(followers):
        writer, habit = number % writers, {0: "resumes", 1: "pauses"}.get(number // writers % 10, "steady")
        connection = await connect(link, writer, 0)
        tasks.append(asyncio.create_task(follow(link, writer, habit, connection, events, outcome)))
    start, spent = time.monotonic(), sum(server.cpu_times()[:2])
    everybody = asyncio.gather(asyncio.wrap_future(writing()), *tasks)
    while not everybody.done():
        outcome.memory.append(server.memory_info().rss)
        await asyncio.wait([everybody], timeout=0.25)
    everybody.result()
    outcome.seconds, outcome.server_seconds = time.monotonic() - start, sum(server.cpu_times()[:2]) - spent
    return outcome


def measure(location, *, followers, writers, events, rate):
    others = psutil.Process().children()
    with serving(location) as link:
        (server,) = (child for child in psutil.Process().children() if child not in others)
        allow_many_connections()  # only now, or the server would inherit it
        with threadkeep.open(link) as db:
            limited = f"{link.partition('#')[0]}#token={db.tokens.create(read_only=True).secret}"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return asyncio.run(
                crowd(
                    limited, server, lambda: pool.submit(write, link, writers, events, rate), followers, writers, events
                )
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--followers", type=int, default=1000)
    parser.add_argument("--writers", type=int, default=50)
    parser.add_argument("--events", type=int, default=200, help="from each writer")
    parser.add_argument("--rate", type=float, default=10, help="events a second from each writer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = measure(Path(folder, "history.db"), **vars(options))
    delays, memory = statistics.quantiles(outcome.delays, n=100), [size / 2**20 for size in outcome.memory]
    rows = {
        "delivered": f"{outcome.delivered:,} of {options.followers * options.events:,} in {outcome.seconds:.1f} s",
        "lost, repeated or altered": outcome.wrong,
        "reconnections": outcome.reconnections,
        "append to arrival": f"median {delays[49] * 1e3:.1f} ms, 99th percentile {delays[98] * 1e3:.1f} ms",
        "server's CPU": f"{outcome.server_seconds:.1f} s",
        "server's memory": f"{memory[0]:.0f} MiB idle, {memory[1]:.0f} with followers,"
        f" {memory[len(memory) // 2]:.0f} half way, {max(memory):.0f} at most",
    }
    for name, value in rows.items():
        print(f"{name:<28}{value}")
    if outcome.wrong:
        raise SystemExit("some followers did not get exactly what was written")


if __name__ == "__main__":
    main()

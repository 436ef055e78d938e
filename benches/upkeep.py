"""What archiving saves, what an archived thread costs to read, and what `maintain` costs a writer.

python -m benches.upkeep [shrink] [read] [beside] [--sessions 10000] [--messages 40]
"""

import argparse
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

import threadkeep
from benches import corpus
from benches.contenders import Contender

NOW = timedelta(0)
CONFIG: Any = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}


def fill(db: threadkeep.Database, sessions: int, messages: int) -> None:
    source = itertools.cycle(corpus.built_in())
    for _ in range(sessions):
        session = db.session(create=True)
        for start in range(0, messages, 8):  # a turn
            turn = list(itertools.islice(source, min(8, messages - start)))
            session.append(*turn, usage={"input_tokens": 9000, "output_tokens": 200})


def shrink(folder: Path, options: argparse.Namespace) -> None:
    with threadkeep.open(folder / "never searched") as db:
        fill(db, options.sessions, options.messages)
        db.backup(folder / "searched")
    print(f"archiving 95% of {options.sessions:,} sessions of {options.messages} messages")
    for label in ("never searched", "searched"):
        with threadkeep.open(path := folder / label, cold=folder / "cold") as db:
            db.adopt()
            if label == "searched":
                db.search("anything")
            db.maintain()
        before = os.path.getsize(path)
        with threadkeep.open(path) as db:
            began = time.perf_counter()
            db.archive(NOW, limit=options.sessions * 95 // 100)
            took, after = time.perf_counter() - began, os.path.getsize(path)
        print(f"  {label:15} {before / 1e6:7.1f} MB -> {after / 1e6:6.1f} MB  {before / after:4.1f}x  in {took:.1f} s")


def read(folder: Path, options: argparse.Namespace) -> None:
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {"messages": list(itertools.islice(corpus.replay(corpus.built_in()), 1000))}
    stock, ours = str(folder / "stock.db"), str(folder / "history.db")
    with SqliteSaver.from_conn_string(stock) as saver, threadkeep.open(ours, cold=folder / "cold") as db:
        for each in (saver, db.saver()):
            each.put(CONFIG, checkpoint, {}, {})
        assert db.archive(NOW).archived == 1
    times: dict[str, list[float]] = {"stock": [], "archived": []}
    for _ in range(15):
        with SqliteSaver.from_conn_string(stock) as saver, threadkeep.open(ours) as db:
            saver.get_tuple(CONFIG)
            for label, each in (("stock", saver), ("archived", db.saver())):
                gc.collect()
                began = time.perf_counter()
                found = each.get_tuple(CONFIG)
                times[label].append(time.perf_counter() - began)
                assert found and len(found.checkpoint["channel_values"]["messages"]) == 1000
    theirs, first = (statistics.median(found) * 1e3 for found in times.values())
    print(f"1,000 messages: the stock saver's read {theirs:.1f} ms, the first of an archived thread {first:.1f} ms")


def steps(db: threadkeep.Database, goes_on: Callable[[], bool]) -> list[float]:
    """The time of each step of a graph that adds a message."""
    graph, marks, times = Contender("threadkeep", "").graph(db.saver()), list[float](), []

    def messages(source: Iterator[Any]) -> Iterator[Any]:
        for message in source:
            marks.append(time.perf_counter())
            yield message

    source = messages(corpus.replay(corpus.built_in()))
    while goes_on():
        config: Any = {"configurable": {"thread_id": os.urandom(8).hex()}, "recursion_limit": 100}
        marks.clear()
        graph.invoke({"messages": [], "left": 40}, config, context=source, durability="sync")
        times += [later - earlier for earlier, later in itertools.pairwise(marks)]
    return times


def beside(folder: Path, options: argparse.Namespace) -> None:
    with threadkeep.open(path := folder / "history.db", cold=folder / "cold") as db:
        fill(db, options.sessions // 4, options.messages)
        db.search("anything")
        filled, seconds = time.monotonic(), 5

        def usual() -> list[float]:
            end = time.monotonic() + seconds
            return steps(db, lambda: time.monotonic() < end)

        def on_a_thread() -> list[float]:
            idle, budget = timedelta(seconds=time.monotonic() - filled), timedelta(seconds=seconds)
            (other := threading.Thread(target=lambda: db.maintain(archive=idle, budget=budget))).start()
            return steps(db, other.is_alive)

        def in_a_process(rule: str = "--archive") -> list[float]:
            rules = [rule, f"{time.monotonic() - filled + 1:.0f}s", "--budget", f"{seconds}s"]
            command = [sys.executable, "-m", "threadkeep", "--db", str(path), "maintain", *rules]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as other:
                return steps(db, lambda: other.poll() is None)

        print(f"{'a writer':28} {'p50 ms':>7} {'p99 ms':>7} {'sessions done':>14}")
        for label, measure in {
            "alone": usual,
            "archiving on a thread": on_a_thread,
            "archiving in a process": in_a_process,
            "deleting in a process": lambda: in_a_process("--delete-sessions"),
            "alone again": usual,
        }.items():
            before, times = db.stats(), measure()
            after, cuts = db.stats(), statistics.quantiles(times, n=100)
            done = max(after.archived - before.archived, before.sessions + len(times) // 39 - after.sessions)
            print(f"{label:28} {cuts[49] * 1e3:7.2f} {cuts[98] * 1e3:7.2f} {done:14}")


def main() -> None:
    benches = {bench.__name__: bench for bench in (shrink, read, beside)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benches), help=", ".join(benches))
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--messages", type=int, default=40)
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            benches[name](Path(folder), options)


if __name__ == "__main__":
    main()

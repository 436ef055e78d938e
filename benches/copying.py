"""Copying a stock SQLite file in, against the time that the stock saver takes merely to read it.

python -m benches.copying [--megabytes 200] [--shape long ...]
"""

import argparse
import pydoc_data.topics
import random
import sqlite3
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.checkpoint.sqlite import SqliteSaver

import threadkeep

TEXT = "".join(pydoc_data.topics.topics.values())
SNAPSHOT_EVERY = 50

SHAPES = {  # messages in each thread, whether they are plain dicts, and whether the channel is a delta channel
    "long": (300, False, False),
    "medium": (60, False, False),
    "short": (10, False, False),
    "dicts": (300, True, False),
    "delta": (300, False, True),
}


def message(chance, step, is_dict):
    start = chance.randrange(len(TEXT) - 2000)
    content, id = TEXT[start : start + chance.randrange(100, 1700)], str(uuid.UUID(int=chance.getrandbits(128)))
    if is_dict:
        return {"role": ("user", "assistant")[step % 2], "content": content, "id": id}
    return (HumanMessage, AIMessage)[step % 2](content, id=id)


def write_thread(saver, thread, chance, length, is_dict, is_delta):
    config, messages = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}, []
    for step in range(length):
        values, metadata = {"messages": messages}, {"source": "loop", "step": step, "parents": {}}
        if is_delta and step % SNAPSHOT_EVERY:
            values, metadata["counters_since_delta_snapshot"] = {}, {"messages": [step % SNAPSHOT_EVERY] * 2}
        elif is_delta:
            values = {"messages": _DeltaSnapshot(messages)}
        versions = dict.fromkeys(["messages", "branch:to:model"], f"{step + 1:032}.{chance.random():016}")
        checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}
        config = saver.put(config, checkpoint, metadata, versions)
        messages.append(message(chance, step, is_dict))
        saver.put_writes(config, [("messages", messages[-1:]), ("branch:to:model", None)], str(uuid.uuid4()), "~model")


def build(path, megabytes, shape):
    with closing(sqlite3.connect(path)) as connection:
        saver, chance, threads = SqliteSaver(connection), random.Random(0), 0
        saver.setup()
        connection.execute("PRAGMA synchronous = OFF")
        while path.stat().st_size < megabytes * 1e6:
            write_thread(saver, f"thread {threads}", chance, *SHAPES[shape])
            threads += 1


def read(path):
    """Thread by thread, which spares the saver a sort of the whole table."""
    with closing(sqlite3.connect(path)) as connection:
        saver = SqliteSaver(connection)
        for (thread,) in connection.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall():
            for _ in saver.list({"configurable": {"thread_id": thread, "checkpoint_ns": ""}}):
                pass


def timed(work, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments, **options)
    return time.perf_counter() - wall, time.process_time() - cpu, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print("shape   checkpoints  MB before  MB after  stock read s  copy s  ratio  CPU ratio  again s  back out s")
    for shape in options.shape:
        with tempfile.TemporaryDirectory() as folder:
            stock, ours, back = (Path(folder, name) for name in ("stock.db", "ours.db", "back.db"))
            build(stock, options.megabytes, shape)
            read_s, read_cpu_s, _ = timed(read, stock)
            copy_s, copy_cpu_s, report = timed(threadkeep.copy, stock, ours)
            again_s, _, _ = timed(threadkeep.copy, stock, ours)
            out_s, _, out = timed(threadkeep.copy, ours, back, format="langgraph")
            assert report.checkpoints == out.checkpoints and not report.failed
        print(
            f"{shape:7} {report.checkpoints:11,} {report.source_bytes / 1e6:10.0f} {report.dest_bytes / 1e6:9.1f}"
            f" {read_s:13.2f} {copy_s:7.2f} {copy_s / read_s:6.2f} {copy_cpu_s / read_cpu_s:10.2f}"
            f" {again_s:8.2f} {out_s:11.2f}"
        )


if __name__ == "__main__":
    main()

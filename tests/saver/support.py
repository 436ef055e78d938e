"""Small graphs and utilities for testing the saver."""

import functools
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph, add_messages

from tests.patience import PATIENCE_S
from threadkeep.langgraph import ThreadkeepSaver


@dataclass(frozen=True)
class Opener:
    """Opens a saver on one database, as often as asked. Picklable, so a child process can be handed one."""

    url: str
    token: str | None = field(default_factory=lambda: os.environ.get("THREADKEEP_TOKEN"))  # a child may not inherit it

    def __call__(self, **options):
        return ThreadkeepSaver.from_conn_string(self.url, token=self.token, **options)

    def files(self):
        """A SQLite database and whatever is kept beside it."""
        return [path for path in Path(self.url).parent.iterdir() if path.is_file()]

    def size(self):
        return sum(path.stat().st_size for path in self.files())

    def holds(self, text):
        """Read in a child, because closing one of these files would drop this process's locks on it."""
        script = "import sys; sys.exit(any(sys.argv[1].encode() in open(p, 'rb').read() for p in sys.argv[2:]) * 7)"
        status = subprocess.run([sys.executable, "-S", "-c", script, text, *self.files()], check=False).returncode
        assert status in (0, 7)
        return status == 7


def add_batches(current, batches):
    return functools.reduce(add_messages, batches, current or [])


class PlainState(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    notes: object


class DeltaState(TypedDict, total=False):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=5)]
    notes: object


class TranscriptState(TypedDict, total=False):
    messages: Annotated[list, TranscriptChannel(list)]
    notes: object


all_channels = pytest.mark.parametrize(
    "schema", [PlainState, DeltaState, TranscriptState], ids=["plain", "delta", "transcript"]
)


def noise(seed, length=400):
    """Text that compresses no further than to half."""
    return random.Random(str(seed)).randbytes(length // 2).hex()


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def pipeline(saver, *nodes, schema=PlainState):
    """A graph that runs `nodes` one after another; each is named after its function."""
    builder = StateGraph(schema)
    previous = START
    for node in nodes:
        builder.add_node(node.__name__, node, input_schema=schema)
        builder.add_edge(previous, node.__name__)
        previous = node.__name__
    return builder.compile(checkpointer=saver)


def human(text):
    return HumanMessage(text, id=f"human-{text}")


def ai(text):
    return AIMessage(text, id=f"ai-{text}")


def reply(state):
    return {"messages": [ai(f"re {state['messages'][-1].content}")]}


def chat(saver, schema=PlainState):
    """A graph that answers "x" with "re x"."""
    return pipeline(saver, reply, schema=schema)


def ask(text):
    return {"messages": [human(text)]}


def say(graph, config, *lines):
    """One turn per line."""
    for line in lines:
        graph.invoke(ask(line), config)


def dialogue(*lines):
    """What `texts` gives after `say(chat(...), config, *lines)`."""
    return [text for line in lines for text in (line, f"re {line}")]


def contents(values):
    return [message.content for message in values.get("messages", [])]


def texts(graph, config):
    return contents(graph.get_state(config).values)


class Writer:
    """Calls `put` as a graph would: each checkpoint is the child of the last, and every value is new."""

    def __init__(self, saver, name="t"):
        self.saver = saver
        self.config = {"configurable": {"thread_id": name, "checkpoint_ns": ""}}
        self.versions = {}
        self.step = 0

    def draft(self, values):
        versions = {name: self.saver.get_next_version(self.versions.get(name), None) for name in values}
        return {**empty_checkpoint(), "channel_values": dict(values), "channel_versions": versions}

    def commit(self, checkpoint, **metadata):
        versions = checkpoint["channel_versions"]
        metadata = {"source": "loop", "step": self.step, "parents": {}, **metadata}
        self.config = self.saver.put(self.config, checkpoint, metadata, dict(versions))
        self.versions.update(versions)
        self.step += 1
        return self.config

    def put(self, values, **metadata):
        return self.commit(self.draft(values), **metadata)


def stored(saver, config):
    return saver.get_tuple(config).checkpoint["channel_values"]


def unblocked(function, *args, release=None):
    """The result of `function(*args)`; fails the test, rather than hanging it, if the call blocks.

    `release` frees a blocked call, so that it is not left using a saver that the test then closes.
    """
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([future], PATIENCE_S).done:
        if release:
            release()
            wait([future], PATIENCE_S)
        pytest.fail(f"{function.__name__} is still blocked after {PATIENCE_S} s")
    return future.result()


def fresh_processes():
    """A multiprocessing context whose children inherit nothing from the test."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.saver.support"])
    return context


@contextmanager
def running(*processes, exit_code=0):
    """Starts the processes; on leaving, waits for them, ends any that overran and checks how they exited."""
    try:
        for process in processes:
            process.start()
        yield
        deadline = time.monotonic() + PATIENCE_S
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        codes = [process.exitcode for process in processes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join(PATIENCE_S)
    assert codes == [exit_code] * len(processes), f"child exit codes {codes} (None: timed out); see captured stderr"

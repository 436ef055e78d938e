"""Every public operation and command, at several sizes and beside its peer: `python -m benches.wide --help`.

Each figure is the least of a few rounds, in milliseconds. The whole takes hours, so choose a part.
"""

import argparse
import asyncio
import inspect
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from langchain_core.messages import convert_to_openai_messages
from langgraph.checkpoint.base import empty_checkpoint

import threadkeep
from benches.contenders import fresh
from benches.inputs import INPUTS
from benches.remote import serving
from tests.servers import Postgres

BACKENDS = ("sqlite", "postgres", "remote-sqlite", "remote-postgres")
ENOUGH_S = 0.3
YEAR = timedelta(days=365)
HELLO = {"role": "user", "content": "hello there"}


class Awaiting:
    """Has an async object's methods run to their end, so that each case is written once."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._target, name)(*arguments, **options)
            if inspect.iscoroutine(result):
                result = self._runner.get_loop().run_until_complete(result)
            is_async = isinstance(result, threadkeep.AsyncSession | threadkeep.AsyncStream)
            return Awaiting(result, self._runner) if is_async else result

        return call


class Bench:
    """One backend, kind of caller, input and size, on a database of its own."""

    def __init__(self, options, postgres, stack, backend, caller, input_name, size):
        self.options, self.postgres, self.stack, self.backend = options, postgres, stack, backend
        self.input, self.size, self.is_async = INPUTS[input_name], size, caller == "async"
        self.label = f"{backend:16}{caller:6}{input_name:11}{size:7,}"
        self.runner = stack.enter_context(asyncio.Runner())
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.url = stack.enter_context(fresh("threadkeep-pg" if "postgres" in backend else "threadkeep", postgres)).url
        if backend.startswith("remote"):
            self.url = stack.enter_context(serving(self.url))
        self.blocking = stack.enter_context(self.open())
        self.db = self.as_caller(self.blocking)

    def open(self):
        return threadkeep.open(self.url, serde=self.input.serde())

    def as_caller(self, target):
        return Awaiting(target.aio, self.runner) if self.is_async else target

    def least_ms(self, work, prepare, rounds):
        clock, times = time.process_time if self.options.cpu else time.perf_counter, []
        while len(times) < rounds and sum(times) < ENOUGH_S:
            arguments = [prepare()] if prepare else []
            start = clock()
            work(*arguments)
            times.append(clock() - start)
        return 1000 * min(times)

    def time(self, name, work, peer=None, *, prepare=None, rounds=None):
        rounds = rounds or self.options.rounds
        ours = self.least_ms(work, prepare, rounds)
        theirs = peer and self.least_ms(peer, prepare, rounds)
        beside = f"{theirs:11.2f}{theirs / ours:7.1f}x" if peer else ""
        print(f"{self.label} {name:22}{ours:10.2f}{beside}", flush=True)

    def filled(self):
        session = self.blocking.for_project(self.folder).session("long", create=True)
        messages = [*map(self.input.message, range(self.size))]
        self.time("append all", lambda: self.as_caller(session).append(*messages), rounds=1)
        return session


class Stepper:
    """Calls a saver as a graph does."""

    def __init__(self, bench, saver):
        self.bench, self.saver, self.versions = bench, saver, {}
        self.config = self.thread = {"configurable": {"thread_id": "graph", "checkpoint_ns": ""}}
        self.values = {"messages": [*map(bench.input.message, range(bench.size))]}
        if bench.input.state:
            self.values["state"] = bench.input.state(bench.size)

    def call(self, method, *arguments):
        if self.bench.is_async:
            return getattr(Awaiting(self.saver, self.bench.runner), f"a{method}")(*arguments)
        return getattr(self.saver, method)(*arguments)

    def put(self, *channels):
        new = {name: self.saver.get_next_version(self.versions.get(name), None) for name in channels or self.values}
        self.versions |= new
        checkpoint = empty_checkpoint() | {"channel_values": dict(self.values), "channel_versions": dict(self.versions)}
        self.config = self.call("put", self.config, checkpoint, {"source": "loop", "step": 1, "parents": {}}, new)

    def step(self, *channels):
        message = self.bench.input.message(len(self.values["messages"]))
        self.call("put_writes", self.config, [("messages", [message])], "task")
        self.values["messages"] = [*self.values["messages"], message]
        self.put("messages", *channels)

    def get(self):
        return self.call("get_tuple", self.thread)

    def history(self):
        async def listed():
            return [found async for found in self.saver.alist(self.thread, limit=5)]

        if self.bench.is_async:  # `Runner.run` would spend its time on a `repr` of the result
            return self.bench.runner.get_loop().run_until_complete(listed())
        return [*self.saver.list(self.thread, limit=5)]


@contextmanager
def stock_saver(bench):
    with fresh("postgres" if "postgres" in bench.backend else "sqlite", bench.postgres) as peer:
        if not bench.is_async:
            with peer.saver() as saver:
                yield saver
            return
        opening = peer.async_saver()
        try:
            yield bench.runner.run(opening.__aenter__())
        finally:
            bench.runner.run(opening.__aexit__(None, None, None))


def saver(bench):
    def cold():
        with bench.open() as db:
            db.saver().get_tuple(ours.thread)

    stock = bench.stack.enter_context(stock_saver(bench))
    stock.serde = bench.input.serde() or stock.serde
    ours, theirs = Stepper(bench, bench.blocking.saver()), Stepper(bench, stock)
    bench.time("first put", ours.put, theirs.put, rounds=1)
    bench.time("step", ours.step, theirs.step)
    if bench.input.state:
        bench.time("step with the state", lambda: ours.step("state"), lambda: theirs.step("state"))
    bench.time("get_tuple", ours.get, theirs.get)
    bench.time("open and get_tuple", cold, theirs.get)
    bench.time("list", ours.history, theirs.history)
    bench.time("copy_thread", lambda: ours.call("copy_thread", "graph", os.urandom(8).hex()))
    bench.time("prune", lambda: ours.call("prune", ["graph"]), rounds=1)
    delete = ("delete_thread", "graph")
    bench.time("delete_thread", lambda: ours.call(*delete), lambda: theirs.call(*delete), rounds=1)


def session(bench):
    def cold(read):
        with bench.open() as db:
            read(bench.as_caller(db).session("long"))

    def run():
        with blocking.run() as held:
            held.emit("token")

    def edit():
        blocking.append(HELLO)
        with blocking.track(bench.folder):
            (bench.folder / "notes.txt").write_text(os.urandom(500).hex())

    blocking = bench.filled()
    one, db, numbers = bench.as_caller(blocking), bench.db, itertools.count(bench.size)
    new_message = lambda: bench.input.message(next(numbers))  # noqa: E731
    bench.time("append", one.append, prepare=new_message)
    for name, read in {
        "messages": lambda s: s.messages(),
        "last 20 messages": lambda s: s.messages(last=20),
        "context": lambda s: s.context(),
        "context of 8,000": lambda s: s.context(8000),
        "turns": lambda s: s.turns(),
    }.items():
        bench.time(name, lambda read=read: read(one))
        bench.time(f"open, {name}", lambda read=read: cold(read))
    bench.time("append and context", lambda message: (one.append(message), one.context(8000)), prepare=new_message)
    bench.time("refresh", one.refresh)
    bench.time("update", lambda: one.update(meta={"seen": time.time()}))
    bench.time("annotate", lambda: one.annotate("m1", {"seen": time.time()}))
    bench.time("usage", one.usage)
    bench.time("record_usage", lambda: one.record_usage({"input_tokens": 1, "output_tokens": 1}))
    bench.time("send and unsend", lambda: one.unsend(one.send("hello")))
    bench.time("inbox", one.inbox)
    bench.time("run and emit", run)
    bench.time("stop", one.stop)
    bench.time("events", one.events)
    bench.time("first search", lambda: db.search("object"), rounds=1)
    bench.time("append and search", lambda message: (one.append(message), db.search("object")), prepare=new_message)
    bench.time("fork", one.fork)
    bench.time("export", one.export)
    bench.time("export as Markdown", lambda: one.export(format="markdown"))
    exported = blocking.export()
    bench.time("append and track", edit)
    bench.time("diff", one.diff)
    bench.time("rewind and redo", lambda turn: (one.rewind(turn), one.redo()), prepare=lambda: blocking.turns()[-1])
    bench.time("summarise", lambda: blocking.context(8000, lambda _: "So far.", force=True), rounds=1)
    bench.time("forget", lambda: one.forget("m1"), rounds=1)
    db.search("object")
    bench.time("delete", one.delete, rounds=1)
    (file := bench.folder / "export.jsonl").write_text(exported, encoding="utf-8")
    bench.time("import", lambda: db.import_(file), rounds=1)


def agents(bench):
    from agents import SQLiteSession  # it takes seconds

    items = convert_to_openai_messages([*map(bench.input.message, range(bench.size))])
    stock = SQLiteSession("one", bench.folder / "stock.db")
    bench.stack.callback(stock.close)
    ours, theirs = (Awaiting(one, bench.runner) for one in (bench.blocking.session().openai(), stock))
    bench.time("add all items", lambda: ours.add_items(items), lambda: theirs.add_items(items), rounds=1)
    bench.time("add_items", lambda: ours.add_items([HELLO]), lambda: theirs.add_items([HELLO]))
    bench.time("get_items", ours.get_items, theirs.get_items)
    bench.time("get 20 items", lambda: ours.get_items(20), lambda: theirs.get_items(20))
    bench.time("pop_item", ours.pop_item, theirs.pop_item)
    bench.time("clear_session", ours.clear_session, theirs.clear_session, rounds=1)


def stream(bench):
    events = [bench.input.message(number).model_dump() for number in range(bench.size)]
    one = bench.db.stream("events")
    bench.time("extend", lambda: one.extend(events), rounds=1)
    bench.time("stream append", lambda: one.append(events[-1]))
    bench.time("read the last 20", lambda: one.read(last=20))
    bench.time("info", one.info)
    bench.time("close", one.close, rounds=1)
    bench.time("follow", lambda: deque(bench.blocking.stream("events").follow(), 0))
    bench.time("stream delete", one.delete, rounds=1)


def populate(bench):
    async def add(number):
        made = await bench.blocking.aio.session(f"s{number}", create=True)
        await made.append(bench.input.message(2 * number), bench.input.message(2 * number + 1))

    async def add_all():
        for start in range(0, bench.size, 500):
            await asyncio.gather(*map(add, range(start, min(start + 500, bench.size))))

    bench.time("make all sessions", lambda: bench.runner.run(add_all()), rounds=1)


def database(bench):
    populate(bench)
    db, numbers = bench.db, itertools.count()
    bench.time("open", lambda: bench.open().close())
    bench.time("session", lambda: db.session("s1"))
    bench.time("latest session", db.session)
    bench.time("new session", lambda: db.session(create=True))
    bench.time("sessions", db.sessions)
    bench.time("last page of sessions", lambda: db.sessions(offset=max(0, bench.size - 50)))
    bench.time("count sessions", lambda: bench.blocking.sessions().total)
    bench.time("a user's sessions", bench.as_caller(bench.blocking.for_user("nobody")).sessions)
    bench.time("first search", lambda: db.search("object"), rounds=1)
    bench.time("search, common word", lambda: db.search("the"))
    bench.time("search, rare word", lambda: db.search("42"))
    bench.time("usage by day", lambda: db.usage("day"))
    bench.time("scope update", lambda: db.update(meta={"seen": time.time()}))
    bench.time("streams", db.streams)
    bench.time("token", lambda: bench.blocking.tokens.find(bench.blocking.tokens.create().secret))
    bench.time("delete indexed", lambda one: one.delete(), prepare=lambda: db.session(f"s{next(numbers)}"))
    bench.time("prune, nothing due", lambda: db.prune(YEAR))
    bench.time("maintain", db.maintain)
    bench.time("stats", db.stats)
    bench.time("check", db.check)
    if bench.backend == "sqlite":
        bench.time("backup", lambda: db.backup(bench.folder / f"{next(numbers)}.db"))
    if not bench.backend.startswith("remote"):
        threadkeep.open(bench.url, cold=bench.folder / "cold").close()
        bench.time("archive 100", lambda: db.archive(timedelta(0), limit=100), rounds=1)
    bench.time("prune all", lambda: db.prune(timedelta(0)), rounds=1)


def commands(bench):
    def command(line, rounds=None):
        words = [sys.executable, "-m", "threadkeep", *line.split()]
        options = {"env": os.environ | {"THREADKEEP_URL": bench.url}, "cwd": bench.folder}
        run = lambda: subprocess.run(words, check=True, capture_output=True, **options)  # noqa: E731
        bench.time(line[:22], run, rounds=rounds)

    populate(bench)
    bench.blocking.stream("events").close(["hello"])
    for line in ("--help", "ls", "show s1", "turns s1", "diff s1", "search object", "usage", "send s1 hello"):
        command(line)
    for line in ("streams", "tail events", "export s1", "token list", "stats", "check", "maintain"):
        command(line)
    bench.blocking.session("s2").export(bench.folder / "s2.jsonl")
    for line in ("rewind s3 1", "redo s3", "rm s2", "import s2.jsonl", "prune --older-than 365d"):
        command(line, rounds=1)
    if bench.backend == "sqlite":
        command("backup backup.db", rounds=1)
        command(f"copy {bench.url} copy.db", rounds=1)


BY_MESSAGES = {part.__name__: part for part in (saver, session, agents, stream)}
BY_SESSIONS = {part.__name__: part for part in (database, commands)}


def applies(part, caller, name):
    if part == "saver":
        return True
    if part == "commands":
        return (caller, name) == ("sync", "prose")
    return INPUTS[name].state is None and (caller == "async" or part != "agents")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    lists = {
        "parts": [*BY_MESSAGES, *BY_SESSIONS],
        "backends": BACKENDS,
        "callers": ["sync", "async"],
        "inputs": INPUTS,
    }
    for name, choices in lists.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=[*choices])
    parser.add_argument("--messages", nargs="+", type=int, default=[10, 1000, 50_000])
    parser.add_argument("--sessions", nargs="+", type=int, default=[100, 100_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="count only this process's CPU time, on a busy machine")
    options = parser.parse_args()
    print(f"{'':63}{'ours':>10}{'peer':>11}{'faster':>8}")
    with ExitStack() as servers:
        postgres = servers.enter_context(Postgres(durable=True)) if "postgres" in "".join(options.backends) else None
        for part, backend, caller, name in itertools.product(*(getattr(options, name) for name in lists)):
            sizes = options.messages if part in BY_MESSAGES else options.sessions
            for size in sizes if applies(part, caller, name) else ():
                with ExitStack() as stack:
                    (BY_MESSAGES | BY_SESSIONS)[part](Bench(options, postgres, stack, backend, caller, name, size))


if __name__ == "__main__":
    main()

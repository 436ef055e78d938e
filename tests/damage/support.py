"""A database with a little of everything, all the ways to read it, and ways to spoil it."""

import os
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage

import threadkeep
from tests.saver.support import DeltaState, PlainState, TranscriptState, Writer, chat, noise, say, thread
from threadkeep.errors import ThreadkeepError

SCHEMAS = {"plain": PlainState, "delta": DeltaState, "strand": TranscriptState}
THREADS = [*SCHEMAS, "values", "loop"]
ROUNDS = int(os.environ.get("THREADKEEP_FUZZ_ROUNDS", "1"))
"""How many times more cases to try than in a quick run."""

seeds = pytest.mark.parametrize("seed", range(ROUNDS))


class Custom(AIMessage):
    mood: str = "calm"


def populate(path):
    """Each thread ends up with segments, packs and a log."""
    for lines in ("abcdef", "g"):
        with threadkeep.open(path) as db:
            for name, schema in SCHEMAS.items():
                say(chat(db.saver(), schema), thread(name), *(f"apple {line}" for line in lines))
            writer, session = Writer(db.saver(), "values"), db.session("loop", create=True)
            for line in lines * 3:
                values = {"text": noise(1, 20_000), "sets": {1, 2}, "table": {f"k{n}": [n, 0.5] for n in range(40)}}
                writer.put({**values, "messages": [Custom(f"apple {line}", id=line)]})
                session.append({"role": "user", "content": f"apple {line} {noise(writer.step, 20)}", "id": line})
            session.annotate(lines[0], {"stars": 5})
            session.update(title="Loop", meta={"kind": "test"})
    with threadkeep.open(path) as db:
        db.session("bystander", create=True).append("pear")
        say(chat(db.saver()), thread("graph-bystander"), "plum")


def readers(db, name):
    saver = db.saver()
    return {
        "latest": lambda: saver.get_tuple(thread(name)),
        "history": lambda: [*saver.list(thread(name))],
        "deltas": lambda: saver.get_delta_channel_history(config=thread(name), channels=["messages"]),
        "messages": lambda: [*db.session(name).messages()],
        "turns": lambda: db.session(name).turns(),
        "context": lambda: db.session(name).context(),
    }


def outcome(call, *arguments):
    """Its result, or its error if that is one of ours. Any other fails the test."""
    try:
        return call(*arguments)
    except ThreadkeepError as error:
        return error


def sql(path, statement, *arguments):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, arguments).fetchall()


def flipped(data, rng):
    spoiled = bytearray(data)
    spoiled[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(spoiled)


def mutated(data, rng):
    """With a few bits flipped, or bytes replaced, cut or repeated."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(6):
            case 0 | 1 if data:
                data = flipped(data, rng)
            case 2:
                data = data[:at] + bytes([rng.randrange(16)]) + data[at + 1 :]
            case 3:
                data = data[:at] + data[at + rng.randrange(1, 9) :]
            case 4:
                data = data[:at] + data[max(0, at - rng.randrange(1, 30)) :]
            case _:
                data = data[:at] + rng.choice([b"\xff\xff\xff\x07", b"\xff" * 9, b"\xdd\xff\xff\xff\xff"]) + data[at:]
    return data

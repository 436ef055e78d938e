"""Storing a thread as a client of a server could: any bytes at all, under valid checksums."""

import ormsgpack

from tests.damage.support import mutated, sql
from threadkeep import _core

ODD_VALUES = [None, True, -1, 0, 2**63 - 1, 2**64 - 1, 1.5, "", "transcript", b"", b"\x00", [], [[]], {}, {"a": 1}]


def payloads(path, name):
    rows = sql(path, "SELECT number, data FROM blocks WHERE thread = ? ORDER BY number", name)
    return {number: _core.unpack_block(block) for number, block in rows}


def store(path, name, number, payload):
    """Replaces a block's payload, and mends the listing that names it by its key."""
    block = _core.pack_block(payload)
    sql(path, "UPDATE blocks SET data = ? WHERE thread = ? AND number = ?", block, name, number)
    ((base,),) = sql(path, "UPDATE threads SET history_origin = 'untrusted' WHERE thread = ? RETURNING base", name)
    if number < base:
        first = ormsgpack.unpackb(payloads(path, name)[base])
        for listed in (*first[4][0], *first[4][1]):
            listed[1] = _core.block_key(block) if listed[0] == number else listed[1]
        store(path, name, base, ormsgpack.packb(first))


def spoiled(payload, rng):
    """Mostly still MessagePack, so that the damage gets past the outermost decoder."""
    try:
        value = ormsgpack.unpackb(payload)
    except ValueError:
        value = None
    if type(value) is not list or rng.random() < 0.1:
        return mutated(payload, rng)
    holder, key = rng.choice([*_places(value)])
    is_encoded = type(holder[key]) is bytes and rng.random() < 0.8
    holder[key] = mutated(holder[key], rng) if is_encoded else rng.choice(ODD_VALUES)
    return ormsgpack.packb(value)


def _places(value):
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from _places(value[key])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def number(lane, index):
    return varint(index << 3 | lane)


def runs(*firsts, length=1):
    return varint(len(firsts)) + b"".join(first + varint(length) for first in firsts)


def opaque(data):
    return b"\x07\x07msgpack\x00\x00" + varint(len(data) + 1) + data


def batch(lane, items):
    return number(lane, 0) + varint(len(items)) + b"".join(varint(len(item)) + item for item in items)


def make_thread(path, name, block):
    """A thread whose log is this one block, of version 1."""
    columns = "thread, owner, project, created_at, updated_at, version, history_origin, newest"
    sql(path, f"INSERT INTO threads ({columns}) VALUES (?, 'mallory', '', 1, 1, 1, 'untrusted', 'z')", name)
    sql(path, "INSERT INTO blocks (thread, number, data) VALUES (?, 0, ?)", name, block)


def log_block(items, *entries):
    return _core.pack_block(ormsgpack.packb((0, 1, items, entries, None)))


def checkpoint(value=b"\x00", transcript=b"", metadata=b"{}"):
    header = ["msgpack", ormsgpack.packb({"id": "z"})]
    return [0, "", "z", None, header, metadata, {"value": value}, [], None, 0, "", transcript, transcript, False]

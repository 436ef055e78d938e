"""Threads, descriptors and memory stay level over many openings, and over a long use of one."""

import asyncio
import ctypes
import gc
import os
import sys
import threading
import weakref
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import threadkeep
from tests.saver.support import DeltaState, PlainState
from tests.soak.chores import NOW
from tests.soak.graphs import Turns
from tests.soak.projects import Project
from tests.soak.subjects import Appends, Emits, Events, Mail
from threadkeep.streams import appender

WARM_CYCLES = 3
CYCLES = 9


class Held(NamedTuple):
    threads: float
    descriptors: float
    objects: float
    heap_bytes: float  # from malloc, so those of Rust, SQLite and libpq too


ALLOWED = Held(threads=0.8, descriptors=0.8, objects=150, heap_bytes=96 << 10)
"""For each cycle. The small caches of Python, SQLite and a server are still filling."""


class _Heap(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2)]
    _fields_ += [("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]


_mallinfo = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))


def held():
    gc.collect()
    heap, descriptors = _mallinfo(), len(os.listdir("/proc/self/fd"))
    return Held(threading.active_count(), descriptors, sys.getallocatedblocks(), heap.used + heap.mapped)


def growth_of(series):
    """A leak raises both the usual step and the floor. A pool that grows, or a socket that closes late, raises one."""
    half = len(series) // 2
    return min(median(b - a for a, b in pairwise(series)), (min(series[half:]) - min(series[:half])) / half)


def leaks(cycle):
    """What a cycle keeps of each thing, if it is too much."""
    for number in range(WARM_CYCLES):
        cycle(number)
    gc.freeze()  # or each collection would walk all that the tests have imported
    try:
        samples = [held()]
        for number in range(WARM_CYCLES, WARM_CYCLES + CYCLES):
            cycle(number)
            samples.append(held())
    finally:
        gc.unfreeze()
    growth = map(growth_of, zip(*samples, strict=True))
    return {name: grown for name, grown, allowed in zip(Held._fields, growth, ALLOWED, strict=True) if grown > allowed}


def use_everything(db, number, folder):
    """Leaves the database as empty as it was."""
    kinds = [Appends(f"appends-{number}"), Mail(f"mail-{number}"), Emits(f"emits-{number}"), Events("events")]
    kinds += [Turns(f"{schema.__name__}-{number}", schema, keep=3) for schema in (PlainState, DeltaState)]
    for subject in kinds:
        subject.add(db, "one")
        asyncio.run(subject.aadd(db, "two"))
        assert subject.read(db) == ["one", "two"]
    Project(f"project-{number}", folder).add(db, "one")
    assert next(db.stream("events").follow()).id == 1
    assert db.search("one")
    db.stream("events").delete()
    assert db.maintain(delete_sessions=NOW).deleted


def test_opening_and_closing_leaks_nothing(url, tmp_path):
    def cycle(number):
        with threadkeep.open(url) as db:
            use_everything(db, number, tmp_path)

    assert leaks(cycle) == {}


def test_a_database_that_stays_open_leaks_nothing(db, tmp_path, monkeypatch):
    monkeypatch.setattr(appender, "CACHE_BYTES", 0)  # or it would take thousands of cycles to fill
    assert leaks(lambda number: use_everything(db, number, tmp_path)) == {}


def test_a_saver_that_is_dropped_frees_its_serializer(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        serializer = weakref.ref(db.saver(serde=JsonPlusSerializer()).serde)
        gc.collect()
        assert serializer() is None


def test_a_database_that_is_never_closed_shows_as_a_leak(sqlite_url):
    opened = []

    def cycle(number):
        opened.append(threadkeep.open(sqlite_url))
        asyncio.run(Appends("appends").aadd(opened[-1], f"token{number}"))

    assert set(leaks(cycle)) == set(Held._fields)
    for db in opened:
        db.close()

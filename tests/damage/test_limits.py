"""Each limit holds, in a process whose memory and time are capped, and is stated the same everywhere."""

import functools
import io
import re
from pathlib import Path

import ormsgpack
import pytest

import threadkeep
from tests.damage import forging
from tests.damage.caps import capped, needs_linux
from tests.damage.forging import batch, checkpoint, log_block, number, opaque, runs, varint
from tests.damage.support import outcome
from tests.saver.support import Writer, stored, thread
from tests.sessions.support import user
from threadkeep import _core, limits
from threadkeep.errors import Damaged, InvalidInput, Unserializable
from threadkeep.transfer.inert import InertSerializer

MESSAGES, VALUES, CARDS, PARTS, CHUNKS = 0, 2, 3, 4, 5
ITEM, SEQUENCE, LIST = b"\x0c", b"\x0d", b"\x08"
LIMITS = ("MAX_", "UNTRUSTED_", "OBJECT_", "SERIALIZED_")  # the other constants are defaults
UNITS = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20, " GiB": 1 << 30}


def test_the_core_and_the_manual_state_the_same_limits():
    stated = {name: value for name, value in vars(limits).items() if name.startswith(LIMITS)}
    assert _core.native_limits().items() <= stated.items()
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+)( \wiB)? \|", page, re.MULTILINE)
    assert {name: int(figure.replace(",", "")) * UNITS[unit] for name, figure, unit in rows} == stated


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1)


def nested_extensions(depth, lists=0):
    return functools.reduce(
        lambda inner, _: b"\x91" * lists + ormsgpack.packb(ormsgpack.Ext(5, inner)), range(depth), b"\x01"
    )


def doubling(first, levels):
    """Items each of which is a list of the one before, twice."""
    return batch(VALUES, [first, *(LIST + b"\x02" + (ITEM + number(VALUES, n)) * 2 for n in range(levels))])


def repeated(first, levels):
    """The parts of a list, and that list: one item, 2 ** levels times."""
    parts = [runs(first), *(runs(number(PARTS, n), number(PARTS, n)) for n in range(levels))]
    return batch(PARTS, parts), runs(number(PARTS, levels))


def endless_string():
    parts, listed = repeated(number(CHUNKS, 0), 15)
    return log_block(batch(CHUNKS, [b"x" * 16_000]) + parts, checkpoint(LIST + b"\x09" + (b"\x05\x00" + listed) * 9))


def transcript_of(items, message, levels):
    parts, listed = repeated(number(CARDS, 0), levels)
    card = batch(CARDS, [ITEM + message + b"\x03\x02\x03\x04\x03\x00\x03\x00"])
    return log_block(items + parts + card, checkpoint(SEQUENCE + listed, SEQUENCE + listed))


BOMBS = {
    "zeros": lambda: _core.pack_block(bytes(300 << 20)),
    "empty_lists": lambda: _core.pack_block(b"\xdd\x01\x00\x00\x00" + b"\x90" * (1 << 24)),
    "promised_list": lambda: _core.pack_block(b"\xdd\xff\xff\xff\xff"),
    "tiny_items": lambda: log_block(number(VALUES, 0) + varint(1 << 22) + b"\x01\x00" * (1 << 22), checkpoint()),
    "tiny_values": lambda: log_block(b"", checkpoint(LIST + varint(1 << 23) + b"\x03\x7f" * (1 << 23))),
    "doubling": lambda: log_block(doubling(LIST + b"\x00", 25), checkpoint(ITEM + number(VALUES, 25))),
    "doubling_far": lambda: log_block(doubling(LIST + b"\x00", 90), checkpoint(ITEM + number(VALUES, 90))),
    "doubling_object": lambda: log_block(
        doubling(opaque(ormsgpack.packb([[]] * 10_000)), 12), checkpoint(ITEM + number(VALUES, 12))
    ),
    "metadata": lambda: log_block(b"", checkpoint(metadata=b'{"a":[%s1]}' % (b"[]," * (1 << 24)))),
    "cycle": lambda: log_block(batch(VALUES, [ITEM + number(VALUES, 0)]), checkpoint(ITEM + number(VALUES, 0))),
    "deep": lambda: log_block(b"", checkpoint((LIST + b"\x01") * 100_000 + b"\x00")),
    "deep_object": lambda: log_block(b"", checkpoint(opaque(nested_extensions(400, 900)))),
    "missing_items": lambda: log_block(b"", checkpoint(SEQUENCE + runs(number(VALUES, 0), length=1 << 24))),
    "long_list": lambda: log_block(b"", checkpoint(SEQUENCE + runs(number(VALUES, 0), length=1 + (1 << 24)))),
    "endless_string": endless_string,
    "endless_transcript": lambda: transcript_of(batch(MESSAGES, [b"\x05\x02a"]), number(MESSAGES, 0), 23),
}


def refuse_the_bomb(path):
    with threadkeep.open(path) as db:
        with pytest.raises(Damaged):
            db.saver().get_tuple(thread("bomb"))
        assert len(db.search("pear")) == 1
        assert [found.config["configurable"]["thread_id"] for found in db.saver().list(None, limit=1)] != ["bomb"]
        db.check()
        db.session("bomb").delete()


@needs_linux
@pytest.mark.parametrize("name", BOMBS)
def test_a_few_bytes_do_not_unfold_without_end(copies, name):
    forging.make_thread(path := next(copies), "bomb", BOMBS[name]())
    capped(refuse_the_bomb, path)


def test_a_saver_that_trusts_reads_past_the_allowance(sqlite_url):
    values = {"copies": ["x" * (1 << 20)] * 300}
    with threadkeep.open(sqlite_url) as db:
        config = Writer(db.saver()).put(values)
    forging.sql(sqlite_url, "UPDATE threads SET history_origin = 'untrusted'")
    with threadkeep.open(sqlite_url) as db:
        with pytest.raises(Damaged, match="trust=True"):
            stored(db.saver(), config)
        assert len(stored(db.saver(trust=True), config)["copies"]) == 300


def test_trying_again_earns_no_more_allowance(sqlite_url):
    threadkeep.open(sqlite_url).close()
    forging.make_thread(sqlite_url, "bomb", BOMBS["zeros"]())
    with threadkeep.open(sqlite_url) as db:
        cached = db._engine.history.thread("bomb", db._engine.seal)
        for _ in range(200):
            with pytest.raises(Damaged, match="unfolds past"):
                cached.refresh()


def at_and_past_each_limit(path):
    with threadkeep.open(path) as db:
        session, stream = db.session(), db.stream("events")
        counts = lambda count: session.append({"role": "assistant"}, usage={"input_tokens": count})  # noqa: E731
        for call, within, past in [
            (lambda n: db.session("x" * n, create=True), limits.MAX_NAME_BYTES, 1),
            (lambda n: db.search("x" * n), limits.MAX_QUERY_CHARS, 1),
            (lambda n: db.session("meta", create=True).update(meta={"a": "x" * n}), limits.MAX_META_BYTES - 99, 99),
            (lambda n: session.send("x" * n), limits.MAX_MAIL_BYTES - 200, 200),
            (lambda n: stream.append(bytes(n)), limits.MAX_EVENT_BYTES, 1),
            (lambda n: stream.append(nested(n)), limits.MAX_DEPTH, 1),
            (lambda n: session.append(user(nested(n))), limits.MAX_DEPTH - 5, 5),
            (lambda n: _core.estimate_tokens(nested(n)), limits.MAX_MEASURED_DEPTH - 1, 3),
            (lambda n: session.run(lease_seconds=n), limits.MAX_LEASE_SECONDS, 1),
            (counts, limits.MAX_CALL_TOKENS, 1),
        ]:
            call(within)
            assert isinstance(outcome(call, within + past), InvalidInput | Unserializable), within
        with pytest.raises(InvalidInput):
            db.import_(io.StringIO("[" * 1_000_000))
        with pytest.raises(Damaged, match="nested too deeply"):
            InertSerializer().loads_typed(("msgpack", nested_extensions(400, 900)))
        with pytest.raises(Damaged, match="more objects"):
            InertSerializer().loads_typed(("pickle", b"\x80\x02Nr\xff\xff\xff\x7f."))


@needs_linux
def test_callers_are_held_to_each_limit(sqlite_url):
    capped(at_and_past_each_limit, sqlite_url)


def test_a_value_past_the_limit_is_refused_before_it_is_copied(sqlite_url):
    with threadkeep.open(sqlite_url) as db, pytest.raises(InvalidInput, match="past the limit"):
        Writer(db.saver()).put({"notes": bytes(limits.MAX_VALUE_BYTES + 1)})  # zeros that are never touched


def store_every_depth(path):
    depths = range(limits.MAX_DEPTH - 8, limits.MAX_DEPTH + 8)
    values = [{"notes": nested(depth), "messages": [user(nested(depth))]} for depth in depths]
    with threadkeep.open(path) as db:
        configs = [*map(Writer(db.saver()).put, values)]
    with threadkeep.open(path) as db:
        assert [stored(db.saver(), config) for config in configs] == values


@needs_linux
def test_what_a_saver_accepts_around_the_limit_on_depth_reads_back_cold(sqlite_url):
    capped(store_every_depth, sqlite_url)


@needs_linux
def test_subtracting_a_fragmented_list_is_not_quadratic():
    capped(subtract_fragments)


def subtract_fragments():
    evens = _core.Numbers([*range(0, 2_000_000, 2)])
    assert (evens - evens.part(1)).tolist() == [0]

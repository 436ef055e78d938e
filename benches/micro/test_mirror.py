"""The saver's native paths, on 1,000 messages."""

from itertools import islice

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from benches.corpus import built_in, replay
from threadkeep import _core
from threadkeep.history.codec import INERT
from threadkeep.langgraph.classes import codec_of

DIALECT = codec_of(JsonPlusSerializer())._dialect


@pytest.fixture(scope="module")
def messages():
    return list(islice(replay(built_in()), 1000))


def capture(mirror, messages):
    return mirror.capture(DIALECT, [_core.Each(messages)])


@pytest.fixture(scope="module")
def stored(messages):
    """The encoded list, and the batch of its items."""
    mirror = _core.Mirror()
    return capture(mirror, messages).encode(), mirror.take_unsaved()


def test_prove_unchanged(benchmark, messages):
    mirror = _core.Mirror()
    encoded = capture(mirror, messages).encode()
    assert benchmark(capture, mirror, messages).encode() == encoded


def test_encode(benchmark, messages, stored):
    def fresh():
        return (capture(_core.Mirror(), messages),), {}

    assert benchmark.pedantic(_core.Snapshot.encode, setup=fresh, rounds=10) == stored[0]


def test_decode(benchmark, messages, stored):
    def decode():
        mirror = _core.Mirror()
        mirror.absorb(stored[1])
        return mirror.decode(stored[0])

    assert benchmark(decode).rebuild(DIALECT) == [messages]


def test_rebuild(benchmark, messages):
    assert benchmark(capture(_core.Mirror(), messages).rebuild, DIALECT) == [messages]


@pytest.mark.parametrize("compress", [False, True], ids=["key_only", "compressed"])
def test_pack_segment(benchmark, stored, compress):
    segment = stored[1][: 256 << 10]
    assert _core.unpack_block(benchmark(_core.pack_block, segment, compress=compress)) == segment


def test_unpack_segment(benchmark, stored):
    segment = stored[1][: 256 << 10]
    assert benchmark(_core.unpack_block, _core.pack_block(segment)) == segment


def test_transcribe(benchmark, messages):
    mirror, nothing = _core.Mirror(), _core.Numbers([])
    items = mirror.read_numbers(*capture(mirror, messages).encode())

    def transcribe():
        lists = _core.CardLists(mirror, INERT, nothing, nothing)
        lists.show(items, ("a write", 0, 0))
        return lists.shown

    assert benchmark(transcribe) == items

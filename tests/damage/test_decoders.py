"""Each native decoder, given spoiled bytes, returns or raises `Damaged`. A panic would be neither."""

import random
from contextlib import suppress

import ormsgpack
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from tests.damage.support import Custom, mutated, noise, seeds
from tests.saver.support import ai, human
from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.history.codec import INERT
from threadkeep.langgraph.classes import codec_of
from threadkeep.transfer.inert import InertSerializer

CASES = 2000
VALUE = {
    "messages": [human("a"), ai("b"), Custom("c"), {"role": "user", "content": "d"}],
    "long": "ab" * 9000,
    "table": {f"k{n}": [n, -0.5, None, True, b"x", {n}] for n in range(20)},
    "scattered": [noise(n % 3, 200) for n in range(60)],
}


def survivors(decode, data, seed, errors=Damaged):
    rng, count = random.Random(seed), 0
    for _ in range(CASES):
        with suppress(errors):
            decode(mutated(data, rng))
            count += 1
    return count


@seeds
@pytest.mark.parametrize("target", ["value", "items"])
def test_items(target, seed):
    writer = _core.Mirror()
    (value,) = writer.capture(codec_of(JsonPlusSerializer())._dialect, [VALUE]).encode()
    items = writer.take_unsaved()

    def decode(data):
        mirror, root = _core.Mirror(), data if target == "value" else value
        mirror.allow(16 << 20)
        mirror.absorb(items if target == "value" else data)
        with suppress(Damaged, _core.Missing):
            mirror.read_numbers(root)
            mirror.sweep([root])
        mirror.decode([root]).rebuild(INERT)

    assert 0 < survivors(decode, value if target == "value" else items, seed, (Damaged, _core.Missing)) < CASES


@seeds
def test_counting_agrees_with_decoding(seed):
    def count(value):
        parts = (
            [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
        )
        return 1 + sum(map(count, parts))

    def decode(data):
        weight, counted = _core.packed_weight(data), _core.count_values(data, 10_000)
        if counted <= 10_000:
            assert weight == len(data) + 64 * counted
            with suppress(ormsgpack.MsgpackDecodeError):
                assert count(ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS)) <= counted

    data = ormsgpack.packb([{"a": [1, -200, 2**40, 0.5, None]}, "x" * 40, b"y" * 30, [*range(20)]])
    assert 0 < survivors(decode, data, seed) < CASES


@seeds
def test_a_stock_row_reads_the_same_whatever_came_before_it(seed):
    serde = JsonPlusSerializer()
    _, row = serde.dumps_typed(
        {"channel_values": {"messages": [human(noise(n, 900)) for n in range(20)], "n": [1] * 9}}
    )
    rng, warm = random.Random(seed), InertSerializer()

    def read(serializer, data):
        try:
            return serializer.dumps_typed(serializer.loads_typed(("msgpack", data)))
        except (Damaged, ValueError, TypeError):  # the copy reports these as damage too
            return None

    for _ in range(CASES // 10):
        spoiled = mutated(row, rng)
        assert read(warm, row) == ("msgpack", row)
        assert read(warm, spoiled) in (None, read(InertSerializer(), spoiled))


@seeds
def test_search_shards(seed):
    terms = _core.terms_of([f"apple {noise(n, 8)} pear" for n in range(30)])
    (shard,) = _core.build_volume([terms, terms])

    def decode(data):
        _core.match_terms(0, _core.Query("apple pear").terms, [data, data])
        _core.without_spans([data], [1])
        _core.merge_volumes([(0, data), (2, shard)])

    assert 0 < survivors(decode, shard, seed) < CASES

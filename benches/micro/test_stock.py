"""Decoding a stock saver's rows, each one message longer than the last."""

import random
from collections import deque

import ormsgpack
import pytest

from benches.copying import message
from threadkeep._core import RowDecoder, packed_weight


@pytest.fixture(scope="module")
def states():
    chance = random.Random(0)
    messages = [message(chance, step, is_dict=True) for step in range(300)]
    return [{"step": step, "channel_values": {"messages": messages[:step]}} for step in range(len(messages))]


def decode(rows):
    decoder = RowDecoder()
    return deque((decoder.decode(row, ormsgpack.unpackb) for row in rows), 1)[0]


def test_decoding_a_thread(benchmark, states):
    assert benchmark(decode, [*map(ormsgpack.packb, states)]) == states[-1]


def test_weighing_a_row(benchmark, states):
    assert benchmark(packed_weight, ormsgpack.packb(states[-1])) > 0

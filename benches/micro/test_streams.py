"""The stream codec alone, with no database."""

from collections import deque

import pytest

from benches.stream_shapes import SHAPES, reply_text
from threadkeep._core import EventDecoder, EventEncoder


@pytest.fixture(scope="module", params=["langgraph_partial", "eve_snapshots", "openai_chunks", "revised", "binary"])
def events(request):
    return list(SHAPES[request.param](reply_text(10_000), 0))


def encode(events):
    encoder = EventEncoder(0, 0, [])
    assert encoder.push(events, 0)[0] == len(events)
    return encoder.pack()


def decode(pack):
    decoder = EventDecoder(0, str)
    decoder.feed([pack])
    return deque(decoder, 1)[0]


def test_encode(benchmark, events):
    assert decode(benchmark(encode, events)).data == events[-1]


def test_decode(benchmark, events):
    assert benchmark(decode, encode(events)).data == events[-1]

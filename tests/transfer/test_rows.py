"""Decoding a row by its differences from the one before gives what decoding it whole gives."""

import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadkeep
from threadkeep._core import RowDecoder

LONG = "x" * 5000

leaves = st.sampled_from(
    [None, True, 1, 1.0, -200, 2**63, "", LONG, b"\x91", ormsgpack.Ext(1, b"ab"), ormsgpack.Ext(2, b"abc")]
)
keys = st.sampled_from(["a", "b", 1, (1, "a")])
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12)


def pack(value):
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def unpack(data):
    return ormsgpack.unpackb(data, ext_hook=lambda *extension: extension, option=ormsgpack.OPT_NON_STR_KEYS)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2), values), max_size=12))
def test_any_edits_decode_exactly(edits):
    decoder, state = RowDecoder(), [LONG]
    for start, removed, value in edits:
        state[start : start + removed] = [value]
        row = pack({"list": state, "map": dict(enumerate(state)), "keyed": {(1, 2): state}})
        assert repr(decoder.decode(row, unpack)) == repr(unpack(row))


def test_what_is_repeated_is_not_decoded_again():
    decoder, sizes = RowDecoder(), []
    for length in range(20, 30):
        sizes.clear()
        decoder.decode(
            pack({"messages": [{"text": LONG}] * length}), lambda data: sizes.append(len(data)) or unpack(data)
        )
    assert sizes == [len(pack({"text": LONG}))]


@pytest.mark.parametrize("row", [b"", b"\xc1", b"\xdd\xff\xff\xff\xff", b"\x01\x01", pack([LONG, LONG])[:-1]])
def test_damage_is_refused(row):
    decoder = RowDecoder()
    decoder.decode(pack([LONG]), unpack)
    with pytest.raises(threadkeep.Damaged):
        decoder.decode(row, unpack)

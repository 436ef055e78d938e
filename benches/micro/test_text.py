"""The token estimate, the carry cap, and cutting text into the terms of the search index."""

import pytest

from benches.corpus import built_in
from benches.text import cases
from threadkeep import _core

CASES = cases()
TEXTS = [message["content"] for message in built_in()[:1000]]


@pytest.mark.parametrize("name", CASES)
def test_measure(benchmark, name):
    plain, native, value = CASES[name]
    assert benchmark(native, value) == plain(value)


def test_cut_into_terms(benchmark):
    assert len(benchmark(_core.terms_of, TEXTS)) == len(TEXTS)


def test_build_a_volume(benchmark):
    assert benchmark(_core.build_volume, [[terms] for terms in _core.terms_of(TEXTS)])

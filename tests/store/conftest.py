import pytest

from threadkeep.store import connect


@pytest.fixture
def url(direct_url):
    """These tests make operations of their own, which no server would run."""
    return direct_url


@pytest.fixture
def open_store():
    """`connect`, with the closing seen to."""
    stores = []

    def open_one(url):
        stores.append(connect(url))
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


@pytest.fixture
def store(url, open_store):
    return open_store(url)

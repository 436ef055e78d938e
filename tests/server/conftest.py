import pytest

import threadkeep
from tests.server.hosting import TOKEN
from tests.server.support import client_of


@pytest.fixture
def local(sqlite_url):
    """The database behind `http_url`, opened directly."""
    with threadkeep.open(sqlite_url) as db:
        yield db


@pytest.fixture
def connect():
    """`threadkeep.open`, with the closing seen to."""
    opened = []

    def open_one(url, **options):
        opened.append(threadkeep.open(url, **options))
        return opened[-1]

    yield open_one
    for db in reversed(opened):
        db.close()


@pytest.fixture
def api(http_url):
    """A client of the JSON API, with the server's own token."""
    with client_of(http_url, TOKEN) as client:
        yield client

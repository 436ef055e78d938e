import pytest

import threadkeep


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

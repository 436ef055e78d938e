import pytest

from tests.saver.support import Opener


@pytest.fixture
def open_saver(url):
    return Opener(url)


@pytest.fixture
def open_file(sqlite_url):
    return Opener(sqlite_url)


@pytest.fixture
def saver(open_saver):
    with open_saver() as opened:
        yield opened

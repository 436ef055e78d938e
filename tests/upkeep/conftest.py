import os
import uuid

import pytest

import threadkeep
from tests.servers import NotInstalled, free_port
from tests.upkeep.s3 import BUCKET, KEYS, S3Server
from tests.upkeep.support import Shelf


@pytest.fixture(autouse=True)
def dummy_keys(monkeypatch):
    """Without keys and an endpoint, an S3 client would ask a cloud for them."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (KEYS | {"AWS_ENDPOINT": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def s3_server():
    try:
        server = S3Server()
    except NotInstalled as missing:
        pytest.skip(str(missing))
    with server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return Shelf(str(tmp_path / "cold"))


@pytest.fixture
def bucket(s3_server, dummy_keys):
    return Shelf(f"s3://{BUCKET}/{uuid.uuid4().hex}/cold?endpoint={s3_server.endpoint}")


@pytest.fixture(params=["folder", "bucket"])
def shelf(request):
    """An empty cold tier of each kind in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def tiered(url, request, folder):
    """A database of each kind whose cold tier is `folder`, opened without naming it."""
    place = request.getfixturevalue("sqlite_url") if url.startswith("http") else url
    threadkeep.open(place, cold=folder.location).close()
    with threadkeep.open(url) as db:
        yield db

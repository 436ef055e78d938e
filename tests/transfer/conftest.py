import uuid

import pytest

from tests.conftest import BACKENDS


@pytest.fixture
def stock_file(tmp_path):
    (tmp_path / "stock").mkdir()
    return str(tmp_path / "stock" / "a #1?.db")


@pytest.fixture
def stock_database(postgres):
    name = f"stock_{uuid.uuid4().hex}"
    postgres.sql(f"CREATE DATABASE {name}")
    yield f"{postgres.url.rpartition('/')[0]}/{name}"
    postgres.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=[kind for kind in ("sqlite", "postgres") if kind in BACKENDS])
def stock(request):
    """An empty place for each stock saver in turn."""
    return request.getfixturevalue({"sqlite": "stock_file", "postgres": "stock_database"}[request.param])

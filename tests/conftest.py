"""Fixtures that every test may use."""

import os

import pytest
from hypothesis import HealthCheck, settings

import threadkeep

os.environ["LANGSMITH_TRACING"] = "false"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

BACKENDS = ["sqlite"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def sqlite_url(tmp_path):
    folder = tmp_path / "database"
    folder.mkdir()
    return str(folder / "history.db")


@pytest.fixture(params=BACKENDS)
def url(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def db(url):
    with threadkeep.open(url) as database:
        yield database

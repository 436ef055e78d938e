"""Fixtures that every test may use."""

import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

import threadkeep
from tests import servers
from tests.server import hosting

os.environ["LANGSMITH_TRACING"] = "false"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

BACKENDS = os.environ.get("THREADKEEP_TEST_BACKENDS", "sqlite,postgres,http").split(",")


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that need PostgreSQL when it is not among the backends."""
    if "postgres" not in BACKENDS:
        config.hook.pytest_deselected(items=[item for item in items if "postgres" in item.fixturenames])
        items[:] = [item for item in items if "postgres" not in item.fixturenames]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip_in_ci((yield))


def _no_skip_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip. {report.longrepr[-1]}"
    return report


def _serve(kind, *arguments):
    try:
        server = kind(*arguments)
    except servers.NotInstalled as missing:
        pytest.skip(str(missing))
    with server:
        yield server


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def sqlite_url(tmp_path):
    folder = tmp_path / "database"
    folder.mkdir()
    return str(folder / "history.db")


@pytest.fixture(scope="session")
def postgres():
    """The server that all tests share. One that restarts it leaves it running."""
    yield from _serve(servers.Postgres)


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from _serve(servers.PgBouncer, postgres)


@pytest.fixture
def postgres_url(postgres):
    return f"{postgres.url}?schema=test_{uuid.uuid4().hex}"


@pytest.fixture
def pgbouncer_url(postgres_url, pgbouncer):
    return servers.with_port(postgres_url, pgbouncer.port)


@pytest.fixture(scope="session")
def http_host():
    yield from _serve(hosting.Host)


@pytest.fixture
def http_url(http_host, sqlite_url, monkeypatch):
    """A server in front of the database at `sqlite_url`, with its token in the environment."""
    monkeypatch.setenv("THREADKEEP_TOKEN", hosting.TOKEN)
    with http_host.serving(sqlite_url) as url:
        yield url


@pytest.fixture(params=BACKENDS)
def url(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=dict.fromkeys("sqlite" if backend == "http" else backend for backend in BACKENDS))
def direct_url(request):
    """The same without a server in between, for a test that runs SQL of its own."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def db(url):
    with threadkeep.open(url) as database:
        yield database

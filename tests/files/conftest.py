import pytest


@pytest.fixture
def root(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def s(db, root):
    """A session of the project, in its first turn."""
    session = db.for_project(root).session(create=True)
    session.append({"role": "user", "content": "first"})
    return session

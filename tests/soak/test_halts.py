"""A call that can make no more writes, after each one in turn, leaves nothing half done."""

from contextlib import contextmanager, suppress
from itertools import count

import pytest

import threadkeep
from tests.patience import eventually


@contextmanager
def room_for(db, writes):
    """To what is stored, a disk that fills is a process that dies: it cannot even tidy up."""
    store, numbers = db._engine.store, count()
    commit, run = store.commit, store.run

    def limited_commit(batch):
        return commit(batch) if next(numbers) < writes else [threadkeep.DiskFull("no room")] * len(batch)

    def limited_run(tenant, operation, *args, **kwargs):
        if operation.writes and next(numbers) >= writes:
            raise threadkeep.DiskFull("no room")
        return run(tenant, operation, *args, **kwargs)

    store.commit, store.run = limited_commit, limited_run
    try:
        yield
    finally:
        del store.commit, store.run


def conversations(scope):
    return sorted([message.text for message in session.messages()] for session in scope.sessions())


def exported_and_imported(scope, s):
    exported = s.export()
    s.delete()
    scope.import_(exported)


BOTH = ["one", "two"]


@pytest.mark.parametrize(
    ("call", "states"),
    [
        (lambda scope, s: s.fork(2), [[BOTH], [["one"], BOTH]]),
        (lambda scope, s: s.fork(), [[BOTH], [BOTH, BOTH]]),
        (exported_and_imported, [[BOTH], [], [BOTH]]),
    ],
    ids=["fork at a turn", "fork", "import"],
)
def test_a_new_session_is_whole_or_is_not_there(db, call, states):
    for writes in count():
        scope = db.for_user(f"user-{writes}")
        s = scope.session(create=True)
        s.append(*BOTH)
        with room_for(db, writes), suppress(threadkeep.DiskFull):
            call(scope, s)
            break
        assert conversations(scope) in states
    assert writes > 0
    assert conversations(scope) == states[-1]


def test_a_run_that_could_not_let_go_does_so_when_there_is_room(db):
    s = db.session(create=True)
    run = s.run(lease_seconds=3600).__enter__()
    with room_for(db, 0), pytest.raises(threadkeep.DiskFull):
        run.__exit__(None, None, None)
    eventually(lambda: db.session(s.id).status == "idle")

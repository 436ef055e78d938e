"""Short ways to write to a store and read it back."""

from threadkeep.store import EVERYONE, Write, threads
from threadkeep.store.sql import Operation


def append(thread, number, data=b"data", tenant=EVERYONE):
    """The write that takes `thread` from version `number` to the next."""
    calls = [threads.create_thread(thread, "", 1)] if number == 0 else []
    return Write(tenant, [*calls, threads.append_block(thread, number, number + 1, 0, "", number, data, 1)])


def log(store, thread, tenant=EVERYONE):
    return [data for _, data in store.run(tenant, threads.read_log, thread, 0)[3]]


def run(store, body, *, writes=False, single=False):
    """Runs `body` as an operation without registering it."""
    return store.run(EVERYONE, Operation("test", body, writes, single, admin=False, erases=False))


def ask(store, sql, **parameters):
    return run(store, lambda tx: tx.rows(sql, **parameters), single=True)

"""What the database knows of its cold tier.

An archived thread keeps every row but its blocks, and `threads.cold` names the object that has them.
Each other object that may exist has a row in `loose_objects`, made before the object is:

    uploading -> the thread's own -> retired, by a write -> doomed, after the grace period -> deleted
    uploading, the thread's own or retired -> doomed, by an erasure or a lost race

Every move is one transaction that locks the thread first and spans no call to the tier. Moving a thread
leaves its version alone, since its blocks stay what they were.
"""

import os
from typing import NamedTuple

from threadkeep.store.leases import status_of
from threadkeep.store.sql import Procedure, Row, Table, Transaction, local_operation, now_us
from threadkeep.store.threads import BEFORE_DELETE, BLOCKS, VISIBLE
from threadkeep.store.upkeep import read_settings, write_settings

UPLOADING, RETIRED, DOOMED = range(3)

_DOOM = f"UPDATE tk.loose_objects SET state = {DOOMED}"
_LOOSEN = "INSERT INTO tk.loose_objects (name, source, state, since) SELECT cold, thread"


def _doom_all(tx: Transaction, threads: list[str]) -> None:
    tx.change(f"{_DOOM} WHERE source IN :threads", threads=threads)
    tx.change(f"{_LOOSEN}, {DOOMED}, 0 FROM tk.threads WHERE thread IN :threads AND cold <> ''", threads=threads)


LOOSE = Table(
    "loose_objects",
    {
        "name": "TEXT NOT NULL",
        "source": "TEXT NOT NULL",  # its thread, which the row outlives
        "state": "INTEGER NOT NULL",
        "since": "INTEGER NOT NULL",  # once doomed, when deleting it last failed
    },
    key="name",
    indexes=["(source)", "(state, since)"],
)
BEFORE_DELETE.append(_doom_all)

note_removal = Procedure(
    "note_removal",
    {"thread": "TEXT", "erases": "INTEGER"},
    f"{_DOOM} WHERE source = :thread AND :erases = 1",
    frees=True,
)
"""Goes with a write that takes something out of a thread. If it `erases`, the thread's earlier objects go too."""


class Settings(NamedTuple):
    location: str = ""
    id: str = ""  # the folder of the tier that is this database's
    home: str = ""  # the identity of the database that may change the tier
    claim: str = ""  # what the last adoption wrote to the tier


_SETTINGS = [f"cold_{field}" for field in Settings._fields]


def _identity(tx: Transaction) -> str:
    """What a copy of the database does not share with it."""
    if tx.dialect == "sqlite":
        ((path,),) = tx.rows("SELECT file FROM pragma_database_list WHERE name = 'main'")
        return f"{os.stat(path).st_ino}:{path}" if path else "memory"
    sql = """SELECT concat_ws(':', system_identifier, timeline_id, d.oid, (SELECT tableoid FROM tk.settings LIMIT 1))
             FROM pg_control_system(), pg_control_checkpoint(), pg_database d WHERE datname = current_database()"""
    return str(tx.rows(sql)[0][0])


@local_operation(single=True)
def read_tier(tx: Transaction) -> Settings:
    return Settings(*read_settings.body(tx, _SETTINGS))


@local_operation()
def is_at_home(tx: Transaction) -> bool:
    return read_tier.body(tx).home == _identity(tx)


@local_operation(writes=True)
def place_tier(tx: Transaction, location: str, id: str, sample: list[str]) -> bool:
    """False if `sample`, the objects that were found there, is no longer what `sample_objects` gives."""
    if tx.change("INSERT INTO tk.settings VALUES ('cold_id', :id) ON CONFLICT DO NOTHING", id=id):
        write_settings.body(tx, {"cold_home": _identity(tx)})
    _lock_tier(tx)
    if sample_objects.body(tx) != sample:
        return False
    write_settings.body(tx, {"cold_location": location})
    return True


@local_operation(frees=True)
def claim_tier(tx: Transaction, claim: str) -> None:
    write_settings.body(tx, {"cold_home": _identity(tx), "cold_claim": claim})


def _lock_tier(tx: Transaction) -> None:
    tx.rows("SELECT 1 FROM tk.settings WHERE name = 'cold_id' FOR UPDATE")


@local_operation(single=True)
def sample_objects(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.rows("SELECT cold FROM tk.threads WHERE cold <> '' ORDER BY cold LIMIT 8")]


@local_operation()
def read_hot(tx: Transaction, thread: str) -> tuple[int, list[Row]]:
    """The thread's version and blocks. One that is archived or gone has none."""
    row = tx.row("SELECT version FROM tk.threads WHERE thread = :thread AND cold = ''", thread=thread)
    sql = "SELECT number, data FROM tk.blocks WHERE thread = :thread ORDER BY number"
    return (row[0], tx.rows(sql, thread=thread)) if row else (0, [])


class Upload(NamedTuple):
    thread: str
    version: int
    name: str
    size: int


@local_operation(frees=True)
def begin_uploads(tx: Transaction, uploads: list[Upload]) -> None:
    sql = f"INSERT INTO tk.loose_objects VALUES (:name, :thread, {UPLOADING}, :now) ON CONFLICT DO NOTHING"
    for upload in uploads:
        tx.change(sql, name=upload.name, thread=upload.thread, now=now_us())


@local_operation(frees=True)
def finish_uploads(tx: Transaction, uploads: list[Upload], location: str) -> list[Upload]:
    """Archives the threads that are as they were read, and returns those. The others' objects are doomed."""
    threads = [upload.thread for upload in uploads]
    tx.rows("SELECT 1 FROM tk.threads WHERE thread IN :threads ORDER BY thread FOR UPDATE", threads=threads)
    _lock_tier(tx)
    sql = (
        f"SELECT thread, version, cold FROM tk.threads t WHERE thread IN :threads AND {status_of(tx, 't')} <> 'running'"
    )
    states = {thread: state for thread, *state in tx.rows(sql, threads=threads)}
    names = [upload.name for upload in uploads]
    # This alone tells an attempt whose reply was lost from one that failed.
    sql = "SELECT cold FROM tk.threads WHERE thread IN :threads AND cold IN :names"
    done = {name for (name,) in tx.rows(sql, threads=threads, names=names)}
    is_in_place = read_tier.body(tx).location == location
    valid = [one.name for one in uploads if is_in_place and states.get(one.thread) == [one.version, ""]]
    sql = f"DELETE FROM tk.loose_objects WHERE name IN :names AND state = {UPLOADING} RETURNING name"
    done |= {name for (name,) in tx.rows(sql, names=valid)}
    archived = [upload for upload in uploads if upload.name in done]
    for thread, _, name, size in archived:
        sql = "UPDATE tk.threads SET cold = :name, cold_bytes = :size WHERE thread = :thread"
        tx.change(sql, thread=thread, name=name, size=size)
    tx.change("DELETE FROM tk.blocks WHERE thread IN :threads", threads=[upload.thread for upload in archived])
    doom_objects.body(tx, [name for name in names if name not in done])
    return archived


@local_operation(frees=True)
def doom_objects(tx: Transaction, names: list[str]) -> None:
    sql = f"""INSERT INTO tk.loose_objects VALUES (:name, '', {DOOMED}, 0)
              ON CONFLICT (name) DO UPDATE SET state = {DOOMED} WHERE loose_objects.state = {UPLOADING}"""
    for name in sorted(names):
        tx.change(sql, name=name)


@local_operation(single=True)
def find_archived(tx: Transaction, threads: list[str]) -> list[Row]:
    """`(thread, object)` for those that are."""
    sql = f"SELECT thread, cold FROM tk.threads WHERE thread IN :threads AND cold <> '' AND {VISIBLE}"
    return tx.rows(sql, threads=threads)


@local_operation(writes=True)
def thaw(tx: Transaction, thread: str, name: str, blocks: dict[int, bytes]) -> None:
    if tx.row("SELECT 1 FROM tk.threads WHERE thread = :thread AND cold = :name FOR UPDATE", thread=thread, name=name):
        tx.change(f"{_LOOSEN}, {RETIRED}, :now FROM tk.threads WHERE thread = :thread", thread=thread, now=now_us())
        tx.change("UPDATE tk.threads SET cold = '', cold_bytes = 0 WHERE thread = :thread", thread=thread)
        tx.insert(BLOCKS, [(thread, number, data) for number, data in blocks.items()])


_OVERDUE = f"(state = {UPLOADING} AND since < :stalled OR state = {RETIRED} AND since <= :retired)"


@local_operation(single=True)
def count_due(tx: Transaction, stalled: int, retired: int) -> int:
    sql = f"SELECT count(*) FROM tk.loose_objects WHERE state = {DOOMED} OR {_OVERDUE}"
    return int(tx.rows(sql, stalled=stalled, retired=retired)[0][0])


@local_operation(frees=True)
def doom_overdue(tx: Transaction, stalled: int, retired: int, limit: int) -> None:
    some = f"SELECT name FROM tk.loose_objects WHERE {_OVERDUE} LIMIT :limit"
    sql = f"{_DOOM}, since = 0 WHERE name IN ({some}) AND {_OVERDUE}"
    tx.change(sql, stalled=stalled, retired=retired, limit=limit)


@local_operation(single=True)
def list_doomed(tx: Transaction, limit: int) -> list[str]:
    """Those that have failed come last, so that they hold up no others."""
    sql = f"SELECT name FROM tk.loose_objects WHERE state = {DOOMED} ORDER BY since LIMIT :limit"
    return [name for (name,) in tx.rows(sql, limit=limit)]


@local_operation(frees=True)
def settle_deletes(tx: Transaction, names: list[str], *, succeeded: bool) -> None:
    change = "DELETE FROM tk.loose_objects" if succeeded else "UPDATE tk.loose_objects SET since = :now"
    tx.change(f"{change} WHERE name IN :names AND state = {DOOMED}", names=names, now=now_us())


@local_operation(single=True)
def known_objects(tx: Transaction, prefix: str) -> set[str]:
    """One statement, so that an object that changes hands is seen in one table or the other."""
    sql = """SELECT cold FROM tk.threads WHERE cold >= :prefix AND cold < :end
             UNION ALL SELECT name FROM tk.loose_objects WHERE name >= :prefix AND name < :end"""
    return {name for (name,) in tx.rows(sql, prefix=prefix, end=prefix + "g")}

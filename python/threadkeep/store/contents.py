"""The contents of tracked files: objects that link to each other, shared by one owner's sessions in one project.

Every operation reaches that *space* through a thread, so nobody can name another's. An object is
only ever stored after all that it links to, and a sweep removes those that nothing leads to.

A dump carries the objects that its thread needs, and they come back as that thread's own copies.
So a dump from a file can put nothing in the space, where other sessions would rely on it.
"""

import os
from collections.abc import Iterable
from typing import NamedTuple

from threadkeep.errors import NotFound
from threadkeep.store.sql import Row, Table, Transaction, now_us, operation
from threadkeep.store.threads import VISIBLE, find_thread

ADDRESS_BYTES = 16
UPLOAD_US = 60_000_000
SWEEP_FROM_BYTES = 1 << 20
SWEEP_GROWTH = 0.25

Object = tuple[str, bytes, bytes]
"""Its address, the addresses that it links to, and its data."""

_OBJECT = {"address": "TEXT NOT NULL", "links": "BLOB NOT NULL", "data": "BLOB NOT NULL"}

SPACES = Table(
    "file_spaces",
    {
        "owner": "TEXT NOT NULL",
        "project": "TEXT NOT NULL",
        "space": "INTEGER NOT NULL",
        "secret": "BLOB NOT NULL",  # sealed; it turns the hashes of sealed objects into their addresses
        "kept_bytes": "INTEGER NOT NULL DEFAULT 0",  # by the last sweep
        "added_bytes": "INTEGER NOT NULL DEFAULT 0",  # since then
        # Nothing leads to a step's upload until it is whole, so routine sweeps wait for it.
        "uploader": "INTEGER NOT NULL DEFAULT 0",
        "uploading_until": "INTEGER NOT NULL DEFAULT 0",
    },
    key="owner, project",
)
OBJECTS = Table("file_objects", {"space": "INTEGER NOT NULL", **_OBJECT}, key="space, address", small_rows=False)
COPIES = Table("file_copies", {"thread": "TEXT NOT NULL", **_OBJECT}, key="thread, address", small_rows=False)

_SPACE_OF_THREAD = f"""(SELECT space FROM tk.threads JOIN tk.file_spaces USING (owner, project)
                        WHERE thread = :thread AND {VISIBLE})"""


class Space(NamedTuple):
    owner: str
    project: str
    id: int
    is_due: bool  # for a sweep


def addresses_in(links: bytes) -> list[str]:
    return links.hex(" ", -ADDRESS_BYTES).split()


def lock_space(tx: Transaction, thread: str) -> Space:
    """Locks a thread and then its space, which is made if it is missing."""
    sql = f"SELECT owner, project FROM tk.threads WHERE thread = :thread AND {VISIBLE} FOR UPDATE"
    if (place := tx.row(sql, thread=thread)) is None:
        raise NotFound(f"there is no session {thread!r}")
    while (space := find_space(tx, *place)) is None:
        tx.change(
            """INSERT INTO tk.file_spaces (owner, project, space, secret) VALUES (:owner, :folder, :space, :secret)
               ON CONFLICT DO NOTHING""",
            owner=place[0],
            folder=place[1],
            space=int.from_bytes(os.urandom(8)) >> 1,
            secret=b"",
        )
    return space


def find_space(tx: Transaction, owner: str, project: str) -> Space | None:
    """Locks it, if it exists."""
    row = tx.row(
        """SELECT space, kept_bytes, added_bytes, uploading_until FROM tk.file_spaces
           WHERE owner = :owner AND project = :folder FOR UPDATE""",
        owner=owner,
        folder=project,
    )
    if row is None:
        return None
    id, kept, added, uploading_until = row
    return Space(owner, project, id, added > max(SWEEP_FROM_BYTES, SWEEP_GROWTH * kept) and uploading_until < now_us())


def add_objects(tx: Transaction, space: Space, step: int, rows: list[Object], roots: bytes) -> bool:
    """Stores nothing and returns false if they or `roots` link to an object that has been swept away."""
    given = {address: (space.id, address, links, data) for address, links, data in rows}
    needed = {*addresses_in(roots), *addresses_in(b"".join([row[2] for row in given.values()])), *given}
    sql = "SELECT address FROM tk.file_objects WHERE space = :space AND address IN :addresses"
    missing = needed - {address for (address,) in tx.rows(sql, space=space.id, addresses=sorted(needed))}
    if not missing <= given.keys():
        return False
    if new := [row for address, row in given.items() if address in missing]:
        tx.insert(OBJECTS, new)
        tx.change(
            """UPDATE tk.file_spaces SET added_bytes = added_bytes + :size,
                   uploading_until = CASE uploader WHEN :step THEN 0 ELSE uploading_until END
               WHERE owner = :owner AND project = :folder""",
            size=sum([len(row[3]) for row in new]),
            step=step,
            owner=space.owner,
            folder=space.project,
        )
    return True


def sweep_space(tx: Transaction, space: Space, roots: Iterable[bytes]) -> int:
    """Returns how many bytes it freed."""
    kept, freed = _sweep(tx, OBJECTS, "space", space.id, roots)
    tx.change(
        "UPDATE tk.file_spaces SET kept_bytes = :kept, added_bytes = 0 WHERE owner = :owner AND project = :folder",
        kept=kept,
        owner=space.owner,
        folder=space.project,
    )
    return freed


def sweep_copies(tx: Transaction, thread: str, roots: Iterable[bytes]) -> int:
    return _sweep(tx, COPIES, "thread", thread, roots)[1]


def _sweep(tx: Transaction, table: Table, column: str, holder: str | int, roots: Iterable[bytes]) -> tuple[int, int]:
    held = f"FROM tk.{table.name} WHERE {column} = :holder"
    rows = tx.rows(f"SELECT address, links, length(data) {held}", holder=holder)
    if unneeded := unreached({row[0]: row[1] for row in rows}, roots):
        tx.change(f"DELETE {held} AND address IN :addresses", holder=holder, addresses=sorted(unneeded))
    freed = sum([row[2] for row in rows if row[0] in unneeded])
    return sum([row[2] for row in rows]) - freed, freed


def unreached(links: dict[str, bytes], roots: Iterable[bytes]) -> set[str]:
    """The addresses among `links` to which `roots` do not lead."""
    left, level = set(links), b"".join(roots)
    while reached := left.intersection(addresses_in(level)):
        left -= reached
        level = b"".join([links[address] for address in reached])
    return left


def reachable(tx: Transaction, thread: str, roots: bytes, known: Iterable[str]) -> list[Row]:
    """The objects of the thread's space that `roots` lead to, but not through those that are `known`."""
    sql = f"SELECT address, links, data FROM tk.file_objects WHERE space = {_SPACE_OF_THREAD} AND address IN :addresses"
    found: list[Row] = []
    seen = set(known)
    while wanted := set(addresses_in(roots)) - seen:
        seen |= wanted
        rows = tx.rows(sql, thread=thread, addresses=sorted(wanted))
        found += rows
        roots = b"".join(row[1] for row in rows)
    return sorted(found, key=lambda row: row[0])


@operation(single=True)
def read_file_space(tx: Transaction, thread: str) -> Row | None:
    """The thread's project, whether it is sealed, its origin, and its space's secret or `None`."""
    return tx.row(
        f"""SELECT project, sealed, origin, secret FROM tk.threads LEFT JOIN tk.file_spaces USING (owner, project)
            WHERE thread = :thread AND {VISIBLE}""",
        thread=thread,
    )


@operation(writes=True)
def claim_file_space(tx: Transaction, thread: str, folder: str, secret: bytes) -> None:
    """Gives the thread this project, and its space this secret, unless they have one."""
    find_thread(tx, thread, lock=True)
    tx.change("UPDATE tk.threads SET project = :new WHERE thread = :thread AND project = ''", thread=thread, new=folder)
    space = lock_space(tx, thread)
    tx.change(
        "UPDATE tk.file_spaces SET secret = :secret WHERE owner = :owner AND project = :folder AND length(secret) = 0",
        secret=secret,
        owner=space.owner,
        folder=space.project,
    )


@operation(single=True)
def find_file_objects(tx: Transaction, thread: str, addresses: list[str]) -> list[str]:
    """Those that the thread's space has."""
    sql = f"SELECT address FROM tk.file_objects WHERE space = {_SPACE_OF_THREAD} AND address IN :addresses"
    return [address for (address,) in tx.rows(sql, thread=thread, addresses=addresses)]


@operation(writes=True)
def upload_file_objects(tx: Transaction, thread: str, step: int, rows: list[Object]) -> bool:
    """Part of a snapshot that is too large for one write. See `add_objects`."""
    space = lock_space(tx, thread)
    is_stored = add_objects(tx, space, step, rows, b"")
    tx.change(
        """UPDATE tk.file_spaces SET uploader = :step, uploading_until = :until
           WHERE owner = :owner AND project = :folder""",
        step=step,
        until=now_us() + UPLOAD_US,
        owner=space.owner,
        folder=space.project,
    )
    return is_stored


@operation(single=True)
def read_file_objects(tx: Transaction, thread: str, addresses: list[str]) -> list[Row]:
    """`(address, data)` for those that the thread has, itself or in its space."""
    return tx.rows(
        f"""SELECT address, data FROM tk.file_objects WHERE space = {_SPACE_OF_THREAD} AND address IN :addresses
            UNION ALL SELECT address, data FROM tk.file_copies WHERE thread = :thread AND address IN :addresses
                AND EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND {VISIBLE})""",
        thread=thread,
        addresses=addresses,
    )

"""Each session's journal of file changes, and the baselines from which a project's next snapshot starts.

The store cannot read a step, which may be sealed. It only knows which contents the step `needs`.
"""

from threadkeep.store import contents, threads
from threadkeep.store.contents import COPIES, Object, Space, add_objects, find_space, lock_space
from threadkeep.store.leases import lock_session
from threadkeep.store.sql import Must, Procedure, Row, Table, Transaction, now_us, operation
from threadkeep.store.threads import VISIBLE, Dump

OPEN, DONE, EXPIRED = range(3)
NO_TURN = -1
NOT_OPEN = "not open"
BASELINES_PER_SPACE = 8

STEPS = Table(
    "file_steps",
    {
        "thread": "TEXT NOT NULL",
        "number": "INTEGER NOT NULL",
        "id": "INTEGER NOT NULL",  # random, so that a retry finds its first attempt
        "status": "INTEGER NOT NULL",
        "turn": "INTEGER NOT NULL",  # where its turn starts in the transcript
        "round": "INTEGER NOT NULL",  # counts the turns that have steps
        "anchor": "BLOB NOT NULL",  # places an edit in the conversation, and outlasts its expiry
        "needs": "BLOB NOT NULL",
        "pins": "BLOB NOT NULL",  # the same, but no dump carries them: they lead to a whole tree
        "data": "BLOB NOT NULL",
    },
    key="thread, number",
    indexes=["(thread, id)", "(thread, round, number)"],
    small_rows=False,
)
# A baseline goes with the session that took it, since it may hold what only that session wrote.
BASELINES = Table(
    "file_baselines",
    {
        "space": "INTEGER NOT NULL",
        "name": "TEXT NOT NULL",
        "thread": "TEXT NOT NULL",
        "taken_at": "INTEGER NOT NULL",
        "needs": "BLOB NOT NULL",
        "data": "BLOB NOT NULL",
    },
    key="space, name",
    indexes=["(thread)"],
    dumped=False,
)

_IN_SCOPE = f"{VISIBLE} AND (:project = '' OR project = :project)"
_MINE = f"thread = :thread AND EXISTS (SELECT 1 FROM tk.threads WHERE thread = :thread AND {VISIBLE})"

complete_file_step = Procedure(
    "complete_file_step",
    {"thread": "TEXT", "step": "INTEGER"},
    Must(f"UPDATE tk.file_steps SET status = {DONE} WHERE thread = :thread AND id = :step", NOT_OPEN),
)


@operation(single=True)
def read_file_steps(tx: Transaction, thread: str) -> list[Row]:
    sql = f"SELECT number, id, status, anchor, data FROM tk.file_steps WHERE {_MINE} ORDER BY number"
    return tx.rows(sql, thread=thread)


@operation(single=True)
def read_file_baselines(tx: Transaction, thread: str) -> list[Row]:
    """`(name, thread, data)` for each baseline in the thread's space."""
    return tx.rows(
        f"""SELECT name, b.thread, data FROM tk.threads t JOIN tk.file_spaces USING (owner, project)
            JOIN tk.file_baselines b USING (space) WHERE t.thread = :thread AND {VISIBLE}""",
        thread=thread,
    )


@operation(writes=True)
def begin_file_step(
    tx: Transaction,
    thread: str,
    id: int,
    turn: int,
    anchor: bytes,
    links: tuple[bytes, bytes],
    data: bytes,
    objects: list[Object],
) -> bool:
    """`links` are its needs and its pins. False if a sweep has taken something that they lead to."""
    lock_session(tx, thread)
    needs, pins = links
    if (objects or needs or pins) and not add_objects(tx, lock_space(tx, thread), id, objects, needs + pins):
        return False
    if _find_step(tx, thread, id) is None:
        newest = "SELECT number, turn, round FROM tk.file_steps WHERE thread = :thread ORDER BY number DESC LIMIT 1"
        number, last_turn, round = tx.row(newest, thread=thread) or (0, NO_TURN, 0)
        turn = last_turn if turn == NO_TURN else turn
        tx.insert(STEPS, [(thread, number + 1, id, OPEN, turn, round + (turn != last_turn), anchor, needs, pins, data)])
    return True


@operation(writes=True)
def end_file_step(
    tx: Transaction,
    thread: str,
    id: int,
    ending: tuple[bytes, bytes, bytes] | None,
    objects: list[Object],
    baseline: tuple[str, bytes, bytes] | None,
    keep_turns: int,
) -> bool:
    """An `ending` is the step's anchor, needs and data; a `baseline` is a name, needs and data.

    A step without an ending changed nothing, and is dropped.
    """
    space = lock_space(tx, thread)
    step = _find_step(tx, thread, id)
    if step is None or step[1] != OPEN:
        return True
    if not add_objects(tx, space, id, objects, b"".join([part[1] for part in (ending, baseline) if part])):
        return False
    if baseline:
        _save_baseline(tx, space, thread, *baseline)
    if ending:
        tx.change(
            f"""UPDATE tk.file_steps SET status = {DONE}, anchor = :anchor, needs = :needs, pins = :nothing,
                    data = :data
                WHERE thread = :thread AND number = :number""",
            thread=thread,
            number=step[0],
            anchor=ending[0],
            needs=ending[1],
            nothing=b"",
            data=ending[2],
        )
        _expire(tx, thread, step[2] - keep_turns)
    else:
        _drop_step(tx, thread, step[0])
    if space.is_due:
        _sweep(tx, space)
    return True


@operation(writes=True)
def drop_file_step(tx: Transaction, thread: str, id: int) -> None:
    """Forgets a step that has not ended."""
    if threads.find_thread(tx, thread, lock=True) and (step := _find_step(tx, thread, id)) and step[1] == OPEN:
        _drop_step(tx, thread, step[0])


def _drop_step(tx: Transaction, thread: str, number: int) -> None:
    tx.change("DELETE FROM tk.file_steps WHERE thread = :thread AND number = :number", thread=thread, number=number)


def _find_step(tx: Transaction, thread: str, id: int) -> Row | None:
    sql = "SELECT number, status, round FROM tk.file_steps WHERE thread = :thread AND id = :id"
    return tx.row(sql, thread=thread, id=id)


def _save_baseline(tx: Transaction, space: Space, thread: str, name: str, needs: bytes, data: bytes) -> None:
    tx.change(
        """DELETE FROM tk.file_baselines WHERE space = :space AND name NOT IN (
               SELECT name FROM tk.file_baselines WHERE space = :space AND name <> :name
               ORDER BY taken_at DESC LIMIT :others)""",
        space=space.id,
        name=name,
        others=BASELINES_PER_SPACE - 1,
    )
    tx.insert(BASELINES, [(space.id, name, thread, now_us(), needs, data)])


def _expire(tx: Transaction, thread: str, round: int) -> None:
    """Drops the steps up to this round. The last edit stays as an empty marker of how far the loss reaches."""
    old = "thread = :thread AND round <= :round"
    edits = f"SELECT number, status FROM tk.file_steps WHERE {old} AND length(anchor) > 0"
    last = (
        tx.row(f"{edits} ORDER BY round DESC, number DESC LIMIT 1", thread=thread, round=round) if round >= 0 else None
    )
    if last and last[1] != EXPIRED:
        tx.change(
            f"DELETE FROM tk.file_steps WHERE {old} AND number <> :last", thread=thread, round=round, last=last[0]
        )
        tx.change(
            f"""UPDATE tk.file_steps SET status = {EXPIRED}, needs = :nothing, pins = :nothing, data = :nothing
                WHERE {old}""",
            thread=thread,
            round=round,
            nothing=b"",
        )
        if tx.row("SELECT 1 FROM tk.file_copies WHERE thread = :thread LIMIT 1", thread=thread):
            needs = tx.rows("SELECT needs FROM tk.file_steps WHERE thread = :thread", thread=thread)
            contents.sweep_copies(tx, thread, [row[0] for row in needs])


def _sweep(tx: Transaction, space: Space) -> int:
    steps = tx.rows(
        """SELECT needs, pins FROM tk.threads JOIN tk.file_steps USING (thread)
           WHERE owner = :owner AND project = :folder AND project <> ''""",
        owner=space.owner,
        folder=space.project,
    )
    baselines = tx.rows("SELECT needs FROM tk.file_baselines WHERE space = :space", space=space.id)
    freed = contents.sweep_space(tx, space, [links for row in (*steps, *baselines) for links in row])
    if not (steps or baselines):
        sql = "DELETE FROM tk.file_spaces WHERE owner = :owner AND project = :folder"
        tx.change(sql, owner=space.owner, folder=space.project)
    return freed


@operation(single=True)
def list_file_spaces(tx: Transaction) -> list[Row]:
    """The owner and project of each one that the tenant may reach."""
    sql = f"SELECT owner, project FROM tk.file_spaces WHERE {_IN_SCOPE} ORDER BY owner, project"
    return tx.rows(sql)


@operation(erases=True)
def sweep_file_space(tx: Transaction, owner: str, folder: str) -> int:
    """Returns how many bytes it freed."""
    space = find_space(tx, owner, folder) if tx.tenant.user in ("", owner) else None
    return _sweep(tx, space) if space else 0


@operation(single=True)
def list_tracking_threads(tx: Transaction, after: str, limit: int) -> list[str]:
    """A page of the threads that have steps or took a baseline."""
    rows = tx.rows(
        f"""SELECT thread FROM tk.threads t WHERE thread > :after AND {_IN_SCOPE}
                AND (EXISTS (SELECT 1 FROM tk.file_steps s WHERE s.thread = t.thread)
                     OR EXISTS (SELECT 1 FROM tk.file_baselines b WHERE b.thread = t.thread))
            ORDER BY thread LIMIT :limit""",
        after=after,
        limit=limit,
    )
    return [thread for (thread,) in rows]


def _erase_contents(tx: Transaction, doomed: list[str]) -> None:
    sql = "SELECT DISTINCT owner, project FROM tk.threads WHERE thread IN :threads AND project <> ''"
    places = sorted(map(tuple, tx.rows(sql, threads=doomed)))
    if spaces := [space for owner, project in places if (space := find_space(tx, owner, project))]:
        for table in (STEPS, BASELINES):
            tx.change(f"DELETE FROM tk.{table.name} WHERE thread IN :threads", threads=doomed)
        for space in spaces:
            _sweep(tx, space)


def cut_dump(dump: Dump, end: int) -> None:
    """Takes out the steps from the number `end` on, and the contents that only they need."""
    steps = dump[STEPS.name] = [step for step in dump[STEPS.name] if step["number"] < end]
    links = {copy["address"]: copy["links"] for copy in dump[COPIES.name]}
    unneeded = contents.unreached(links, [step["needs"] for step in steps])
    dump[COPIES.name] = [copy for copy in dump[COPIES.name] if copy["address"] not in unneeded]


def _carry_contents(tx: Transaction, thread: str, dump: Dump) -> None:
    copies, needs = dump[COPIES.name], b"".join(step["needs"] for step in dump[STEPS.name])
    shared = contents.reachable(tx, thread, needs, [copy["address"] for copy in copies])
    copies += [{"address": address, "links": links, "data": data} for address, links, data in shared]
    for step in dump[STEPS.name]:
        step["pins"] = b""


threads.BEFORE_DELETE.append(_erase_contents)
threads.AFTER_DUMP.append(_carry_contents)

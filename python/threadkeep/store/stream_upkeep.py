"""What retention asks of the store. A cutoff of 0 matches nothing."""

from threadkeep.store.sql import Row, Transaction, operation
from threadkeep.store.streams import MARK_STREAM, NO_NEWEST, OF_THREAD, PACKS, find_stream
from threadkeep.store.threads import VISIBLE

_ABANDONED = f"(NOT {OF_THREAD} AND s.closed_at = 0 AND s.touched_at < :abandoned)"
_IDLE = "(s.base < s.last AND s.touched_at < :idle)"
_DUE_THROUGH = f"""CASE
    WHEN s.closed_at > 0 AND s.closed_at < :closed OR {OF_THREAD} AND s.touched_at < :old THEN s.last
    WHEN {OF_THREAD} THEN coalesce((SELECT max(p.last) FROM tk.stream_packs p
        WHERE p.stream = s.stream AND p.last <= s.base AND p.touched_at < :old), s.gone)
    ELSE s.gone END"""
"""The id of the newest event that has been kept for long enough."""


@operation(single=True)
def streams_due(tx: Transaction, after: str, limit: int, closed: int, old: int, abandoned: int, idle: int) -> list[Row]:
    """A page of `(stream, is of a thread, events to remove, is abandoned, has an idle tail)`, if any is true."""
    return tx.rows(
        f"""SELECT stream, {OF_THREAD}, {_DUE_THROUGH} - gone, {_ABANDONED}, {_IDLE} FROM tk.streams s
            WHERE stream > :after AND {VISIBLE} AND (:project = '' OR project = :project)
                AND ({_DUE_THROUGH} > gone OR {_ABANDONED} OR {_IDLE})
            ORDER BY stream LIMIT :limit""",
        after=after,
        limit=limit,
        closed=closed,
        old=old,
        abandoned=abandoned,
        idle=idle,
    )


@operation(writes=True)
def close_abandoned(tx: Transaction, streams: list[str], abandoned: int, now: int, version: int) -> list[str]:
    """Closes those that are still abandoned, and returns them."""
    sql = f"""UPDATE tk.streams AS s SET closed_at = :now, version = :version, reserved = 0
              WHERE stream = :stream AND {VISIBLE} AND ({_ABANDONED} OR version = :version AND closed_at = :now)"""
    return [s for s in sorted(streams) if tx.change(sql, stream=s, abandoned=abandoned, now=now, version=version)]


@operation(erases=True)
def trim_streams(tx: Transaction, streams: list[str], closed: int, old: int, version: int) -> dict[str, int]:
    """Removes the events that are due, and returns how many each stream lost. Its row stays, to mark the end.

    It gives 0 for one that an attempt whose reply was lost has trimmed.
    """
    removed = {}
    for stream in sorted(streams):
        head = find_stream(tx, stream, lock=True)
        due = tx.row(f"SELECT {_DUE_THROUGH} FROM tk.streams s WHERE stream = :key", key=stream, closed=closed, old=old)
        if head.born and head.version == version:
            removed[stream] = 0
        if not head.born or due is None or (gone := due[0]) <= head.gone:
            continue
        for table in ("stream_packs", "stream_tail"):
            tx.change(f"DELETE FROM tk.{table} WHERE stream = :stream AND last <= :gone", stream=stream, gone=gone)
        tx.change(
            f"UPDATE tk.streams SET {NO_NEWEST} WHERE stream = :stream AND last = :gone", stream=stream, gone=gone
        )
        if head.closed_at:
            tx.change("DELETE FROM tk.stream_producers WHERE stream = :stream", stream=stream)
        tx.change(
            """UPDATE tk.streams SET gone = :gone, base = :base, packed = :packed, version = :version, reserved = 0
               WHERE stream = :stream""",
            stream=stream,
            gone=gone,
            base=max(head.base, gone),
            packed=max(head.packed, gone),
            version=version,
        )
        removed[stream] = gone - head.gone
    return removed


@operation()
def read_packs(tx: Transaction, stream: str) -> tuple[Row, list[Row]]:
    """The `Head`, and `(last, data)` of the packs that no append will replace."""
    head = find_stream(tx, stream)
    sql = "SELECT last, data FROM tk.stream_packs WHERE stream = :stream AND last <= :base ORDER BY last"
    return tuple(head), tx.rows(sql, stream=stream, base=head.base) if head.born else []


@operation(frees=True)
def replace_pack(
    tx: Transaction, stream: str, last: int, old: bytes, new: list[tuple[int, int, bytes]], origin: str
) -> bool:
    """Gives its events other content, as `(last, raw bytes, data)` of one pack or more. False if it is not `old`."""
    removal = """DELETE FROM tk.stream_packs WHERE stream = :stream AND last = :last AND data = :old
                 RETURNING touched_at, authors"""
    kept = find_stream(tx, stream, lock=True).born and tx.row(removal, stream=stream, last=last, old=old)
    if kept:
        tx.insert(PACKS, [(stream, end, raw_bytes, *kept, data) for end, raw_bytes, data in new])
        if origin:
            tx.change(MARK_STREAM, stream=stream, origin=origin)
    return bool(kept)


@operation(single=True)
def all_streams(tx: Transaction, after: str, limit: int) -> list[str]:
    """A page of keys, threads' streams included."""
    sql = f"SELECT stream FROM tk.streams WHERE stream > :after AND {VISIBLE} ORDER BY stream LIMIT :limit"
    return [stream for (stream,) in tx.rows(sql, after=after, limit=limit)]

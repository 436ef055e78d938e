"""Importing an export. Nothing in it is believed until it has been read back, and it never names its owner."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, cast

from threadkeep.errors import Conflict, Damaged, InvalidInput, NotFound, Sealed, WrongFormat
from threadkeep.history import Thread
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.titles import automatic_title
from threadkeep.history.transcript import head_lists, opening, read_cards
from threadkeep.sessions import details, reading
from threadkeep.sessions.exchange.chats import derived_id
from threadkeep.sessions.exchange.exporting import MARK, TABLES
from threadkeep.sessions.rows import checked_id
from threadkeep.store import Store, Tenant, Write, sql, threads
from threadkeep.store.sql import FORMAT_VERSION, Operation, P, R, now_us
from threadkeep.store.threads import ORIGINS, UNTRUSTED, Dump

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.sessions.session import Session


def import_export(scope: Scope, lines: list[dict[str, Any]]) -> Session:
    """Under its own id, unless a session that is not this one, or that lacks some of it, has that."""
    try:
        id, dump, keys = _checked(scope, lines)
    except (InvalidInput, WrongFormat):
        raise
    except (Damaged, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InvalidInput(f"the export is damaged ({error})") from error
    (row,) = dump["threads"]
    for name in (id, derived_id(scope, id, row["version"])):
        with suppress(Conflict):
            scope._engine.store.run(scope._tenant, threads.restore_thread, name, dump)
        with suppress(NotFound):
            session = scope.session(name)
            if session._row.created_us == row["created_at"]:
                if keys <= session._read(_keys):
                    return session
                dump["ledger"] = _uncharged(session, dump["ledger"])
    raise Conflict(f"the session {id!r} was imported before, and has been changed since")


def _checked(scope: Scope, lines: list[dict[str, Any]]) -> tuple[str, Dump, set[int]]:
    header, codec = lines[0], scope._engine.codec
    if header[MARK] != "session":
        raise InvalidInput("the export's first line is missing")
    if header["format"] != FORMAT_VERSION:
        raise WrongFormat(f"the export is in format {header['format']!r}, and this release reads {FORMAT_VERSION}")
    rows = [line for line in lines if line[MARK] == "row"]
    if lines[-1] != {MARK: "end", "rows": len(rows)}:
        raise InvalidInput("the export is not whole: some of its lines are missing")
    dump: Dump = {table: [] for table in TABLES}
    for line in rows:
        kinds = sql.TABLES[line["table"]].columns
        row = {name: b64decode(part) if "BLOB" in kinds[name] else part for name, part in line["row"].items()}
        dump[line["table"]].append(row)
    (row,) = dump["threads"]
    if bool(row["sealed"]) != codec.seals:
        raise Sealed("an export is imported with the serializer (serde=) that its session was written with, or none")
    for time in ("created_at", "updated_at", "written_at"):
        row[time] = max(0, min(row[time], now_us()))
    id = checked_id(header["id"])
    thread = _read_back(id, dump, scope)
    entries = thread.numbers(head_lists(thread).transcript)
    first = [] if codec.seals else thread.decode_items(opening(thread, entries).message).rebuild(INERT)
    chosen = {"title": header["chosen_title"] and str(header["chosen_title"]), "meta": details.checked(header["meta"])}
    title = automatic_title(first[0]) if first else ""
    dump["labels"] = [{"automatic_title": title, "details": details.pack(codec, chosen)}]
    row.update(owner=scope._tenant.user, project=scope._tenant.project, messages=len(entries))
    row.update(dict.fromkeys(ORIGINS, UNTRUSTED))
    return id, dump, _keys(thread)


def _read_back(id: str, dump: Dump, scope: Scope) -> Thread:
    """Raises unless every block passes its check, every item that is named is there, and the transcript reads."""
    thread = Thread(_DumpStore(dump), id, scope._engine.seal)
    thread.refresh()
    thread.load_segments(thread.manifest.segments)
    values = {value for entry in thread.everything() for value in entry.values()}
    thread.fetching(thread.mirror.require, list(values))
    reading.window(thread, None, None, None)[0].records(Codec(None, seal=thread.seal))
    if any(block["number"] >= thread.next_block for block in dump["blocks"]):
        raise Damaged("it has blocks that belong to no thread")
    return thread


def _keys(thread: Thread) -> set[int]:
    return {card.key for card in read_cards(thread, thread.numbers(head_lists(thread).transcript))}


def _uncharged(earlier: Session, ledger: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The calls that an earlier state of the session has not been charged for."""
    dump = earlier._engine.store.run(earlier._tenant, threads.dump_thread, earlier.id) or {}
    charged = {row["call_key"] for row in dump.get("ledger", ())}
    return [row for row in ledger if row["call_key"] not in charged]


class _DumpStore(Store):
    """Answers a thread's reads from a dump."""

    def __init__(self, dump: Dump) -> None:
        (self._row,) = dump["threads"]
        self._blocks = {row["number"]: row["data"] for row in dump["blocks"]}
        if len(self._blocks) < len(dump["blocks"]):
            raise Damaged("a block is there twice")

    def run(self, tenant: Tenant, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        version, base = self._row["version"], self._row["base"]
        if operation.name == threads.read_log.name:
            return cast(
                R, (version, base, "", sorted(row for row in self._blocks.items() if row[0] >= base), UNTRUSTED)
            )
        return cast(
            R, [(number, self._blocks[number]) for number in cast(list[int], args[1]) if number in self._blocks]
        )

    def commit(self, writes: Sequence[Write]) -> NoReturn:
        raise TypeError("a dump is only read")

    def close(self) -> None:
        self._blocks.clear()

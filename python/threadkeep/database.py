"""Scopes: the whole database, a user, a project.

A capability is imported by the method that needs it, so that a short command loads only what it uses.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import date, timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

from threadkeep.errors import Forbidden, InvalidInput
from threadkeep.history import DEFAULT_CACHE_BYTES, History
from threadkeep.history.serializers import codec_for, restricted
from threadkeep.limits import ARCHIVE_LIMIT, DEFAULT_FILE_BYTES, DEFAULT_KEPT_TURNS, GRACE, checked_name
from threadkeep.sessions import details, listing
from threadkeep.sessions.listing import Page
from threadkeep.sessions.rows import open_row
from threadkeep.sessions.session import Session
from threadkeep.store import Store, Tenant, connect
from threadkeep.store.cold.tiered import TieredStore
from threadkeep.store.usage import Grouping
from threadkeep.workers import Workers

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from threadkeep.aio import AsyncDatabase, AsyncScope
    from threadkeep.langgraph import ThreadkeepSaver
    from threadkeep.langgraph.meter import Meter
    from threadkeep.langgraph.middleware import InboxMiddleware
    from threadkeep.sessions.exchange.json_values import Source
    from threadkeep.sessions.lease import Keeper
    from threadkeep.sessions.search import Hits
    from threadkeep.sessions.usage import Usage
    from threadkeep.streams import Stream, Streams
    from threadkeep.tokens import Tokens
    from threadkeep.upkeep.reports import CheckReport, Stats, UpkeepReport

B = TypeVar("B")


class Engine:
    """What all the scopes of one open database share."""

    def __init__(self, store: Store, serde: SerializerProtocol | None, cache_bytes: int) -> None:
        self.store, self.serde = store, serde
        self.codec = codec_for(restricted(serde) or serde)  # only a saver revives whatever a thread names
        self.seal = self.codec.seal
        self.history = History(store, cache_bytes)
        self.workers = Workers()
        self._parts: dict[str, Any] = {}  # made on first use; of two that threads race to make, one is kept

    @property
    def streams(self) -> Streams:
        if "streams" not in self._parts:
            from threadkeep.streams import Streams

            self._parts.setdefault("streams", Streams(self.store, self.workers, self.codec))
        return cast("Streams", self._parts["streams"])

    @property
    def keeper(self) -> Keeper:
        if "keeper" not in self._parts:
            from threadkeep.sessions.lease import Keeper

            self._parts.setdefault("keeper", Keeper(self.store))
        return cast("Keeper", self._parts["keeper"])

    def close(self) -> None:
        if "streams" in self._parts:
            self.streams.close()
        self.workers.close()
        if "keeper" in self._parts:
            self.keeper.close()
        self.history.close()
        self.store.close()


class Scope:
    """A database as one user or project sees it."""

    def __init__(self, engine: Engine, tenant: Tenant) -> None:
        self._engine, self._tenant = engine, tenant

    @property
    def aio(self) -> AsyncScope:
        """The same scope for async callers."""
        from threadkeep.aio import AsyncScope

        return AsyncScope(self)

    def saver(
        self,
        *,
        serde: SerializerProtocol | None = None,
        keep: int | None = None,
        transcript: bool = True,
        trust: bool = False,
        carry_limit: int | None = None,
    ) -> ThreadkeepSaver:
        """A LangGraph checkpointer on this scope."""
        from threadkeep.langgraph import ThreadkeepSaver

        return ThreadkeepSaver(
            self, serde=serde, keep=keep, transcript=transcript, trust=trust, carry_limit=carry_limit
        )

    def meter(self) -> Meter:
        """A LangChain callback that counts every model call of a run, those of summaries and subagents too."""
        from threadkeep.langgraph.meter import Meter

        return Meter(self)

    def middleware(self) -> InboxMiddleware:
        """For `create_agent` and deepagents, last in the list: it delivers a session's mail and obeys `stop`."""
        from threadkeep.langgraph.middleware import InboxMiddleware

        return InboxMiddleware(self)

    def backend(
        self, backend: B, *, max_file_bytes: int = DEFAULT_FILE_BYTES, keep_turns: int = DEFAULT_KEPT_TURNS
    ) -> B:
        """A copy of a deepagents backend whose changes to files can be rewound, those of subagents too."""
        from threadkeep.langgraph.backends import tracked

        return tracked(self, backend, max_file_bytes, keep_turns)

    def session(self, id: object = None, create: bool = False) -> Session:
        """The session with this id, made first if it is missing and `create` is true.

        Without an id it is the latest session, or a new one if there is none or `create` is true.
        """
        return Session(self, open_row(self, id, create))

    def search(self, text: str, *, limit: int | None = 20, session: object = None) -> Hits[Session]:
        """The messages that hold every word of `text`, newest session first. `session` is the id of the only one."""
        from threadkeep.sessions.search import find

        return find(self, text, limit, session)

    @overload
    def usage(self, by: None = None, *, since: date | None = None, until: date | None = None) -> Usage: ...

    @overload
    def usage(self, by: Grouping, *, since: date | None = None, until: date | None = None) -> dict[Any, Usage]: ...

    def usage(
        self, by: Grouping | None = None, *, since: date | None = None, until: date | None = None
    ) -> Usage | dict[Any, Usage]:
        """The tokens that model calls have used, in all or by "session", "model" or "day"."""
        from threadkeep.sessions.usage import add_up

        return add_up(self, None, by, since, until)

    def sessions(
        self, limit: int = 50, *, cursor: str | None = None, offset: int = 0, exclude_prefix: str = ""
    ) -> Page[Session, int]:
        """A page of sessions, newest first, without those whose id starts with `exclude_prefix`."""
        return listing.page(self, limit, cursor, offset, exclude_prefix)

    def import_(self, source: Source) -> list[Session]:
        """The sessions made from exports or OpenAI-format chats: a path, an open file, or the content itself.

        Importing the same again adds nothing, and returns the same sessions.
        """
        from threadkeep.sessions.exchange.importing import import_sessions

        return import_sessions(self, source)

    @property
    def meta(self) -> dict[str, Any]:
        """The scope's own metadata, such as a project's list of things to do, as it is now."""
        return details.scope_meta(self)

    def update(self, *, meta: Mapping[str, Any]) -> None:
        """Merges `meta` into the scope's. `None` removes a key."""
        details.update_scope(self, meta)

    def prune(
        self, older_than: timedelta | None = None, *, keep_checkpoints: int | None = None, dry_run: bool = False
    ) -> UpkeepReport:
        """Deletes the sessions that have been idle for `older_than`, and all but the others' newest checkpoints.

        A session stays if it is running or has mail waiting.
        """
        from threadkeep.upkeep import maintaining
        from threadkeep.upkeep.policy import Policy, check_duration

        check_duration("older_than", older_than)
        return maintaining.prune(self, Policy(delete_sessions=older_than, keep_checkpoints=keep_checkpoints), dry_run)

    def for_user(self, user: str) -> Scope:
        """The scope of one user, to whom everybody else's threads are `NotFound`."""
        if user is None or not (name := checked_name("user id", user)):
            raise InvalidInput("the user id is empty")
        if self._tenant.user not in ("", name):
            raise Forbidden("one user's scope cannot be turned into another's")
        return Scope(self._engine, self._tenant._replace(user=name))

    def for_project(self, folder: str | os.PathLike[str]) -> Scope:
        """The scope of the sessions that work in one folder."""
        project = checked_name("project folder", os.path.realpath(os.path.expanduser(folder)))
        return Scope(self._engine, self._tenant._replace(project=project))

    def stream(self, name: str) -> Stream:
        """The event stream of that name. Each user has names of their own, and so has the database."""
        return self._engine.streams.named(self._tenant, name)

    def streams(self) -> list[Stream]:
        """The streams that `stream` can name, in order. A project lists those that were made in it."""
        return [self.stream(info.name) for info in self._engine.streams.describe(self._tenant)]


class Database(Scope):
    """An open database. Any thread, event loop or forked child may use it."""

    @property
    def aio(self) -> AsyncDatabase:
        """The same database for async callers."""
        from threadkeep.aio import AsyncDatabase

        return AsyncDatabase(self)

    @property
    def tokens(self) -> Tokens:
        """The tokens that a server in front of this database accepts."""
        from threadkeep.tokens import Tokens

        return Tokens(self._engine, self._tenant)

    def archive(self, idle: timedelta, *, limit: int | None = ARCHIVE_LIMIT, dry_run: bool = False) -> UpkeepReport:
        """Moves up to `limit` sessions that have been idle for so long to the cold tier."""
        from threadkeep.upkeep import maintaining
        from threadkeep.upkeep.policy import Policy, require_duration

        require_duration("idle", idle)
        return maintaining.archive(self, Policy(archive=idle, limit=limit), dry_run)

    def maintain(
        self,
        *,
        delete_sessions: timedelta | None = None,
        prune_checkpoints: timedelta | None = None,
        keep_checkpoints: int | None = None,
        expire_streams: timedelta | None = None,
        close_streams: timedelta | None = None,
        archive: timedelta | None = None,
        grace: timedelta = GRACE,
        budget: timedelta | None = None,
        dry_run: bool = False,
    ) -> UpkeepReport:
        """Does what is due, for about `budget` at most. Each rule is off unless it is given an age or a number.

        Objects that no session needs any more are kept for `grace`, since a backup may.
        """
        from threadkeep.upkeep import maintaining
        from threadkeep.upkeep.policy import Policy

        policy = Policy(
            delete_sessions, prune_checkpoints, keep_checkpoints, expire_streams, close_streams, archive, grace
        )
        return maintaining.maintain(self, policy, budget, dry_run)

    def adopt(self) -> str:
        """Makes this database, once moved or restored, the one that may change its cold tier. Returns where that is."""
        from threadkeep.store.cold import chores

        return self._engine.store.run(self._tenant, chores.adopt_tier)

    def backup(self, dest: str | os.PathLike[str]) -> None:
        """Copies the database as it is at one moment to a new file, or to an empty PostgreSQL schema."""
        from threadkeep.store.backups import back_up

        back_up(self._engine.store, dest)

    def check(self) -> CheckReport:
        """Verifies every checksum and reference, in the cold tier too."""
        from threadkeep.upkeep import checking

        return checking.check(self)

    def stats(self) -> Stats:
        """Where the space goes."""
        from threadkeep.upkeep import measuring

        return measuring.stats(self)

    def close(self) -> None:
        """Finishes the writes under way and lets go of the database. Closing again does nothing."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def open(
    url: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    cold: str | os.PathLike[str] | None = None,
    serde: SerializerProtocol | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> Database:
    """Opens a database, and makes it if it is new.

    Without a `url` it is the one that `THREADKEEP_URL` names, else a file in the user's data folder.
    A server's URL needs a `token`, or else `THREADKEEP_TOKEN`; a user's token gives that user's scope.
    `cold` is a folder or `s3://bucket/prefix` for archived sessions. The database remembers it.
    `serde` is the serializer of all that is stored, and `cache_bytes` bounds the threads kept in memory.
    """
    store = connect(url, token)
    try:
        if cold is not None:
            if not isinstance(store, TieredStore):
                raise InvalidInput("a server's cold tier is set on its own database, not through its URL")
            store.place_tier(cold)
    except BaseException:
        store.close()
        raise
    return Database(Engine(store, serde, cache_bytes), Tenant(store.user))

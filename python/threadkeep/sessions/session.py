"""`Session`: one conversation. Its methods only delegate, each to a module that it imports when first called."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from threadkeep._core import fresh
from threadkeep.errors import InvalidInput, Refused
from threadkeep.history import Draft, Thread
from threadkeep.history.codec import Codec
from threadkeep.history.serializers import may_open
from threadkeep.limits import COMPACT_AT, DEFAULT_FILE_BYTES, DEFAULT_KEPT_TURNS, LEASE_SECONDS, checked_count
from threadkeep.sessions import labels
from threadkeep.sessions.rows import SessionRow, Status, find_row, moment, no_such_session, sealed
from threadkeep.store.inbox import SEALED, require_clear
from threadkeep.store.sessions import GONE, require_session
from threadkeep.store.usage import Grouping

if TYPE_CHECKING:
    from agents import SessionSettings

    from threadkeep.database import Scope
    from threadkeep.files.results import Diff, Plan
    from threadkeep.files.tracking import Pathlike, Tracking
    from threadkeep.history.readable import Load
    from threadkeep.openai_agents.session import AgentsSession
    from threadkeep.sessions.aio import AsyncSession
    from threadkeep.sessions.context import Summarize
    from threadkeep.sessions.exchange.exporting import Format, Target
    from threadkeep.sessions.inbox import Mail
    from threadkeep.sessions.lease import Lease
    from threadkeep.sessions.reading import Messages
    from threadkeep.sessions.run import Run
    from threadkeep.sessions.turns import Turn, TurnLike
    from threadkeep.sessions.units import Counter
    from threadkeep.sessions.usage import Usage
    from threadkeep.streams import Event, EventPage, Stream

R = TypeVar("R")


class Session:
    """A conversation. Its methods read the database; its attributes are as of when it was fetched or refreshed."""

    def __init__(self, scope: Scope, row: SessionRow) -> None:
        self._scope, self._engine, self._tenant, self._row = scope, scope._engine, scope._tenant, row
        self.id = row.id
        self._lease: Lease | None = None  # while a run that was started through this handle lasts
        self._title, self._meta = labels.read(self)

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    @property
    def aio(self) -> AsyncSession:
        """The same session for async callers."""
        from threadkeep.sessions.aio import AsyncSession

        return AsyncSession(self)

    @property
    def title(self) -> str | None:
        """The one that was chosen, or else the start of the user's first message."""
        return self._title

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of its metadata. `update` changes it."""
        return fresh(self._meta)

    @property
    def owner(self) -> str | None:
        """The id of the user whose it is, fixed when it was made."""
        return self._row.owner or None

    @property
    def project(self) -> str | None:
        """The folder that it works in, if it has one."""
        return self._row.project or None

    @property
    def created_at(self) -> datetime:
        """When it was made, in UTC."""
        return moment(self._row.created_us)

    @property
    def updated_at(self) -> datetime:
        """When the transcript last changed."""
        return moment(self._row.updated_us)

    @property
    def message_count(self) -> int:
        """How long the transcript is, with what has left the context."""
        return self._row.messages

    @property
    def status(self) -> Status:
        """`paused` waits for approval, and `interrupted` lost its last run to a crash."""
        return self._row.status

    def refresh(self) -> None:
        """Brings the attributes up to date."""
        self._fetch_row()
        self._title, self._meta = labels.read(self)

    def update(self, *, title: str | None = None, meta: Mapping[str, Any] | None = None) -> None:
        """Sets the title (`""` for the automatic one) and merges `meta`, in which `None` removes a key."""
        labels.update(self, title, meta)

    def annotate(self, message_id: str, meta: Mapping[str, Any]) -> None:
        """Merges `meta` into a message's. No model sees it."""
        labels.annotate(self, message_id, meta)

    def messages(
        self, *, last: int | None = None, after: str | None = None, before: int | None = None, call: str | None = None
    ) -> Messages:
        """The transcript, oldest first: all of it, what came `after` a page's cursor, or `before` a `position`.

        `last` keeps only so many of the newest. With `call`, it is what a subagent said during that tool call.
        """
        from threadkeep.sessions import reading, subagents
        from threadkeep.sessions.reading import Messages

        for name, count in (("last", last), ("before", before)):
            checked_count(name, 0 if count is None else count)
        if call is not None:
            if (last, after, before) != (None, None, None):
                raise InvalidInput("a subagent's messages are read whole: give `call` alone")
            return Messages(self._read(partial(subagents.conversation, call=call)).records(self._codec))
        excerpt, cursor, reset = self._read(lambda thread: reading.window(thread, last, after, before, self._load))
        return Messages(excerpt.records(self._codec), cursor, reset)

    def turns(self) -> list[Turn]:
        """One for each of the user's messages, oldest first, with the files that it changed."""
        from threadkeep.files.reading import turns

        return turns(self)

    def track(
        self, *paths: Pathlike, max_file_bytes: int = DEFAULT_FILE_BYTES, keep_turns: int = DEFAULT_KEPT_TURNS
    ) -> Tracking:
        """A `with` block whose changes to these files or folders, by default the whole project, can be rewound."""
        from threadkeep.files.tracking import Tracking

        return Tracking(self._scope, self.id, paths, max_file_bytes, keep_turns)

    def diff(self, turn: TurnLike | None = None) -> Diff:
        """How one turn changed files, or all that are kept did. It reads only the database."""
        from threadkeep.files.reading import diff

        return diff(self, turn)

    def rewind(
        self, turn: TurnLike, *, files: bool = True, messages: bool = True, force: bool = False, dry_run: bool = False
    ) -> Plan:
        """Goes back to just before the turn. It raises `Conflict` rather than overwrite anyone else's work."""
        from threadkeep.files.rewinding import rewind

        return rewind(self, turn, files=files, messages=messages, force=force, dry_run=dry_run)

    def redo(self, *, force: bool = False, dry_run: bool = False) -> Plan:
        """Takes back the latest rewind, unless a turn has begun since."""
        from threadkeep.files.rewinding import redo

        return redo(self, force=force, dry_run=dry_run)

    def context(
        self,
        max_tokens: int | None = None,
        summarize: Summarize | None = None,
        *,
        compact_at: float = COMPACT_AT,
        force: bool = False,
        summary_tokens: int | None = None,
        count_tokens: Counter | None = None,
    ) -> list[dict[str, Any]]:
        """What to send the model now: fresh OpenAI-style dicts of at most `max_tokens`.

        Past `compact_at` of that, or if forced, `summarize(messages)` is asked for the text that stands for
        the older ones from then on. Without it they are only left out. `count_tokens` counts one message.
        """
        from threadkeep.sessions.context import Request

        return Request(self, max_tokens, summarize, compact_at, force, summary_tokens, count_tokens).answer()

    def fork(self, turn: TurnLike | None = None, *, id: object = None) -> Session:
        """A new session with this one's conversation, whole or as it was before `turn`."""
        from threadkeep.files.reading import cut_before
        from threadkeep.sessions import forking

        return forking.fork(self, turn, id, cut_before)

    def forget(self, message_id: str) -> None:
        """Erases a message's content, with its versions, copies and summaries. Its place in the transcript stays."""
        from threadkeep.sessions import forgetting

        forgetting.forget(self, message_id)

    def export(self, file: Target | None = None, *, format: Format | None = None) -> str:
        """The session as JSON Lines that `import_` takes, or as Markdown. It is written to `file` too, if given."""
        from threadkeep.sessions.exchange import exporting

        return exporting.export(self, file, format)

    def delete(self) -> None:
        """Erases the session and all that belongs to it."""
        self._engine.history.delete(self._tenant, [self.id])

    def append(
        self,
        *messages: Any,
        usage: Any = None,
        note: str | None = None,
        thinking: str | None = None,
        keep_kwargs: Collection[str] | None = None,
    ) -> list[str]:
        """Adds dicts, LangChain messages or SDK objects in one commit, and returns their ids.

        `note` reaches the model but not readers, and `thinking` readers but not the model.
        `keep_kwargs` names the only `additional_kwargs` to store.
        """
        from threadkeep.sessions.appending import Append, append_to_graph
        from threadkeep.sessions.incoming import plain_messages

        append = Append(
            self, plain_messages(messages, note=note, thinking=thinking, keep_kwargs=keep_kwargs), usage=usage
        )
        ids = self._write(append.store)
        return append_to_graph(append) if ids is None else ids

    @overload
    def usage(self, by: None = None, *, since: date | None = None, until: date | None = None) -> Usage: ...

    @overload
    def usage(self, by: Grouping, *, since: date | None = None, until: date | None = None) -> dict[Any, Usage]: ...

    def usage(
        self, by: Grouping | None = None, *, since: date | None = None, until: date | None = None
    ) -> Usage | dict[Any, Usage]:
        """The tokens that its model calls have used, in all or by "model" or "day"."""
        from threadkeep.sessions.usage import add_up

        return add_up(self._scope, self.id, by, since, until)

    def record_usage(self, usage: object, *, id: object = None, model: str | None = None) -> None:
        """Counts a call that leaves no message, such as a summary's. The same `id` never counts twice."""
        from threadkeep.sessions.usage import record_usage

        record_usage(self, usage, id, model)

    def send(self, message: Any, *, id: object = None) -> str:
        """Puts text or a message in the inbox, durably, and returns its id. An id that was sent before adds nothing."""
        from threadkeep.sessions.inbox import Inbox

        inbox = Inbox.of(self)
        name, posting = inbox.letter(message, id)
        inbox.post([posting])
        return name

    def unsend(self, id: object) -> bool:
        """Takes mail back. False if it is too late, or there is no such mail."""
        from threadkeep.sessions.inbox import Inbox

        return Inbox.of(self).withdraw(id)

    def inbox(self) -> list[Mail]:
        """The mail that is not in the transcript yet, oldest first."""
        from threadkeep.sessions.inbox import Inbox

        return list(Inbox.of(self).read().values())

    def run(self, *, resume: bool = False, lease_seconds: float = LEASE_SECONDS) -> Run:
        """Holds the session for a `with` block. That raises `Busy` if it is held, or is paused and not to `resume`."""
        from threadkeep.sessions.run import Run

        return Run(self, resume=resume, lease_seconds=lease_seconds)

    def stop(self) -> bool:
        """Has the run, in whichever process, raise `Stopped` at its next emit or hook. False if there is none."""
        from threadkeep.sessions.lease import stop

        return stop(self)

    def events(self, after: int | str | None = None, *, last: int | None = None, limit: int | None = None) -> EventPage:
        """A page of what its runs emitted, without waiting."""
        return self._stream().read(after, last=last, limit=limit)

    def follow(self, after: int | str | None = None) -> Generator[Event, None, None]:
        """Its events after the id `after`, then each new one, until the session is deleted."""
        return self._stream().follow(after)

    def openai(self, settings: SessionSettings | None = None) -> AgentsSession:
        """This session for the OpenAI Agents SDK's `Runner`."""
        from threadkeep.openai_agents.session import AgentsSession, refuse_graph

        self._read(refuse_graph)
        return AgentsSession(self, settings)

    # What the modules behind these methods build on

    def _stream(self) -> Stream:
        return self._engine.streams.of_thread(self._tenant, self.id)

    def _set_status(self, status: Status) -> None:
        self._row = self._row._replace(status=status)

    def _thread(self) -> Thread:
        return self._engine.history.thread(self.id, self._engine.seal)

    def _fetch_row(self) -> None:
        self._row = find_row(self._scope, self.id)

    @property
    def _codec(self) -> Codec:
        """For a thread that has been read. A serializer without an allowlist is not given what a stranger wrote."""
        codec = self._engine.codec
        is_safe = not codec.hides_values or may_open(codec, is_trusted=self._thread().is_trusted)
        return codec if is_safe else Codec(None, seal=codec.seal)

    @property
    def _load(self) -> Load | None:
        """What `read_message` opens a sealed thread's messages with."""
        return self._codec.opener

    def _check_seal(self) -> None:
        if self._row.sealed and not self._engine.codec.seals:
            raise sealed(self.id)

    def _read(self, look: Callable[[Thread], R]) -> R:
        thread = self._thread()
        found = self._engine.history.read(self._tenant, thread, look)
        if not thread.version:  # it is empty, or has been deleted
            self._fetch_row()
        return found

    def _write(self, change: Callable[[Draft], R]) -> R:
        try:
            return self._engine.history.write(self._tenant, self._thread(), partial(self._guarded, change))
        except Refused as refusal:
            raise self._explained(refusal) from None

    async def _awrite(self, change: Callable[[Draft], R]) -> R:
        try:
            return await self._engine.history.awrite(self._tenant, self._thread(), partial(self._guarded, change))
        except Refused as refusal:
            raise self._explained(refusal) from None

    def _guarded(self, change: Callable[[Draft], R], draft: Draft) -> R:
        """Runs a change with the checks that every write of a session needs."""
        self._check_seal()
        if self._engine.codec.seals:
            from threadkeep.sessions.sealing import insist_on_seal

            insist_on_seal(draft, self._engine.history, self._engine.codec)
        else:  # it may have been sealed since its row was read
            draft.call_once(require_clear(self.id))
        if not draft.thread.version:  # a write would make a deleted thread again
            draft.calls.append(require_session(self.id, self._row.created_us))
        if lease := self._lease:
            lease.has_written = True
            draft.calls.append(lease.guard)
        return change(draft)

    def _explained(self, refusal: Refused) -> Exception:
        return {GONE: no_such_session(self.id), SEALED: sealed(self.id)}.get(refusal.reason, refusal)

"""`session.openai()`: the SDK's `Session` protocol. Its history is the session's context."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from agents import RunContextWrapper, SessionSettings, TResponseInputItem
from agents.memory.session_settings import resolve_session_limit
from agents.usage import Usage

from threadkeep._core import Numbers, Snapshot
from threadkeep.errors import Conflict, InvalidInput
from threadkeep.history import Draft, Thread, pauses
from threadkeep.history.entries import key_of
from threadkeep.history.messages import Kind, identify
from threadkeep.history.transcript import Transcript
from threadkeep.openai_agents.usage import Mark, Reading
from threadkeep.sessions import head
from threadkeep.sessions.appending import Append
from threadkeep.sessions.calls import open_calls, sdk_ids
from threadkeep.sessions.inbox import Mail
from threadkeep.sessions.run import receive
from threadkeep.store import inbox, leases

if TYPE_CHECKING:
    from threadkeep.sessions.lease import Lease
    from threadkeep.sessions.session import Session

Wrapper = RunContextWrapper[Any] | None

_OWN_FIELDS = frozenset(["id", "thinking", "note", "lc_source", "turn_carry"])
"""What `append`, `receive` and a summary put in a message, and the Responses API would refuse."""


class Items(NamedTuple):
    """Decoded while the thread is locked, and rebuilt afterwards."""

    thread: Thread
    stored: Snapshot
    transcript: Transcript

    def goes_by(self, id: object) -> bool:
        """Whether the transcript names a message so. The SDK's own ids are not among those."""
        with self.thread.lock:
            return key_of(id) in self.transcript


class AgentsSession:
    """Items come back as they were added. Popping and clearing take them from the context, not the transcript."""

    def __init__(self, session: Session, settings: SessionSettings | None = None) -> None:
        self._session, self._workers = session, session._engine.workers
        self.session_id, self.session_settings = session.id, settings
        self._followed: tuple[Usage, Mark] | None = None

    async def get_items(self, limit: int | None = None, *, wrapper: Wrapper = None) -> list[TResponseInputItem]:
        """The context, or its last `limit` items, oldest first."""
        if wrapper is not None and not wrapper.usage.requests:
            self._followed = wrapper.usage, Mark()
        lease, limit = self._session._lease, resolve_session_limit(limit, self.session_settings)
        if lease and not (lease.has_looked or lease.resume):
            lease.has_looked = True
            await self._workers.run(self._receive, lease)
        return self._read(limit) if self._is_at_hand() else await self._workers.run(self._read, limit)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        """Stores the items in one commit, with the usage that `wrapper` has seen since the last."""
        if not all(isinstance(item, dict) for item in items):
            raise InvalidInput("the items of a session are dicts: use `to_input_item()`")
        if not items:
            return
        session, lease = self._session, self._session._lease
        queue = lease and lease.input_queue
        append = Append(session, list(items), by_id=False)  # type: ignore[arg-type]
        tickets = queue.tickets_in(items) if queue else []
        append.calls += [inbox.acknowledge_mail(session.id, ticket) for ticket in tickets]
        reading = wrapper and Reading(wrapper.usage, self._charged(wrapper.usage))
        is_whole = _answers_itself(items)

        def change(draft: Draft) -> None:
            refuse_graph(draft.thread)
            append.store(draft)
            # The runner saves a call without its result only when it stops for approval.
            is_paused = not is_whole and open_calls(draft.thread, session._load)
            draft.calls.append(leases.pause_thread(session.id, pauses.APPROVAL if is_paused else ""))
            if reading:
                reading.store(draft)

        await session._awrite(change)
        if wrapper and reading:
            self._followed = wrapper.usage, reading.mark
        if lease:
            lease.has_looked = True
            if queue:
                queue.forget(tickets)
                queue.feed(await self._workers.run(queue.fetch))  # the runner looks at its queue next
            lease.check()

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Takes the last item out of the context, and returns it."""
        popped = self._rebuild(await self._session._awrite(partial(self._remove, everything=False)))
        return popped[0] if popped else None

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Empties the context. The transcript keeps every item."""
        await self._session._awrite(partial(self._remove, everything=True))

    def _receive(self, lease: Lease) -> None:
        """Before the run's own input is saved, which would overtake older mail."""
        self._session._read(refuse_graph)
        receive(lease, _as_item)

    def _is_at_hand(self) -> bool:
        """Checking a cached thread against a local file takes a tenth of the trip to a worker and back."""
        engine, thread = self._session._engine, self._session._thread()
        is_cached = (
            thread.is_sound and Transcript in thread.derived and len(thread.loaded) >= len(thread.manifest.segments)
        )
        return is_cached and not (thread.lock.locked() or engine.codec.hides_values) and engine.store.reads_at_once()

    def _read(self, limit: int | None) -> list[Any]:
        return self._rebuild(self._session._read(partial(_last_items, limit=limit)), summaries=limit is None)

    def _rebuild(self, found: Items, *, summaries: bool = True) -> list[Any]:
        items = self._session._codec.rebuild(found.thread, found.stored)
        marked = [item for item in items if "type" not in item and not _OWN_FIELDS.isdisjoint(item)]
        if not summaries and (left_out := {id(item) for item in marked if identify(item)[1] == Kind.SUMMARY}):
            items = [item for item in items if id(item) not in left_out]
        for item in marked:
            for name in _OWN_FIELDS.intersection(item):
                if found.goes_by(item[name]) if name == "id" else isinstance(item[name], str | list):
                    del item[name]
        return items

    def _remove(self, draft: Draft, *, everything: bool) -> Items:
        thread = draft.thread
        last = _last_items(thread, 1)
        transcript = Transcript.at(thread, head.current(thread).lists)
        if length := len(transcript.context):
            transcript.arrange(Numbers([]) if everything else transcript.context.part(0, length - 1))
            head.advance(draft, transcript.save())
            draft.calls.append(leases.pause_thread(thread.name, ""))
        return last

    def _charged(self, usage: Usage) -> Mark | None:
        return self._followed[1] if self._followed and self._followed[0] is usage else None


def refuse_graph(thread: Thread) -> None:
    if head.has_graph(thread):
        raise Conflict(f"a graph owns the session {thread.name!r}, so the Agents SDK cannot use it")


def _answers_itself(items: list[Any]) -> bool:
    """Whether these items hold the result of each of their calls, and of no other."""
    ids = [*map(sdk_ids, items)]
    return {id for asked, _ in ids for id in asked} == {id for _, answered in ids for id in answered}


def _last_items(thread: Thread, limit: int | None) -> Items:
    refuse_graph(thread)
    transcript = Transcript.at(thread, head.current(thread).lists)
    start = 0 if limit is None else max(0, len(transcript.shown) - max(0, limit))
    return Items(thread, thread.decode_items(transcript.shown.part(start)), transcript)


def _as_item(mail: Mail) -> dict[str, Any]:
    if "additional_kwargs" in mail.original:  # LangChain's
        return {"role": mail.role, "content": mail.original["content"]}
    return mail.original

"""A run: one holder's turn at a session, with its mail and its events."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from threadkeep.errors import Closed, Refused, Sealed, Stopped, ThreadkeepError, Undelivered
from threadkeep.history.entries import key_of
from threadkeep.sessions.appending import Append
from threadkeep.sessions.calls import open_calls
from threadkeep.sessions.inbox import Inbox, Mail
from threadkeep.sessions.lease import Lease
from threadkeep.store import inbox, leases
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from concurrent.futures import Future

    from langchain_core.runnables import RunnableConfig

    from threadkeep.openai_agents.mail import MailQueue
    from threadkeep.sessions.session import Session

LEASE_KEY = "__threadkeep_lease"
"""In a run's config: its thread and token. LangGraph keeps a key that starts so out of checkpoints' metadata."""


class Run:
    """Holds its session from the start of a `with` block to the end."""

    def __init__(self, session: Session, *, resume: bool, lease_seconds: float) -> None:
        self._session, self._lease = session, Lease(session, resume=resume, seconds=lease_seconds)
        guards = (self._lease.guard,)
        self._emitter = session._engine.streams.of_thread(session._tenant, session.id, lambda: guards).emitter()
        self._lease.emitter = self._emitter
        self._is_used = self._is_open = self._has_emitted = False
        self._breakpoints: set[str] = set()
        self.id = _run_id(self._lease.token)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._session.id!r}>"

    @property
    def config(self) -> RunnableConfig:
        """For a LangGraph graph: it names the session, and ties the saver's writes to this run."""
        from threadkeep.langgraph.breakpoints import Breakpoints

        thread = self._session.id
        configurable = {"thread_id": thread, LEASE_KEY: (thread, self._lease.token)}
        return {"configurable": configurable, "callbacks": [Breakpoints(self._breakpoints)]}

    @cached_property
    def input_queue(self) -> MailQueue:
        """For the OpenAI Agents SDK's `RunConfig`: `session.openai()` feeds it from the inbox."""
        from threadkeep.openai_agents.mail import MailQueue

        return MailQueue(self._lease)

    def emit(self, event: Any) -> None:
        """Adds bytes, text or a JSON value to the session's events, without waiting for the disk."""
        self._check()
        self._has_emitted = True
        try:
            self._emitter.emit(event)
        except Refused as refusal:
            raise leases.explained(refusal, self._session.id) from None

    def receive(self) -> list[Mail]:
        """Moves the inbox to the transcript in one commit. It waits while this run's tool calls lack results."""
        self._check()
        return receive(self._lease, Mail.identified)

    def __enter__(self) -> Self:
        if self._is_used:
            raise Closed("a run can be entered once: call `run()` again")
        self._is_used, lease = True, self._lease
        self._session._check_seal()
        lease.take()
        try:
            report_crash(lease)
            self._emitter.emit({"type": "run_start", "run": self.id, "time_ms": now_us() // 1000})
        except BaseException:
            lease.release()
            raise
        self._is_open = True
        self._session._set_status("running")
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._end(error)
        except ThreadkeepError:
            if error is None:  # otherwise what went wrong first says more
                raise

    def _check(self) -> None:
        if not self._is_open:
            raise Closed("this run is not under way: use it inside its `with` block")
        self._lease.check()

    def _end(self, error: BaseException | None) -> None:
        session, lease, self._is_open = self._session, self._lease, False
        is_paused = is_ignored = False
        try:
            if self._breakpoints:
                from threadkeep.langgraph.breakpoints import pause

                session._write(partial(pause, session, self._breakpoints))
            is_paused, is_ignored = session._engine.store.run(
                session._tenant, leases.read_outcome, session.id, lease.oldest_mail
            )
            status = _status(error, is_paused)
            is_ignored = is_ignored and status == "completed" and not lease.is_stopping
            self._emitter.emit(_ending(self.id, "failed" if is_ignored else status))
            self._emitter.flush()
        except Refused as refusal:
            raise leases.explained(refusal, session.id) from None
        except Sealed:  # by a saver with a serializer of its own, during this run
            if self._has_emitted:
                raise
        finally:
            session._set_status("paused" if is_paused else "idle")
            lease.release()
        if is_ignored:  # or a loop that runs while there is mail would never end
            raise Undelivered(
                f"a run of the session {session.id!r} left its mail unread: "
                "use `db.middleware()` with `run.config`, `run.receive()` or `run.input_queue`"
            )


class AsyncRun:
    """A `Run` for `async with`. A task that is cancelled still lets go of the session."""

    def __init__(self, run: Run) -> None:
        self._run, self._workers, self.id = run, run._session._engine.workers, run.id

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id} of {self._run._session.id!r}>"

    @property
    def config(self) -> RunnableConfig:
        """As `Run.config`."""
        return self._run.config

    @property
    def input_queue(self) -> MailQueue:
        """As `Run.input_queue`."""
        return self._run.input_queue

    async def emit(self, event: Any) -> None:
        """As `Run.emit`."""
        run = self._run
        run._check()
        run._has_emitted = True
        try:
            await run._emitter.aemit(event)
        except Refused as refusal:
            raise leases.explained(refusal, run._session.id) from None

    async def receive(self) -> list[Mail]:
        """As `Run.receive`."""
        return await self._workers.run(self._run.receive)

    async def __aenter__(self) -> Self:
        import asyncio

        entering = self._workers.submit(self._run.__enter__)
        try:
            await asyncio.wrap_future(entering)
        except asyncio.CancelledError as error:
            entering.add_done_callback(partial(self._abandon, error))
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        import asyncio

        leaving = self._workers.submit(partial(self._run.__exit__, kind, error, traceback))
        await asyncio.shield(asyncio.wrap_future(leaving))

    def _abandon(self, error: BaseException, entering: Future[Run]) -> None:
        if not entering.cancelled() and entering.exception() is None:
            self._run.__exit__(type(error), error, None)


def receive(lease: Lease, shape: Callable[[Mail], dict[str, Any]]) -> list[Mail]:
    """Stores the waiting mail, each as `shape` gives it, and takes it out of the inbox in the same commit."""
    session = lease.session
    while waiting := Inbox.of(session).read(lease.token):
        # Calls that an earlier run left open will never be answered, unless this one resumes it.
        if (lease.has_written or lease.resume) and session._read(partial(open_calls, load=session._load)):
            break
        append = Append(session, [shape(mail) for mail in waiting.values()])
        append.calls += [inbox.claim_mail(session.id, ticket) for ticket in waiting]
        try:
            if session._write(append.store) is None:
                from threadkeep.langgraph.appending import GraphAppend

                if not session._write(GraphAppend(append).store):
                    break
        except Refused as refusal:
            if refusal.reason != inbox.WITHDRAWN:
                raise
        else:
            return list(waiting.values())
    return []


def report_crash(lease: Lease) -> None:
    """Tells followers that the run which this lease took over from will never end."""
    if lease.crashed:
        lease.session._stream().append(_ending(_run_id(lease.crashed), "interrupted"))


def _run_id(token: int) -> str:
    """Followers see it, so it does not give the token away."""
    return f"{key_of(token):016x}"


def _ending(run: str, status: str) -> dict[str, str]:
    return {"type": "run_end", "run": run, "status": status}


def _status(error: BaseException | None, is_paused: bool) -> str:
    if error is None:
        return "paused" if is_paused else "completed"
    return "failed" if isinstance(error, Exception) and not isinstance(error, Stopped) else "stopped"

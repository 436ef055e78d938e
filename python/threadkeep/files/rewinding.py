"""Rewind and redo.

Either one first stores a step with the files as they are, then changes them, and last commits the
conversation together with the step's end. So a step that is still open has changed only files, all
of which it has saved, and the next rewind or redo begins by putting them back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from threadkeep.errors import Conflict, InvalidInput, NotFound, ThreadkeepError
from threadkeep.files import conversation
from threadkeep.files.applying import UNFINISHED_FOLDER, Applier
from threadkeep.files.contents import Contents
from threadkeep.files.diffs import describe
from threadkeep.files.journal import Action, Body, Journal, Step, Timeline, new_step_id
from threadkeep.files.planning import Planner
from threadkeep.files.results import Diff, NotedPath, Plan
from threadkeep.files.snapshots import Omit, Scanner, despite_sweeps, require
from threadkeep.files.states import ABSENT, Change, Kind, State
from threadkeep.files.stories import Story, stories_of, with_guesses
from threadkeep.history import Draft, Thread
from threadkeep.limits import MAX_FILE_BYTES
from threadkeep.sessions import head
from threadkeep.sessions.lease import Lease
from threadkeep.sessions.restarts import restart_at
from threadkeep.sessions.run import report_crash
from threadkeep.sessions.turns import TurnLike, position_of
from threadkeep.store import files as stored
from threadkeep.store.contents import Object
from threadkeep.store.leases import read_outcome

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session

CONFLICTS_NAMED = 5


def rewind(session: Session, turn: TurnLike, *, files: bool, messages: bool, force: bool, dry_run: bool) -> Plan:
    if not (files or messages):
        raise InvalidInput("there is nothing to rewind without files and without messages")

    def look(thread: Thread) -> tuple[int, Timeline]:
        position = position_of(thread, turn)
        if messages and head.has_graph(thread):
            conversation.check_header(restart_at(thread, position).first, session._codec)
        return position, Timeline(thread)

    with _holding(session, dry_run):
        position, timeline = session._read(look)
        move = Move(session)
        edits = [edit for edit in move.journal.edits if files and timeline.turn_of(edit.anchor) >= position]
        if any(edit.status == stored.EXPIRED for edit in edits):
            raise NotFound(
                f"the session {session.id!r} no longer keeps the files of that turn: only its messages can be rewound"
            )
        is_paused, _ = session._engine.store.run(session._tenant, read_outcome, session.id, 0)
        mark = timeline.mark(position if messages else len(timeline))

        def change(draft: Draft) -> None:
            if Timeline(draft.thread).mark(position + 1) != timeline.mark(position + 1):
                raise Conflict(f"the session {session.id!r} changed while it was being rewound")
            conversation.remember(draft, move.id, is_paused=is_paused)
            conversation.put_back(draft, position, session._codec)

        stories = stories_of(with_guesses(edits, move.scanner()) if edits else ())
        body = Body(Action.REWIND, undoes=[edit.id for edit in edits], mark=mark, with_messages=messages)
        return move.make(stories, body, change if messages else None, force=force, dry_run=dry_run)


def redo(session: Session, *, force: bool, dry_run: bool) -> Plan:
    with _holding(session, dry_run):
        move = Move(session)
        if any(step.body.action == Action.REWIND for step in move.journal.broken_off):
            return move.recover(dry_run=dry_run)  # the latest rewind is the one that was killed
        if not move.journal.rewinds:
            raise NotFound(f"the session {session.id!r} has no rewind to redo")
        last = move.journal.rewinds[-1]

        def check(thread: Thread) -> None:
            timeline = Timeline(thread)
            if timeline.mark(len(timeline)) != last.body.mark:
                raise NotFound(f"the session {session.id!r} has no rewind to redo: a new turn has begun since")
            if last.body.with_messages:
                conversation.remembered(thread, last.id)

        def change(draft: Draft) -> None:
            check(draft.thread)
            conversation.bring_back(draft, last.id)

        session._read(check)
        stories = {path: Story(before, (after,)) for path, before, after in last.body.changes}
        body = Body(Action.REDO, undoes=[last.id])
        return move.make(stories, body, change if last.body.with_messages else None, force=force, dry_run=dry_run)


@contextmanager
def _holding(session: Session, dry_run: bool) -> Iterator[None]:
    if dry_run:
        yield
        return
    with Lease(session, resume=True) as lease:
        report_crash(lease)
        yield
    session.refresh()


class Move:
    """One rewind or redo."""

    def __init__(self, session: Session) -> None:
        session._check_seal()
        self._session, self.id = session, new_step_id()
        self._contents = Contents(session._scope, session.id)
        self.journal = Journal(self._contents)

    def scanner(self) -> Scanner:
        self._contents.check_project()
        return Scanner(self._contents, min(self.journal.largest_file, MAX_FILE_BYTES), self.id)

    def make(
        self,
        stories: Mapping[bytes, Story],
        body: Body,
        change: Callable[[Draft], None] | None,
        *,
        force: bool,
        dry_run: bool,
    ) -> Plan:
        broken_off = self.journal.broken_off
        moves, conflicts, skipped = self._plan(stories, [move for step in broken_off for move in self._undoing(step)])
        if dry_run:
            return self._preview(moves, conflicts, skipped)
        if broken_off and (force or not conflicts):
            for step in broken_off:
                self._undo(step)
            moves, conflicts, skipped = self._plan(stories, ())
        if conflicts and not force:
            raise _conflict(conflicts)
        body = body._replace(changes=moves, largest_file=self.journal.largest_file)
        despite_sweeps(lambda _: self._begin(body))
        try:
            diff = Diff.of(describe(self._contents, moves), skipped)
            Applier(self._contents, self.id).apply(moves)
            self._session._write(lambda draft: self._end(draft, change))
        except BaseException:
            with suppress(ThreadkeepError):  # or else the next one does it
                for step in Journal(self._contents).broken_off:
                    self._undo(step)
            raise
        return Plan(diff, conflicts, skipped)

    def recover(self, *, dry_run: bool) -> Plan:
        """Only undoes the steps that broke off."""
        plan = self._preview([move for step in self.journal.broken_off for move in self._undoing(step)], [], [])
        for step in () if dry_run else self.journal.broken_off:
            self._undo(step)
        return plan

    def _preview(self, moves: list[Change], conflicts: list[NotedPath], skipped: list[NotedPath]) -> Plan:
        if moves:
            self.scanner().hold([move.path for move in moves])
        return Plan(Diff.of(describe(self._contents, moves), skipped), conflicts, skipped)

    def _plan(
        self, stories: Mapping[bytes, Story], assumed: Sequence[Change]
    ) -> tuple[list[Change], list[NotedPath], list[NotedPath]]:
        if not stories:
            return [], [], []
        planner = Planner(self.scanner(), stories, force=True, assumed=assumed)
        return planner.moves, NotedPath.listed(planner.conflicts), NotedPath.listed(planner.skipped)

    def _begin(self, body: Body) -> None:
        contents = self._contents
        rows: list[Object] = []
        if body.changes:
            contents.prepare_to_write()
            present = [move for move in body.changes if move.before != ABSENT]
            listing, rows = self.scanner().save([move.path for move in present], Omit.EVERYTHING)
            if changed := [path for path, before, _ in present if State.of(listing.state(path)) != before]:
                raise _conflict(NotedPath.listed(dict.fromkeys(changed, "it is being changed right now")))
        step = (self.id, stored.NO_TURN, b"", (contents.links(body.needs()), b""), body.pack(contents))
        require(contents.run(stored.begin_file_step, contents.thread, *step, rows))

    def _end(self, draft: Draft, change: Callable[[Draft], None] | None) -> None:
        if change:
            change(draft)
        draft.calls.append(stored.complete_file_step(draft.thread.name, self.id))

    def _undoing(self, step: Step) -> list[Change]:
        """The moves that put back what a step that broke off had changed, and nobody else has since."""
        stories = {move.path: Story(move.before, (move.after, *_on_the_way(move))) for move in step.body.changes}
        return Planner(self.scanner(), stories, force=False).moves if stories else []

    def _undo(self, step: Step) -> None:
        applier, moves = Applier(self._contents, step.id), self._undoing(step)
        applier.tidy(step.body.changes)
        applier.apply(moves)
        self._contents.run(stored.drop_file_step, self._contents.thread, step.id)


def _on_the_way(move: Change) -> list[State]:
    """What else a kill can leave at the path."""
    if Kind.FOLDER in (move.before.kind, move.after.kind) and move.before.kind != move.after.kind:
        return [ABSENT, UNFINISHED_FOLDER]
    return []


def _conflict(paths: list[NotedPath]) -> Conflict:
    named = "; ".join(f"{str(path)!r}: {path.reason}" for path in paths[:CONFLICTS_NAMED])
    more = f"; and {len(paths) - CONFLICTS_NAMED:,} more" if len(paths) > CONFLICTS_NAMED else ""
    return Conflict(f"nothing was changed, since it would overwrite other work ({named}{more}); force it to go on")

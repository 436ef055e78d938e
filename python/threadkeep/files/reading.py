"""What each turn changed, from the database alone."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import TYPE_CHECKING

from threadkeep.errors import NotFound
from threadkeep.files.contents import Contents
from threadkeep.files.diffs import describe
from threadkeep.files.journal import Journal, Step, Timeline
from threadkeep.files.results import Diff, NotedPath
from threadkeep.files.states import UNSAVED, Change, Kind
from threadkeep.files.stories import UNFINISHED, stories_of
from threadkeep.sessions.turns import Turn, TurnLike, as_turns, openings, position_of
from threadkeep.store.files import EXPIRED, NO_TURN, OPEN, STEPS, cut_dump
from threadkeep.store.threads import Dump

if TYPE_CHECKING:
    from threadkeep.sessions.session import Session


def turns(session: Session) -> list[Turn]:
    messages, timeline = session._read(lambda thread: (openings(thread), Timeline(thread)))
    edits: defaultdict[int, list[Step]] = defaultdict(list)
    expired = NO_TURN
    for edit in Journal(Contents(session._scope, session.id)).edits:
        edits[start := timeline.turn_of(edit.anchor)].append(edit)
        expired = start if edit.status == EXPIRED else expired
    return [
        turn._replace(
            files=tuple(os.fsdecode(change.path) for change in _net(edits[turn.position])[0] if _is_of_file(change)),
            pruned=timeline.restarts is not None and not timeline.restarts.of(turn.position),
            expired=turn.position <= expired,
        )
        for turn in as_turns(messages.records(session._codec))
    ]


def diff(session: Session, turn: TurnLike | None) -> Diff:
    contents = Contents(session._scope, session.id)
    edits = Journal(contents).edits
    if turn is not None:
        position, timeline = session._read(lambda thread: (position_of(thread, turn), Timeline(thread)))
        if any(edit.status == EXPIRED and timeline.turn_of(edit.anchor) >= position for edit in edits):
            raise NotFound(f"the session {session.id!r} no longer keeps the files of that turn")
        edits = [edit for edit in edits if timeline.turn_of(edit.anchor) == position]
    changes, skipped = _net(edits)
    return Diff.of(describe(contents, changes), NotedPath.listed(skipped))


def cut_before(session: Session, dump: Dump, turn: TurnLike) -> None:
    """Leaves in the session's dump only the steps from before the turn, and the marker of those that expired."""
    if dump[STEPS.name]:
        position, timeline = session._read(lambda thread: (position_of(thread, turn), Timeline(thread)))
        edits = Journal(Contents(session._scope, session.id)).edits
        if later := next((edit for edit in edits if timeline.turn_of(edit.anchor) >= position), None):
            cut_dump(dump, later.number + (later.status == EXPIRED))


def _net(edits: list[Step]) -> tuple[list[Change], dict[bytes, str]]:
    """What differs after them all, and the paths of which that is not known."""
    changes = []
    skipped = {path or b".": UNFINISHED for edit in edits if edit.status == OPEN for path in edit.body.paths}
    for path, story in sorted(stories_of(edits).items()):
        before, after = story.before, story.afters[-1]
        if reason := UNSAVED.get(before.kind) or UNSAVED.get(after.kind):
            skipped[path] = reason
        elif before != after:
            changes.append(Change(path, before, after))
    return changes, skipped


def _is_of_file(change: Change) -> bool:
    return not {change.before.kind, change.after.kind}.isdisjoint((Kind.FILE, Kind.LINK))

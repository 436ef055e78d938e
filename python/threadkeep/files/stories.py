"""What a run of edits did to each path, taken together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from threadkeep.errors import Damaged
from threadkeep.files.journal import Step
from threadkeep.files.snapshots import Omit, Scanner
from threadkeep.files.states import UNSAVED, Change, Kind, State, ancestors
from threadkeep.store.files import OPEN

CHANGED_BETWEEN = "it was changed by someone else between two of this session's edits"
UNFINISHED = "a tracked edit never finished, so its changes cannot be told from later ones"


class Story(NamedTuple):
    before: State
    afters: tuple[State, ...]  # how the session left it, last of all; edits that overlapped may have seen others
    doubt: str = ""  # why undoing it is a conflict, whatever is there now
    ended_us: int = 0


def stories_of(edits: Iterable[Step]) -> dict[bytes, Story]:
    stories: dict[bytes, Story] = {}
    for step in edits:
        started, ended = step.body.started_us, step.body.ended_us
        for path, before, after in step.body.changes:
            story = stories.get(path) or Story(before, (before,))
            if 0 < started < story.ended_us:  # parallel or nested tools each see the other's changes
                afters = (*story.afters, after) if ended >= story.ended_us else (after, *story.afters)
            else:
                afters = (after,)
                if before not in story.afters and before.kind not in UNSAVED:
                    story = story._replace(doubt=story.doubt or CHANGED_BETWEEN)
            doubt = UNFINISHED if step.status == OPEN else story.doubt
            stories[path] = Story(story.before, afters, doubt, max(story.ended_us, ended))
    return stories


def with_guesses(edits: Sequence[Step], scanner: Scanner) -> list[Step]:
    """Gives each edit that never finished all the changes that may have been its own."""
    next_seen: dict[bytes, State] = {}
    guessed = []
    for step in reversed(edits):
        if step.status == OPEN:
            step = step._replace(body=step.body._replace(changes=[*_guess(step, scanner, next_seen)]))
        next_seen.update((change.path, change.before) for change in step.body.changes)
        guessed.append(step)
    return guessed[::-1]


def _guess(step: Step, scanner: Scanner, next_seen: dict[bytes, State]) -> Iterator[Change]:
    paths = set(step.body.paths)
    yield from step.body.changes
    try:
        before = scanner.contents.listing(step.body.top)
    except Damaged:  # a copy of a session has no snapshots of whole trees
        yield from (Change(path or b".", State(Kind.LOST), State(Kind.LOST)) for path in paths)
        return
    now = scanner.look(step.body.paths, Omit.IGNORED_EARLIER, before)
    yield from (change for change in map(Change.of, before.changes(now)) if change.path not in next_seen)
    for path, later in next_seen.items():
        earlier = State.of(before.state(path))
        if earlier != later and earlier.kind != Kind.IGNORED and not paths.isdisjoint((path, *ancestors(path), b"")):
            yield Change(path, earlier, later)

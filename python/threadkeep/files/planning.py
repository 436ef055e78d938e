"""Working out how to get from the folder as it is to how it was, and what stands in the way."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from threadkeep.files.applying import is_temporary
from threadkeep.files.snapshots import Omit, Scanner
from threadkeep.files.states import ABSENT, UNSAVED, Change, Kind, State, ancestors, forbidden
from threadkeep.files.stories import Story

NEW_FOLDER = State(Kind.FOLDER, 0o755)

CHANGED_SINCE = "it was changed by someone else since"
NOT_A_FOLDER = "it was a folder, and someone else has put something in its place"
HOLDS_MORE = "it holds files that this session did not make, or that are ignored"
NO_FOLDER = "its folder cannot be brought back"


class Planner:
    """With `force`, conflicts are still listed, but `moves` overrides them. Without, it leaves them out."""

    def __init__(
        self, scanner: Scanner, stories: Mapping[bytes, Story], *, force: bool, assumed: Iterable[Change] = ()
    ) -> None:
        """The folder is taken to be as it would be after the `assumed` changes."""
        self._scanner, self._force = scanner, force
        self._root = os.fsencode(scanner.contents.project)
        self.conflicts: dict[bytes, str] = {}
        self.skipped = {
            path: UNSAVED[story.before.kind] for path, story in stories.items() if story.before.kind in UNSAVED
        }
        paths = sorted(stories.keys() - self.skipped.keys())
        self._listing = scanner.look(paths, Omit.EVERYTHING)
        self._known = dict.fromkeys(self._misspelled(paths), ABSENT) | {path: after for path, _, after in assumed}
        self._wanted: dict[bytes, State] = {}
        for path in paths:
            self._consider(path, stories[path])
        for path in paths:
            if self._wanted.get(path, ABSENT) != ABSENT and not self._make_way(path):
                del self._wanted[path]
        for path in reversed(paths):
            if self._now(path).kind == Kind.FOLDER != self._wanted.get(path, NEW_FOLDER).kind and not self._empty(path):
                del self._wanted[path]
        self.moves = [Change(path, self._now(path), state) for path, state in sorted(self._wanted.items())]

    def _now(self, path: bytes) -> State:
        return self._known.get(path) or State.of(self._listing.state(path))

    def _conflict(self, path: bytes, reason: str) -> bool:
        """Whether to go on all the same."""
        self.conflicts.setdefault(path, reason)
        return self._force

    def _consider(self, path: bytes, story: Story) -> None:
        now = self._now(path)
        if now.kind == Kind.FOLDER and story.afters[-1].kind == Kind.UNREADABLE:  # it shows only when opened
            now = story.afters[-1]
        if now.kind in UNSAVED:
            self.skipped[path] = UNSAVED[now.kind]
        elif now != story.before:
            reason = story.doubt or ("" if now in story.afters else CHANGED_SINCE)
            if not reason or self._conflict(path, reason):
                self._wanted[path] = story.before

    def _make_way(self, path: bytes) -> bool:
        """Sees to it that the folders around it will be folders, and not links that lead elsewhere."""
        for folder in reversed([*ancestors(path)]):
            now = self._now(folder)
            wanted = self._wanted.get(folder)
            if (wanted or now).kind == Kind.FOLDER:
                continue
            if wanted == ABSENT and now.kind == Kind.FOLDER:
                del self._wanted[folder]
                self.skipped[folder] = HOLDS_MORE
            elif wanted or now.kind in UNSAVED:
                self.skipped[path] = NO_FOLDER
                return False
            elif now == ABSENT or self._conflict(folder, NOT_A_FOLDER):
                self._wanted[folder] = NEW_FOLDER
            else:
                return False
        return True

    def _empty(self, folder: bytes) -> bool:
        """Sees to it that a folder which is to go will be empty."""
        inside = [folder + b"/" + name for name in self._names(folder) if not is_temporary(name)]
        if all(self._wanted.get(path, self._known.get(path)) == ABSENT for path in inside):
            return True
        if self._wanted[folder] != ABSENT:  # a file is to take its place
            if not self._conflict(folder, HOLDS_MORE):
                return False
            if self._clear(folder):
                return True
        self.skipped[folder] = HOLDS_MORE
        return False

    def _clear(self, folder: bytes) -> bool:
        """Plans to remove all that is in it, if all of that can be saved for a redo."""
        paths = []
        for place, folders, files in os.walk(os.path.join(self._root, folder)):
            found = [os.path.relpath(os.path.join(place, name), self._root) for name in (*folders, *files)]
            if any(map(forbidden, found)):
                return False
            paths += found
        listing = self._scanner.look([folder], Omit.NOTHING)
        states = {path: State.of(listing.state(path)) for path in (folder, *paths)}
        if any(state.kind in UNSAVED for state in states.values()):
            return False
        self._known = states | self._known
        self._wanted |= dict.fromkeys(paths, ABSENT)
        return True

    def _names(self, folder: bytes) -> list[bytes]:
        is_folder = not folder or self._listing.state(folder)[0] == Kind.FOLDER
        try:
            return os.listdir(os.path.join(self._root, folder)) if is_folder else []
        except FileNotFoundError:
            return []
        except OSError:
            return [b"."]  # as good as any name that is not the session's

    def _misspelled(self, paths: list[bytes]) -> set[bytes]:
        """Where case makes no difference, the old name of a file that was renamed in case alone seems to exist."""
        folded = {path: unicodedata.normalize("NFC", os.fsdecode(path)).casefold() for path in paths}
        counts, missing = Counter(folded.values()), set[bytes]()
        for path in paths:
            folder, _, name = path.rpartition(b"/")
            if folder in missing or (counts[folded[path]] > 1 and name not in self._names(folder)):
                missing.add(path)
        return missing

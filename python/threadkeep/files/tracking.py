"""`with session.track(path)`: a snapshot before a tool runs, and what differs after it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING

from threadkeep import _core
from threadkeep.errors import Damaged, InvalidInput
from threadkeep.files.contents import Contents
from threadkeep.files.journal import Body, anchor_at, anchor_at_end, new_step_id
from threadkeep.files.snapshots import Omit, Scanner, despite_sweeps, require
from threadkeep.files.states import Change, Kind, State, ancestors, forbidden
from threadkeep.limits import MAX_FILE_BYTES, MAX_PATH_BYTES
from threadkeep.store.files import begin_file_step, end_file_step, read_file_baselines
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.database import Scope

Pathlike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

REMEMBERED_TREES = 4


class Trees(dict[tuple[bytes, ...], _core.Listing]):
    """A session's latest snapshots of folders. They spare the next one from loading a baseline."""

    weight = 0


class Tracking:
    """One tracked edit. It is entered once."""

    def __init__(
        self,
        scope: Scope,
        thread: str,
        paths: Sequence[Pathlike],
        max_file_bytes: int,
        keep_turns: int,
        *,
        project: str = "",
    ) -> None:
        """`project` is for a session that has none."""
        check_limits(max_file_bytes, keep_turns)
        self._scope, self._history = scope, scope._engine.history
        self._thread = self._history.thread(thread, scope._engine.seal)
        self._named = [_encoded(path) for path in paths] or [b"."]
        self._largest_file, self._keep_turns = max_file_bytes, keep_turns
        self._project, (self._checkpoint, self._is_sealed) = project, _place_in_graph(thread)
        self._id = 0

    def __enter__(self) -> None:
        if self._id:
            raise InvalidInput("what `track` returns can be entered only once")
        self._id, self._started_us = new_step_id(), now_us()
        contents = self._contents = Contents(self._scope, self._thread.name)
        contents.prepare_to_write(self._project, is_sealed=self._is_sealed)
        self._scanner = Scanner(contents, self._largest_file, self._id)
        self._paths, self._refused = _resolve(os.fsencode(contents.project), self._named)
        self._before = despite_sweeps(self._begin)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        after = despite_sweeps(self._end)
        if self._is_tree(after):
            latest = [(paths, tree) for paths, tree in self._trees().items() if paths != self._paths]
            trees = Trees([*latest, (self._paths, after)][-REMEMBERED_TREES:])
            trees.weight = sum(tree.weight for tree in trees.values())
            self._thread.lasting[Trees] = trees

    def _begin(self, attempt: int) -> _core.Listing:
        contents = self._contents
        self._anchor, turn = self._history.read(
            self._scope._tenant, self._thread, partial(anchor_at, checkpoint=self._checkpoint)
        )
        before, rows = self._scanner.save(self._paths, Omit.IGNORED, self._earlier(attempt))
        data = Body(changes=self._refused, largest_file=self._largest_file, paths=self._paths, top=before.top)
        top = contents.links([before.top])
        links = (b"", top) if self._is_tree(before) else (top, b"")
        step = (self._id, turn, self._anchor.pack(), links, data.pack(contents))
        require(contents.run(begin_file_step, contents.thread, *step, rows))
        return before

    def _end(self, attempt: int) -> _core.Listing:
        contents = self._contents
        after, rows = self._scanner.save(self._paths, Omit.IGNORED_EARLIER, self._before)
        changes = [*self._refused, *map(Change.of, self._before.changes(after)), *self._named_but_unsaved()]
        body = Body(changes=changes, largest_file=self._largest_file, started_us=self._started_us, ended_us=now_us())
        baseline = None
        if self._is_tree(after):
            top = contents.pack([contents.secret, after.top])
            baseline = (self._baseline_name(self._paths), contents.links([after.top]), top)
        ending = None
        if changes:
            anchor = self._history.read(self._scope._tenant, self._thread, partial(anchor_at_end, anchor=self._anchor))
            ending = (anchor.pack(), contents.links(body.needs()), body.pack(contents))
        require(contents.run(end_file_step, contents.thread, self._id, ending, rows, baseline, self._keep_turns))
        return after

    def _named_but_unsaved(self) -> list[Change]:
        """A scan passes over these in silence, which is right only for what lies in a named folder."""
        states = ((path, State.of(self._before.state(path))) for path in self._paths)
        return [Change(path, state, state) for path, state in states if state.kind in (Kind.DATABASE, Kind.SPECIAL)]

    def _is_tree(self, listing: _core.Listing) -> bool:
        return any(not path or listing.state(path)[0] == Kind.FOLDER for path in self._paths)

    def _trees(self) -> Trees:
        trees = self._thread.lasting.get(Trees)
        return trees if isinstance(trees, Trees) else Trees()

    def _earlier(self, attempt: int) -> _core.Listing | None:
        """A snapshot whose stamps tell which files need no reading. Each retry trusts less."""
        contents, root = self._contents, os.fsencode(self._contents.project)
        folders = [path for path in self._paths if os.path.isdir(os.path.join(root, path))]
        if not folders or attempt > 1:
            return None
        covering = [self._paths, *((path,) for path in (folders[0], *ancestors(folders[0]), b""))]
        trees = self._trees() if attempt == 0 else Trees()
        if remembered := next((trees[paths] for paths in covering if paths in trees), None):
            return remembered
        baselines = {name: data for name, _, data in contents.run(read_file_baselines, contents.thread)}
        for name in filter(baselines.__contains__, map(self._baseline_name, covering)):
            with suppress(Damaged):  # it has been replaced and swept meanwhile
                return contents.listing(contents.unpack(baselines[name])[1])
        return None

    def _baseline_name(self, paths: Sequence[bytes]) -> str:
        return self._contents.address(_core.name_key(b"\0".join(paths)).to_bytes(16))


class AsyncTracking:
    def __init__(self, tracking: Tracking) -> None:
        self._tracking, self._workers = tracking, tracking._scope._engine.workers

    async def __aenter__(self) -> None:
        import asyncio

        entering = asyncio.ensure_future(self._workers.run(self._tracking.__enter__))
        try:
            await asyncio.shield(entering)
        except asyncio.CancelledError:  # the snapshot goes on, and left open it would look like a crash
            with suppress(Exception):
                await entering
                await self.__aexit__(None, None, None)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        import asyncio

        await asyncio.shield(self._workers.run(self._tracking.__exit__, kind, error, traceback))


def check_limits(max_file_bytes: int, keep_turns: int) -> None:
    if type(max_file_bytes) is not int or not 0 < max_file_bytes <= MAX_FILE_BYTES:
        raise InvalidInput(f"max_file_bytes must be between 1 and {MAX_FILE_BYTES:,}, not {max_file_bytes!r}")
    if type(keep_turns) is not int or not 0 < keep_turns < 1 << 62:
        raise InvalidInput(f"keep_turns must be a positive number, not {keep_turns!r}")


def _place_in_graph(thread: str) -> tuple[str, bool]:
    if "langgraph.pregel" not in sys.modules:  # so no graph is running, and none is imported to ask
        return "", False
    from threadkeep.langgraph.running import place_in

    return place_in(thread)


def _encoded(path: Pathlike) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidInput(f"cannot track {path!r}: {error}") from None
    if b"\0" in encoded or len(encoded) > MAX_PATH_BYTES // 4:
        raise InvalidInput(f"cannot track {path!r:.200}: it is too long or holds a NUL character")
    return encoded


def _resolve(root: bytes, named: Sequence[bytes]) -> tuple[tuple[bytes, ...], list[Change]]:
    """The paths to scan, and those that must not be. A tool may replace a link or write through it: both count."""
    places = set()
    for path in named:
        folder, name = os.path.split(os.path.join(root, path))
        places.add(os.path.realpath(os.path.join(folder, name)))
        if name not in (b"", b".", b"..") and (link := os.path.join(os.path.realpath(folder), name)).startswith(root):
            places.add(link)
    paths, refused, prefix = [], [], os.path.join(root, b"")
    for place in sorted(places):
        path = b"" if place == root else place.removeprefix(prefix)
        if path and (kind := forbidden(path)):
            refused.append(Change(path, State(kind), State(kind)))
        else:
            paths.append(path)
    return tuple(paths), refused

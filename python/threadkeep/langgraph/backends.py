"""`scope.backend(b)`: a deepagents backend whose changes to files are tracked in the session that makes them.

Subagents do not inherit middleware, but they do share the backend, and their config names the same thread.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from deepagents.backends import CompositeBackend, FilesystemBackend

from threadkeep.errors import InvalidInput
from threadkeep.files.tracking import Tracking, check_limits
from threadkeep.langgraph.running import setting
from threadkeep.limits import checked_name
from threadkeep.sessions.rows import checked_id
from threadkeep.store import Write, threads
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.database import Scope

B = TypeVar("B")

WRITERS: dict[str, Callable[[Any], Iterable[str] | None]] = {
    "write": lambda path: [path],
    "edit": lambda path: [path],
    "delete": lambda path: [path],
    "upload_files": lambda files: [path for path, _ in files],
    "execute": lambda command: None,
}
"""The paths that each may change, given its first argument; `None` for any. The async forms call these."""


def tracked(scope: Scope, backend: B, max_file_bytes: int, keep_turns: int) -> B:
    check_limits(max_file_bytes, keep_turns)
    if not (on_disk := _on_disk(backend)):
        raise InvalidInput(
            f"a {type(backend).__name__} keeps no files on this machine:"
            " give a FilesystemBackend or a LocalShellBackend, or a CompositeBackend that has one"
        )
    tracker = Tracker(scope, scope._tenant.project or str(on_disk[0].cwd), max_file_bytes, keep_turns)
    return cast(B, _wrapped(backend, tracker))


def _on_disk(backend: object) -> list[FilesystemBackend]:
    if isinstance(backend, CompositeBackend):
        return [found for part in (backend.default, *backend.routes.values()) for found in _on_disk(part)]
    return [backend] if isinstance(backend, FilesystemBackend) else []


def _wrapped(backend: Any, tracker: Tracker) -> Any:
    """A copy that is still an instance of its class, since deepagents picks its tools by that."""
    if not _on_disk(backend):
        return backend
    wrapped = copy.copy(backend)
    if isinstance(backend, CompositeBackend):
        wrapped.default = _wrapped(backend.default, tracker)
        wrapped.routes = {prefix: _wrapped(part, tracker) for prefix, part in backend.routes.items()}
        wrapped.sorted_routes = [(prefix, wrapped.routes[prefix]) for prefix, _ in backend.sorted_routes]
    else:
        if not hasattr(backend, "_tracker"):
            wrapped.__class__ = _tracking_class(backend.__class__)
        wrapped._tracker = tracker
    return wrapped


@cache
def _tracking_class(base: type) -> type:
    def tracking(method: Callable[..., Any], paths_in: Callable[[Any], Iterable[str] | None]) -> Callable[..., Any]:
        first = [*signature(method).parameters][1]

        @wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            with self._tracker.track(self, paths_in(args[0] if args else kwargs[first])):
                return method(self, *args, **kwargs)

        return call

    methods = {name: tracking(getattr(base, name), paths) for name, paths in WRITERS.items() if hasattr(base, name)}
    return type(f"Tracked{base.__name__}", (base,), methods)


class Tracker:
    def __init__(self, scope: Scope, project: str, max_file_bytes: int, keep_turns: int) -> None:
        self._scope, self._project, self._limits = scope, project, (max_file_bytes, keep_turns)

    def track(self, backend: FilesystemBackend, paths: Iterable[str] | None) -> AbstractContextManager[None]:
        places = [backend.cwd] if paths is None else _resolved(backend, paths)
        if setting("thread_id") is None or not places:  # outside a thread there is no turn to go back to
            return nullcontext()
        scope, thread = self._scope, checked_id(setting("thread_id"))
        history = scope._engine.history
        if not history.read(scope._tenant, history.thread(thread, scope._engine.seal), lambda read: read.version):
            # The saver may not have stored anything yet, so the thread is made as it would make it.
            made = threads.create_thread(thread, checked_name("user id", setting("user_id") or ""), now_us())
            (error,) = scope._engine.store.commit([Write(scope._tenant, [made])])
            if error is not None:
                raise error
        return Tracking(scope, thread, places, *self._limits, project=self._project)


def _resolved(backend: FilesystemBackend, paths: Iterable[str]) -> list[Path]:
    places = []
    for path in paths:
        with suppress(ValueError, OSError, RuntimeError):  # the backend will refuse it in its own way
            if "\0" not in path:
                places.append(backend._resolve_path(path))
    return places

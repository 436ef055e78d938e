"""Carries connections, locks and worker threads safely across `os.fork`."""

import os
import threading
import weakref


class ForkAware:
    """Is told of every fork once it has called `watch_forks`."""

    def watch_forks(self) -> None:
        """Has its hooks called around every fork from now on."""
        with _lock:
            _watching.add(self)

    def before_fork(self) -> None:
        """Finish with whatever two processes must not share."""

    def after_fork_in_parent(self) -> None:
        """Undo `before_fork`."""

    def after_fork_in_child(self) -> None:
        """Start afresh: other threads are gone, and the locks that they held stay held."""


_lock = threading.RLock()
_watching: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_told: list[ForkAware] = []


def _before() -> None:
    _lock.acquire()
    for watcher in list(_watching):
        watcher.before_fork()
        _told.append(watcher)


def _after_in_parent() -> None:
    while _told:
        _told.pop().after_fork_in_parent()
    _lock.release()


def _after_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    while _told:
        _told.pop().after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)

"""A process that has the kernel send it SIGKILL in the middle of one of its own writes."""

import ctypes
import os
import signal
import struct
import threading
import time

from threadkeep.files.applying import Applier

AIMS = (0.3, 0.1, 0.04)  # shares of its writes that a process tries to die in: a low one reaches deep into a long call
JUST_AFTER = 0.2  # the share of those that it lets commit first

_libc = ctypes.CDLL(None, use_errno=True)


class _Timer:
    """Another thread would need the GIL, and another process a core, at just the right microsecond."""

    def __init__(self):
        self._id = ctypes.c_void_p()
        sigevent = struct.pack("Pii48x", 0, signal.SIGKILL, 0)
        if _libc.timer_create(time.CLOCK_MONOTONIC, sigevent, ctypes.byref(self._id)):
            raise OSError(ctypes.get_errno(), "cannot create a timer")

    def set(self, nanoseconds):
        """0 stops it."""
        _libc.timer_settime(self._id, 0, struct.pack("4l", 0, 0, *divmod(nanoseconds, 10**9)), None)


class Killer:
    """Once `is_doomed`, it aims at writes until one is hit. `aimed` is shared memory that says at what."""

    PLACES = ("inside a write", "between commit and reply", "while restoring files")

    def __init__(self, db, chance, aimed):
        self.is_doomed = False
        self._chance, self._aimed, self._aim = chance, aimed, chance.choice(AIMS)
        self._timer, self._lock, self._usual_ns = _Timer(), threading.Lock(), 1_000_000
        store = db._engine.store
        commit, run, apply = store.commit, store.run, Applier.apply

        def watched_run(tenant, operation, *args, **kwargs):
            if operation.writes:
                return self._watch(0, run, tenant, operation, *args, **kwargs)
            return run(tenant, operation, *args, **kwargs)

        store.commit, store.run = lambda writes: self._watch(0, commit, writes), watched_run
        Applier.apply = lambda applier, moves: self._watch(2, apply, applier, moves)

    def _watch(self, place, write, *args, **kwargs):
        if not self._lock.acquire(blocking=False):  # the timer is another write's
            return write(*args, **kwargs)
        is_target = self.is_doomed and (place or self._chance.random() < self._aim)
        is_spared = self._chance.random() < JUST_AFTER and not place
        start = time.monotonic_ns()
        try:
            if is_target and not is_spared:
                self._aimed[0] = place
                self._timer.set(self._chance.randrange(1, 2 * self._usual_ns))
            result = write(*args, **kwargs)
            if is_target and is_spared:
                self._aimed[0] = 1
                os.kill(os.getpid(), signal.SIGKILL)
            return result
        finally:
            self._timer.set(0)
            self._usual_ns = (self._usual_ns + time.monotonic_ns() - start) // 2
            self._lock.release()

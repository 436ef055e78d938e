"""Room held back for the day when the disk is full, since SQLite has to write in order to delete, or even to open."""

import os
import shutil
from contextlib import suppress

SUFFIX = "-reserve"
MOST_BYTES = 32 << 20
LOW_DISK_BYTES = 1 << 30
SHARE_OF_DISK = 4
SHARE_OF_FILE = 32
LEAST_BYTES = 1 << 20
SPARED_BYTES = 64 << 10
"""Enough for the index of the log."""

_WRITE_BYTES = 1 << 20


def keep(path: str) -> int | None:
    """Makes the reserve as large as it should be, or can be. Returns that aim if the disk is low.

    A small database on a roomy disk has none: it did not fill the disk, and deleting from it would not help.
    """
    with suppress(OSError):
        total, _, free = shutil.disk_usage(os.path.dirname(path))
        held, is_low = size(path), free < LOW_DISK_BYTES
        aim = min(MOST_BYTES, total // SHARE_OF_DISK if is_low else os.path.getsize(path) // SHARE_OF_FILE)
        if not is_low and aim < LEAST_BYTES:
            release(path)
        elif held < aim:
            # Half comes before all other writes. The rest waits until it leaves them room.
            _grow(path, max(min(aim // 2 - held, free - SPARED_BYTES), min(aim - held, free - aim // 2)))
        elif held > 2 * aim:
            os.truncate(path + SUFFIX, aim)
        return aim if is_low else None
    return None


def size(path: str) -> int:
    try:
        return os.path.getsize(path + SUFFIX)
    except FileNotFoundError:
        return 0


def spare(path: str) -> bool:
    """Gives up a little, if there is any."""
    with suppress(OSError):
        if held := size(path):
            os.truncate(path + SUFFIX, max(0, held - SPARED_BYTES))
            return True
    return False


def release(path: str) -> None:
    with suppress(OSError):
        os.unlink(path + SUFFIX)


def _grow(path: str, more: int) -> None:
    if more > 0:
        with suppress(OSError), open(path + SUFFIX, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
            for start in range(0, more, _WRITE_BYTES):
                file.write(os.urandom(min(_WRITE_BYTES, more - start)))  # zeros would take no room where files compress

"""What a copy did."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from threadkeep.errors import (
    Conflict,
    Damaged,
    InvalidInput,
    NotFound,
    Sealed,
    ThreadkeepError,
    Unserializable,
)

OF_ONE_THREAD = (Conflict, Damaged, InvalidInput, NotFound, Sealed, Unserializable)
"""Any other error, such as a full disk, would stop the other threads too."""


@dataclass
class CopyReport:
    """Each thread is copied, unchanged, skipped or failed. Sizes are `None` where a server does not tell."""

    threads: int = 0
    copied: int = 0
    unchanged: int = 0  # the destination had all of it already
    skipped: dict[str, str] = field(default_factory=dict)  # what the format has no place for, and why
    failed: dict[str, str] = field(default_factory=dict)  # each thread's name, and what went wrong
    checkpoints: int = 0  # converted to or from a stock saver's format, like `writes`
    writes: int = 0
    streams: int = 0  # those that belong to no thread
    source_bytes: int | None = None
    dest_bytes_before: int | None = None
    dest_bytes: int | None = None

    @property
    def done(self) -> int:
        """How many of the threads have been dealt with."""
        return min(self.threads, self.copied + self.unchanged + len(self.skipped) + len(self.failed))


class Tally:
    """Keeps a report, and shows it to the caller as it grows."""

    def __init__(self, progress: Callable[[CopyReport], object] | None) -> None:
        self.report, self._progress = CopyReport(), progress

    def show(self) -> None:
        if self._progress is not None:
            self._progress(self.report)

    def finish(self, *, changed: bool) -> None:
        self.report.copied += changed
        self.report.unchanged += not changed

    @contextmanager
    def guarding(self, thread: str) -> Iterator[None]:
        """Notes a failure under the thread's name, so that the copy goes on."""
        try:
            yield
        except OF_ONE_THREAD as error:
            self.report.failed[thread] = str(error)


@contextmanager
def translating() -> Iterator[None]:
    """Stored bytes may be anything, and so may what a serializer or a cipher raises on them."""
    try:
        yield
    except (ThreadkeepError, OSError):
        raise
    except Exception as error:
        raise Damaged(
            f"its data is damaged, or was encrypted with another key ({type(error).__name__}: {error})"
        ) from error

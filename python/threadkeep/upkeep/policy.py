"""What a pass of upkeep is asked to remove or move."""

from dataclasses import dataclass, fields
from datetime import timedelta

from threadkeep.errors import InvalidInput
from threadkeep.limits import GRACE


@dataclass(frozen=True)
class Policy:
    """A rule that is `None` is off. See `Database.maintain`."""

    delete_sessions: timedelta | None = None
    prune_checkpoints: timedelta | None = None
    keep_checkpoints: int | None = None
    expire_streams: timedelta | None = None
    close_streams: timedelta | None = None
    archive: timedelta | None = None
    grace: timedelta = GRACE
    limit: int | None = None

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if name not in ("keep_checkpoints", "limit"):
                check_duration(name, getattr(self, name))
            elif (count := getattr(self, name)) is not None and (type(count) is not int or count < 1):
                raise InvalidInput(f"{name} must be a whole number from 1 up, not {count!r}")
        require_duration("grace", self.grace)

    @property
    def prunes(self) -> bool:
        return self.prune_checkpoints is not None or self.keep_checkpoints is not None


def check_duration(name: str, value: object) -> None:
    if value is not None:
        require_duration(name, value)


def require_duration(name: str, value: object) -> None:
    """A bare number is refused: 30 meant as days and taken as seconds would delete nearly everything."""
    if not isinstance(value, timedelta) or value < timedelta(0):
        raise InvalidInput(f"{name} must be a timedelta that is not negative, not {value!r}")


def cutoff(now_us: int, age: timedelta) -> int:
    return max(-1, now_us - age // timedelta(microseconds=1))

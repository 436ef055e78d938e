"""The history store for AI agents: a step costs what changed, and nothing is lost."""

from importlib import import_module
from typing import TYPE_CHECKING

from threadkeep._core import cap_carry, estimate_tokens
from threadkeep.errors import (
    Busy,
    Closed,
    Conflict,
    Damaged,
    DiskFull,
    Fenced,
    Forbidden,
    Gone,
    InvalidInput,
    NotFound,
    OutOfOrder,
    Sealed,
    Stopped,
    StorageError,
    StreamClosed,
    ThreadkeepError,
    TooLarge,
    Undelivered,
    Unserializable,
    WrongFormat,
)

if TYPE_CHECKING:
    from threadkeep.aio import AsyncDatabase, AsyncScope
    from threadkeep.database import Database, Scope, open
    from threadkeep.files.results import Diff, Plan
    from threadkeep.sessions.aio import AsyncSession
    from threadkeep.sessions.inbox import Mail
    from threadkeep.sessions.listing import Page
    from threadkeep.sessions.reading import Message, Messages
    from threadkeep.sessions.run import AsyncRun, Run
    from threadkeep.sessions.search import Hit, Hits
    from threadkeep.sessions.session import Session
    from threadkeep.sessions.turns import Turn
    from threadkeep.sessions.usage import Usage
    from threadkeep.streams import AsyncStream, Emitter, Event, EventPage, Stream, StreamInfo
    from threadkeep.tokens import Token, Tokens
    from threadkeep.transfer import CopyReport, copy
    from threadkeep.upkeep.reports import CheckReport, Problem, Stats, UpkeepReport
else:
    # The same names, each imported when it is first asked for.
    _HOMES = {
        "aio": ["AsyncDatabase", "AsyncScope"],
        "database": ["Database", "Scope", "open"],
        "files.results": ["Diff", "Plan"],
        "sessions.aio": ["AsyncSession"],
        "sessions.inbox": ["Mail"],
        "sessions.listing": ["Page"],
        "sessions.reading": ["Message", "Messages"],
        "sessions.run": ["AsyncRun", "Run"],
        "sessions.search": ["Hit", "Hits"],
        "sessions.session": ["Session"],
        "sessions.turns": ["Turn"],
        "sessions.usage": ["Usage"],
        "streams": ["AsyncStream", "Emitter", "Event", "EventPage", "Stream", "StreamInfo"],
        "tokens": ["Token", "Tokens"],
        "transfer": ["CopyReport", "copy"],
        "upkeep.reports": ["CheckReport", "Problem", "Stats", "UpkeepReport"],
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncDatabase",
    "AsyncRun",
    "AsyncScope",
    "AsyncSession",
    "AsyncStream",
    "Busy",
    "CheckReport",
    "Closed",
    "Conflict",
    "CopyReport",
    "Damaged",
    "Database",
    "Diff",
    "DiskFull",
    "Emitter",
    "Event",
    "EventPage",
    "Fenced",
    "Forbidden",
    "Gone",
    "Hit",
    "Hits",
    "InvalidInput",
    "Mail",
    "Message",
    "Messages",
    "NotFound",
    "OutOfOrder",
    "Page",
    "Plan",
    "Problem",
    "Run",
    "Scope",
    "Sealed",
    "Session",
    "Stats",
    "Stopped",
    "StorageError",
    "Stream",
    "StreamClosed",
    "StreamInfo",
    "ThreadkeepError",
    "Token",
    "Tokens",
    "TooLarge",
    "Turn",
    "Undelivered",
    "Unserializable",
    "UpkeepReport",
    "Usage",
    "WrongFormat",
    "cap_carry",
    "copy",
    "estimate_tokens",
    "open",
]

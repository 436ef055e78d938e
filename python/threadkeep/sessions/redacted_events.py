"""Taking a message out of a session's events.

It was streamed in pieces that nothing can recognise, so the run that made it loses all its events.
Any other run can only have repeated it, and loses the copies.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from threadkeep.sessions.redaction import FORGOTTEN, Redactor
from threadkeep.streams.events import Frozen, freeze, thaw


def redacted(events: list[Frozen], redactor: Redactor, made_ms: set[int] | None) -> list[Frozen]:
    """`made_ms` is when a model or a tool made what is to go, or `None` if that is not known."""
    values = [*map(thaw, events)]
    starts = {0: -math.inf} | {place: value["time_ms"] for place, value in enumerate(values) if _starts_run(value)}
    ends, kept = [*starts.items(), (len(events), math.inf)][1:], events[:]
    for (start, start_ms), (end, end_ms) in zip(starts.items(), ends, strict=True):
        run = {place: _scrubbed(values[place], redactor) for place in range(start, end) if not _is_ours(values[place])}
        is_source = made_ms is None or any(start_ms <= time_ms <= end_ms for time_ms in made_ms)
        is_lost = is_source or any(map(redactor.is_quoted_in, _joined_texts(run.values())))
        for place, value in run.items():
            if is_lost or value is not values[place]:
                (kept[place],) = freeze([FORGOTTEN if is_lost else value])[0]
    return kept


def _starts_run(event: Any) -> bool:
    return _is_ours(event) and type(event.get("time_ms")) is int


def _is_ours(event: Any) -> bool:
    shapes = {"run_start": {"type", "run", "time_ms"}, "run_end": {"type", "run", "status"}}
    return isinstance(event, dict) and event.keys() == shapes.get(str(event.get("type")))


def _scrubbed(event: Any, redactor: Redactor) -> Any:
    if not isinstance(event, bytes):
        return redactor.scrub(event, 1, quotes=True)
    try:
        text = event.decode()
    except UnicodeDecodeError:  # it cannot be searched
        return FORGOTTEN
    return event if (scrubbed := redactor.scrub(text, 1, quotes=True)) is text else scrubbed.encode()


def _joined_texts(events: Iterable[Any]) -> Iterator[str]:
    """What a client would put together from the pieces that the events have in each place."""
    pieces: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)

    def collect(value: Any, path: tuple[object, ...]) -> None:
        if isinstance(value, str | bytes):
            pieces[path].append(value if isinstance(value, str) else value.decode())
        elif isinstance(value, dict | list):
            for name, part in value.items() if isinstance(value, dict) else enumerate(value):
                collect(part, (*path, name))

    for event in events:
        collect(event, ())
    return map("".join, pieces.values())

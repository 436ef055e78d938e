"""Making a context fit a window without storing anything: old units are left out, and long results shortened."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from threadkeep.errors import InvalidInput
from threadkeep.history.messages import Kind
from threadkeep.sessions.units import Counter, Sent, Unit
from threadkeep.sessions.view import Window

SHORTENED = "\n[… {:,} characters left out …]\n"
TRIM_STEPS = 4
"""The cut moves by this part of the window at a time, so that a provider's cache of the prefix mostly holds."""


def question_of(units: list[Unit]) -> int | None:
    """Where the current turn starts."""
    return next((place for place in reversed(range(len(units))) if units[place].kind == Kind.USER), None)


def fitted(window: Window, max_tokens: int, count: Counter) -> list[Sent]:
    """It works from the end, and so costs what it keeps."""
    units, step = window.units, max(1, max_tokens // TRIM_STEPS)
    surplus = -((max_tokens - window.tokens) // step) * step
    places = {place for place in (*window.pinned, question_of(units), len(units) - 1) if place is not None}
    tokens = sum(units[place].tokens for place in places)
    for place in reversed(range(len(units))):
        if place not in places:
            if tokens + units[place].tokens > window.tokens - surplus:
                break
            tokens += units[place].tokens
            places.add(place)
    kept = [units[place] for place in sorted(places)]
    if tokens > max_tokens:
        last = _shortened(kept[-1], max_tokens - tokens + kept[-1].tokens, count)
        tokens += last.tokens - kept[-1].tokens
        kept[-1] = last
    if tokens > max_tokens:
        raise InvalidInput(
            f"the system messages, the summary, the question and the last reply take {tokens:,} tokens,"
            f" and max_tokens is {max_tokens:,}"
        )
    return [sent for unit in kept for sent in unit.sent]


def longest_fit(length: int, is_too_large: Callable[[int], bool]) -> int:
    return max(0, bisect_left(range(length + 1), True, key=is_too_large) - 1)


def abridged(value: Any, length: int) -> Any:
    """Content with the middle taken out of each text that is longer than `length`."""
    if isinstance(value, list):
        return [abridged(part, length) for part in value]
    if isinstance(value, dict):
        return value | {name: abridged(value[name], length) for name in ("text", "content") if name in value}
    if isinstance(value, str) and len(value) > length + len(SHORTENED):
        return value[: length - length // 2] + SHORTENED.format(len(value) - length) + value[len(value) - length // 2 :]
    return value


def _shortened(unit: Unit, budget: int, count: Counter) -> Unit:
    def cut_to(length: int) -> Unit:
        return unit._replace(sent=[*unit.sent[:1], *abridged(unit.sent[1:], length)]).counted(count)

    return cut_to(longest_fit(len(repr(unit.sent[1:])), lambda length: cut_to(length).tokens > budget))

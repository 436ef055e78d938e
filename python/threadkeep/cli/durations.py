"""Lengths of time as people type them."""

import re
from contextlib import suppress
from datetime import timedelta

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def duration(text: str) -> timedelta:
    """An option's `type`. A capital M is not taken for minutes, since it may mean months."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdwSHDW])", text.strip()):
        with suppress(OverflowError):
            return timedelta(**{_UNITS[match[2].lower()]: float(match[1])})
    raise click.BadParameter(f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w")

"""Printing for people, pipes and scripts. Stored text is never trusted with the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import click

# Controls, line separators, what reorders text, and the lone surrogates that cannot be printed.
_DANGEROUS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_DANGEROUS}]")
_IN_LINE = re.compile(rf"[\t\n{_DANGEROUS}]")


class Column(NamedTuple):
    """A field of each record, and how a person is shown it."""

    key: str
    show: Callable[[Any], str] = str
    right: bool = False


def harmless(text: str, *, one_line: bool = False) -> str:
    """`text` with whatever a terminal would obey spelled out, as in `\\x1b`."""
    if one_line:
        return _IN_LINE.sub(_spelled_out, text)
    return _IN_TEXT.sub(_spelled_out, text.replace("\r\n", "\n"))


def text(content: str) -> None:
    _print(harmless(content))


def heading(content: str, colour: str | None = None) -> None:
    """One line, which stands out on a terminal."""
    _print(click.style(harmless(content, one_line=True), fg=colour, bold=True))


def warn(message: str) -> None:
    """One line on standard error."""
    click.echo(f"threadkeep: {harmless(' '.join(message.split()))}", err=True)


def as_json(value: object) -> None:
    """One line of ASCII, with times in ISO 8601."""
    _print(json.dumps(value, default=_exact))


def table(columns: Sequence[Column], records: Iterable[Mapping[str, Any]], *, json: bool = False) -> None:
    """Whole records as a JSON array; else a table on a terminal, and exact values between tabs in a pipe."""
    if json:
        as_json([dict(record) for record in records])
    elif sys.stdout.isatty():
        _draw(columns, records)
    else:
        for record in records:
            _print("\t".join(_cell(record[column.key], _exact) for column in columns))


def size(count: int) -> str:
    """A number of bytes, as in `1.5 MiB`."""
    amount, units = float(count), ["B", "KiB", "MiB", "GiB", "TiB"]
    while abs(round(amount, 1)) >= 1024 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{count} B" if units[0] == "B" else f"{amount:.1f} {units[0]}"


def time(moment: datetime) -> str:
    """In the local zone, to the minute."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def _draw(columns: Sequence[Column], records: Iterable[Mapping[str, Any]]) -> None:
    from rich.cells import cell_len  # rich's own tables would nearly double the time that `ls` takes

    rows = [[column.key.replace("_", " ") for column in columns]]
    rows += [[_cell(record[column.key], column.show) for column in columns] for record in records]
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = []
        for cell, column, width in zip(row, columns, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if column.right else cell + padding)
        (_print if number else heading)("  ".join(cells).rstrip())


def _cell(value: object, show: Callable[[Any], str]) -> str:
    return "" if value is None else harmless(show(value), one_line=True)


def _exact(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def _print(line: str) -> None:
    encoding = sys.stdout.encoding
    click.echo(line.encode(encoding, "backslashreplace").decode(encoding))

"""`threadkeep.copy`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Literal

from threadkeep.database import Scope
from threadkeep.errors import InvalidInput
from threadkeep.limits import checked_name
from threadkeep.transfer.report import CopyReport, Tally

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from threadkeep.transfer.places import Place

FORMATS = ("threadkeep", "langgraph")


def copy(
    source: Scope | str | os.PathLike[str],
    dest: Scope | str | os.PathLike[str],
    *,
    threads: Iterable[str] | None = None,
    format: Literal["threadkeep", "langgraph"] = "threadkeep",
    serde: SerializerProtocol | None = None,
    progress: Callable[[CopyReport], object] | None = None,
) -> CopyReport:
    """Copies all threads, or the chosen ones, and never writes to the source.

    The source is a threadkeep database or a stock saver's. The destination is a threadkeep database,
    or with `format="langgraph"` a stock saver's. Running it again copies what is new. A thread that
    cannot be copied does not stop the others: it is named in the report's `failed`.

    `serde` is the serializer that the threads were written with, unless that was the default one.
    `progress` is called with the report as it grows.
    """
    from threadkeep.transfer.places import place_of

    if format not in FORMATS:
        raise InvalidInput(f"unknown format {format!r}: use 'threadkeep' or 'langgraph'")
    if isinstance(threads, str):
        raise InvalidInput(f"threads must be a list of ids, not the string {threads!r}")
    names = None if threads is None else [*dict.fromkeys(checked_name("thread id", name) for name in threads)]
    serde = serde or next((end._engine.serde for end in (dest, source) if isinstance(end, Scope)), None)
    tally, to_stock = Tally(progress), format == "langgraph"
    with ExitStack() as servers:
        with ExitStack() as stack:
            start, end = place_of(source, stack, servers), place_of(dest, stack, servers)
            tally.report.dest_bytes_before = end.size(stock=to_stock)
            _run(start, end, names, serde, tally, to_stock=to_stock)
        tally.report.dest_bytes = end.size(stock=to_stock)  # once it is closed, and its log is gone
    if progress is None:
        import logging

        for name, reason in tally.report.failed.items():
            logging.getLogger("threadkeep").warning("%r was not copied: %s", name, reason)
    return tally.report


def _run(
    start: Place,
    end: Place,
    chosen: list[str] | None,
    serde: SerializerProtocol | None,
    tally: Tally,
    *,
    to_stock: bool,
) -> None:
    from threadkeep.transfer import native
    from threadkeep.transfer.places import Native

    source = start.source(end, to_stock=to_stock)
    tally.report.source_bytes = start.size(stock=not isinstance(source, Native))
    tally.report.threads = source.count_threads() if chosen is None else len(chosen)
    names = source.threads() if chosen is None else chosen
    tally.show()
    if not isinstance(source, Native):
        if to_stock:
            raise InvalidInput(
                "the source is in the langgraph format already: copy it into a threadkeep database first"
            )
        from threadkeep.transfer.inbound import Inbound

        Inbound(source, *end.native(), serde, tally).run(names)
    elif to_stock:
        from threadkeep.transfer.outbound import Outbound

        Outbound(*source, end.stock(), serde, tally).run(names)
    else:
        native.copy_threads(source, dest := end.native(), names, tally)
        if chosen is None:
            native.copy_streams(source, dest, tally)
            native.copy_scopes(source, dest, tally)
    tally.show()

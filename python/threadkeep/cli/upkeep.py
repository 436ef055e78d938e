"""What the commands of upkeep share."""

import os
from dataclasses import asdict
from typing import Any

import click

from threadkeep import CheckReport, NotFound, UpkeepReport
from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.store import sqlite_path


def existing(context: Context) -> Context:
    """A mistyped path would otherwise make an empty database, which passes its check and backs up well."""
    location = context.url or os.environ.get("THREADKEEP_URL")
    if location and (path := sqlite_path(location)) and not os.path.exists(os.path.expanduser(path)):
        raise NotFound(f"there is no database file {path}")
    return context


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def as_record(report: UpkeepReport | CheckReport) -> dict[str, Any]:
    return asdict(report) | {"problems": [problem._asdict() for problem in report.problems]}


def show(context: Context, report: UpkeepReport, *, dry_run: bool) -> None:
    """Prints what a pass did, and fails if it met a problem."""
    if context.json:
        output.as_json(as_record(report) | {"dry_run": dry_run})
    else:
        for line in _lines(report, dry_run) or ["nothing is due"]:
            output.text(output.harmless(line, one_line=True))
    for problem in report.problems:
        output.warn(problem.message)
    if report.problems:
        raise click.exceptions.Exit(1)


def _lines(report: UpkeepReport, dry_run: bool) -> list[str]:
    deeds = [
        ("deleted", "delete", len(report.deleted), "session"),
        ("removed", "remove", report.checkpoints_removed, "checkpoint"),
        ("removed", "remove", report.events_removed, "event"),
        ("closed", "close", report.streams_closed, "stream"),
        ("archived", "archive", report.archived, "session"),
        ("found", "find", report.orphans_found, "orphaned object"),
        ("deleted", "delete", report.objects_deleted, "object"),
    ]
    lines = [f"would delete {name}" for name in report.deleted if dry_run]
    lines += [f"{f'would {do}' if dry_run else did} {count(n, thing)}" for did, do, n, thing in deeds if n]
    if report.freed_bytes:
        lines.append(f"gave back {output.size(report.freed_bytes)}")
    if report.sealed:
        lines.append(f"left the checkpoints of {count(len(report.sealed), 'sealed session')}: pruning needs their key")
    if not report.finished:
        lines.append("more is due: run it again")
    return lines

"""`threadkeep copy`."""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from time import monotonic
from typing import Any

import click

import threadkeep
from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.transfer.copying import FORMATS

KEY_VARIABLE = "LANGGRAPH_AES_KEY"
LOG_EVERY_S = 5


@click.command("copy")
@click.argument("source")
@click.argument("dest")
@click.option("--thread", "threads", metavar="ID", multiple=True, help="Copy only this thread. May be repeated.")
@click.option("--format", type=click.Choice(FORMATS), default=FORMATS[0], show_default=True, help="What DEST holds.")
@click.option(
    "--serde",
    metavar="MODULE:NAME",
    help=f"The threads' serializer, or a function that returns it. Default: AES if {KEY_VARIABLE} is set.",
)
@click.pass_obj
def command(context: Context, source: str, dest: str, threads: tuple[str], format: Any, serde: str | None) -> None:
    """Copy threads from a stock saver, between databases, or back.

    SOURCE is a path or URL: a threadkeep database, a SqliteSaver's file or a PostgresSaver's
    database. It is never written to. Run the command again to resume, or to pick up new checkpoints.
    The exit status is 1 if any thread could not be copied.
    """
    if (context.url, context.user, context.project) != (None, None, None):
        raise click.UsageError("copy takes SOURCE, DEST and --thread: leave out --db, --user and --project")
    serializer = _serializer(serde)
    with _bar() if sys.stderr.isatty() else _log() as progress:
        report = threadkeep.copy(
            source, dest, threads=threads or None, format=format, serde=serializer, progress=progress
        )
    for verb, reasons in (("skipped", report.skipped), ("could not copy", report.failed)):
        for name, reason in reasons.items():
            output.warn(f"{verb} {name!r}: {reason}")
    if context.json:
        output.as_json(asdict(report))
    else:
        output.text("\n".join(_summary(report)))
    if report.failed:
        raise click.exceptions.Exit(1)


def _serializer(name: str | None) -> Any:
    if name is None:
        if not os.environ.get(KEY_VARIABLE):
            return None
        from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

        try:
            serializer = EncryptedSerializer.from_pycryptodome_aes()
        except (ImportError, ValueError) as error:
            raise click.UsageError(str(error)) from error
        output.warn(f"{KEY_VARIABLE} is set: threads that change format will be encrypted with it")
        return serializer
    sys.path.append(os.getcwd())  # an installed command does not look there by itself
    try:
        found = pkgutil.resolve_name(name)
        found = found() if isinstance(found, type) or not hasattr(found, "loads_typed") else found
    except Exception as error:
        raise click.UsageError(f"cannot load the serializer {name!r}: {error}") from error
    if not hasattr(found, "loads_typed"):
        raise click.UsageError(f"{name!r} is not a serializer")
    return found


@contextmanager
def _bar() -> Iterator[Callable[[threadkeep.CopyReport], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda report: bar.update(
            task, description=_position(report), completed=report.done, total=report.threads
        )


@contextmanager
def _log() -> Iterator[Callable[[threadkeep.CopyReport], None]]:
    last = monotonic()

    def log(report: threadkeep.CopyReport) -> None:
        nonlocal last
        if monotonic() - last >= LOG_EVERY_S:
            last = monotonic()
            output.warn(_position(report))

    yield log


def _position(report: threadkeep.CopyReport) -> str:
    checkpoints = f", {report.checkpoints:,} checkpoints" if report.checkpoints else ""
    return f"{report.done:,} of {report.threads:,} threads{checkpoints}"


def _summary(report: threadkeep.CopyReport) -> Iterator[str]:
    others = {"unchanged": report.unchanged, "skipped": len(report.skipped), "failed": len(report.failed)}
    counts = [f"{report.copied:,} copied", *(f"{count:,} {name}" for name, count in others.items() if count)]
    yield f"threads      {', '.join(counts)}"
    for name, count in (("checkpoints", report.checkpoints), ("writes", report.writes), ("streams", report.streams)):
        if count:
            yield f"{name:<12} {count:,} copied"
    if report.source_bytes is not None:
        yield f"source       {output.size(report.source_bytes)}"
    if report.dest_bytes is not None and report.dest_bytes_before is not None:
        yield f"destination  {output.size(report.dest_bytes_before)} before, {output.size(report.dest_bytes)} after"

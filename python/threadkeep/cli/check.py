"""`threadkeep check`."""

import click

from threadkeep.cli import output, upkeep
from threadkeep.cli.context import Context
from threadkeep.cli.upkeep import count


@click.command()
@click.pass_obj
def command(context: Context) -> None:
    """Verify every checksum and reference, and fail if any is damaged."""
    report = upkeep.existing(context).database.check()
    if context.json:
        output.as_json(upkeep.as_record(report) | {"ok": report.ok})
    else:
        for thread, message in report.problems:
            output.text(output.harmless(message if thread is None else f"{thread}: {message}", one_line=True))
        if report.sealed:
            output.text(f"{count(len(report.sealed), 'encrypted session')}: only checksums were verified")
        found = "no damage" if report.ok else count(len(report.problems), "problem")
        output.text(f"checked {count(report.threads, 'session')}: {found}")
    if not report.ok:
        raise click.exceptions.Exit(1)

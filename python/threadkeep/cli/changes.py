"""What `diff`, `rewind` and `redo` share."""

import sys
from collections.abc import Sequence

import click

from threadkeep.cli import output
from threadkeep.files.results import Diff, NotedPath, Plan

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
force_option = click.option("--force", is_flag=True, help="Overwrite what others changed.")

TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


def turn_in(argument: str) -> int | str:
    """A number, `last`, or a message's id."""
    if argument.startswith("--"):
        raise click.NoSuchOption(argument)
    if argument.isascii() and argument.removeprefix("-").isdigit() and len(argument) < 10:
        return int(argument)
    return -1 if argument == "last" else argument


def show_diff(diff: Diff, *, json: bool) -> None:
    if json:
        return output.as_json({"files": [file._asdict() for file in diff.files], "skipped": _reasons(diff.skipped)})
    _print_patch(diff)
    return _warn("skipped", diff.skipped)


def show_plan(plan: Plan, *, dry_run: bool, force: bool, json: bool) -> None:
    """A dry run fails if the real one would."""
    if json:
        files = [file._asdict() for file in plan.diff.files]
        output.as_json({"files": files, "conflicts": _reasons(plan.conflicts), "skipped": _reasons(plan.skipped)})
    else:
        if dry_run:
            _print_patch(plan.diff)
        else:
            output.table([output.Column("action"), output.Column("path")], [f._asdict() for f in plan.diff.files])
        _warn("conflict at" if dry_run else "overwrote", plan.conflicts)
        _warn("skipped", plan.skipped)
    if plan.conflicts and not force:
        raise click.exceptions.Exit(1)


def _print_patch(diff: Diff) -> None:
    if not diff:
        return
    if sys.stdout.isatty():
        output.text(diff.removesuffix("\n"))
    else:  # exactly, or it could not be applied
        click.echo(diff.encode(), nl=False)


def _warn(what: str, paths: Sequence[NotedPath]) -> None:
    for path in paths:
        output.warn(f"{what} {path}: {path.reason}")


def _reasons(paths: Sequence[NotedPath]) -> list[dict[str, str]]:
    return [{"path": path, "reason": path.reason} for path in paths]

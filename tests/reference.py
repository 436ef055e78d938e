"""Writes the API and CLI references from the code itself: `python -m tests.reference`."""

import copy
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

import threadkeep
from threadkeep import cli, langgraph, server

DOCS = Path(__file__).parent.parent / "docs"
GLOBAL_OPTIONS = {option for param in cli.main.params for option in param.opts}


def signature(function) -> str:
    """Names and defaults only: the types are in the package, and would drown them here."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls")
    ]
    return re.sub(r"<[^>]+>", "...", str(inspect.Signature(parameters)))


def summary(thing) -> str:
    return " ".join((thing.__doc__ or "").split()).replace("|", "\\|")


def members(cls) -> Iterator[str]:
    fields = [name for name in inspect.get_annotations(cls) if not name.startswith("_")]
    if fields:
        yield f"Fields: {', '.join(f'`{name}`' for name in fields)}.\n"
    rows = []
    for name, member in vars(cls).items():
        member = getattr(member, "__func__", member)
        if name.startswith("_") or name in fields:
            continue
        if inspect.isfunction(member):
            rows.append(f"| `{name}{signature(member)}` | {summary(member)} |")
        elif isinstance(member, property):
            rows.append(f"| `{name}` | {summary(member)} |")
    if rows:
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows, ""])


def api() -> Iterator[str]:
    yield "# API reference\n"
    yield "`db.aio` and the `Async` classes have the methods of their blocking twins, to be awaited.\n"
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (threadkeep, langgraph, server)
        for name in sorted(module.__all__)
        if not name.startswith("Async")
    }
    classes = {name: thing for name, thing in public.items() if inspect.isclass(thing)}
    errors = {name: cls for name, cls in classes.items() if issubclass(cls, Exception)}
    yield "## Functions\n\n| Function | Meaning |\n|---|---|"
    yield from (f"| `{name}{signature(f)}` | {summary(f)} |" for name, f in public.items() if name not in classes)
    yield "\n## Errors\n\n| Error | Kind of | Meaning |\n|---|---|---|"
    for cls in errors.values():
        yield f"| `{cls.__name__}` | {', '.join(f'`{base.__name__}`' for base in cls.__bases__)} | {summary(cls)} |"
    yield ""
    for name, cls in classes.items():
        if name not in errors:
            yield f"## `{name}`\n"
            if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):
                yield f"{summary(cls)}\n"
            yield from members(cls)


def commands(command=cli.main, name="threadkeep", parent=None) -> Iterator[str]:
    settings = command.context_settings | {"terminal_width": 100, "max_content_width": 100}
    context = click.Context(command, info_name=name, parent=parent, **settings)
    yield "# CLI reference\n" if parent is None else f"## `{context.command_path}`\n"
    shown = copy.copy(command)
    if parent is not None:  # every command takes the program's options too
        shown.params = [param for param in command.params if not GLOBAL_OPTIONS & {*param.opts}]
        shown.add_help_option = False
    yield f"```\n{shown.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), child, context)


def pages() -> dict[Path, str]:
    return {DOCS / "api.md": "\n".join(api()), DOCS / "cli.md": "\n".join(commands())}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")

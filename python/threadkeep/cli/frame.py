"""What all commands share: the global options, lazy loading, and how a run ends."""

import copy
import importlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from threadkeep.cli import output
from threadkeep.cli.context import Context
from threadkeep.errors import ThreadkeepError

INTERRUPTED = 130  # what shells report for Ctrl-C


class Program(click.Group):
    def __init__(self, modules: Mapping[str, str], help: str) -> None:
        settings = {"help_option_names": ["-h", "--help"]}
        super().__init__("threadkeep", help=help, params=_global_options(), context_settings=settings)
        click.version_option(package_name="threadkeep", message="%(package)s %(version)s")(self)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        return _with_global_options(importlib.import_module(self._modules[cmd_name]).command)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.ensure_object(Context)
        with _plain_endings():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with _plain_endings():
            super().invoke(ctx)
            sys.stdout.flush()  # here click sees a broken pipe; at exit Python would complain of it


def _global_options() -> list[click.Parameter]:
    def remember(ctx: click.Context, option: click.Parameter, value: object) -> None:
        if value is not None and value is not False:
            setattr(ctx.obj, str(option.name), value)

    shared: dict[str, Any] = {"expose_value": False, "callback": remember}
    default = "THREADKEEP_URL, else a file in your data folder"
    return [
        click.Option(["--db", "url"], metavar="URL", help=f"A path or URL. Default: {default}.", **shared),
        click.Option(["--user"], metavar="ID", help="See only this user's sessions.", **shared),
        click.Option(["--project"], metavar="DIR", help="See only the sessions of this folder.", **shared),
        click.Option(["--json"], is_flag=True, help="Print JSON, for scripts.", **shared),
    ]


def _with_global_options(original: click.Command) -> click.Command:
    command = copy.copy(original)
    taken = {flag for parameter in command.params for flag in parameter.opts}
    command.params = [*command.params, *(option for option in _global_options() if taken.isdisjoint(option.opts))]
    if isinstance(command, click.Group):
        command.commands = {name: _with_global_options(inner) for name, inner in command.commands.items()}
    return command


@contextmanager
def _plain_endings() -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
        raise  # click ends quietly on the one, and shows the help on the other
    except click.ClickException as error:
        # click quotes arguments that it cannot place, and one may be a URL.
        _fail(re.sub(r"(://[^:/\s]*:)\S*@", r"\1***@", error.format_message()), error.exit_code)
    except (ThreadkeepError, OSError) as error:
        _fail(str(error), 1)
    except (KeyboardInterrupt, click.Abort):
        raise click.exceptions.Exit(INTERRUPTED) from None


def _fail(message: str, status: int) -> NoReturn:
    output.warn(message)
    raise click.exceptions.Exit(status)

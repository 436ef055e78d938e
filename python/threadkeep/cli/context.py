"""What the global options chose."""

from __future__ import annotations

from functools import cached_property

import click

import threadkeep


class Context:
    """Opens the database when a command first asks for it, and closes it when the command ends."""

    url: str | None = None
    user: str | None = None
    project: str | None = None
    cold: str | None = None
    json: bool = False

    @cached_property
    def database(self) -> threadkeep.Database:
        """The whole database. It is refused under --user or --project, which it would ignore."""
        if self.user is not None or self.project is not None:
            raise click.UsageError("this command concerns the whole database: leave out --user and --project")
        return self._open()

    @cached_property
    def scope(self) -> threadkeep.Scope:
        """The database as the chosen user or project sees it."""
        if self.user is not None and self.project is not None:
            raise click.UsageError("give --user or --project, not both")
        if self.user is not None:
            return self._open().for_user(self.user)
        if self.project is not None:
            return self._open().for_project(self.project)
        return self.database

    def session(self, name: str) -> threadkeep.Session:
        """By its id, the start of only one id, or `last`."""
        from threadkeep.sessions.listing import resolve

        return resolve(self.scope, name)

    def _open(self) -> threadkeep.Database:
        return click.get_current_context().with_resource(threadkeep.open(self.url, cold=self.cold))

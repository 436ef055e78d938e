"""Ends the responses that would otherwise outlive their token or their server."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from threadkeep.database import Database
from threadkeep.errors import ThreadkeepError
from threadkeep.server.access import OWN_TOKEN, Unauthorized
from threadkeep.store import EVERYONE
from threadkeep.store.sql import now_us
from threadkeep.store.tokens import valid_tokens

CHECK_S = 0.5

Dismissal = asyncio.Future[Exception | None]
"""Done when a follower must leave, with the error to tell it of if there is one."""


def _is_shutting_down() -> bool:
    """ASGI tells an app only after every response has ended, so ask the uvicorn server that handles signals."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", False) is True


class Followers:
    """One task and one query watch over all of them."""

    def __init__(self, db: Database) -> None:
        self._store, self._workers = db._engine.store, db._engine.workers
        self._token_ids: dict[Dismissal, str] = {}
        self._watching: asyncio.Task[None] | None = None

    @contextmanager
    def attending(self, token_id: str) -> Iterator[Dismissal]:
        dismissal: Dismissal = asyncio.get_running_loop().create_future()
        self._token_ids[dismissal] = token_id
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            yield dismissal
        finally:
            del self._token_ids[dismissal]

    async def _watch(self) -> None:
        while self._token_ids:
            await asyncio.sleep(CHECK_S)
            reasons = await self._reasons(set(self._token_ids.values()))
            for dismissal, token_id in self._token_ids.items():
                if token_id in reasons and not dismissal.done():
                    dismissal.set_result(reasons[token_id])

    async def _reasons(self, ids: set[str]) -> dict[str, Exception | None]:
        """Why the followers of some of these tokens must leave."""
        if _is_shutting_down():
            return dict.fromkeys(ids)
        if not (stored := ids - {OWN_TOKEN}):
            return {}
        try:
            valid = await self._workers.run(self._store.run, EVERYONE, valid_tokens, list(stored), now_us())
        except ThreadkeepError as error:  # a token that cannot be checked is not believed
            return dict.fromkeys(stored, error)
        return dict.fromkeys(stored.difference(valid), Unauthorized("the token has expired or has been revoked"))

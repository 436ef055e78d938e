"""Async twins of blocking methods, declared in one line: `messages = twin(Session.messages)`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from threadkeep.database import Engine

P = ParamSpec("P")
R = TypeVar("R")


def twin(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """A method that awaits `method` of `self._blocking` on a worker."""

    @wraps(method)
    async def forward(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        engine: Engine = self._blocking._engine
        return await engine.workers.run(method, self._blocking, *args, **kwargs)

    return forward

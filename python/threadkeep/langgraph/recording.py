"""Recording what a graph streams while passing it through, so that a client can rejoin it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import AsyncExitStack, ExitStack
from typing import Any, TypeVar, overload

from pydantic_core import to_jsonable_python

from threadkeep.errors import InvalidInput, Unserializable
from threadkeep.langgraph.classes import wrapper_classes
from threadkeep.langgraph.metadata import is_credential
from threadkeep.sessions.run import AsyncRun, Run
from threadkeep.streams import AsyncStream, Emitter, Stream

T = TypeVar("T")
Target = Run | AsyncRun | Stream | AsyncStream
Sink = Run | Emitter
Shape = Callable[[Any], Any]

_AROUND_SETTINGS = ("data", "payload", "config", "parent_config", "tasks", "state")


def as_event(chunk: Any) -> Any:
    """A chunk of any stream mode as a JSON value. Messages and dataclasses become dicts, and tuples lists."""
    try:
        event = to_jsonable_python(chunk, bytes_mode="base64", inf_nan_mode="null", fallback=_stand_in)
    except (ValueError, TypeError) as error:
        raise Unserializable(f"cannot record this chunk: {error}") from error
    _drop_credentials(event)
    return event


def _stand_in(value: Any) -> Any:
    name = type(value).__name__
    return {"node": value.node, "arg": value.arg} if type(value) is wrapper_classes()[2] else f"<{name}>"


def _drop_credentials(value: Any, *, is_settings: bool = False) -> None:
    """Some modes repeat the run's config, and followers are not to see its keys."""
    if isinstance(value, list):
        for part in value:
            _drop_credentials(part)
    elif isinstance(value, dict):
        if is_settings or "langgraph_step" in value:
            for name in [name for name in value if name.startswith("__") or is_credential(name)]:
                del value[name]
        for name in value.keys() & {"configurable", "metadata", *_AROUND_SETTINGS}:
            _drop_credentials(value[name], is_settings=name not in _AROUND_SETTINGS)


@overload
def record(chunks: AsyncIterable[T], to: Target, *, event: Shape = ...) -> AsyncGenerator[T, None]: ...
@overload
def record(chunks: Iterable[T], to: Target, *, event: Shape = ...) -> Generator[T, None, None]: ...
def record(chunks: Any, to: Target, *, event: Shape = as_event) -> Any:
    """Yields the chunks of a `stream` or `astream` unchanged, and emits each to a run or a stream.

    `event` gives what to store of a chunk, or `None` to leave it out. However it ends, the graph's
    stream is closed and a stream's events are made durable. The stream itself is left open.
    """
    if isinstance(to, Stream | AsyncStream):
        sink: Sink = to.emitter()
    elif isinstance(to, Run | AsyncRun):
        sink = to._run if isinstance(to, AsyncRun) else to
    else:
        raise InvalidInput(f"a recording goes to a run or a stream, not to a {type(to).__name__}")
    return (_arecord if isinstance(chunks, AsyncIterable) else _record)(chunks, sink, event)


def _record(chunks: Iterable[T], sink: Sink, event: Shape) -> Generator[T, None, None]:
    with ExitStack() as ending:
        if isinstance(sink, Emitter):
            ending.callback(sink.flush)
        if isinstance(chunks, Generator):
            ending.callback(chunks.close)
        for chunk in chunks:
            if (data := event(chunk)) is not None:
                sink.emit(data)
            yield chunk


async def _arecord(chunks: AsyncIterable[T], sink: Sink, event: Shape) -> AsyncGenerator[T, None]:
    async with AsyncExitStack() as ending:
        if isinstance(sink, Emitter):
            ending.push_async_callback(sink.aflush)
        if isinstance(chunks, AsyncGenerator):
            ending.push_async_callback(chunks.aclose)
        emit = sink.aemit if isinstance(sink, Emitter) else AsyncRun(sink).emit
        async for chunk in chunks:
            if (data := event(chunk)) is not None:
                await emit(data)
            yield chunk

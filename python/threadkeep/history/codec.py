"""Between callers' values and snapshots, under the default serializer or none."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

from threadkeep import _core
from threadkeep.errors import Sealed, Unserializable
from threadkeep.history.messages import MESSAGE_SHAPES, WRAPPER_SHAPES, Kind, identify
from threadkeep.history.seal import NO_SEAL, Seal
from threadkeep.history.thread import Thread

Maker = Callable[[int, dict[str, Any]], Any]


class Serializer(Protocol):
    def dumps_typed(self, obj: Any, /) -> tuple[str, bytes]: ...

    def loads_typed(self, data: tuple[str, bytes], /) -> Any: ...


class Classes(NamedTuple):
    """A framework's classes for the format's shapes. What has none is read as a dict, or through a maker."""

    messages: Sequence[type | None] = (None,) * len(MESSAGE_SHAPES)
    wrappers: Sequence[Any] = (None,) * len(WRAPPER_SHAPES)
    model: type | None = None
    make_message: Maker | None = None
    make_wrapper: Maker | None = None

    def dialect(self, dump: Callable[[Any], _core.Opaque | str], **options: Any) -> _core.Dialect:
        return _core.Dialect(
            [(cls, shape.fields) for cls, shape in zip(self.messages, MESSAGE_SHAPES, strict=True)],
            [(cls, shape.fields) for cls, shape in zip(self.wrappers, WRAPPER_SHAPES, strict=True)],
            dump,
            model=self.model,
            make_message=self.make_message,
            make_wrapper=self.make_wrapper,
            **options,
        )


def _refuse(value: Any) -> NoReturn:
    raise Unserializable(f"cannot store a {type(value).__name__} that is cyclic, too deep or not made of plain values")


def _plain_text(value: Any) -> str:
    """A subclass of `str`, or one with a lone surrogate, as the default serializer would read it back."""
    return str.encode(value, errors="replace").decode() if isinstance(value, str) else _refuse(value)


NO_CLASSES = Classes()

INERT = NO_CLASSES.dialect(_plain_text)
"""Runs no code: messages and wrappers are read as dicts of their fields, and the rest stays `Opaque`."""


class Codec:
    """Stores built-in types and stock messages natively. Without a serializer it stores nothing else."""

    hides_values = False

    def __init__(self, serializer: Serializer | None, classes: Classes = NO_CLASSES, seal: Seal = NO_SEAL) -> None:
        self.serializer, self.classes, self.seal = serializer, classes, seal
        self._dialect = INERT
        if serializer is not None:
            self._dialect = classes.dialect(self._dump_nested, load=self.load, reload=self._reload)

    @property
    def seals(self) -> bool:
        """Whether the threads that it writes are sealed."""
        return self.hides_values or self.seal.cipher is not None

    @property
    def opener(self) -> Callable[[_core.Opaque], Any] | None:
        """What a reader of messages needs if it hides them."""
        return self.load if self.hides_values else None

    def capture(self, thread: Thread, values: Sequence[Any]) -> _core.Snapshot:
        return thread.mirror.capture(self._dialect, values)

    def rebuild(self, thread: Thread, snapshot: _core.Snapshot) -> list[Any]:
        return snapshot.rebuild(self._dialect)

    def dumps(self, value: Any) -> tuple[str, bytes]:
        if self.serializer is None:
            _refuse(value)
        try:
            tag, data = self.serializer.dumps_typed(value)
        except Exception as error:
            raise Unserializable(f"cannot store this {type(value).__name__}: {error}") from error
        return tag, bytes(data)

    def loads(self, tag: str, data: bytes) -> Any:
        if self.serializer is None:
            raise Sealed(f"a value of type {tag!r} needs the serializer that wrote it")
        try:
            return self.serializer.loads_typed((tag, data))
        except Exception as error:
            raise Sealed(f"this serializer cannot read a stored value of type {tag!r}: {error}") from error

    def dump(self, value: Any) -> _core.Opaque:
        key, kind = identify(value)
        return _core.Opaque(*self.dumps(value), key, Kind.OTHER if type(value) in (str, list, tuple) else kind)

    def load(self, opaque: _core.Opaque) -> Any:
        return self.loads(opaque.tag, opaque.data)

    def _dump_nested(self, value: Any) -> _core.Opaque | str:
        if isinstance(value, str) and type(text := self._reload(value)) is str:
            return text  # so that those who read without the serializer see it
        # Inside another value, the serializer would have written a bytearray as bytes.
        return self.dump(bytes(value) if isinstance(value, bytearray) else self.unmarked(value))

    def _reload(self, message: Any) -> Any:
        return self.loads(*self.dumps(message))

    def unmarked(self, value: Any) -> Any:
        """The value as its caller gave it, before `Each` marked its messages."""
        if type(value) is _core.Each:
            return value.values
        if type(value) is self.classes.wrappers[0] and type(value.value) is _core.Each:
            return type(value)(value.value.values)
        return value

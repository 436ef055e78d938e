"""Taking apart and putting together what `pickle_fallback` wrote, without running any of it."""

import io
import operator
import pickle
import pickletools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from threadkeep._core import Opaque
from threadkeep.errors import Damaged
from threadkeep.history.messages import Shape

MakeMessage = Callable[[str, str, dict[str, Any]], Any]

_PRIMITIVES = (type(None), bool, int, float, str, bytes)
VALUES_PER_BYTE = 4  # shared references can stand for a tree of any size


class _Stub:
    """Takes the place of every class and function that a pickle names, and does nothing."""

    origin = ("", "")
    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __call__(self, *arguments: Any, **keywords: Any) -> "_Stub":
        return _Stub()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    __setitem__ = append = extend = add = __init__


class _StubUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Stub", (_Stub,), {"origin": (module, name)})


class _Call:
    """Pickles as a call that its reader will make."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _NotPlain(Exception):
    pass


class _Plain:
    """Makes built-in values and stock messages out of a stubbed pickle."""

    def __init__(self, make_message: MakeMessage, size: int) -> None:
        self._make_message, self._budget = make_message, VALUES_PER_BYTE * size

    def __call__(self, value: Any) -> Any:
        self._budget -= 1
        if self._budget < 0:
            raise _NotPlain
        if type(value) in _PRIMITIVES:
            if type(value) is int and value.bit_length() > 63:
                raise _NotPlain
            return value
        if type(value) is list:
            return [self(part) for part in value]
        if type(value) is dict:
            return {self(key): self(part) for key, part in value.items()}
        match value:
            case _Stub(state={"__dict__": dict(fields), "__pydantic_extra__": extra}) if not extra:
                if (message := self._make_message(*value.origin, self(fields))) is not None:
                    return message
        raise _NotPlain


def split(data: bytes, make_message: MakeMessage) -> Any:
    """A checkpoint as a dict, in which each value that is not plain is a pickle of its own. Else one `Opaque`."""
    # The unpickler would make room for as many objects as a number says.
    if any(code.name.endswith("PUT") and (place or 0) > len(data) for code, place, _ in pickletools.genops(data)):
        raise Damaged("a pickle numbers more objects than it holds")
    whole = _StubUnpickler(io.BytesIO(data)).load()
    if not (type(whole) is dict and type(whole.get("channel_values")) is dict and "channel_versions" in whole):
        return Opaque("pickle", data)
    loaded = _Call(pickle.loads, data)

    def parts(values: dict[str, Any], holder: _Call) -> dict[str, Any]:
        found = {}
        for key, value in values.items():
            try:
                found[key] = _Plain(make_message, len(data))(value)
            except (_NotPlain, RecursionError):
                found[key] = Opaque("pickle", pickle.dumps(_Call(operator.getitem, holder, key)))
        return found

    values = parts(whole["channel_values"], _Call(operator.getitem, loaded, "channel_values"))
    return {**parts({**whole, "channel_values": None}, loaded), "channel_values": values}


def join(value: Any, stand_ins: Mapping[type, Shape]) -> bytes:
    """One pickle of a value, in which each `Opaque` loads as what it stands for."""
    serializer = _Call(operator.methodcaller("__call__", pickle_fallback=True), JsonPlusSerializer)

    class Joiner(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if type(part) is Opaque:
                return operator.methodcaller("loads_typed", (part.tag, part.data)), (serializer,)
            if shape := stand_ins.get(type(part)):
                cls = _Call(pkgutil.resolve_name, f"{shape.module}:{shape.name}")
                return operator.methodcaller("__call__", **vars(part)), (cls,)
            return NotImplemented

    joined = io.BytesIO()
    Joiner(joined).dump(value)
    return joined.getvalue()

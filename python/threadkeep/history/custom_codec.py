"""Between callers' values and snapshots, when a custom serializer must see every one of them.

Long lists and dicts are taken apart so that a step still stores only what changed. Their parts,
keys included, reach the disk only as the serializer wrote them, and are read back only through it.
"""

import os
import pickle
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Sealed
from threadkeep.history.codec import Classes, Codec, Serializer
from threadkeep.history.messages import WRAPPER_SHAPES, identify
from threadkeep.history.packed import parsing, value_in
from threadkeep.history.seal import Seal
from threadkeep.history.thread import Thread
from threadkeep.limits import UNTRUSTED_BYTES, UNTRUSTED_GROWTH

SHORT_LENGTH = 16
SPLIT_DEPTH = 4
MEMO_ENTRY_BYTES = 200
DEFAULT_TAGS = ("msgpack", "pickle")
PARCEL = "parcel/"
"""Before the tag of a value that was stored natively, and given to the serializer later as bytes."""


def _fingerprint(value: Any) -> _core.Opaque:
    """Stands for an object that cannot be looked into. It is only compared, never stored or loaded."""
    try:
        return _core.Opaque("", pickle.dumps(value))
    except Exception:
        return _core.Opaque("", os.urandom(16))  # so it counts as changed every time


def is_parcel(value: Any) -> bool:
    return type(value) is _core.Opaque and value.tag.startswith(PARCEL)


class Memo:
    """What one serializer wrote for the values of one thread. A random nonce would defeat comparing its output."""

    def __init__(self, serializer: Serializer | None) -> None:
        self.serializer = serializer  # keeps its id from being reused
        self.witnesses = _core.Mirror()
        self.written: dict[int, _core.Opaque] = {}
        self.read: set[_core.Opaque] = set()  # those whose loaded values have a witness

    @property
    def weight(self) -> int:
        return self.witnesses.weight + MEMO_ENTRY_BYTES * (len(self.written) + len(self.read))


class FirstLoads(NamedTuple):
    """What one read loads that no earlier one has."""

    known: set[_core.Opaque]
    opaques: list[_core.Opaque]
    values: list[Any]


_first_loads: ContextVar[FirstLoads] = ContextVar("first_loads")


class CustomCodec(Codec):
    hides_values = True

    def __init__(self, serializer: Serializer, classes: Classes, seal: Seal) -> None:
        super().__init__(serializer, classes, seal)
        self._witness_dialect = classes.dialect(_fingerprint, keeps_tuples=True)
        self._noting_dialect = classes.dialect(self.dump, load=self._load_noting)
        self._containers = {list, dict, _core.Each, *classes.wrappers}

    def capture(self, thread: Thread, values: Sequence[Any]) -> _core.Snapshot:
        return super().capture(thread, self._seal(self._memo(thread), list(values), SPLIT_DEPTH))

    def rebuild(self, thread: Thread, snapshot: _core.Snapshot) -> list[Any]:
        """What it loads for the first time is remembered, so that the next write finds it unchanged."""
        memo = self._memo(thread)
        token = _first_loads.set(firsts := FirstLoads(memo.read, [], []))
        try:
            values = snapshot.rebuild(self._noting_dialect)
        finally:
            _first_loads.reset(token)
        for serial, opaque in zip(self._serials(memo, firsts.values), firsts.opaques, strict=False):
            if opaque.tag not in DEFAULT_TAGS or self._keeps_default_tags:  # else it is from before it was sealed
                memo.written[serial] = opaque
                memo.read.add(opaque)
        return values

    def _load_noting(self, opaque: _core.Opaque) -> Any:
        value, firsts = self.load(opaque), _first_loads.get()
        if opaque not in firsts.known:
            firsts.opaques.append(opaque)
            firsts.values.append(value)
        return value

    @cached_property
    def _keeps_default_tags(self) -> bool:
        return self.dumps({})[0] in DEFAULT_TAGS

    def parcel(self, value: Any, dialect: _core.Dialect) -> _core.Opaque:
        """Hides a stored value without reviving the objects in it, which this process might not have the classes of."""
        mirror = _core.Mirror()
        packed = ormsgpack.packb((*mirror.capture(dialect, [value]).encode(), mirror.take_unsaved()))
        tag, data = self.dumps(packed)
        if self.loads(tag, data) != packed:
            raise Sealed("this serializer does not give bytes back as they were, so it cannot seal an existing thread")
        return _core.Opaque(PARCEL + tag, data, *identify(value))

    def load(self, opaque: _core.Opaque) -> Any:
        if not (tag := opaque.tag).startswith(PARCEL):
            return self.loads(tag, opaque.data)
        packed, mirror = self.loads(tag.removeprefix(PARCEL), opaque.data), _core.Mirror()
        with parsing("a value that was sealed after it was stored"):
            mirror.allow(most_bytes := UNTRUSTED_BYTES + UNTRUSTED_GROWTH * len(packed))
            value, items = value_in(_core.pack_block(packed, compress=False), most_bytes)
            mirror.absorb(items)
            return mirror.decode([value]).rebuild(self.classes.dialect(self.dump, load=super().load))[0]

    def _memo(self, thread: Thread) -> Memo:
        memo = thread.lasting.get(id(self.serializer))
        if not isinstance(memo, Memo):
            memo = thread.lasting[id(self.serializer)] = Memo(self.serializer)
        return memo

    def _serials(self, memo: Memo, values: list[Any]) -> list[int]:
        """None at all if a value is cyclic or too deep to be recognised."""
        return memo.witnesses.capture(self._witness_dialect, [_core.Each(values)]).serials()

    def _seal_whole(self, memo: Memo, values: list[Any]) -> list[_core.Opaque]:
        serials, written = self._serials(memo, values), memo.written
        if not serials:
            return [self.dump(value) for value in values]
        return [
            written.get(serial) or written.setdefault(serial, self.dump(value))
            for serial, value in zip(serials, values, strict=True)
        ]

    def _seal(self, memo: Memo, values: list[Any], depth: int) -> list[Any]:
        containers = self._containers
        splits = [type(value) in containers and self._splits(value, depth) for value in values]
        whole = iter(self._seal_whole(memo, [value for value, split in zip(values, splits, strict=True) if not split]))
        return [
            self._split(memo, value, depth - 1) if split else next(whole)
            for value, split in zip(values, splits, strict=True)
        ]

    def _splits(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind is _core.Each:
            return True
        if kind not in self._containers or not depth:
            return False
        if kind is list:
            if not value or isinstance(value[0], int | float):
                return False
            first = value[0]
            is_message = type(first) not in (str, list, tuple) and identify(first)[1]
            return len(value) > SHORT_LENGTH or bool(is_message) or self._splits(first, depth - 1)
        if kind is dict:
            if identify(value)[1] and "content" in value and "messages" not in value:
                return False
            return len(value) > SHORT_LENGTH or any(self._splits(part, depth - 1) for part in value.values())
        state = WRAPPER_SHAPES[self.classes.wrappers.index(kind)].fields[0]
        return getattr(value, "timeout", None) is None and self._splits(getattr(value, state), depth - 1)

    def _split(self, memo: Memo, value: Any, depth: int) -> Any:
        if type(value) is _core.Each:
            return _core.Each(self._seal_whole(memo, list(value.values)))
        if type(value) is list:
            return self._seal(memo, list(value), depth)
        if type(value) is dict:
            entries = value.copy()
            keys, parts = self._seal_whole(memo, list(entries)), self._seal(memo, list(entries.values()), depth)
            return dict(zip(keys, parts, strict=True))
        state, *others = WRAPPER_SHAPES[self.classes.wrappers.index(type(value))].fields
        (sealed,) = self._seal(memo, [getattr(value, state)], depth)
        return type(value)(**{state: sealed}, **{name: getattr(value, name) for name in others})

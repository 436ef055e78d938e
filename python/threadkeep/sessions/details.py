"""Titles and metadata: JSON that merges, and that is sealed like all else when the database has a serializer."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ormsgpack

from threadkeep import _core
from threadkeep._core import fresh
from threadkeep.errors import Conflict, InvalidInput, Sealed
from threadkeep.history.codec import Codec
from threadkeep.history.packed import parsing, value_in
from threadkeep.history.queue import GIVE_UP_S
from threadkeep.history.serializers import may_open
from threadkeep.limits import MAX_META_BYTES, SERIALIZED_GROWTH
from threadkeep.store import sessions

if TYPE_CHECKING:
    from threadkeep.database import Engine, Scope

Meta = dict[str, Any]

LONGEST_PAUSE_S = 0.01


def checked(meta: Mapping[str, Any]) -> Meta:
    """A copy, as it will read back."""
    if not isinstance(meta, Mapping):
        raise InvalidInput(f"meta must be a dict, not a {type(meta).__name__}")
    return dict(json.loads(_as_json(dict(meta))))


def merged(old: Any, patch: Any) -> Any:
    """JSON Merge Patch (RFC 7386): dicts merge key by key, `None` removes a key, and all else replaces."""
    if not isinstance(patch, dict):
        return patch
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def pack(codec: Codec, value: Meta) -> bytes:
    text = _as_json(value)
    tagged = codec.dumps(text) if codec.hides_values else (None, text.encode())
    return codec.seal.close(_core.pack_block(ormsgpack.packb(tagged)))


def unpack(codec: Codec, stored: bytes | None) -> Meta:
    if not stored:
        return {}
    with parsing("a title or metadata"):
        tag, data = value_in(codec.seal.open(stored), SERIALIZED_GROWTH * MAX_META_BYTES)
        if tag is not None and not codec.hides_values:
            raise Sealed("this title or metadata needs the serializer that wrote it (serde=)")
        return fresh(dict(json.loads(data if tag is None else codec.loads(tag, data))))


def unpack_from(engine: Engine, stored: bytes | None, origin: str) -> Meta:
    return unpack_warily(engine.codec, stored, origin in ("", engine.store.origin))


def unpack_warily(codec: Codec, stored: bytes | None, is_trusted: bool) -> Meta:
    """A serializer without an allowlist is not given what a stranger wrote."""
    if may_open(codec, is_trusted=is_trusted):
        return unpack(codec, stored)
    try:
        return unpack(Codec(None, seal=codec.seal), stored)
    except Sealed:
        raise Sealed(
            "this title or metadata was imported or written over HTTP by somebody else, and this"
            f" {type(codec.serializer).__name__} cannot be held to an allowlist, so it is not opened"
        ) from None


def patch_stored(
    engine: Engine, patch: Meta, read: Callable[[], Sequence[Any]], swap: Callable[[bytes, bytes], bool]
) -> None:
    """Merges here and swaps there, since the database cannot look into what is sealed. `read` gives the origin too."""
    deadline = time.monotonic() + GIVE_UP_S
    while True:
        stored, origin = read()
        if swap(stored, pack(engine.codec, merged(unpack_from(engine, stored, origin), patch))):
            return
        if time.monotonic() > deadline:
            raise Conflict(f"other writers kept changing the metadata for {GIVE_UP_S} s")
        time.sleep(random.random() * LONGEST_PAUSE_S)


def scope_meta(scope: Scope) -> Meta:
    return unpack_from(scope._engine, *scope._engine.store.run(scope._tenant, sessions.read_scope_details))


def update_scope(scope: Scope, meta: Mapping[str, Any]) -> None:
    store, tenant = scope._engine.store, scope._tenant
    patch_stored(
        scope._engine,
        checked(meta),
        lambda: store.run(tenant, sessions.read_scope_details),
        lambda old, new: store.run(tenant, sessions.swap_scope_details, old, new, store.origin),
    )


def _as_json(value: Meta) -> str:
    try:
        text = json.dumps(value, separators=(",", ":"), allow_nan=False)
        fresh(json.loads(text))  # refuses what is too deep for its readers
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"meta must be made of JSON values: {error}") from error
    if len(text) > MAX_META_BYTES:
        raise InvalidInput(f"the metadata is {len(text):,} bytes of JSON; the limit is {MAX_META_BYTES:,}")
    return text

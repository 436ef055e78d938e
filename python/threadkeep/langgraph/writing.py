"""A saver's writes: captured from live objects at the call, and stored later from that capture alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef, _TranscriptWrite

from threadkeep._core import Each
from threadkeep.errors import NotFound
from threadkeep.history import Draft, Thread, ledger
from threadkeep.history.checkpoints import add_checkpoint, add_writes, prime
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT, Checkpoint, Writes, key_of
from threadkeep.history.messages import MESSAGES
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.langgraph import strands
from threadkeep.limits import checked_name
from threadkeep.store.sql import now_us

OVERWRITE = "__overwrite__"
_POINTERS = (_TranscriptWrite, _TranscriptRef)


def run_key(run_id: object) -> int:
    return key_of(run_id) if run_id else 0


class CapturedCheckpoint:
    def __init__(
        self,
        codec: Codec,
        thread: Thread,
        ns: str,
        parent: str | None,
        checkpoint: Mapping[str, Any],
        metadata: Mapping[str, Any],
        versioned: Collection[str],
        run_id: object = None,
        encoded_metadata: bytes = b"",
    ) -> None:
        """`run_id` is the config's, which reaches the metadata only if it is a string or a number."""
        values = dict(checkpoint["channel_values"])
        counters, parents = metadata.get("counters_since_delta_snapshot"), metadata.get("parents")
        deltas = list(counters) if isinstance(counters, dict) else []
        self._strands: dict[str, strands.StrandWrite] = {}
        for channel, value in values.items():
            if isinstance(value, _DeltaSnapshot):
                deltas.append(channel)
            elif isinstance(value, _POINTERS):
                self._strands[channel], values[channel] = strands.capture(codec, thread, value), None
        if MESSAGES in values:
            values[MESSAGES] = _marked(values[MESSAGES])
        self._names, self._values = list(values), codec.capture(thread, list(values.values()))
        self._load = codec.opener
        self._versioned = set(versioned) if self._strands else ()
        versions = checkpoint.get("channel_versions", ())
        self._needs_ancestors = any(channel in versions and channel not in values for channel in deltas)
        self.entry = Checkpoint(
            ns,
            checked_name("checkpoint id", checkpoint["id"]),
            parent and str(parent),
            codec.dumps({**checkpoint, "channel_values": {}}),
            encoded_metadata or stored_metadata.encode(metadata),
            {},
            deltas,
            {channel: (write.name, write.head) for channel, write in self._strands.items()} or None,
            run_key(metadata.get("run_id") or run_id),
            str(parents.get(ROOT, "")) if isinstance(parents, dict) else "",
        )

    def check_ancestors(self, thread: Thread) -> None:
        """A delta channel's value is its ancestors' writes. Without them it would silently read back short."""
        ns, parent = self.entry.ns, self.entry.parent
        if self._needs_ancestors and parent and thread.checkpoint(ns, parent) is None:
            raise NotFound(f"checkpoint {parent} of the thread {thread.name!r} was removed while a run went on from it")

    def store(self, draft: Draft, time_ms: int, *, transcribe: bool = True) -> None:
        entry = self.entry
        prime(draft.thread, entry.ns)
        since = draft.thread.mirror.next_numbers
        if self._strands:
            strands.store(draft, entry, self._strands, self._versioned)
        channels = dict(zip(self._names, self._values.encode(in_subgraph=entry.ns != ROOT), strict=True))
        ledger.charge_new_messages(draft, since, time_ms, self._load)
        add_checkpoint(draft, entry._replace(channels=channels), time_ms, transcribe=transcribe)
        ledger.charge_new_cards(draft, since, self._load)


def _marked(value: Any) -> Any:
    if type(value) is _DeltaSnapshot and type(value.value) is list:
        return _DeltaSnapshot(Each(value.value))
    return Each(value) if type(value) is list else value


class CapturedWrites:
    def __init__(
        self,
        codec: Codec,
        thread: Thread,
        place: tuple[str, str, str, str],
        run: int,
        writes: Sequence[tuple[str, Any]],
        positions: Sequence[int] | None = None,
    ) -> None:
        """`place` is the namespace, the checkpoint's id, the task's id and its path."""
        self._place, self._run = place, run
        self._load = codec.opener
        self._channels = [channel for channel, _ in writes]
        self._positions = positions or [WRITES_IDX_MAP.get(channel, n) for n, channel in enumerate(self._channels)]
        values = [codec.dump(value) if isinstance(value, bytearray) else value for _, value in writes]
        # Should the channel be a delta channel, the transcript will take its messages from here.
        self._listed: dict[int, tuple[int, bool]] = {}
        for row, (channel, value) in enumerate(writes):
            if channel == MESSAGES and place[0] == ROOT:
                messages, overwrites = _messages_in(value, codec.classes.wrappers[1])
                if messages is value:
                    values[row], self._listed[row] = Each(messages), (row, False)
                else:
                    self._listed[row] = (len(values), overwrites)
                    values.append(Each(messages))
        self._values = codec.capture(thread, values)

    def store(self, draft: Draft, time_ms: int | None = None) -> None:
        ns = self._place[0]
        prime(draft.thread, ns)
        since = draft.thread.mirror.next_numbers
        encoded = self._values.encode(in_subgraph=ns != ROOT)
        ledger.charge_new_messages(draft, since, time_ms or now_us() // 1000, self._load)
        rows = [
            (position, channel, encoded[row], (listed := self._listed.get(row)) and (encoded[listed[0]], listed[1]))
            for row, (position, channel) in enumerate(zip(self._positions, self._channels, strict=True))
        ]
        add_writes(draft, Writes(*self._place, self._run, max(self._positions) < 0, rows))


def _messages_in(value: Any, overwrite: Any) -> tuple[list[Any], bool]:
    """The messages in a write to a message channel, and whether they replace all that it holds."""
    if type(value) is list:
        return value, False
    if type(value) is overwrite:
        held = value.value
    elif isinstance(value, dict) and (value.keys() == {OVERWRITE} or value.get("type") == OVERWRITE):
        held = value.get(OVERWRITE, value.get("value"))
    else:
        return [] if value is None else [value], False
    return list(held) if isinstance(held, list | tuple) else [], True

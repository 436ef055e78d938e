"""What a subagent said during one tool call. It is not in the transcript, only in the subgraph's checkpoints."""

import json
from typing import Any

from threadkeep.errors import NotFound
from threadkeep.history import Thread
from threadkeep.history.checkpoints import delta_histories, messages_of
from threadkeep.history.codec import INERT
from threadkeep.history.entries import ROOT, Checkpoint, key_of
from threadkeep.history.messages import MESSAGES, Kind, identify
from threadkeep.history.transcript import Card, read_cards
from threadkeep.sessions.reading import Excerpt


def conversation(thread: Thread, call: str) -> Excerpt:
    checkpoint = _last_checkpoint(thread, call)
    by_key: dict[int, Any] = {}
    for position, message in enumerate(_messages(thread, checkpoint)):
        key, kind = identify(message)
        if kind != Kind.REMOVAL:
            by_key[key or -key_of(f"{checkpoint.ns}/{position}")] = message
    time_ms = _time_of_call(thread, checkpoint)
    cards = [Card(0, key, identify(message)[1], time_ms, 0) for key, message in by_key.items()]
    return Excerpt(range(len(cards)), cards, [False] * len(cards), lambda: list(by_key.values()), {})


def _last_checkpoint(thread: Thread, call: str) -> Checkpoint:
    for checkpoint in thread.newest_first(None):
        is_marked = checkpoint.ns != ROOT and b"lc_tool_call_id" in checkpoint.metadata
        if is_marked and json.loads(checkpoint.metadata).get("lc_tool_call_id") == call:
            return checkpoint
    raise NotFound(f"no subagent of the session {thread.name!r} ran for the call {call!r}")


def _messages(thread: Thread, checkpoint: Checkpoint) -> list[Any]:
    if (whole := messages_of(thread, checkpoint)) is not None:
        return thread.decode_items(whole).rebuild(INERT)
    seed, writes = delta_histories(thread, checkpoint.ns, checkpoint.parent, [MESSAGES])[MESSAGES]
    values = [*([seed.channels[MESSAGES]] if seed else []), *(write.value for write in writes)]
    messages: list[Any] = []
    for value in thread.decode(values).rebuild(INERT):
        if isinstance(value, dict) and value.keys() == {"value"}:  # a snapshot or an overwrite
            messages, value = [], value["value"]
        messages += value if isinstance(value, list) else [value]
    return messages


def _time_of_call(thread: Thread, checkpoint: Checkpoint) -> int:
    caller = thread.checkpoint(ROOT, checkpoint.root) or thread.latest(ROOT)
    entries = thread.numbers(caller.transcript if caller else b"")
    return read_cards(thread, entries.part(len(entries) - 1))[0].time_ms if entries else 0

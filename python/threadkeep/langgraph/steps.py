"""The changes that a saver's `put` and `put_writes` make, from their arguments, their config and its options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, get_checkpoint_id

from threadkeep.history import Draft, Thread, pruning
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.langgraph import carry, overtaking
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.langgraph.runs import Change, within_run
from threadkeep.langgraph.writing import CapturedCheckpoint, CapturedWrites, run_key
from threadkeep.limits import checked_name
from threadkeep.sessions.sealing import insist_on_seal
from threadkeep.store.sql import now_us

if TYPE_CHECKING:
    from threadkeep.langgraph.saver import ThreadkeepSaver


def checkpoint_change(
    saver: ThreadkeepSaver,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    versions: ChannelVersions,
) -> tuple[Thread, Change]:
    codec, thread, ns = saver._locate(config)
    merged = stored_metadata.with_config(config, metadata)
    if saver.carry_limit is not None:
        checkpoint = {**checkpoint, "channel_values": carry.capped(checkpoint["channel_values"], saver.carry_limit)}
    given, run_id = get_checkpoint_id(config), _setting(config, "run_id")
    captured = CapturedCheckpoint(codec, thread, ns, given, checkpoint, merged, versions, run_id)
    parent, time_ms = captured.entry.parent, now_us() // 1000

    def change(draft: Draft) -> None:
        _claim(draft, saver, codec, config)
        overtaken = NO_NUMBERS
        if ns == ROOT and not ((latest := thread.latest(ROOT)) and latest.id == parent):
            chosen = (config.get("metadata") or {}).get("checkpoint_id")  # LangGraph puts its caller's choice there
            travels = merged.get("source") == "fork" or bool(chosen and thread.checkpoint(ROOT, str(chosen)))
            overtaken = overtaking.make_way(draft, parent, saver._codecs, time_ms, travels=travels)
        captured.check_ancestors(thread)
        captured.store(draft, time_ms, transcribe=saver.transcript)
        if ns == ROOT:
            overtaking.settle(draft, captured.entry.id, overtaken, saver._codecs, time_ms)
        if saver.keep:
            pruning.prune_when_due(draft, saver.keep)

    return thread, within_run(change, config, ns, checkpoint["channel_values"])


def writes_change(
    saver: ThreadkeepSaver, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
) -> tuple[Thread, Change]:
    codec, thread, ns = saver._locate(config)
    place = (ns, str(config["configurable"]["checkpoint_id"]), str(task_id), task_path)
    if saver.carry_limit is not None:
        writes = carry.capped(tuple(writes), saver.carry_limit)
    captured = CapturedWrites(codec, thread, place, run_key(_setting(config, "run_id")), tuple(writes))

    def change(draft: Draft) -> None:
        _claim(draft, saver, codec, config)
        captured.store(draft)

    return thread, within_run(change, config, ns)


def _setting(config: RunnableConfig, name: str) -> Any:
    return (config.get("metadata") or {}).get(name) or config["configurable"].get(name)


def _claim(draft: Draft, saver: ThreadkeepSaver, codec: Codec, config: RunnableConfig) -> None:
    if codec.seals:
        insist_on_seal(draft, saver._history, codec)
    if not draft.thread.version and (user := _setting(config, "user_id")):
        draft.owner = checked_name("user id", user)

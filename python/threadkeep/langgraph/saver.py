"""`ThreadkeepSaver`: LangGraph's checkpointer contract over a threadkeep database."""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from threadkeep import database
from threadkeep.errors import InvalidInput
from threadkeep.history import DEFAULT_CACHE_BYTES, Draft, Thread, pruning
from threadkeep.history.codec import Codec
from threadkeep.history.entries import ROOT
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.langgraph import reading, seeds, strands
from threadkeep.langgraph.steps import checkpoint_change, writes_change
from threadkeep.langgraph.trust import Allowlist, Codecs
from threadkeep.langgraph.versions import next_version
from threadkeep.langgraph.writing import run_key
from threadkeep.limits import checked_name
from threadkeep.sessions.sealing import seal
from threadkeep.store import search, threads

if TYPE_CHECKING:
    from threadkeep.database import Database, Scope

R = TypeVar("R")

FIRST_PAGE = 4
LONGEST_PAGE = 64


class _Done:
    """What `setup` returns, so that it may be awaited or not."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class ThreadkeepSaver(BaseCheckpointSaver[str]):
    """One saver for sync and async calls, from any thread or event loop.

    `keep` prunes each namespace to about that many checkpoints as it goes. `transcript=False` stops
    it from keeping the messages that leave the conversation. `trust=True` lets the serializer load
    whatever a thread names, even one that was imported or that somebody else wrote over HTTP.
    `carry_limit` caps the `turn_carry` of each summary that is stored, as `cap_carry` does.
    """

    def __init__(
        self,
        scope: Scope,
        *,
        serde: SerializerProtocol | None = None,
        keep: int | None = None,
        transcript: bool = True,
        trust: bool = False,
        carry_limit: int | None = None,
    ) -> None:
        if not isinstance(scope, database.Scope):
            raise InvalidInput("a ThreadkeepSaver is made by `threadkeep.open(path).saver()` or `from_conn_string`")
        if keep is not None and (type(keep) is not int or keep < 1):
            raise InvalidInput(f"keep must be a positive number of checkpoints or None, not {keep!r}")
        if carry_limit is not None and (type(carry_limit) is not int or carry_limit < 0):
            raise InvalidInput(f"carry_limit must be a number of characters or None, not {carry_limit!r}")
        super().__init__(serde=serde or scope._engine.serde)
        self.scope, self.keep, self.transcript, self.carry_limit = scope, keep, transcript, carry_limit
        self._tenant, self._history, self._workers = scope._tenant, scope._engine.history, scope._engine.workers
        self._owned: Database | None = None
        self._codecs_made = Codecs(self.serde, trust=trust)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        token: str | None = None,
        serde: SerializerProtocol | None = None,
        keep: int | None = None,
        transcript: bool = True,
        trust: bool = False,
        carry_limit: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> Self:
        """A saver on a database of its own, which `with`, `async with` or `close` closes."""
        db = database.open(conn_string, token=token, serde=serde, cache_bytes=cache_bytes)
        try:
            saver = cls(db, keep=keep, transcript=transcript, trust=trust, carry_limit=carry_limit)
        except BaseException:
            db.close()
            raise
        saver._owned = db
        return saver

    def setup(self) -> _Done:
        """Does nothing: a database is set up when it is opened."""
        return _Done()

    def close(self) -> None:
        """Closes the database if `from_conn_string` opened it."""
        if self._owned is not None:
            self._owned.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def with_allowlist(self, extra_allowlist: Allowlist) -> BaseCheckpointSaver[str]:
        """Remembers the classes for untrusted threads too: a serializer that allows everything would not."""
        clone, made = copy.copy(self), self._codecs
        clone.serde = super().with_allowlist(extra_allowlist).serde
        clone._codecs_made = Codecs(clone.serde, trust=made.trust, allowed={*made.allowed, *extra_allowlist})
        return clone

    @property
    def _codecs(self) -> Codecs:
        if (made := self._codecs_made).serde is not self.serde:  # it is a public attribute
            made = self._codecs_made = Codecs(self.serde, trust=made.trust, allowed=made.allowed)
        return made

    @property
    def _codec(self) -> Codec:
        return self._codecs.usual

    def _read(self, thread: Thread, look: Callable[[Thread], R]) -> tuple[R, Codec]:
        """What `look` found, and the codec that may rebuild it."""
        found, is_trusted = self._history.read(self._tenant, thread, lambda read: (look(read), read.is_trusted))
        return found, self._codecs.reading(is_trusted)

    def _thread(self, name: object, codec: Codec) -> Thread:
        thread = self._history.thread(name, codec.seal)
        if self._codecs_made.trust:
            thread.is_vouched_for = True
        return thread

    def _locate(self, config: RunnableConfig) -> tuple[Codec, Thread, str]:
        codec, configurable = self._codec, config["configurable"]
        thread = self._thread(configurable["thread_id"], codec)
        return codec, thread, str(configurable.get("checkpoint_ns") or "")

    def get_next_version(self, current: str | int | float | None, channel: None) -> str:
        """A channel's next version, which sorts among the stock savers'."""
        return next_version(current)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that the config names, or else the latest, as fresh objects."""
        _, thread, ns = self._locate(config)
        id = get_checkpoint_id(config)

        def look(thread: Thread) -> reading.Loaded | None:
            entry = reading.find(thread, ns, id)
            return entry and reading.load(thread, entry)

        loaded, codec = self._read(thread, look)
        if loaded is None:
            seed = partial(seeds.read, id=id and str(id), codecs=self._codecs)
            return self._read(thread, seed)[0] if ns == ROOT and thread.version else None
        found = loaded.rebuild(codec)
        return found._replace(config=config) if id else found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first: of one thread, or of all if the config names none."""
        codec, wanted = self._codec, (config or {}).get("configurable", {})
        limit = limit if limit is not None and limit >= 0 else None
        query = reading.Query(wanted.get("checkpoint_ns"), wanted.get("checkpoint_id"), stored_metadata.matcher(filter))
        before_id = before and get_checkpoint_id(before)

        def listing(thread: Thread, length: int = FIRST_PAGE) -> Iterator[reading.Loaded]:
            below = (str(before_id), "") if before_id else None
            while True:
                page = self._history.read(self._tenant, thread, partial(query.page, below=below, length=length))
                yield from page
                if len(page) < length:
                    return
                below, length = page[-1].order, min(4 * length, LONGEST_PAGE)

        def rebuilt(loaded: reading.Loaded) -> CheckpointTuple:
            return loaded.rebuild(self._codecs.reading(loaded.is_trusted))

        if "thread_id" in wanted:
            found = listing(self._thread(wanted["thread_id"], codec), min(limit or FIRST_PAGE, LONGEST_PAGE))
            yield from map(rebuilt, islice(found, limit))
        else:
            opener = partial(self._thread, codec=codec)
            yield from islice(reading.everybodys(self._history.threads(self._tenant), opener, listing, rebuilt), limit)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Each channel's nearest stored value before the checkpoint, and the writes since."""
        if not channels:
            return {}
        _, thread, ns = self._locate(config)
        look = partial(reading.load_deltas, ns=ns, id=get_checkpoint_id(config), channels=channels)
        loaded, codec = self._read(thread, look)
        return loaded.rebuild(codec, thread)

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        """The entries of a `TranscriptChannel` up to `ref`."""
        _, thread, ns = self._locate(config)
        loaded, codec = self._read(thread, partial(strands.load, ns=ns, ref=ref))
        return loaded.rebuild(codec, thread)

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Makes a checkpoint durable, and returns the config that names it."""
        self._history.write(self._tenant, *checkpoint_change(self, config, checkpoint, metadata, new_versions))
        return _child_config(config, checkpoint)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """Makes a task's pending writes durable."""
        if writes:
            self._history.write(self._tenant, *writes_change(self, config, writes, task_id, task_path))

    # Whole threads

    def delete_thread(self, thread_id: str) -> None:
        """Erases the thread and all that belongs to it."""
        self._history.delete(self._tenant, _names([thread_id]))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copies a thread to an id that is free. Its usage stays with the source."""
        self._history.copy(self._tenant, *_names([source_thread_id, target_thread_id]))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keeps only each namespace's latest checkpoint, and the whole transcript; or with "delete", nothing."""
        if strategy in ("delete", "delete_all"):
            self._history.delete(self._tenant, _names(thread_ids))
        elif strategy == "keep_latest":
            self._shrink(_names(thread_ids), partial(pruning.prune, keep=1))
        else:
            raise InvalidInput(f"unknown pruning strategy {strategy!r}: use 'keep_latest' or 'delete'")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Erases what these runs stored, but for what other runs have built on."""
        runs = {run_key(name) for name in _names(run_ids)} - {0}
        names = self._history.store.run(self._tenant, threads.find_runs, [*runs])
        self._shrink(names, partial(pruning.remove_runs, runs=runs))
        if names:
            self._history.store.run(self._tenant, search.unindex, names)

    def _shrink(self, names: Sequence[str], change: Callable[[Draft], None]) -> None:
        for name in names:
            if self._codec.seals:
                seal(self._history, self._tenant, name, self._codec)
            self._history.write(self._tenant, self._thread(name, self._codec), change)
        if names:
            self._history.store.run(self._tenant, threads.erase_freed)

    # The same for async callers. Writes are captured before the first await, while the objects stand still.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """As `put`."""
        await self._history.awrite(self._tenant, *checkpoint_change(self, config, checkpoint, metadata, new_versions))
        return _child_config(config, checkpoint)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        """As `put_writes`."""
        if writes:
            await self._history.awrite(self._tenant, *writes_change(self, config, writes, task_id, task_path))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """As `get_tuple`."""
        return await self._workers.run(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """As `list`."""
        listing = self.list(config, filter=filter, before=before, limit=limit)
        while some := await self._workers.run(lambda: [*islice(listing, FIRST_PAGE)]):
            for found in some:
                yield found

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """As `get_delta_channel_history`."""
        return await self._workers.run(self.get_delta_channel_history, config=config, channels=channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        """As `get_transcript`."""
        return await self._workers.run(self.get_transcript, config=config, ref=ref)

    async def adelete_thread(self, thread_id: str) -> None:
        """As `delete_thread`."""
        await self._workers.run(self.delete_thread, thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """As `copy_thread`."""
        await self._workers.run(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """As `prune`."""
        await self._workers.run(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """As `delete_for_runs`."""
        await self._workers.run(self.delete_for_runs, run_ids)


def _names(ids: Sequence[object]) -> list[str]:
    if isinstance(ids, str):
        raise InvalidInput(f"expected a list of ids, not the string {ids!r}")
    return [checked_name("id", id) for id in ids]


def _child_config(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    configurable = config["configurable"]
    return reading.config_of(configurable["thread_id"], configurable.get("checkpoint_ns", ""), checkpoint["id"])

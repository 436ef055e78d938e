"""The savers that `benches.savers` compares, each on a fresh database, and the graphs that they run."""

import sqlite3
import tempfile
import threading
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypedDict

import psycopg
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from threadkeep.langgraph import ThreadkeepSaver

FLOOR = "floor"
ON_POSTGRES = ("threadkeep-pg", "postgres")


class Floor(InMemorySaver):
    """LangGraph's own time, plus one tiny synced commit per write. It keeps references and serializes nothing."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(serde=self)
        self.connection, self.lock = connection, threading.Lock()
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS filler (bytes)")

    def dumps_typed(self, value: Any) -> tuple[str, Any]:
        return "", value

    def loads_typed(self, typed: tuple[str, Any]) -> Any:
        return typed[1]

    def _commit(self) -> None:
        with self.lock:
            self.connection.execute("INSERT INTO filler VALUES (randomblob(600))")

    def put(self, *arguments: Any, **options: Any) -> Any:
        self._commit()
        return super().put(*arguments, **options)

    def put_writes(self, *arguments: Any, **options: Any) -> None:
        self._commit()
        super().put_writes(*arguments, **options)


@dataclass
class Contender:
    """A saver's name, with `+delta` to put its messages in a `DeltaChannel`."""

    label: str
    url: str

    @property
    def name(self) -> str:
        return self.label.removesuffix("+delta")

    @contextmanager
    def saver(self) -> Iterator[Any]:
        match self.name:
            case "threadkeep" | "threadkeep-pg":
                opened: Any = ThreadkeepSaver.from_conn_string(self.url)
            case "sqlite":
                opened = SqliteSaver.from_conn_string(self.url)
            case "postgres":
                opened = PostgresSaver.from_conn_string(self.url)
            case "floor":
                with closing(sqlite3.connect(self.url, check_same_thread=False, isolation_level=None)) as connection:
                    yield Floor(connection)
                return
            case "lmdb":
                import lmdb
                from langgraph_checkpoint_lmdb import LMDBSaver

                with lmdb.Environment(self.url, max_dbs=4, map_size=1 << 36) as environment:
                    yield LMDBSaver(environment)
                return
            case "swarmstate":
                from swarmstate.backends.disk import DiskStore
                from swarmstate.integrations.langgraph import SwarmStateSaver

                with closing(DiskStore(self.url)) as store:
                    yield SwarmStateSaver(store)
                return
            case unknown:
                raise SystemExit(f"there is no saver called {unknown}")
        with opened as saver:
            saver.setup()
            yield saver

    @asynccontextmanager
    async def async_saver(self) -> AsyncIterator[Any]:
        if self.name == "sqlite":
            async with AsyncSqliteSaver.from_conn_string(self.url) as saver:
                yield saver
        elif self.name == "postgres":
            options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
            async with AsyncConnectionPool(self.url, kwargs=options, max_size=10, open=False) as pool:
                await (saver := AsyncPostgresSaver(pool)).setup()
                yield saver
        else:
            with self.saver() as saver:
                yield saver

    def size(self) -> int:
        if self.name not in ON_POSTGRES:
            return sum(path.stat().st_blocks * 512 for path in Path(self.url).parent.rglob("*") if path.is_file())
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("VACUUM FULL")  # otherwise the figure depends on when autovacuum last ran
            total = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return int(connection.execute(total).fetchall()[0][0])

    def graph(self, saver: Any, *, asynchronous: bool = False) -> Any:
        """One node in a loop, which appends a message from the run's context at each step."""
        channel = add_messages if self.label == self.name else DeltaChannel(lambda old, new: [*old, *chain(*new)])
        schema = TypedDict("schema", {"messages": Annotated[list, channel], "left": int})  # noqa: UP013

        def step(state: Any, runtime: Any) -> Any:
            return {"messages": [next(runtime.context)], "left": state["left"] - 1}

        def route(state: Any) -> str:
            return "step" if state["left"] else END

        async def astep(state: Any, runtime: Any) -> Any:
            return step(state, runtime)

        async def aroute(state: Any) -> str:
            return route(state)

        builder = StateGraph(schema).add_node("step", astep if asynchronous else step).add_edge(START, "step")
        builder.add_conditional_edges("step", aroute if asynchronous else route, ["step", END])
        return builder.compile(checkpointer=saver)


@contextmanager
def fresh(label: str, postgres: Any) -> Iterator[Contender]:
    if label.removesuffix("+delta") not in ON_POSTGRES:
        with tempfile.TemporaryDirectory() as folder:
            yield Contender(label, f"{folder}/history.db")
        return
    database = f"bench_{uuid.uuid4().hex}"
    postgres.sql(f"CREATE DATABASE {database}")
    yield Contender(label, f"{postgres.url.rpartition('/')[0]}/{database}")
    postgres.sql(f"DROP DATABASE {database} WITH (FORCE)")

"""Two savers with tiny caches take random turns on one database, and must agree with the stock saver."""

import random
from contextlib import ExitStack

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.saver.support import noise, thread
from threadkeep.history import draft, folding

SERDE = JsonPlusSerializer()
THREADS = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that short histories fold, merge and split."""
    monkeypatch.setattr(draft, "LOG_ENTRIES", 5)
    monkeypatch.setattr(folding, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(folding, "SMALL_BLOCK_BYTES", 500)


def as_bytes(found):
    return found and SERDE.dumps_typed(tuple(found))


class Trial:
    def __init__(self, seed, open_saver, stack):
        self.random = random.Random(seed)
        self.open = lambda: stack.enter_context(open_saver(cache_bytes=self.random.choice([0, 50_000, 1 << 30])))
        self.savers = [self.open(), self.open()]
        self.stock = stack.enter_context(SqliteSaver.from_conn_string(":memory:"))
        self.live = {}  # values that a caller goes on editing after it has put them

    @property
    def saver(self):
        return self.random.choice(self.savers)

    def both(self, method, *arguments):
        getattr(self.saver, method)(*arguments)
        return getattr(self.stock, method)(*arguments)

    def some_config(self):
        config = thread(self.random.choice(THREADS))
        config["configurable"]["checkpoint_ns"] = self.random.choice(["", "", "", "child"])
        known = [found.config for found in self.stock.list(config, limit=self.random.choice([1, 1, 1, 30]))]
        return self.random.choice(known) if known else config

    def message(self):
        kind = self.random.choice([HumanMessage, AIMessage, lambda text, id: {"role": "user", "content": text}])
        length = self.random.choice([2, 2, 300, 300, 40_000])
        return kind(noise(self.random.randrange(30), length), id=str(self.random.randrange(200)))

    def put(self):
        config = self.some_config()
        name = config["configurable"]["thread_id"]
        if name not in self.live or self.random.random() < 0.3:
            found = self.saver.get_tuple(config)
            self.live[name] = found.checkpoint["channel_values"] if found else {"messages": [], "files": {}, "log": []}
        values = self.live[name]
        messages = values["messages"]
        for _ in range(self.random.randrange(4)):
            messages.insert(self.random.choice([len(messages)] * 3 + [len(messages) // 2]), self.message())
        if messages and self.random.random() < 0.3:
            target = self.random.choice(messages)
            getattr(target, "additional_kwargs", target)["edit"] = self.random.choice([1, True, 1.0, "x"])
        if self.random.random() < 0.15:
            del messages[: self.random.randrange(5)]
        for _ in range(self.random.randrange(5)):
            values["files"][f"file {self.random.randrange(40)}"] = noise(
                self.random.random(), self.random.choice([4, 400])
            )
        values["log"] += [self.random.random() for _ in range(self.random.randrange(12))]
        checkpoint = {**empty_checkpoint(), "channel_values": values}
        if self.random.random() < 0.05 and (found := self.stock.get_tuple(self.some_config())):
            config, checkpoint["id"] = found.parent_config or found.config, found.checkpoint["id"]
        self.both("put", config, checkpoint, {"step": self.random.randrange(3)}, {})

    def put_writes(self):
        config = self.some_config()
        if "checkpoint_id" in config["configurable"]:
            channels = self.random.choices(["messages", "log", "__error__", "__resume__"], k=self.random.randint(1, 3))
            writes = [(channel, self.random.choice([[self.message()], self.message(), None])) for channel in channels]
            self.both("put_writes", config, writes, self.random.choice("xyz"), self.random.choice("pq"))

    def prune(self):
        name = self.random.choice(THREADS)
        self.saver.prune([name])
        with self.stock.cursor() as cursor:
            latest = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?1 GROUP BY checkpoint_ns"
            for table in ("writes", "checkpoints"):
                cursor.execute(f"DELETE FROM {table} WHERE thread_id = ?1 AND checkpoint_id NOT IN ({latest})", [name])
            orphaned = "thread_id = ? AND parent_checkpoint_id != checkpoint_id"
            cursor.execute(f"UPDATE checkpoints SET parent_checkpoint_id = NULL WHERE {orphaned}", [name])

    def delete(self):
        self.both("delete_thread", self.random.choice(THREADS))

    def reopen(self):
        self.savers.pop(self.random.randrange(2)).close()
        self.savers.append(self.open())

    def read(self):
        config = self.some_config()
        assert as_bytes(self.saver.get_tuple(config)) == as_bytes(self.stock.get_tuple(config))

    def list(self):
        config = self.random.choice([None, thread(self.random.choice(THREADS)), self.some_config()])
        before = self.some_config()
        options = {
            "filter": self.random.choice([None, {"step": 1}]),
            "before": before if "checkpoint_id" in before["configurable"] else None,
            "limit": self.random.choice([0, 3, 9]),
        }
        assert [*map(as_bytes, self.saver.list(config, **options))] == [
            *map(as_bytes, self.stock.list(config, **options))
        ]


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_the_stock_saver(open_saver, seed):
    with ExitStack() as stack:
        trial = Trial(seed, open_saver, stack)
        weights = {"put": 50, "put_writes": 20, "read": 20, "list": 6, "reopen": 3, "prune": 1.5, "delete": 0.7}
        for action in trial.random.choices(list(weights), weights.values(), k=350):
            getattr(trial, action)()
        assert [*map(as_bytes, trial.open().list(None))] == [*map(as_bytes, trial.stock.list(None))]

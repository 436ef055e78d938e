"""Disk follows what changed, whatever the shape of the state, and memory stays within its budget."""

import dataclasses
import random
import tracemalloc

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Send

from tests.saver.support import Opener, Writer, noise, stored, thread


class Tagged(HumanMessage):
    tag: str = ""


@dataclasses.dataclass
class Ledger:
    lines: list


def message(n, kind=AIMessage):
    return kind(noise(n), id=str(n))


def appended(state, n):
    state.setdefault("messages", []).append(message(n))


def edited(state, n):
    appended(state, n)
    random.Random(n).choice(state["messages"]).content = noise(-n)


def window(state, n):
    appended(state, n)
    del state["messages"][:-40]


def subagent(state, n):
    appended(state, n)
    state["tasks"] = [Send("helper", {"messages": [*state["messages"], message(-n - 1)]})]


def files(state, n):
    state.setdefault("files", {})[f"/src/{n}.py"] = {"content": noise(n), "modified": n}
    state["files"][f"/src/{random.Random(n).randint(0, n)}.py"]["modified"] = -n


SHAPES = {
    "appended": appended,
    "edited": edited,
    "window": window,
    "subagent": subagent,
    "files": files,
    "dicts": lambda state, n: state.setdefault("messages", []).append({"role": "user", "content": noise(n)}),
    "subclass": lambda state, n: state.setdefault("messages", []).append(message(n, Tagged)),
    "prepended": lambda state, n: state.setdefault("words", []).insert(0, noise(n, 40)),
    "string": lambda state, n: state.update(log=state.get("log", noise(-1, 20_000)) + noise(n)),
    "dataclass": lambda state, n: state.setdefault("ledger", Ledger([noise(-1, 20_000)])).lines.append(noise(n)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_disk_grows_with_the_steps_and_not_their_square(tmp_path, shape):
    opener, state, sizes = Opener(str(tmp_path / "history.db")), {}, []
    writer = Writer(None)
    for start in range(0, 1000, 250):
        with opener() as writer.saver:
            for n in range(start, start + 250):
                SHAPES[shape](state, n)
                writer.put(state)
        sizes.append(opener.size())
    with opener() as saver:
        assert stored(saver, thread()) == state
    assert sizes[3] < 4.5 * sizes[0]
    assert sizes[3] - sizes[2] < 250 * 1600


def test_a_cold_writer_does_not_store_the_history_again(open_file):
    messages, writer = [message(n) for n in range(2000)], Writer(None)
    with open_file() as writer.saver:
        writer.put({"messages": messages})
    before = open_file.size()
    with open_file() as writer.saver:
        writer.put({"messages": [*messages, message(-1)]})
    assert open_file.size() - before < 20_000


def test_memory_stays_within_the_cache_budget(open_file):
    with open_file(cache_bytes=1 << 20) as saver:
        Writer(saver).put({"messages": [message(0)]})
        tracemalloc.start()
        for n in range(500):
            Writer(saver, n).put({"messages": [AIMessage(noise(n, 20_000))]})
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert held < 1 << 20
